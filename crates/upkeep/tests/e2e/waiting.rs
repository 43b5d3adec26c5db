//! The conditions and exit codes of `upkeep wait`.

use upkeep_testkit::{json, kill};

use crate::configs::{idle, service, task};
use crate::{project, started};

#[test]
fn wait_returns_0_once_the_condition_is_met_and_5_before() {
    let steps = "await=1 print=ready await=2 print=order.7 await=3 exit=0";
    let sandbox = project(&service("web", steps, ""));
    let _up = sandbox.spawn("up");
    sandbox.wait_for_state("web", "starting");
    for (file, condition) in [("1", "ready"), ("2", r"output=order.\d"), ("3", "success")] {
        let wait = sandbox.spawn(&format!("wait web --for {condition}"));
        sandbox
            .run(&format!("wait web --for {condition} --timeout 100ms"))
            .exits(5)
            .says("timed out");
        assert!(wait.is_running());
        sandbox.touch(file);
        assert_eq!(wait.finish().exits(0).stdout, "");
        sandbox.ok(&format!("wait web --for {condition} --timeout 0"));
    }
}

#[test]
fn wait_returns_1_once_the_condition_can_no_longer_be_met() {
    let job = task("job", "fixture await=go exit=3", "");
    let sandbox = project(&(job + &idle("web", "needs = 'job'")));
    sandbox.run("wait web").exits(1).says("has not been started");
    let _up = sandbox.spawn("up");
    sandbox.wait_for_state("job", "running");
    let waits = ["web", "job", "job --for success", "job --for output=never", "job --for exit"]
        .map(|words| sandbox.spawn(&format!("wait {words}")));
    sandbox.touch("go");
    assert_eq!(waits.map(|wait| wait.finish().code), [1, 1, 1, 1, 0].map(Some));
    sandbox.run("wait web").exits(1).says("web is blocked by job");
}

#[test]
fn waiting_for_ready_outlasts_a_restart() {
    let sandbox = project(&service("web", "await=go print=ready", ""));
    sandbox.touch("go");
    sandbox.ok("up");
    sandbox.remove("go");
    kill(sandbox.pid("web"));
    sandbox.wait_for_event("web", "service-crashed");
    let wait = sandbox.spawn("wait web");
    sandbox.run("wait web --timeout 300ms").exits(5);
    sandbox.touch("go");
    wait.finish().exits(0);
}

#[test]
fn wait_sees_an_end_with_no_daemon() {
    let sandbox = started(&service("web", "print=ready await=go exit=0", ""));
    let wait = sandbox.spawn("wait web --for success");
    sandbox.ok("daemon stop");
    sandbox.touch("go");
    wait.finish().exits(0);
}

#[test]
fn wait_says_its_result_as_json_and_refuses_bad_conditions() {
    let sandbox = started(&idle("web", ""));
    let met = json!({"run": "app", "node": "web", "result": "met", "reason": null});
    assert_eq!(sandbox.json("wait web"), met);
    assert_eq!(sandbox.run("wait web --for exit --timeout 0 --json").json()["result"], "elapsed");
    sandbox.run("wait web --for lunch").exits(2).says("ready, exit, success");
    sandbox.run("wait web --for output=(").exits(2);
    sandbox.run("wait web --timeout soon").exits(2);
    sandbox.ok("stop web");
    assert_eq!(sandbox.run("wait web --json").exits(1).json()["result"], "impossible");
}

#[test]
fn a_task_that_is_cut_short_is_no_success_even_if_it_exits_with_0() {
    let polite = "exec fixture trap=TERM print=trapped signal=TERM exit=0";
    let sandbox = project(&(task("late", polite, "timeout = '2s'") + &task("job", polite, "")));
    let start = sandbox.spawn("start late job");
    sandbox.wait_for_state("job", "running");
    sandbox.wait_for_log("job", "trapped");
    sandbox.ok("stop job");
    start.finish().exits(1);
    assert_eq!(sandbox.node("job")["last_exit"]["code"], 0);
    sandbox.run("wait job --for success").exits(1).says("job was stopped");
    sandbox.run("wait late --for success").exits(1).says("timed out");
}

#[test]
fn waiting_for_success_outlasts_an_attempt_that_is_retried() {
    let run = "test -e tried && exec fixture await=go exit=0; exec fixture await=tried exit=3";
    let sandbox = project(&task("job", run, "retries = 1"));
    let _start = sandbox.spawn("start job");
    sandbox.wait_for_state("job", "running");
    let wait = sandbox.spawn("wait job --for success");
    sandbox.run("wait job --for success --timeout 100ms").exits(5);
    sandbox.touch("tried");
    sandbox.wait_for_event("job", "node-retrying");
    sandbox.touch("go");
    wait.finish().exits(0);
}

#[test]
fn a_service_that_nobody_has_started_is_not_said_to_have_been_stopped() {
    let sandbox = started(&(idle("web", "") + &idle("spare", "autostart = false")));
    sandbox.run("wait spare").exits(1).says("spare has not been started");
}

#[test]
fn the_output_of_a_process_that_is_about_to_be_replaced_does_not_count() {
    let keys = "backoff = { min = '1h', max = '1h' }";
    let sandbox = started(&service("web", "print=ready await=crash exit=1", keys));
    sandbox.touch("crash");
    sandbox.wait_for_event("web", "service-crashed");
    sandbox.run("wait web --for output=ready --timeout 0").exits(5);
}
