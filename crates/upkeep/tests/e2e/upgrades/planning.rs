//! An upgrade lists the changes that it will make, and leaves the rest alone.

use upkeep_testkit::{Sandbox, kill};

use super::{API, EXITS, GOOD, publish, served, upgrade};
use crate::planning::changes;
use crate::project;

/// A config that records the version and `DB` of each `migrate` run and each `api` start.
fn config(word: &str) -> String {
    format!(
        "env = {{ WORD = '{word}', DB = '${{DATABASE:-none}}' }}\n{API}\
         [task.migrate]\nrun = 'echo $UPKEEP_VERSION $DB >> ../../../../migrations'\n\
         [release.app]\nsettle = '300ms'\nbefore_swap = ['migrate']"
    )
}

fn noting(script: &str) -> String {
    format!("echo $UPKEEP_VERSION $DB >> ../../../../starts; {script}")
}

fn lines(sandbox: &Sandbox, file: &str) -> Vec<String> {
    sandbox.read(file).lines().map(String::from).collect()
}

#[test]
fn a_dry_run_names_what_the_upgrade_then_does() {
    let sandbox = project(&config("one"));
    let words = publish(&sandbox, "1", GOOD);
    sandbox.ok(&format!("{words} --dry-run")).prints("starting api");
    assert!(!sandbox.home().exists() && !sandbox.path("releases").exists());
    sandbox.ok(&words);

    let fetch = "run app.fetch: a step in upgrading app";
    let restart = "restart api: the version of app changes";
    for (words, expected) in [
        (
            publish(&sandbox, "2", GOOD),
            &[fetch, "run migrate: it is in before_swap of app", restart][..],
        ),
        (publish(&sandbox, "2", GOOD), &[fetch]),
        ("rollback app".into(), &[fetch, restart]),
    ] {
        let before = sandbox.events();
        assert_eq!(changes(&sandbox.json(&format!("{words} --dry-run"))), expected);
        assert_eq!(sandbox.events(), before);
        let done = sandbox.json(&words);
        assert_eq!(
            (changes(&done), &done["status"]),
            (expected.iter().map(|change| change.to_string()).collect(), &"SUCCESS".into())
        );
    }
}

#[test]
fn after_an_edit_a_migration_runs_only_in_a_new_version() {
    let sandbox = project(&config("one"));
    upgrade(&sandbox, "1", GOOD).exits(0);
    sandbox.config(config("two"));
    sandbox.run("upgrade app missing.tar.gz --version 9").exits(1);
    sandbox.config(config("three"));
    upgrade(&sandbox, "2", GOOD).exits(0);
    sandbox.config(config("four"));
    sandbox.ok("rollback app");
    sandbox.config(config("five"));
    sandbox.ok("up");
    assert_eq!(lines(&sandbox, "migrations"), ["1 none", "2 none"]);
}

#[test]
fn a_new_value_goes_to_the_migration_and_the_new_version_and_the_way_back_has_the_old() {
    let sandbox = project(&config("one"));
    let with = |database, words: &str| sandbox.upkeep(words).env("DATABASE", database).run();
    with("a", &publish(&sandbox, "1", &noting(GOOD))).exits(0);
    with("b", "upgrade app missing.tar.gz --version 9").exits(1);
    let pid = sandbox.pid("api");
    kill(pid);
    sandbox.wait_for_replacement("api", pid);
    with("c", &publish(&sandbox, "2", &noting(EXITS))).exits(4);
    with("d", &publish(&sandbox, "3", &noting(GOOD))).exits(0).says("changed (DATABASE)");
    upgrade(&sandbox, "4", &noting(GOOD)).exits(0).says("keeping the stored value of DATABASE");
    with("e", &publish(&sandbox, "4", &noting(GOOD))).exits(0);
    assert_eq!(lines(&sandbox, "migrations"), ["1 a", "2 c", "3 d", "4 d", "4 e"]);
    assert_eq!(lines(&sandbox, "starts"), ["1 a", "1 a", "2 c", "1 a", "3 d", "4 d", "4 e"]);
}

#[test]
fn a_service_comes_back_by_itself_after_a_rollback_during_an_outage() {
    let sandbox = super::app("");
    let script = format!("test -e ../../../../outage && exit 1; {GOOD}");
    upgrade(&sandbox, "1", &script).exits(0);
    upgrade(&sandbox, "2", &script).exits(0);
    sandbox.touch("outage");
    sandbox.run("rollback app").exits(9);
    sandbox.remove("outage");
    sandbox.wait_for_state("api", "running");
    assert_eq!(served(&sandbox, "api"), "2");
}
