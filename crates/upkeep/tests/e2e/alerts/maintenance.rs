//! How `doctor` and `prune` treat undelivered alerts.

use std::fs;

use upkeep_testkit::Sandbox;

use super::{RECORDER, crash, is_failing, numbers, recorded, wait_for_alert, with_alerts};

/// A project whose alert is failing, and the `seq` of the undelivered alarm.
fn with_undelivered_alarm() -> (Sandbox, u64) {
    let sandbox = with_alerts(RECORDER);
    sandbox.touch("broken");
    let alarm = crash(&sandbox);
    wait_for_alert(&sandbox, 0, is_failing);
    (sandbox, alarm)
}

#[test]
fn doctor_names_a_failing_alert_and_starts_the_daemon_that_it_waits_for() {
    let (sandbox, alarm) = with_undelivered_alarm();
    let failing = "alert-1 of app fails, with 1 undelivered";
    sandbox.run("doctor").exits(1).prints(failing).prints("upkeep alert test");
    sandbox.ok("down");
    sandbox.ok("daemon stop");
    sandbox.run("doctor").exits(1).prints("nothing delivers the alerts of app");
    sandbox.remove("broken");
    sandbox.run("doctor --fix").prints("done: start the daemon");
    assert_eq!(numbers(&recorded(&sandbox)), [alarm]);
    sandbox.ok("doctor");
}

#[test]
fn prune_spares_old_events_until_they_are_delivered() {
    let (sandbox, alarm) = with_undelivered_alarm();
    sandbox.ok("daemon stop");
    // Make the next daemon start a new segment, which closes the segment that has the alarm.
    fs::remove_file(sandbox.home().join("runs/app/journal/epoch.json")).unwrap();
    sandbox.ok("daemon start");
    sandbox.ok("prune --older-than 0s").omits("old events");
    sandbox.remove("broken");
    assert_eq!(numbers(&recorded(&sandbox)), [alarm]);
    sandbox.ok("prune --older-than 0s").prints("old events");
}

#[test]
fn a_run_with_no_config_is_pruned_only_once_its_alert_is_dropped_as_doctor_says() {
    let (sandbox, _) = with_undelivered_alarm();
    sandbox.ok("down");
    sandbox.remove("upkeep.toml");
    sandbox.ok("prune").omits("the run app");
    sandbox.run("doctor").exits(1).prints("prune` keeps it").prints("make an empty config");
    sandbox.config("");
    sandbox.ok("up");
    sandbox.remove("upkeep.toml");
    sandbox.ok("prune").prints("removed the run app");
}
