//! An upgrade rolls back when the new version fails after the swap.

use upkeep_testkit::{Server, wait_until};

use super::*;

#[test]
fn a_version_that_fails_in_any_way_is_rolled_back_and_the_old_one_proved() {
    let sandbox = project(&format!("{API}restart = 'always'\n[release.app]\nsettle = '1s'"));
    upgrade(&sandbox, "1", GOOD).exits(0);
    for (script, evidence) in [
        (EXITS, "exited with code 3"),
        (UNHEALTHY, "failed its health check"),
        // Either the exit or the missed probe may be seen first.
        ("fixture http | grep -q GET; exit 7", "2 failed: api"),
    ] {
        let spawns = sandbox.events_of("api", "service-spawned").len();
        upgrade(&sandbox, "2", script).exits(4).prints("ROLLED_BACK").prints(evidence);
        assert_eq!(ending(&sandbox), "ROLLED_BACK unhealthy");
        assert_eq!((current(&sandbox).unwrap(), served(&sandbox, "api")), ("1".into(), "1".into()));
        assert_eq!(
            sandbox.events_of("api", "service-spawned").len(),
            spawns + 2,
            "the policy rests"
        );
    }
    upgrade(&sandbox, "2", EXITS)
        .says("│ no such table")
        .says("rolling back, because api did not start");
}

#[test]
fn a_window_shorter_than_the_gap_between_probes_still_ends_with_one() {
    let sandbox = project(&format!("{}[release.app]\nsettle = '0s'", API.replace("100ms", "1h")));
    upgrade(&sandbox, "1", GOOD).exits(0);
    upgrade(&sandbox, "2", UNHEALTHY).exits(4);
}

#[test]
fn a_program_that_names_another_version_is_rolled_back() {
    let script = |said| format!("[ $# = 0 ] && {GOOD}; echo api {said}");
    let sandbox = app("version = ['./api', '--version']");
    upgrade(&sandbox, "1.2", &script("v1.2")).exits(0);
    upgrade(&sandbox, "1.3", &script("1.30")).exits(4).prints("did not print 1.3");
}

#[test]
fn the_first_failure_takes_every_service_of_the_release_back() {
    let worker = "[service.worker]\nrelease = 'app'\nready.output = 'up'\n\
        run = '[ $UPKEEP_VERSION = 1 ] && exec fixture print=up'";
    let sandbox = deployed(worker);
    upgrade(&sandbox, "2", GOOD).exits(4).prints("worker did not start");
    assert_eq!(
        (served(&sandbox, "api"), &sandbox.node("worker")["version"]),
        ("1".into(), &"1".into())
    );
}

#[test]
fn a_replica_that_was_never_moved_keeps_its_pid() {
    let sandbox = project(&format!("{API}replicas = 2\n[release.app]\nsettle = '300ms'"));
    upgrade(&sandbox, "1", GOOD).exits(0);
    let pid = sandbox.pid("api#2");
    upgrade(&sandbox, "2", EXITS).exits(4);
    assert_eq!(sandbox.pid("api#2"), pid);
}

#[test]
fn an_upgrade_that_changes_ports_or_replicas_leaves_the_last_replica_running_if_it_fails() {
    let sandbox = crate::sandbox();
    let port = sandbox.ports(4);
    let configure = |port: u16, replicas| {
        let api = API.replace("'auto'", &port.to_string());
        sandbox.config(format!(
            "{api}replicas = {replicas}\nrollout.pause = '0s'\n[release.app]\nsettle = '300ms'"
        ));
    };
    configure(port, 3);
    upgrade(&sandbox, "1", GOOD).exits(0);
    for (port, replicas) in [(port + 1, 3), (port, 1)] {
        let pid = sandbox.pid("api#2");
        configure(port, replicas);
        upgrade(&sandbox, "2", EXITS).exits(4);
        assert_eq!(sandbox.pid("api#2"), pid);
    }
    configure(port + 1, 3);
    upgrade(&sandbox, "3", GOOD).exits(0);
    assert_eq!((sandbox.port_of("api#1"), served(&sandbox, "api#1")), (port + 1, "3".into()));
}

#[test]
fn a_first_version_that_fails_is_not_left_running_or_current() {
    let sandbox = app("");
    for script in [UNHEALTHY, EXITS] {
        upgrade(&sandbox, "1", script).exits(1);
        assert_eq!((ending(&sandbox), current(&sandbox)), ("FAILED unhealthy".into(), None));
        assert_eq!(
            (sandbox.state("api"), &sandbox.node("api")["wanted"]),
            ("stopped".into(), &false.into())
        );
    }
    upgrade(&sandbox, "1", GOOD).exits(0);
}

#[test]
fn when_the_old_version_fails_too_it_says_so_everywhere_and_its_command_recovers() {
    let pager = Server::start();
    let sandbox = project(&format!(
        "{API}restart = 'never'\n[release.app]\nsettle = '2s'\n[[alert]]\nwebhook = '{}'",
        pager.url("/")
    ));
    upgrade(&sandbox, "1", GOOD).exits(0);
    let old = sandbox.path("releases/app/versions/1/api");
    let whole = fs::read_to_string(&old).unwrap();
    // Version 2 damages version 1, which it can do only after the swap.
    let damaged = "echo launched >> ../../proof; fixture http | grep -q GET; exit 9";
    let vandal = format!("printf '#!/bin/sh\\n{damaged}\\n' > ../1/api; {UNHEALTHY}");

    let output = upgrade(&sandbox, "2", &vandal).exits(9);
    output.prints("CRITICAL: rollback also failed").prints("manual intervention");
    assert!(fs::read_to_string(&old).unwrap().contains(damaged), "the damage happened");
    assert_eq!(sandbox.read("releases/app/proof"), "launched\n");
    // The missed probe may end the upgrade before the crash is recorded.
    wait_until("its death", || sandbox.history("api").last().is_some_and(|kind| kind == "crashed"));
    assert_eq!(sandbox.history("api").last_chunk().unwrap(), &["spawned", "started", "crashed"]);
    assert_eq!(ending(&sandbox), "ROLLBACK_CRITICAL_FAILED unhealthy");
    assert_eq!(current(&sandbox).unwrap(), "1");

    sandbox.ok("daemon logs").prints("CRITICAL: rollback also failed");
    sandbox.ok("status").prints("ROLLBACK_CRITICAL_FAILED");
    sandbox.run("doctor").exits(1).prints("ROLLBACK_CRITICAL_FAILED");
    sandbox.run("watch --timeout 0").exits(4);
    wait_until("the alert", || {
        pager.requests().iter().any(|request| request.body.contains("manual intervention"))
    });
    sandbox.run("upgrade app nowhere --version 3").exits(1);
    let standing = &sandbox.json("status")["releases"][0]["needs_attention"];

    let command = standing["detail"].as_str().unwrap().rsplit('`').nth(1).unwrap();
    sandbox.shell(command).dir("/").ok();
    assert_eq!((served(&sandbox, "api"), fs::read_to_string(&old).unwrap()), ("1".into(), whole));
    sandbox.ok("status").omits("CRITICAL");
    sandbox.ok("doctor");
    assert_eq!(sandbox.json("status")["waiting"], Value::Array(Vec::new()));
}

#[test]
fn a_critical_failure_stands_until_the_service_is_healthy_again_by_any_means() {
    let sandbox = app("");
    upgrade(&sandbox, "1", &format!("[ -e ../../broken ] || {GOOD}")).exits(0);
    sandbox.touch("releases/app/broken");
    // Version 1's source file now holds version 2, so it cannot be used for recovery.
    sandbox.write("app-1.tar.gz", archive(EXITS).tar_gz());
    sandbox.run("upgrade app app-1.tar.gz --version 2").exits(9);
    assert_eq!(recovery(&sandbox), "upkeep rollback app --to 1 --run app");

    sandbox.remove("releases/app/broken");
    sandbox.ok("restart api");
    wait_until("the recovery", || {
        sandbox.events().iter().any(|event| event.kind == "release-recovered")
    });
    sandbox.ok("status").omits("CRITICAL");
    assert_eq!(sandbox.json("status")["waiting"], Value::Array(Vec::new()));
}

#[test]
fn during_a_swap_a_restart_is_refused_and_a_stop_ends_the_upgrade() {
    let sandbox = deployed("");
    let upgrading = sandbox.spawn(&publish(&sandbox, "2", "exec fixture"));
    wait_for_step(&sandbox, "SWAPPED", "starting");
    for words in ["restart api", "up"] {
        sandbox.run(words).exits(2).says("is being upgraded");
    }
    sandbox.ok("down");
    upgrading.finish().exits(1).prints("left stopped");
    assert_eq!(
        (ending(&sandbox), current(&sandbox).unwrap()),
        ("FAILED interrupted".into(), "1".into())
    );
    sandbox.ok("up");
    assert_eq!(served(&sandbox, "api"), "1");
}

#[test]
fn the_old_version_is_recovered_although_its_migration_refuses_the_newer_database() {
    let sandbox = deployed(
        "before_swap = ['migrate', 'build']\n[task.build]\nrun = 'touch built'\n[task.migrate]\n\
         run = '[ ! -e ../../ahead ] && { [ $UPKEEP_VERSION = 1 ] || touch ../../ahead; }'",
    );
    // A source that fails must not be recorded as version 1's source.
    sandbox.run("upgrade app nowhere --version 1").exits(1);
    upgrade(&sandbox, "2", "echo 'exit 5' > ../1/api; exit 3").exits(9);
    sandbox.shell(&recovery(&sandbox)).ok().omits("migrate failed");
    assert_eq!(served(&sandbox, "api"), "1");
    assert!(sandbox.path("releases/app/current/built").exists());
}

#[test]
fn a_needed_task_that_fails_in_the_new_version_does_not_hold_up_the_old_one() {
    let sandbox = project(&format!(
        "{API}needs = 'assets'\n[release.app]\nsettle = '300ms'\n\
         [task.assets]\nrelease = 'app'\nrun = '[ $UPKEEP_VERSION = 1 ]'"
    ));
    upgrade(&sandbox, "1", GOOD).exits(0);
    upgrade(&sandbox, "2", GOOD).exits(4).prints("because assets is not up");
    assert_eq!(served(&sandbox, "api"), "1");
}

#[test]
fn an_upgrade_that_cannot_read_a_secret_stops_nothing_or_goes_back_with_the_last_value() {
    let sandbox = app("");
    let token = "env.TOKEN.command = 'cat token && if test -e only-once; then rm token; fi'";
    sandbox.config(format!("{API}{token}\n[release.app]\nsettle = '300ms'"));
    sandbox.write("token", "hush");
    upgrade(&sandbox, "1", GOOD).exits(0);

    // The fetch has the service's variables, so it makes the first read.
    sandbox.touch("only-once");
    upgrade(&sandbox, "2", GOOD).exits(4).prints("cannot read TOKEN");
    assert_eq!(served(&sandbox, "api"), "1");
    assert!(sandbox.alarms().contains(&"api secrets-reused".into()));

    let pid = sandbox.pid("api");
    upgrade(&sandbox, "3", GOOD).exits(1).prints("cannot read TOKEN");
    assert_eq!(sandbox.pid("api"), pid);
}
