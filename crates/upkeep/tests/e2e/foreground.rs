//! `up --foreground`, and `critical`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use upkeep_testkit::{Running, Sandbox, Server, is_alive, json, kill, wait_for, wait_until};

use crate::{project, started};

const PAIR: &str = "
[service.db]
run = 'exec fixture print=db-up await=fail exit=7'
ready = { output = 'db-up' }
restart = 'never'
critical = true

[service.web]
run = 'exec fixture print=web-up'
ready = { output = 'web-up' }
needs = 'db'
";

fn in_foreground(sandbox: &Sandbox) -> Running {
    let running = sandbox.spawn("up --foreground");
    running.wait_for_stderr("web is ready");
    running
}

fn stopped(sandbox: &Sandbox) -> Vec<String> {
    let stops = sandbox.events().into_iter().filter(|event| event.kind == "service-stopped");
    stops.map(|event| event.node.unwrap().to_string()).collect()
}

#[test]
fn int_term_and_hup_stop_everything_in_order_with_exit_0() {
    for signal in ["INT", "TERM", "HUP"] {
        let sandbox = project(PAIR);
        let running = in_foreground(&sandbox);
        running.signal(signal);
        running.finish().exits(0).prints("db  | db-up").prints("web | web-up").says("app is down");
        assert_eq!(stopped(&sandbox), ["web", "db"]);
        assert!(sandbox.alarms().is_empty() && sandbox.pids_of("fixture").is_empty());
    }
}

#[test]
fn under_nohup_a_hangup_stops_nothing() {
    let sandbox = project(PAIR);
    let running = sandbox.shell("trap '' HUP; exec upkeep up --foreground").spawn();
    running.wait_for_stderr("web is ready");
    running.signal("HUP");
    sandbox.touch("fail");
    running.finish().exits(7);
}

#[test]
fn only_what_comes_after_the_start_is_shown() {
    let sandbox = started(PAIR);
    let pid = sandbox.pid("web");
    kill(pid);
    sandbox.wait_for_replacement("web", pid);
    sandbox.ok("stop web");
    let running = in_foreground(&sandbox);
    running.signal("TERM");
    assert_eq!(running.finish().omits("crashed").lines(), ["web | web-up"]);
}

#[test]
fn a_second_int_kills_what_will_not_stop() {
    let deaf = "run = 'fixture trap=TERM print=up; true'\nready = { output = 'up' }
        stop = { grace = '1h' }";
    let sandbox = project(&format!("[service.db]\n{deaf}\n[service.web]\n{deaf}\nneeds = 'db'"));
    let running = in_foreground(&sandbox);
    running.signal("INT");
    running.wait_for_stderr("Ctrl-C again");
    running.wait_for_stdout("got TERM");
    running.signal("INT");
    running.finish().exits(0);
    assert_eq!(stopped(&sandbox), ["web", "db"]);
    assert!(sandbox.pids_of("fixture").is_empty());
}

#[test]
fn a_critical_failure_takes_the_project_down() {
    let sandbox = started(PAIR);
    sandbox.touch("fail");
    sandbox.wait_for_event("web", "service-stopped");
    assert_eq!(sandbox.alarms(), ["db service-crashed"]);
    sandbox.ok("monitor").prints("because db failed");
    sandbox.remove("fail");
    sandbox.ok("up");
}

#[test]
fn a_critical_service_that_is_restarted_takes_nothing_down() {
    let sandbox = started(&PAIR.replace("restart = 'never'", ""));
    let (db, web) = (sandbox.pid("db"), sandbox.pid("web"));
    kill(db);
    sandbox.wait_for_replacement("db", db);
    assert_eq!(sandbox.pid("web"), web);
}

#[test]
fn the_exit_code_is_that_of_the_critical_node() {
    let sandbox = project(PAIR);
    let running = in_foreground(&sandbox);
    kill(sandbox.pid("db"));
    running.finish().exits(137).says("db crashed: SIGKILL").says("because db failed");
    assert_eq!(stopped(&sandbox), ["web"]);

    sandbox.config(
        "[task.migrate]\nrun = 'printf unfinished; exit 9'
        [service.web]\nrun = 'fixture'\nneeds = 'migrate'\ncritical = true",
    );
    sandbox.run("up --foreground").exits(9).prints("migrate | unfinished");
}

#[test]
fn a_failed_start_ends_it_only_when_nothing_else_runs() {
    let broken = "[service.bad]\nrun = 'exit 4'\n[service.next]\nrun = 'fixture'\nneeds = 'bad'";
    let sandbox = project(broken);
    sandbox.run("up --foreground").exits(1).says("bad did not start").says("nothing left to run");
    assert_eq!(sandbox.state("next"), "stopped");

    sandbox.config(format!("{PAIR}{broken}"));
    let running = in_foreground(&sandbox);
    running.wait_for_stderr("next is blocked by bad");
    sandbox.touch("fail");
    running.finish().exits(7);
}

#[test]
fn it_exits_0_when_everything_has_ended_well() {
    let sandbox = project(
        "[service.web]\nrun = 'exec fixture print=up await=end exit=0'\nready = { output = 'up' }",
    );
    let running = in_foreground(&sandbox);
    sandbox.touch("end");
    running.finish().exits(0).says("app has ended");
    sandbox.config("");
    sandbox.ok("up --foreground");
    sandbox.config("[service.web]");
    sandbox.run("up --foreground").exits(2);
}

#[test]
fn it_outlasts_a_stop_with_the_same_daemon_and_ends_with_a_down() {
    let sandbox = project(PAIR);
    let running = sandbox.upkeep("up --foreground").env("UPKEEP_IDLE_EXIT", "2s").spawn();
    running.wait_for_stderr("web is ready");
    let daemon = sandbox.daemon_pid();
    sandbox.ok("stop web db");
    // Use a second daemon as a timer: it became idle later, so the first would have exited before
    // it.
    let witness = project("");
    witness.upkeep("daemon start").env("UPKEEP_IDLE_EXIT", "3s").run();
    wait_until("the witness to idle out", || witness.run("daemon status").code == Some(3));
    sandbox.ok("start web");
    assert!(running.is_running() && is_alive(daemon));

    sandbox.ok("down");
    running.finish().exits(0);
    wait_until("the daemon to idle out", || !is_alive(daemon));
}

#[test]
fn a_daemon_that_dies_is_replaced() {
    let sandbox = project(PAIR);
    let running = in_foreground(&sandbox);
    let (db, web) = (sandbox.pid("db"), sandbox.pid("web"));
    kill(sandbox.daemon_pid());
    kill(web);
    running.wait_for_stderr("web crashed");
    sandbox.wait_for_replacement("web", web);
    assert_eq!(sandbox.pid("db"), db);
    running.signal("TERM");
    running.finish().exits(0);
}

#[test]
fn a_daemon_that_hangs_is_replaced_for_the_stop() {
    let sandbox = project(PAIR);
    let running = in_foreground(&sandbox);
    upkeep_testkit::signal(sandbox.daemon_pid(), "STOP");
    running.signal("TERM");
    running.finish().exits(0);
    assert_eq!(stopped(&sandbox), ["web", "db"]);
}

#[test]
fn a_closed_stdout_stops_the_project_and_an_unread_one_delays_no_stop() {
    for closes in [true, false] {
        let sandbox = project("[service.web]\nrun = 'exec fixture lines=50000 tick=10'");
        let mut command = sandbox.upkeep("up --foreground").into_command();
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        stdout.read_line(&mut String::new()).unwrap();
        if closes {
            drop(stdout);
        } else {
            sandbox.wait_for_log("web", "line 50000");
            upkeep_testkit::signal(child.id(), "TERM");
        }
        assert!(wait_for("its end", || child.try_wait().unwrap()).success());
        assert_eq!(stopped(&sandbox), ["web"]);
    }
}

#[test]
fn with_json_it_prints_lines_then_events_then_its_ending() {
    let sandbox = project("[service.web]\nrun = 'echo last; exit 3'\ncritical = true");
    let records = sandbox.run("up --foreground --json").exits(3).json_lines();
    assert_eq!(records[0]["line"], "last");
    assert_eq!(records[1]["event"]["kind"], "service-start-failed");
    let ending = json!({"run": "app", "exit": 3, "reason": "critical", "nodes": ["web"]});
    assert_eq!(records[2..], [ending]);
}

#[test]
fn it_waits_for_alerts_before_it_exits_but_not_for_ever() {
    let server = Server::start();
    server.answer(500);
    let sandbox = project(&format!("{PAIR}[[alert]]\nwebhook = '{}'", server.url("/")));
    sandbox.touch("fail");
    let running = sandbox.spawn("up --foreground");
    server.wait_for_requests(1);
    server.answer(200);
    running.finish().exits(7).omits("undelivered");
    assert_eq!(server.requests().last().unwrap().answered, Some(200));

    server.hang();
    sandbox.run("up --foreground").exits(7).says("1 event undelivered");
}
