//! A run that is over keeps no environment on disk.

use upkeep_testkit::{Sandbox, json, wait_until};

use super::{edit, watch};
use crate::project;

const CONFIG: &str = "env_file = '.env'\n[task.a]\nrun = 'fixture await=go exit=0; test ! -e bad'";

fn running_with_secrets() -> Sandbox {
    let sandbox = project(CONFIG);
    sandbox.write(".env", "IN_FILE=secret-of-the-file");
    let run = sandbox.upkeep("run --all --detach --id ci -e GIVEN=secret-of-the-flag");
    run.env("INHERITED", "secret-of-the-shell").run().exits(0);
    assert!(stores_a_secret(&sandbox));
    sandbox
}

fn stores_a_secret(sandbox: &Sandbox) -> bool {
    !sandbox
        .shell("find \"$UPKEEP_HOME\" -type f -exec grep -ls secret-of {} +")
        .run()
        .stdout
        .is_empty()
}

fn wait_until_forgotten(sandbox: &Sandbox) {
    wait_until("the environment to be deleted", || !stores_a_secret(sandbox));
}

#[test]
fn a_run_keeps_its_environment_only_while_a_retry_may_need_it() {
    let sandbox = running_with_secrets();
    sandbox.touch("bad");
    sandbox.touch("go");
    watch(&sandbox, "", 3);
    assert!(stores_a_secret(&sandbox));
    sandbox.remove("bad");
    edit(&sandbox, json!([{"op": "retry", "id": "a"}])).exits(0);
    watch(&sandbox, "", 0);
    wait_until_forgotten(&sandbox);
    sandbox.ok("doctor");
}

#[test]
fn a_cancelled_run_keeps_no_environment() {
    let sandbox = running_with_secrets();
    sandbox.ok("cancel ci");
    wait_until_forgotten(&sandbox);
    edit(&sandbox, json!([{"op": "requeue", "id": "a"}])).exits(2).says("has been stopped");
}

#[test]
fn an_edit_of_a_run_that_is_done_brings_the_present_environment() {
    let sandbox = running_with_secrets();
    sandbox.touch("go");
    watch(&sandbox, "", 0);
    wait_until_forgotten(&sandbox);

    sandbox.write(".env", "IN_FILE=secret-of-today");
    let node = json!({"name": "b", "run": "echo $IN_FILE $INHERITED $GIVEN >out"});
    let batch = json!({"commands": [{"op": "add", "node": node}]}).to_string();
    sandbox.upkeep("edit ci").env("INHERITED", "new").stdin(batch).run().exits(0);
    watch(&sandbox, "", 0);
    assert_eq!(sandbox.read("out"), "secret-of-today new\n");
    wait_until_forgotten(&sandbox);

    let fail = json!({"op": "settle", "id": "a", "outcome": "failed", "evidence": "wrong"});
    edit(&sandbox, json!([fail, {"op": "retry", "id": "a"}]))
        .exits(2)
        .says("`retry` it with a `node`");
}

/// A task that needs a service, and an alert that is told of each stop unless `broken` exists.
const BORROWING: &str = "
[service.db]
run = 'exec fixture print=ready'
ready = { output = 'ready' }
[task.t]
run = 'fixture await=go exit=0'
needs = ['db']
[[alert]]
run = 'test ! -e broken && echo $INHERITED >> got'
on = 'service-stopped'
";

#[test]
fn the_alerts_of_a_run_keep_its_environment_only_until_they_are_delivered() {
    let sandbox = project(BORROWING);
    sandbox.touch("go");
    sandbox.touch("broken");
    sandbox.upkeep("run t").env("INHERITED", "secret-of-the-shell").ok();
    wait_until("the alert to fail", || sandbox.json("status")["alerts"][0]["error"].is_string());
    sandbox.ok("daemon stop");
    sandbox.remove("broken");
    sandbox.ok("daemon start");
    wait_until_forgotten(&sandbox);
    assert_eq!(sandbox.read("got"), "secret-of-the-shell\n");
}

#[test]
fn a_failing_alert_does_not_keep_the_environment_of_a_run_and_still_masks_it() {
    let config = "
[service.web]
run = 'exec fixture print=ready'
ready.output = 'ready'
[service.db]
run = 'echo had $(printenv DB_TOKEN); exec fixture'
ready.output = 'had'
[task.t]
run = 'true'
needs = ['db']
[[alert]]
run = 'test ! -e broken && cat >> got'
on = 'service-stopped'
";
    for project_is_up in [false, true] {
        let sandbox = project(config);
        sandbox.touch("broken");
        if project_is_up {
            sandbox.ok("up web");
        }
        let run = sandbox.upkeep("run t").env("DB_TOKEN", "secret-of-the-database");
        run.env("INHERITED", "secret-of-the-shell").ok();
        // The service's log has what it printed, so only the side files are searched.
        let search = || sandbox.shell("grep -rl secret-of \"$UPKEEP_HOME\"/runs/*/private").run();
        wait_until("the environment to be deleted", || search().stdout.is_empty());

        sandbox.ok("daemon stop");
        sandbox.remove("broken");
        sandbox.ok("daemon start");
        let digests = || sandbox.shell("ls \"$UPKEEP_HOME\"/runs/*/private/masks.json").run();
        wait_until("the digests to be deleted", || digests().stdout.is_empty());
        assert!(sandbox.read("got").contains("had [redacted]"), "{}", sandbox.read("got"));
    }
}

#[test]
fn an_alert_that_is_still_being_delivered_does_not_keep_the_environment_of_a_run() {
    let config = "
[service.db]
run = 'exec fixture print=ready'
ready.output = 'ready'
[task.t]
run = 'true'
needs = ['db']
[[alert]]
run = 'touch delivering; exec fixture'
on = 'service-started'
timeout = '5m'
";
    let sandbox = project(config);
    sandbox.upkeep("run t").env("INHERITED", "secret-of-the-shell").ok();
    wait_until("the delivery to begin", || sandbox.path("delivering").exists());
    let search = || sandbox.shell("grep -rl secret-of \"$UPKEEP_HOME\"/runs/*/private").run();
    wait_until("the environment to be deleted", || search().stdout.is_empty());
}

#[test]
fn the_alerts_of_up_come_back_after_a_run_without_its_environment() {
    let sandbox = project(BORROWING);
    sandbox.touch("go");
    sandbox.upkeep("up db").env("INHERITED", "of-up").ok();
    sandbox.ok("down");
    sandbox.upkeep("run t").env("INHERITED", "secret-of-the-shell").ok();
    wait_until_forgotten(&sandbox);
    assert_eq!(sandbox.json("status")["alerts"][0]["name"], "alert-1");
}

#[test]
fn alerts_that_up_applies_during_a_run_outlast_it() {
    let sandbox = project(BORROWING);
    sandbox.upkeep("run t --detach --id ci").env("INHERITED", "secret-of-the-shell").ok();
    sandbox.ok("up db");
    sandbox.touch("go");
    watch(&sandbox, "", 0);
    sandbox.ok("down");
    wait_until_forgotten(&sandbox);
    assert_eq!(sandbox.json("status")["alerts"][0]["name"], "alert-1");
}

#[test]
fn a_run_leaves_no_environment_in_a_project_that_stays_up() {
    let (nodes, alert) = BORROWING.split_at(BORROWING.find("[[alert]]").unwrap());
    let nodes =
        format!("{nodes}[service.web]\nrun = 'exec fixture print=ready'\nready.output = 'ready'\n");
    // The alert is applied by `up`, or is in the config only afterwards.
    for alert_at_up in [alert, ""] {
        let sandbox = project(&format!("{nodes}{alert_at_up}"));
        sandbox.touch("go");
        sandbox.ok("up web");
        sandbox.config(format!("{nodes}{alert}"));
        sandbox.upkeep("run t").env("INHERITED", "secret-of-the-shell").ok();
        wait_until_forgotten(&sandbox);
        assert_eq!(sandbox.state("web"), "running");
    }
}
