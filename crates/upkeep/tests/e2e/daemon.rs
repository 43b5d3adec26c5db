//! How the daemon starts and exits, and what it logs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use upkeep_testkit::{Running, Sandbox, Value, is_alive, json, kill, wait_until};

use crate::{project, sandbox, started};

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready = { output = 'up' }";
const STATE: &str = "../state/daemon-state.json";
const KEY: &str = "user_requested_shutdown";

/// Runs the daemon in the foreground, so that the test can see its exit code.
fn run_daemon(sandbox: &Sandbox) -> Running {
    let daemon = sandbox.spawn("daemon run");
    daemon.wait_for_stderr("is running");
    daemon
}

fn state(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.read(STATE)).expect("JSON")
}

#[test]
fn a_graceful_end_exits_0_whoever_asked() {
    let sandbox = sandbox();
    for name in ["TERM", "INT"] {
        let daemon = run_daemon(&sandbox);
        daemon.signal(name);
        daemon.finish().exits(0).omits("as a user asked");
    }
    let daemon = run_daemon(&sandbox);
    daemon.signal("HUP");
    assert_eq!(sandbox.json("daemon stop"), json!({"stopped": true, "pid": daemon.pid()}));
    daemon.finish().exits(0).says("as a user asked");
    assert_eq!(state(&sandbox).get(KEY), None);
}

#[test]
fn a_second_daemon_exits_1_and_names_the_first() {
    let sandbox = sandbox();
    let first = run_daemon(&sandbox);
    let name = format!("already runs in this home, with pid {}", first.pid());
    sandbox.run("daemon run").exits(1).says(&name);
    sandbox.write(STATE, "corrupt");
    first.signal("STOP");
    sandbox.run("daemon run").exits(1).says(&name);
    first.signal("CONT");
    assert_eq!(sandbox.daemon_pid(), first.pid());
}

#[test]
fn a_daemon_whose_lock_and_socket_are_deleted_is_neither_doubled_nor_said_to_be_absent() {
    let sandbox = sandbox();
    let first = run_daemon(&sandbox);
    for file in ["../state/daemon.lock", "../state/daemon.sock"] {
        sandbox.remove(file);
        sandbox.run("daemon run").exits(1).says(&format!("with pid {}", first.pid()));
    }
    assert_eq!(sandbox.json("daemon status")["driver"], "active");
    assert_eq!(sandbox.json("daemon stop")["pid"], first.pid());
    first.finish().exits(0);
}

#[test]
fn a_lock_left_by_a_dead_daemon_or_copied_from_a_live_one_is_taken_over() {
    let (sandbox, copy) = (sandbox(), sandbox());
    kill(run_daemon(&sandbox).pid());
    let original = run_daemon(&sandbox);

    for file in ["../state/daemon.lock", STATE] {
        copy.write(file, sandbox.read(file));
    }
    let second = run_daemon(&copy);
    assert_eq!((sandbox.daemon_pid(), copy.daemon_pid()), (original.pid(), second.pid()));
}

#[test]
fn daemon_stop_leaves_services_running_and_says_so() {
    let sandbox = started(WEB);
    let (daemon, web) = (sandbox.daemon_pid(), sandbox.pid("web"));
    sandbox.ok("daemon stop").prints("services keep running");
    assert!(!is_alive(daemon) && is_alive(web));
    sandbox.run("daemon status").exits(3);
}

#[test]
fn daemon_stop_with_no_daemon_exits_0_and_writes_nothing() {
    let sandbox = sandbox();
    assert_eq!(sandbox.json("daemon stop"), json!({"stopped": false, "pid": null}));
    assert!(!sandbox.home().exists());
}

#[test]
fn daemon_stop_writes_its_key_and_kills_a_daemon_that_does_not_answer() {
    let sandbox = sandbox();
    let daemon = run_daemon(&sandbox);
    daemon.signal("STOP");
    sandbox.ok("daemon stop");
    assert_eq!(daemon.finish().signal, Some(9));
    assert_eq!(state(&sandbox)[KEY], true);

    let _next = run_daemon(&sandbox);
    assert_eq!(state(&sandbox).get(KEY), None);
}

#[test]
fn a_frozen_daemon_is_found_by_its_socket_when_the_state_file_is_corrupt() {
    let sandbox = sandbox();
    let daemon = run_daemon(&sandbox);
    daemon.signal("STOP");
    sandbox.write(STATE, "{\"pid\":");
    assert_eq!(sandbox.run("daemon status --json").exits(1).json()["pid"], daemon.pid());
    assert_eq!(sandbox.json("daemon stop")["pid"], daemon.pid());
    assert_eq!(daemon.finish().signal, Some(9));
}

#[test]
fn a_daemon_whose_socket_is_gone_is_found_by_the_state_file() {
    let sandbox = sandbox();
    let daemon = run_daemon(&sandbox);
    sandbox.remove("../state/daemon.sock");
    sandbox.ok("daemon stop");
    daemon.finish().exits(0);
}

#[test]
fn the_daemon_reads_the_state_file_afresh_and_removes_that_key_alone() {
    let sandbox = sandbox();
    let daemon = run_daemon(&sandbox);
    let mut kept = state(&sandbox);
    kept["from_a_later_release"] = json!([1, 2]);
    let mut written = kept.clone();
    written[KEY] = json!(true);
    sandbox.write(STATE, written.to_string());

    daemon.signal("TERM");
    daemon.finish().exits(0);
    assert_eq!(state(&sandbox), kept);
}

#[test]
fn a_state_file_that_cannot_be_read_or_written_blocks_no_stop() {
    for damage in ["echo '[' >", "mkdir", "mkfifo"] {
        let sandbox = sandbox();
        let daemon = run_daemon(&sandbox);
        sandbox.shell(&format!("rm {STATE} && {damage} {STATE}")).ok();
        sandbox.ok("daemon stop");
        daemon.finish().exits(0);
    }
}

#[test]
fn daemon_stop_goes_on_when_its_write_hangs() {
    let sandbox = sandbox();
    let daemon = run_daemon(&sandbox);
    // Make the write hang, by putting a full FIFO with no reader at the temporary file's path.
    sandbox.shell("mkfifo full").ok();
    let mut options = File::options();
    let options = options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
    let mut full = options.open(sandbox.path("full")).unwrap();
    while full.write(&[0]).is_ok() {}
    let draft = "../state/.daemon-state.json.$$-0.tmp";

    let script = format!("ln full {draft} && echo {draft} && exec upkeep daemon stop");
    let stop = sandbox.shell(&script).ok();
    daemon.finish().exits(0).omits("as a user asked");
    assert!(sandbox.path(stop.lines()[0]).exists(), "a write that failed would have removed it");
}

#[test]
fn an_idle_daemon_exits_0_and_the_next_command_wakes_another() {
    let sandbox = project(WEB);
    sandbox.upkeep("daemon run").env("UPKEEP_IDLE_EXIT", "100ms").ok().says("nothing to do");
    sandbox.ok("status");
    sandbox.run("daemon status").exits(3);
    sandbox.ok("up");
    sandbox.ok("daemon status");
}

#[test]
fn a_running_service_is_work() {
    let sandbox = project("[service.web]\nrun = 'exec fixture'\nready = { after = '2s' }");
    sandbox.upkeep("up").env("UPKEEP_IDLE_EXIT", "1s").ok();
    let daemon = sandbox.daemon_pid();
    assert_eq!(sandbox.events().iter().filter(|event| event.kind == "driver-adopted").count(), 1);
    sandbox.ok("down");
    wait_until("the daemon to idle out", || !is_alive(daemon));
}

#[test]
fn a_schedule_and_an_unanswered_gate_are_work_for_the_next_daemon_too() {
    let gate = "[gate.ship]\nprompt = 'Ship it?'";
    let schedule = "[task.rare]\nrun = 'true'\nschedule = '30 2 29 2 *'";
    for (config, command) in [(schedule, "up"), (gate, "run ship --detach")] {
        let sandbox = project(config);
        sandbox.ok(command);
        sandbox.ok("daemon stop");
        let run =
            |sandbox: &Sandbox, idle| sandbox.upkeep("daemon run").env("UPKEEP_IDLE_EXIT", idle);
        let daemon = run(&sandbox, "1ms").spawn();
        daemon.wait_for_stderr("supervising");
        // Use another home's daemon as a timer: it has a much longer idle timeout, and has already
        // exited.
        run(&crate::sandbox(), "500ms").ok().says("nothing to do");
        assert!(daemon.is_running(), "{config}");
        sandbox.ok("down");
        daemon.finish().exits(0).says("nothing to do");
    }
}

#[test]
fn fifty_commands_at_once_give_one_daemon() {
    let sandbox = sandbox();
    let commands: Vec<_> = (0..50).map(|_| sandbox.spawn("daemon start --json")).collect();
    let pids =
        commands.into_iter().map(|command| command.finish().exits(0).json()["pid"].to_string());
    assert_eq!(pids.collect::<BTreeSet<_>>().len(), 1);
    assert_eq!(sandbox.ok("daemon logs").lines().len(), 1);
}

#[test]
fn daemon_logs_shows_the_last_lines_and_starts_no_daemon() {
    let sandbox = sandbox();
    assert_eq!(sandbox.ok("daemon logs").stdout, "");
    sandbox.ok("daemon start");
    sandbox.ok("daemon stop");
    sandbox.ok("daemon logs").prints("is running");
    let line = sandbox.json("daemon logs -n 1");
    assert_eq!(
        (&line["level"], &line["message"]),
        (&json!("info"), &json!("stopped, as a user asked"))
    );
    assert!(line["ts"].is_string());
    sandbox.run("daemon status").exits(3);
}

#[test]
fn the_log_stays_under_its_cap_and_is_followed_across_it() {
    let (sandbox, cap) = (sandbox(), 1 << 20);
    sandbox.write("../state/daemon.log", "old\n".repeat(cap / 4 - 1));
    let mut follower = sandbox.spawn("daemon logs -f -n 1");
    assert_eq!(follower.next_line(), "old");

    sandbox.ok("daemon start");
    assert!(follower.next_line().contains("is running"));
    sandbox.ok("daemon stop");
    assert!(follower.next_line().contains("stopped"));
    follower.signal("INT");
    follower.finish().exits(0);

    for file in ["daemon.log", "daemon.log.1"] {
        assert!(fs::metadata(sandbox.home().join(file)).unwrap().len() <= cap as u64);
    }
    sandbox.ok("daemon logs -n 3").prints("old\n").prints("is running");
}
