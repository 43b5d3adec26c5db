//! A service that upkeep did not start is adopted if it answers on its `control` socket.

use upkeep_testkit::{Running, Sandbox, kill};

use crate::project;
use crate::surviving::{all_of_upkeep, kill_together};

const WEB: &str = r#"
    [service.web]
    run = "exec fixture pid=pids control=web.sock"
    control = "web.sock"
    stop = { grace = "5s" }
"#;

fn stranger(sandbox: &Sandbox) -> Running {
    let stranger = sandbox.shell("exec fixture control=web.sock print=listening").spawn();
    stranger.wait_for_stdout("listening");
    stranger
}

fn adopted(config: &str) -> (Sandbox, Running) {
    let sandbox = project(config);
    let stranger = stranger(&sandbox);
    sandbox.ok("up").prints("was found running");
    (sandbox, stranger)
}

#[track_caller]
fn assert_is_adopted(sandbox: &Sandbox, stranger: &Running) {
    let node = sandbox.wait_for_state("web", "running");
    assert!(
        node["pid"].is_null()
            && node["instance"]["id"] == upkeep_testkit::json!(stranger.pid().to_string()),
        "{node}"
    );
}

#[test]
fn a_service_that_answers_is_taken_over_with_no_pid_and_can_be_asked_to_stop() {
    let (sandbox, stranger) = adopted(WEB);
    assert_is_adopted(&sandbox, &stranger);
    kill(sandbox.daemon_pid());
    sandbox.ok("up").prints("is already running");
    sandbox.run("signal KILL web").exits(1);
    sandbox.ok("stop web");
    stranger.finish().exits(0).prints("POST /stop");
    assert_eq!(sandbox.history("web"), ["started", "stopped"]);
    assert_eq!(sandbox.read("pids"), "");
}

#[test]
fn a_service_that_answers_is_taken_over_in_spite_of_a_stale_record() {
    let sandbox = crate::started(WEB);
    let pid = sandbox.pid("web");
    kill_together(&[all_of_upkeep(&sandbox), vec![pid]].concat());
    let stranger = stranger(&sandbox);
    sandbox.ok("up");
    assert_is_adopted(&sandbox, &stranger);
    assert_eq!(sandbox.wait_for_pids("pids", 1), [pid]);
}

#[test]
fn an_adopted_service_that_will_not_stop_is_not_killed_nor_reported_as_ended() {
    let (sandbox, stranger) = adopted(&WEB.replace("5s", "200ms"));
    sandbox.write("fixture.status", "503");
    sandbox.run("stop web").exits(1).says("cannot kill what it did not start");
    assert!(stranger.is_running() && sandbox.state("web") == "running");
    assert_eq!(sandbox.history("web"), ["started"]);
    drop(stranger);
    sandbox.wait_for_state("web", "stopped");
}

#[test]
fn an_adopted_service_is_silent_when_it_hangs_and_gone_when_it_refuses() {
    let (sandbox, stranger) = adopted(&format!("{WEB}health = {{ every = '100ms', misses = 1 }}"));
    stranger.signal("STOP");
    sandbox.wait_for_state("web", "silent");
    assert_eq!(sandbox.read("pids"), "");
    stranger.signal("CONT");
    assert_is_adopted(&sandbox, &stranger);
    drop(stranger);
    assert!(sandbox.wait_for_event("web", "service-crashed").data["code"].is_null());
    sandbox.wait_for_event("web", "service-spawned");
}

#[test]
fn up_starts_an_adopted_service_that_has_gone_since_the_last_daemon_did() {
    let (sandbox, stranger) = adopted(WEB);
    sandbox.kill_daemon_permanently();
    drop(stranger);
    sandbox.ok("up");
    assert_eq!(sandbox.wait_for_pids("pids", 1), [sandbox.pid("web")]);
}
