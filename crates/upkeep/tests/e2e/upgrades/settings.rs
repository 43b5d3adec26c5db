//! An upgrade applies one config to its whole release, and going back restores what ran.

use upkeep_testkit::{is_alive, json, kill};

use super::*;

const RECORD: &str = "echo $UPKEEP_VERSION $WORD $SECRET >> ~/app/$UPKEEP_NODE.runs";

/// `migrate` records its variables. It waits while `migrating` exists, and fails if `locked` does.
fn config(word: &str, more: &str) -> String {
    format!(
        "env.WORD = '{word}'\nenv_file = '.env'\n{API}\
         [task.migrate]\n\
         run = '{RECORD}; cd ~/app; fixture hold=migrating exit=0; [ ! -e locked ]'\n\
         [release.app]\nsettle = '300ms'\nbefore_swap = ['migrate']\n{more}"
    )
}

/// Another service of the release, which runs this script.
fn service(name: &str, script: &str) -> String {
    crate::configs::script(name, script, "release = 'app'")
}

const IDLE: &str = "exec fixture print=ready";

/// A project at version 1, with `WORD=one` from the config and `SECRET=a` from its env file.
fn at_version_1(more: &str) -> Sandbox {
    let sandbox = project(&config("one", more));
    sandbox.write(".env", "SECRET=a");
    deploy(&sandbox, "1", GOOD).exits(0);
    sandbox
}

/// Upgrades to a version that records its variables, and then runs `script`.
fn deploy(sandbox: &Sandbox, version: &str, script: &str) -> Output {
    upgrade(sandbox, version, &format!("{RECORD}; {script}"))
}

/// The version and the variables of a node's latest process.
fn latest(sandbox: &Sandbox, name: &str) -> String {
    sandbox.read(format!("{name}.runs")).lines().last().unwrap().into()
}

fn is_running(sandbox: &Sandbox, name: &str) -> bool {
    let nodes = sandbox.json("status")["nodes"].take();
    nodes.as_array().unwrap().iter().any(|node| node["name"] == name && node["pid"].is_u64())
}

#[test]
fn an_edit_reaches_the_migration_and_the_service_alike_and_nothing_outside_the_release() {
    let db = crate::configs::idle("db", "");
    let sandbox = at_version_1(&db);
    sandbox.ok("up");
    let pid = sandbox.pid("db");
    sandbox.config(config("two", &db));
    sandbox.write(".env", "SECRET=b");
    deploy(&sandbox, "2", GOOD).exits(0);
    assert_eq!(["migrate", "api"].map(|name| latest(&sandbox, name)), ["2 two b"; 2]);
    assert_eq!(sandbox.pid("db"), pid);
    assert_eq!(sandbox.json("up api")["changes"], json!([]));
}

#[test]
fn a_service_that_is_new_starts_and_one_that_is_gone_stops_and_a_rollback_reverses_both() {
    let sandbox = at_version_1(&service("old", IDLE));
    let old = sandbox.pid("old");
    sandbox.config(config("one", &service("new", IDLE)));
    deploy(&sandbox, "2", GOOD).exits(0);
    let new = sandbox.node("new");
    assert_eq!([&new["state"], &new["version"]], ["running", "2"]);
    assert!(!is_alive(old));

    sandbox.ok("rollback app");
    assert_eq!(sandbox.node("old")["version"], "1");
    assert_eq!(["old", "new"].map(|name| is_running(&sandbox, name)), [true, false]);
}

#[test]
fn a_new_service_that_fails_takes_the_release_back_to_exactly_what_ran() {
    let sandbox = at_version_1(&service("old", IDLE));
    sandbox.config(config("two", &(service("new", IDLE) + &service("broken", "exit 3"))));
    sandbox.write(".env", "SECRET=b");
    deploy(&sandbox, "2", GOOD).exits(4).prints("broken");
    assert_eq!((served(&sandbox, "api"), latest(&sandbox, "api")), ("1".into(), "1 one a".into()));
    let running = ["old", "new", "broken"].map(|name| is_running(&sandbox, name));
    assert_eq!(running, [true, false, false]);
}

#[test]
fn a_failure_before_the_swap_changes_nothing() {
    let sandbox = at_version_1(&service("old", IDLE));
    let pids = ["api", "old"].map(|name| sandbox.pid(name));
    sandbox.config(config("two", &service("new", IDLE)));
    sandbox.touch("locked");
    deploy(&sandbox, "2", GOOD).exits(1);
    assert_eq!(ending(&sandbox), "FAILED task");
    assert_eq!(["api", "old"].map(|name| sandbox.pid(name)), pids);
    assert!(!is_running(&sandbox, "new"));

    kill(pids[0]);
    sandbox.wait_for_replacement("api", pids[0]);
    assert_eq!(latest(&sandbox, "api"), "1 one a");
}

#[test]
fn a_rollback_restores_that_versions_settings_and_reads_the_env_files_anew() {
    let sandbox = at_version_1("");
    sandbox.config(config("two", ""));
    deploy(&sandbox, "2", GOOD).exits(0);
    sandbox.write(".env", "SECRET=rotated");
    assert_eq!(sandbox.json("rollback app")["restored_releases"], json!(["app"]));
    assert_eq!(latest(&sandbox, "api"), "1 one rotated");
}

#[test]
fn up_and_restart_keep_restored_settings_and_say_so_until_the_config_changes() {
    for is_by_hand in [false, true] {
        let sandbox = at_version_1("");
        sandbox.config(config("two", ""));
        if is_by_hand {
            deploy(&sandbox, "2", GOOD).exits(0);
            sandbox.ok("rollback app");
        } else {
            deploy(&sandbox, "2", EXITS).exits(4);
        }
        sandbox.ok("daemon stop");
        for words in ["up", "restart api"] {
            assert_eq!(sandbox.json(words)["restored_releases"], json!(["app"]), "{words}");
            assert_eq!(latest(&sandbox, "api"), "1 one a", "{words}");
        }
        assert_eq!(sandbox.json("status")["releases"][0]["has_restored_settings"], true);

        sandbox.config(config("three", ""));
        assert_eq!(sandbox.json("up")["restored_releases"], Value::Null);
        assert_eq!(latest(&sandbox, "api"), "1 three a");
        assert_eq!(sandbox.json("status")["releases"][0]["has_restored_settings"], false);
    }
}

#[test]
fn a_secret_that_is_rotated_after_a_rollback_brings_no_other_part_of_the_config() {
    let sandbox = at_version_1("");
    sandbox.config(config("two", ""));
    deploy(&sandbox, "2", EXITS).exits(4);
    for (words, secret) in [("up", "b"), ("restart api", "c")] {
        sandbox.write(".env", format!("SECRET={secret}"));
        sandbox.ok(words).says(".env changed (SECRET)");
        assert_eq!(latest(&sandbox, "api"), format!("1 one {secret}"));
        let again = sandbox.json("up");
        assert_eq!((&again["changes"], &again["restored_releases"]), (&json!([]), &json!(["app"])));
    }
}

#[test]
fn the_next_upgrade_applies_the_config_in_place_of_restored_settings() {
    let sandbox = at_version_1("");
    sandbox.config(config("two", ""));
    deploy(&sandbox, "2", EXITS).exits(4);
    deploy(&sandbox, "3", GOOD).exits(0);
    assert_eq!(["migrate", "api"].map(|name| latest(&sandbox, name)), ["3 two a"; 2]);
    assert_eq!(sandbox.json("up")["restored_releases"], Value::Null);
}

#[test]
fn the_current_version_with_a_changed_config_is_applied_unless_its_migration_fails() {
    let sandbox = at_version_1("");
    let pid = sandbox.pid("api");
    sandbox.config(config("two", ""));
    sandbox.touch("locked");
    deploy(&sandbox, "1", GOOD).exits(1);
    assert_eq!((ending(&sandbox), sandbox.pid("api")), ("FAILED task".into(), pid));

    sandbox.remove("locked");
    deploy(&sandbox, "1", GOOD).exits(0);
    assert_eq!(["migrate", "api"].map(|name| latest(&sandbox, name)), ["1 two a"; 2]);
}

#[test]
fn rollback_only_goes_back_unless_a_version_is_named() {
    let sandbox = deployed("");
    for version in ["2", "3"] {
        upgrade(&sandbox, version, GOOD).exits(0);
    }
    for version in ["2", "1"] {
        sandbox.ok("rollback app");
        assert_eq!(served(&sandbox, "api"), version);
    }
    assert_eq!(sandbox.json("status")["releases"][0]["bad"], json!(["2", "3"]));
    sandbox.run("rollback app").exits(2).says("--to");
    sandbox.ok("rollback app --to 3");
    assert_eq!(served(&sandbox, "api"), "3");
}

#[test]
fn cancel_ends_a_hung_migration_and_the_old_version_keeps_its_pid() {
    let sandbox = at_version_1("");
    let pid = sandbox.pid("api");
    sandbox.touch("migrating");
    let upgrading = sandbox.spawn(&publish(&sandbox, "2", GOOD));
    sandbox.wait_for_hold("migrating");
    sandbox.ok("cancel").omits("upkeep down");
    upgrading.finish().exits(1);
    assert_eq!(ending(&sandbox), "FAILED interrupted");
    assert_eq!(sandbox.pids_of("fixture"), [pid]);
}

#[test]
fn cancel_ends_a_hung_verify_task_and_goes_back() {
    let sandbox = at_version_1(
        "verify = ['smoke']\n[task.smoke]\nrun = 'exec fixture hold=$HOME/app/verifying exit=0'",
    );
    sandbox.touch("verifying");
    let upgrading = sandbox.spawn(&publish(&sandbox, "2", GOOD));
    sandbox.wait_for_hold("verifying");
    sandbox.ok("cancel").omits("upkeep down");
    upgrading.finish().exits(4);
    assert_eq!(ending(&sandbox), "ROLLED_BACK interrupted");
    assert_eq!(served(&sandbox, "api"), "1");
    assert_eq!(sandbox.pids_of("fixture"), [sandbox.pid("api")]);
}
