//! Logs that are deleted, truncated, rotated or expired while a service runs.

use std::fs;
use std::path::PathBuf;

use upkeep_testkit::{Sandbox, kill, wait_until};

use crate::configs::{idle, probed, service};
use crate::{project, started};

const FIRST_FILE: &str = "stdout-00000000000000000000.log";

fn log_dir(sandbox: &Sandbox) -> PathBuf {
    sandbox.home().join("runs/app/nodes/web/log")
}

fn bytes_on_disk(sandbox: &Sandbox) -> u64 {
    let files = fs::read_dir(log_dir(sandbox)).unwrap().flatten();
    let logs =
        files.filter(|file| file.path().extension().is_some_and(|extension| extension == "log"));
    logs.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}

#[test]
fn output_is_logged_again_after_the_log_is_deleted_moved_or_truncated() {
    for damage in ["rm $F", "rm ./*", "rm -r ../log", "mv $F old", ": > $F"] {
        let sandbox = started(&service("web", "print=ready await=go print=later", ""));
        let follower = sandbox.spawn("logs -f web");
        follower.wait_for_stdout("ready");
        sandbox.shell(damage).env("F", FIRST_FILE).dir(log_dir(&sandbox)).ok();
        sandbox.touch("go");
        assert_eq!(sandbox.wait_for_log("web", "later"), "later\n", "{damage}");
        follower.wait_for_stdout("later");
        assert_eq!(sandbox.node("web")["dropped_bytes"], 0);
    }
}

#[test]
fn a_restart_after_the_log_is_deleted_is_ready_and_logged() {
    let sandbox = started(&idle("web", ""));
    fs::remove_dir_all(log_dir(&sandbox)).unwrap();
    sandbox.ok("restart web");
    assert_eq!(sandbox.log("web"), "ready\n");
}

#[test]
fn a_ready_line_counts_even_if_the_log_cannot_be_written_and_the_loss_is_counted() {
    let sandbox = started(&idle("web", ""));
    fs::remove_dir_all(log_dir(&sandbox)).unwrap();
    fs::write(log_dir(&sandbox), "in the way").unwrap();
    sandbox.ok("restart web");
    sandbox.wait_for_node("web", "the count", |node| node["dropped_bytes"] == "ready\n".len());
}

/// Starts `web`, waits until it has printed `text`, and leaves it starting with no command waiting.
fn begin_start(sandbox: &Sandbox, text: &str) {
    let start = sandbox.spawn("start web");
    sandbox.wait_for_event("web", "service-spawned");
    sandbox.wait_for_log("web", text);
    kill(start.pid());
}

/// A service that waits for the file `go`, runs `steps`, and then prints many times its log's size.
fn starting_with_a_small_log(steps: &str) -> (Sandbox, u32) {
    let steps = format!("print=waiting await=go {steps} lines=5000 print=end");
    let sandbox = project(&service("web", &steps, "log = { max_size = '1KiB', keep = 2 }"));
    begin_start(&sandbox, "waiting");
    let pid = sandbox.pid("web");
    (sandbox, pid)
}

#[test]
fn a_ready_line_that_is_rotated_away_while_no_daemon_runs_still_counts() {
    for kills_keeper in [false, true] {
        let (sandbox, pid) = starting_with_a_small_log("print=ready");
        let keeper = sandbox.keeper_pid("web");
        sandbox.ok("daemon stop");
        sandbox.touch("go");
        assert!(!sandbox.wait_for_log("web", "end").contains("ready"));
        if kills_keeper {
            kill(keeper);
        }
        sandbox.ok("up");
        assert_eq!((sandbox.state("web"), sandbox.pid("web")), ("running".into(), pid));
    }
}

#[test]
fn a_log_that_rotates_with_no_ready_line_makes_nothing_ready() {
    let (sandbox, _) = starting_with_a_small_log("");
    sandbox.ok("daemon stop");
    sandbox.touch("go");
    sandbox.wait_for_log("web", "end");
    sandbox.ok("daemon start");
    sandbox.run("wait web --timeout 500ms").exits(5);
}

#[test]
fn a_ready_line_is_found_after_the_keeper_is_killed_during_the_start() {
    let (sandbox, pid) = starting_with_a_small_log("print=ready");
    kill(sandbox.keeper_pid("web"));
    sandbox.touch("go");
    sandbox.wait_for_state("web", "running");
    assert_eq!(sandbox.pid("web"), pid);
}

#[test]
fn a_pattern_that_is_corrected_during_the_start_finds_the_earlier_line() {
    let sandbox = project(&probed("web", "print=ready", "ready.output = 'raedy'"));
    begin_start(&sandbox, "ready");
    sandbox.config(probed("web", "print=ready", "ready.output = 'ready'"));
    sandbox.ok("up");
    assert_eq!(sandbox.events_of("web", "service-spawned").len(), 1);
}

#[test]
fn a_ready_pattern_over_its_limit_is_refused() {
    let with = |length| probed("web", "", &format!("ready.output = '{}'", "a".repeat(length)));
    project(&with(1024)).ok("check");
    project(&with(1025)).run("check").exits(2).says("`output` is longer than the limit of 1 KiB");
}

#[test]
fn output_past_max_age_is_deleted_with_no_daemon_and_no_new_output() {
    let sandbox = started(&idle("web", "log.max_age = '1s'"));
    assert_eq!(sandbox.json("check")["nodes"][0]["log"]["max_age"], "1s");
    sandbox.ok("daemon stop");
    wait_until("the log to expire", || bytes_on_disk(&sandbox) == 0);
    assert_eq!(sandbox.log("web"), "");
}

#[test]
fn the_output_of_a_stopped_service_expires_too() {
    let sandbox = started(&(idle("web", "log.max_age = '2s'") + &idle("other", "")));
    sandbox.ok("stop web");
    wait_until("the log to expire", || bytes_on_disk(&sandbox) == 0);
    assert_eq!(sandbox.log("other"), "ready\n");
}
