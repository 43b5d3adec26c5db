//! A task run borrows the services that its tasks need.

use upkeep_testkit::{json, kill, wait_until};

use super::{count, edit, running, states, wait_for_pid, watch};
use crate::{project, started};

const CONFIG: &str = r#"
[service.db]
run = "test ! -e broken && exec fixture http"
port = "auto"
[task.test]
run = "echo $UPKEEP_PORT_DB >>ports; fixture await=go exit=0"
needs = "db"
"#;

#[test]
fn a_service_that_is_started_for_a_run_is_stopped_at_its_end() {
    let sandbox = project(CONFIG);
    sandbox.touch("go");
    sandbox.ok("run test");
    assert_eq!(sandbox.history("db"), ["spawned", "started", "stopped"]);
    assert_eq!(sandbox.read("ports"), format!("{}\n", sandbox.port_of("db")));
}

#[test]
fn a_service_that_was_up_is_left_up() {
    let sandbox = started(CONFIG);
    let pid = sandbox.pid("db");
    sandbox.touch("go");
    sandbox.ok("run test");
    assert_eq!((sandbox.pid("db"), sandbox.state("db")), (pid, "running".into()));
}

#[test]
fn a_borrowed_service_that_up_asks_for_outlasts_the_run() {
    let sandbox = running(CONFIG);
    wait_for_pid(&sandbox, "test");
    sandbox.ok("up");
    sandbox.ok("cancel ci");
    assert_eq!(sandbox.history("db"), ["spawned", "started"]);
}

#[test]
fn a_service_stays_until_the_last_run_lets_go_even_across_a_crash_of_the_daemon() {
    let sandbox = running(CONFIG);
    sandbox.ok("run test --detach --id other");
    sandbox.wait_for_lines("ports", 2);
    kill(sandbox.daemon_pid());
    sandbox.ok("cancel ci");
    assert_eq!(sandbox.state("db"), "running");
    sandbox.ok("cancel other");
    assert_eq!(sandbox.history("db"), ["spawned", "started", "stopped"]);
}

#[test]
fn a_task_fails_with_the_reason_when_its_service_does_and_a_retry_borrows_it_anew() {
    let sandbox = project(CONFIG);
    sandbox.touch("broken");
    sandbox.touch("go");
    sandbox
        .run("run test --id ci")
        .exits(1)
        .says("it needs db, and db is failed: it exited")
        .says("`upkeep logs db`");
    sandbox.remove("broken");
    edit(&sandbox, json!([{"op": "retry", "id": "test"}])).exits(0);
    watch(&sandbox, "", 0);
    sandbox.wait_for_state("db", "stopped");
}

#[test]
fn a_task_that_a_borrowed_service_needs_runs_once() {
    let sandbox = project(
        "[task.migrate]\nrun = 'echo x >>migrations'\n\
         [service.web]\nrun = 'exec fixture http'\nport = 'auto'\nneeds = 'migrate'\n\
         [task.test]\nrun = 'true'\nneeds = ['web', 'migrate']",
    );
    sandbox.ok("run --all --id ci");
    assert_eq!((states(&sandbox), sandbox.read("migrations")), ("test=done".into(), "x\n".into()));
}

#[test]
fn down_cancels_the_task_runs_before_it_stops_their_services() {
    let sandbox = started(CONFIG);
    sandbox.ok("run test --detach --id ci");
    wait_for_pid(&sandbox, "test");
    sandbox.ok("down");
    let cancelled =
        super::events(&sandbox).into_iter().find(|event| event.kind == "run-stopped").unwrap();
    assert!(cancelled.ts <= sandbox.events_of("db", "node-stopping")[0].ts);
    sandbox.run("cancel app").exits(2).says("standing run");
}

/// `test` needs `web`, which comes after a gate and then a task that asks a question.
const BEHIND: &str = r#"
[gate.approve]
[task.migrate]
run = "upkeep surface --blocking --kind schema Which? >answer"
needs = "approve"
[service.web]
run = "exec fixture print=up"
ready.output = "up"
needs = "migrate"
[task.test]
run = "true"
needs = "web"
"#;

#[test]
fn what_holds_up_a_borrowed_service_is_asked_and_answered_in_the_task_run() {
    let sandbox = running(BEHIND);
    assert_eq!(watch(&sandbox, "", 4)["waiting"][0]["gate"], "approve");
    kill(sandbox.daemon_pid());
    sandbox.ok("attest ci approve");
    assert_eq!(watch(&sandbox, "", 4)["waiting"][0]["node"], "migrate");
    assert_eq!(sandbox.json("next ci")["surface"]["kind"], "schema");
    sandbox.ok("reply ci s1 this");
    watch(&sandbox, "", 0);
    assert_eq!((sandbox.read("answer"), count(&sandbox, "decision-pending")), ("this\n".into(), 2));
}

#[test]
fn a_task_run_stops_asking_what_was_answered_elsewhere_or_no_longer_holds_it_up() {
    let sandbox = running(BEHIND);
    watch(&sandbox, "", 4);
    sandbox.ok("attest app approve");
    let waiting = || sandbox.json("status --run ci")["waiting"].clone();
    wait_until("the question", || waiting()[0]["node"] == "migrate");
    edit(&sandbox, json!([{"op": "cancel", "id": "test"}])).exits(0);
    watch(&sandbox, "", 3);
    assert_eq!((waiting(), count(&sandbox, "decision-cleared")), (json!([]), 2));
}

#[test]
fn a_borrowed_service_that_crashes_is_named_in_the_summary() {
    let sandbox = started(CONFIG);
    let run = sandbox.spawn("run test --id ci");
    sandbox.wait_for_lines("ports", 1);
    let db = sandbox.pid("db");
    kill(db);
    sandbox.wait_for_replacement("db", db);
    sandbox.touch("go");
    run.finish().exits(0).says("db crashed during the run").says("`upkeep logs db`");
    assert_eq!(count(&sandbox, "leased-service-crashed"), 1);
    assert_eq!(sandbox.json("run test")["crashed_services"], json!([]));
}
