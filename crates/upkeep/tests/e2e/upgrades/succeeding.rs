//! Upgrades and rollbacks that work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use upkeep_testkit::{FileServer, Signer, json, sha256};

use super::*;
use crate::{listening, sandbox};

#[test]
fn a_first_install_starts_the_services_and_the_next_upgrade_moves_them() {
    let sandbox = app("");
    sandbox.run("up").exits(1).says("has no version yet");
    upgrade(&sandbox, "1", GOOD).exits(0).prints("SUCCESS");
    assert_eq!(record(&sandbox)["previous_version"], Value::Null);

    let (server, signer, bytes) = (FileServer::start(), Signer::new(1), archive(GOOD).zip());
    sandbox.config(format!(
        "{API}[release.app]\nsettle = '300ms'\npublic_key = '{}'",
        signer.public_key()
    ));
    server.put("/app.zip.minisig", signer.sign(&bytes));
    let words = format!("--version 2 --sha256 {}", sha256(&bytes));
    let printed = sandbox.json(&format!("upgrade app {} {words}", server.put("/app.zip", bytes)));

    let mut record = record(&sandbox);
    for (field, value) in record.as_object().unwrap() {
        assert_eq!(&printed[field], value);
    }
    record.as_object_mut().unwrap().retain(|key, _| !key.ends_with("_at"));
    let expected = json!({
        "schema_version": 1, "status": "SUCCESS", "method": "source", "target_version": "2",
        "previous_version": "1", "reason": null, "detail": "version 2 is current, and stayed healthy for 0.3s",
    });
    assert_eq!(record, expected);
    assert_eq!((current(&sandbox).unwrap(), served(&sandbox, "api")), ("2".into(), "2".into()));
    assert_eq!(sandbox.alarms(), ["api service-start-failed"]);
    sandbox.ok("status").prints("release app is at version 2").omits("app.fetch");
    sandbox.run("watch --timeout 0").exits(5).prints("upgrade-succeeded");
}

#[test]
fn a_version_that_is_current_and_healthy_is_not_restarted() {
    let sandbox = deployed("");
    let pid = sandbox.pid("api");
    upgrade(&sandbox, "1", GOOD).exits(0).prints("already current and healthy");
    assert_eq!((ending(&sandbox), sandbox.pid("api")), ("SUCCESS -".into(), pid));
}

#[test]
fn the_tasks_before_the_swap_run_in_order_in_the_new_version_while_the_old_one_serves() {
    let task = |name| {
        format!(
            "[task.{name}]\nrun = 'echo {name} $UPKEEP_VERSION ${{PWD##*/}} \
             $(readlink ../../current) >> ../../ran'\n"
        )
    };
    let sandbox = deployed(&format!("before_swap = ['b', 'a']\n{}{}", task("a"), task("b")));
    upgrade(&sandbox, "2", GOOD).exits(0);
    sandbox.ok("rollback app");
    sandbox.ok("run a");
    let ran = "b 1 1\na 1 1\nb 2 2 versions/1\na 2 2 versions/1\na 1 1 versions/1\n";
    assert_eq!(sandbox.read("releases/app/ran"), ran);
}

#[test]
fn a_task_of_the_release_that_is_needed_runs_once_in_each_new_version() {
    let task = |name, needs| {
        format!(
            "[task.{name}]\nrelease = 'app'\nneeds = [{needs}]\n\
             run = 'echo {name} $UPKEEP_VERSION >> ../../ran'\n"
        )
    };
    let tasks = [task("build", ""), task("migrate", "'build'"), task("assets", "'migrate'")];
    let sandbox = project(&format!(
        "{API}needs = 'assets'\n[release.app]\nsettle = '300ms'\nbefore_swap = 'migrate'\n{}",
        tasks.concat()
    ));
    for version in ["1", "2"] {
        let said = upgrade(&sandbox, version, GOOD).exits(0).stderr;
        assert!(!said.contains("warning"), "{said}");
    }
    sandbox.ok("rollback app");
    let ran = "build 1\nmigrate 1\nassets 1\nbuild 2\nmigrate 2\nassets 2\n";
    assert_eq!(sandbox.read("releases/app/ran"), ran);
}

#[test]
fn old_versions_are_pruned_and_a_rollback_goes_to_one_that_is_kept() {
    let sandbox = deployed("keep = 3");
    sandbox.run("rollback app").exits(2).says("no earlier version");
    for version in ["2", "3", "4"] {
        upgrade(&sandbox, version, GOOD).exits(0);
    }
    assert_eq!(kept(&sandbox), ["2", "3", "4"]);
    sandbox.run("rollback app --to 1").exits(2).says("no longer has version 1");

    sandbox.ok("rollback app");
    assert_eq!((ending(&sandbox), served(&sandbox, "api")), ("SUCCESS -".into(), "3".into()));
    sandbox.ok("rollback app --to 2");
    assert_eq!(
        (served(&sandbox, "api"), &record(&sandbox)["method"]),
        ("2".into(), &"rollback".into())
    );
}

#[test]
fn the_running_version_and_the_last_good_one_outlast_any_keep() {
    let sandbox = deployed("keep = 1");
    upgrade(&sandbox, "2", GOOD).exits(0);
    sandbox.run("upgrade app nowhere --version 3").exits(1);
    upgrade(&sandbox, "3", EXITS).exits(4);
    assert_eq!(kept(&sandbox), ["1", "2", "3"]);
    upgrade(&sandbox, "4", GOOD).exits(0);
    assert_eq!(kept(&sandbox), ["2", "4"]);
}

#[test]
fn replicas_go_one_at_a_time() {
    let sandbox = project(&format!("{API}replicas = 3\n[release.app]\nsettle = '300ms'"));
    upgrade(&sandbox, "1", GOOD).exits(0);
    let before = sandbox.events().len();
    upgrade(&sandbox, "2", GOOD).exits(0);
    let events = sandbox.events().split_off(before).into_iter();
    let turns =
        events.filter(|event| event.kind == "service-stopped" || event.kind == "service-started");
    let turns: Vec<String> = turns.map(|event| event.node.unwrap().to_string()).collect();
    assert_eq!(turns, ["api#1", "api#1", "api#2", "api#2", "api#3", "api#3"]);
    assert_eq!(served(&sandbox, "api#3"), "2");
}

#[test]
fn behind_listen_no_request_fails_in_an_upgrade_or_on_the_way_back() {
    let sandbox = sandbox();
    let port = sandbox.port();
    let good = "exec fixture accept";
    sandbox.config(format!(
        "[service.api]\nrelease = 'app'\nrun = ['./api']\nlisten = {port}\nready.http = '/'\n\
         [release.app]\nsettle = '300ms'"
    ));
    upgrade(&sandbox, "1", good).exits(0);
    let is_over = AtomicBool::new(false);
    let answers = thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut answers = Vec::new();
            while !is_over.load(Ordering::Relaxed) {
                answers.push(listening::ask(listening::connect(port))["version"].clone());
            }
            answers.dedup();
            answers
        });
        let outputs = [upgrade(&sandbox, "2", good), upgrade(&sandbox, "3", EXITS)];
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(outputs.map(|output| output.code), [Some(0), Some(4)]);
        client.join().unwrap()
    });
    assert_eq!(answers, ["1", "2"]);
}

#[test]
fn a_service_that_is_on_demand_is_started_in_order_to_be_proved() {
    let sandbox = project(
        "[service.api]\nrelease = 'app'\nrun = ['./api']\nport = 'auto'\nlisten = true\n\
         on_demand = true\nready.output = 'up'\n[release.app]\nsettle = '300ms'",
    );
    upgrade(&sandbox, "1", "exec fixture accept print=up").exits(0);
    sandbox.ok("down");
    sandbox.ok("up").prints("first connection");
    upgrade(&sandbox, "2", "exit 0").exits(4);
    assert_eq!(served(&sandbox, "api"), "1");
}
