//! The fleet's monitor: its alarms as an alert gets them, and its repairs.

use upkeep_testkit::fleet::Operator;
use upkeep_testkit::{Value, wait_for, wait_until};

use super::fleet;
use crate::UPKEEP;

/// A fleet whose alert adds each event to the file `ops/got`.
fn fleet_with_alert(keys: &str) -> Operator {
    let ops = Operator::new(UPKEEP);
    ops.init("");
    let config = ops.read("ops/upkeep.toml");
    ops.write("ops/upkeep.toml", format!("{config}\n[[alert]]\nrun = 'cat >> got'\n{keys}\n"));
    ops.ok("up --file ops");
    ops
}

/// Waits until the alert has got `count` events, and returns the summary of each that it has got.
#[track_caller]
fn summaries(ops: &Operator, count: usize) -> Vec<String> {
    let summary = |line: &String| {
        serde_json::from_str::<Value>(line).unwrap()["summary"].as_str().unwrap().to_owned()
    };
    ops.wait_for_lines("ops/got", count).iter().map(summary).collect()
}

#[track_caller]
fn assert_each_starts_with(summaries: &[String], starts: &[&str]) {
    let is_match = summaries.iter().zip(starts).all(|(summary, start)| summary.starts_with(start));
    assert!(is_match && summaries.len() == starts.len(), "{summaries:#?}");
}

#[test]
fn a_silent_host_is_one_incident_even_if_the_monitor_restarts() {
    let ops = fleet_with_alert("repeat = '1h'");
    let host = ops.add_host("web1", "");
    ops.invite("never-joins", "");
    host.ok("--run upkeep-fleet stop agent");
    summaries(&ops, 1);
    ops.ok("--file ops restart monitor");
    host.ok("--run upkeep-fleet start agent");
    let expected =
        ["ops: host unreachable: web1 last reported at", "ops: host web1 has recovered: 1 alarm"];
    assert_each_starts_with(&summaries(&ops, 2), &expected);
}

#[test]
fn an_outage_of_nats_is_one_alarm_and_so_is_a_failed_rollout_that_the_next_has_replaced() {
    let ops = fleet_with_alert("on = ['nats-recovered']");
    let host = ops.add_host("web1", "");
    ops.ok("--file ops stop monitor");
    host.break_version("1");
    ops.deploy("1").exits(1);
    ops.deploy("2").exits(0);
    ops.ok("--file ops start monitor");
    summaries(&ops, 1);

    ops.ok("--file ops restart monitor");
    ops.stop_nats();
    summaries(&ops, 2);
    ops.start_nats();
    let expected = [
        "ops: fleet rollout failed: app: failed on web1",
        "ops: nats unreachable: NATS is not available: cannot connect to 127.0.0.1:",
        "ops: nats recovered",
    ];
    assert_each_starts_with(&summaries(&ops, 3), &expected);
}

#[test]
fn a_paused_rollout_is_an_incident_until_it_goes_on() {
    let ops = fleet_with_alert("repeat = '1h'");
    let host = ops.add_host("web1", "");
    host.hold_migration("1");
    let deploy = ops.spawn(&ops.publish("1"));
    host.wait_for_migration("1");
    host.ok("--run upkeep-fleet stop agent");
    let wait_for_summary = |text: &str| wait_until(text, || ops.read("ops/got").contains(text));
    wait_for_summary("fleet rollout paused: app: waiting until web1 can be reached");
    host.release_migration("1");
    host.ok("--run upkeep-fleet start agent");
    wait_for_summary("the rollout of app is no longer paused");
    deploy.finish().exits(0);
}

#[test]
fn a_rollout_that_has_lost_its_driver_is_an_alarm_and_says_how_to_go_on() {
    let ops = fleet_with_alert("");
    let host = ops.add_host("web1", "");
    host.hold_migration("1");
    ops.ok(&format!("{} --detach", ops.publish("1")));
    host.wait_for_migration("1");
    ops.ok("down --run upkeep-rollout-app");
    host.release_migration("1");
    ops.run("fleet watch").exits(4);
    ops.run("fleet status")
        .prints("is paused: no machine has driven it")
        .prints("fleet resume app");
    let expected = ["ops: fleet rollout paused: app: no machine has driven it"];
    assert_each_starts_with(&summaries(&ops, 1), &expected);
    ops.ok("fleet resume");
}

#[test]
fn after_a_wipe_a_host_that_was_away_catches_up_with_no_command_and_one_that_left_stays_gone() {
    let ops = fleet();
    let [_present, away, leaving] = ["a", "b", "c"].map(|name| ops.add_host(name, ""));
    leaving.ok("fleet leave");
    away.ok("--run upkeep-fleet stop agent");
    ops.wait_for_host_state("b", "unreachable");
    ops.deploy("1").exits(5);

    ops.wipe_nats();
    away.ok("--run upkeep-fleet start agent");
    away.wait_for_version("1");
    let status = wait_for("the status", || ops.try_status());
    let names =
        Vec::from_iter(status["hosts"].as_array().unwrap().iter().map(|host| &host["name"]));
    assert_eq!(names, ["a", "b"]);
}

#[test]
fn the_monitor_is_refused_outside_a_service() {
    let ops = Operator::new(UPKEEP);
    ops.init("");
    ops.run("fleet monitor").exits(2).says("only as a service").says("upkeep up --file");
}
