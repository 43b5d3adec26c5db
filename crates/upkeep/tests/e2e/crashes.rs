//! Crashes and unrequested exits, and the restarts that follow.

use std::time::SystemTime;

use upkeep_testkit::{Sandbox, json, kill};

use crate::configs::{idle, probed, script, service};
use crate::{project, started};

/// The first incarnation exits with `code` once the file `go` exists. Later incarnations keep
/// running.
fn ending(name: &str, code: u8, keys: &str) -> String {
    let first = format!("exec fixture print=ready await=go exit={code}");
    script(name, &format!("test -e go && exec fixture print=ready; {first}"), keys)
}

#[track_caller]
fn crash(sandbox: &Sandbox, name: &str) {
    let pid = sandbox.pid(name);
    kill(pid);
    sandbox.wait_for_replacement(name, pid);
}

#[test]
fn an_unrequested_signal_or_failure_is_one_crash_and_is_restarted() {
    let sandbox = started(&(idle("killed", "") + &ending("failing", 3, "")));
    crash(&sandbox, "killed");
    let failing = sandbox.pid("failing");
    sandbox.touch("go");
    sandbox.wait_for_replacement("failing", failing);

    assert_eq!(sandbox.alarms(), ["killed service-crashed", "failing service-crashed"]);
    for (name, exit) in [
        ("killed", json!({"code": null, "signal": 9})),
        ("failing", json!({"code": 3, "signal": null})),
    ] {
        assert_eq!(sandbox.history(name), ["spawned", "started", "crashed", "spawned", "started"]);
        let (node, data) =
            (sandbox.node(name), sandbox.wait_for_event(name, "service-crashed").data);
        assert_eq!((&node["last_exit"], &node["restarts"]), (&exit, &json!(1)));
        assert_eq!((&data["code"], &data["signal"]), (&exit["code"], &exit["signal"]));
    }
}

#[test]
fn an_unrequested_exit_0_is_one_exit_and_is_restarted_only_under_always() {
    let sandbox = started(&(ending("plain", 0, "") + &ending("always", 0, "restart = 'always'")));
    let always = sandbox.pid("always");
    sandbox.touch("go");
    sandbox.wait_for_replacement("always", always);
    sandbox.wait_for_state("plain", "exited");
    assert_eq!(sandbox.history("plain"), ["spawned", "started", "exited"]);
    assert_eq!(sandbox.history("always"), ["spawned", "started", "exited", "spawned", "started"]);
    let exit = sandbox.wait_for_event("plain", "service-exited");
    assert!(exit.alarm && exit.data.get("restart").is_none(), "{exit:?}");
}

#[test]
fn under_never_a_crash_stays_a_crash_until_the_next_up() {
    let sandbox = started(&idle("web", "restart = 'never'"));
    kill(sandbox.pid("web"));
    assert_eq!(sandbox.wait_for_state("web", "crashed")["pid"], json!(null));
    assert_eq!(sandbox.wait_for_event("web", "service-crashed").data.get("restart"), None);
    sandbox.ok("up").prints("web is ready");
}

#[test]
fn a_requested_end_is_never_a_crash() {
    let config = [
        idle("signalled", ""),
        service("failing", "trap=TERM print=ready signal=TERM exit=1", ""),
        service("killed", "trap=TERM print=ready", "stop.grace = '10ms'"),
    ];
    let sandbox = started(&config.concat());
    sandbox.ok("restart signalled failing killed");
    sandbox.ok("down");
    for name in ["signalled", "failing", "killed"] {
        assert_eq!(sandbox.history(name), ["spawned", "started", "stopped"].repeat(2));
        assert_eq!(sandbox.node(name)["restarts"], 0);
    }
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn after_a_stable_run_the_first_restart_is_immediate_and_the_second_waits() {
    let sandbox = started(&idle("web", "backoff.min = '1h'"));
    let ready_at = sandbox.wait_for_event("web", "service-started").ts;
    let is_stable = || SystemTime::from(ready_at).elapsed().unwrap().as_millis() > 10_100;
    upkeep_testkit::wait_until("ten seconds of being ready", is_stable);
    crash(&sandbox, "web");

    kill(sandbox.pid("web"));
    let crashes = sandbox.wait_for_events("web", "service-crashed", 2);
    assert_eq!(crashes[0].data["restart"], json!({"attempt": 1, "in_ms": 0}));
    assert_eq!(crashes[1].data["restart"], json!({"attempt": 2, "in_ms": 3_600_000}));
    sandbox.ok("status").prints("crashed").prints("restarts in");
}

#[test]
fn a_backoff_is_cut_short_by_a_start_and_cancelled_by_a_stop() {
    let sandbox = started(&idle("web", "backoff.min = '1h'"));
    for (words, state) in [("start web", "running"), ("stop web", "stopped")] {
        kill(sandbox.pid("web"));
        sandbox.wait_for_state("web", "crashed");
        sandbox.ok(words);
        assert_eq!(sandbox.state("web"), state);
    }
}

#[test]
fn past_max_restarts_it_gives_up_and_says_so_once() {
    let sandbox = started(&idle("web", "max_restarts = 2\nbackoff.min = '1ms'"));
    crash(&sandbox, "web");
    crash(&sandbox, "web");
    kill(sandbox.pid("web"));
    assert_eq!(sandbox.wait_for_event("web", "service-gave-up").data["restarts"], 2);
    assert_eq!(sandbox.state("web"), "failed");
    assert_eq!(sandbox.alarms()[2..], ["web service-crashed", "web service-gave-up"]);
    sandbox.ok("up");
    crash(&sandbox, "web");
}

#[test]
fn last_output_is_logged_before_the_end_is_reported_even_while_a_grandchild_holds_the_pipe() {
    for leftovers in ["kill", "keep"] {
        let run = "fixture escape pid=pids; fixture print=ready await=go lines=20000 exit=0
                   printf 'last words'; exit 1";
        let sandbox =
            started(&script("web", run, &format!("restart = 'never'\nleftovers = '{leftovers}'")));
        let grandchild = sandbox.wait_for_pids("pids", 1)[0];
        sandbox.touch("go");
        let end = sandbox.wait_for_event("web", "service-crashed");
        let log = sandbox.log("web");
        assert!(log.ends_with("line 20000\nlast words"));
        // The event says how long the log was when it was written.
        assert_eq!(end.data["log"][1]["out"], log.len());
        if leftovers == "keep" {
            kill(grandchild);
        }
    }
}

#[test]
fn each_end_is_reported_once_and_before_anything_about_its_successor() {
    let keys = "ready.after = '1h'\nrestart = 'always'\nbackoff.max = '1ms'";
    let sandbox = project(&probed("web", "pid=pids exit=1", keys));
    sandbox.run("up").exits(1);
    sandbox.wait_for_pids("pids", 30);
    sandbox.ok("stop web");
    let events = sandbox.events();
    let numbers = events.iter().filter_map(|event| event.data["incarnation"].as_u64());
    assert!(numbers.is_sorted());
    let history = sandbox.history("web");
    assert!(
        history.chunks(2).take(29).all(|pair| pair == ["spawned", "start-failed"]),
        "{history:?}"
    );
}

#[test]
fn an_unfinished_line_is_not_joined_to_the_first_line_of_the_successor() {
    let sandbox = started(&script("web", "echo ready; printf half; exec fixture pid=pids", ""));
    sandbox.wait_for_file("pids");
    crash(&sandbox, "web");
    assert_eq!(sandbox.ok("logs web").lines()[..3], ["ready", "half", "ready"]);
}

#[test]
fn a_tree_above_its_max_memory_is_replaced_with_one_alarm() {
    // The first time, a child of the main process holds a string of 64 MB.
    let hog = "sh -c 'x=$(yes | head -c 64000000); sleep 600; :'";
    let sandbox = started(&format!(
        "[service.web]\nmax_memory = '60MB'\nready.output = 'up'\n\
         run = \"echo up; if mkdir once; then {hog}; else sleep 600; fi; :\""
    ));
    let alarm = sandbox.wait_for_event("web", "service-over-memory");
    assert!(alarm.data["bytes"].as_u64() > alarm.data["limit"].as_u64());
    sandbox.wait_for_events("web", "service-started", 2);
    assert_eq!(sandbox.alarms(), ["web service-over-memory"]);
}

#[test]
fn an_orphan_counts_for_the_memory_of_its_tree_in_status_and_for_max_memory() {
    let run = "(sh -c 'x=$(yes | head -c 64000000); sleep 600; :' &); echo up; exec sleep 600";
    let service = |name| format!("[service.{name}]\nready.output = 'up'\nrun = \"{run}\"\n");
    let sandbox = started(&format!("{}{}max_memory = '60MB'", service("free"), service("bound")));
    let is_heavy = |node: &upkeep_testkit::Value| node["memory_bytes"].as_u64() > Some(60_000_000);
    sandbox.wait_for_node("free", "the orphan's memory", is_heavy);
    sandbox.wait_for_event("bound", "service-over-memory");
}

#[test]
fn with_no_wait_for_readiness_an_exit_with_0_is_a_start_and_then_an_exit() {
    let sandbox = project("[service.web]\nrun = ['true']\nready.after = '0s'\nreplicas = 20");
    sandbox.ok("up");
    for replica in (1..=20).map(|number| format!("web#{number}")) {
        sandbox.wait_for_state(&replica, "exited");
    }
}
