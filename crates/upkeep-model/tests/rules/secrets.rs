//! What follows when a launch cannot read a secret, and the values of the last launch are at hand.

use upkeep_core::{StartMode, State};

use crate::bench::{Bench, CRASH, service, task, web};

#[test]
fn a_restart_after_a_crash_reuses_the_last_values() {
    let mut bench = Bench::with(&[service("web", &[])]);
    bench.secrets_are_readable = false;
    bench.end("web", CRASH);
    bench.wait(60.0);
    assert_eq!(bench.alarms(), ["service-crashed", "secrets-reused"]);
    assert_eq!(bench.state("web"), State::Running);
}

#[test]
fn a_scheduled_restart_reuses_the_last_values() {
    let mut bench = Bench::with(&[web(|policy| policy.restart_schedule = "@hourly".parse().ok())]);
    bench.secrets_are_readable = false;
    bench.wait(4000.0);
    assert_eq!(bench.alarms(), ["secrets-reused"]);
    assert_eq!(bench.state("web"), State::Running);
}

#[test]
fn neither_a_requested_restart_nor_its_retries_reuse_the_last_values() {
    let nodes = [web(|policy| policy.restart_schedule = "@hourly".parse().ok())];
    let mut bench = Bench::with(&nodes);
    bench.secrets_are_readable = false;
    bench.start(StartMode::Restart, &["web"], &nodes);
    bench.wait(4000.0);
    let alarms = bench.alarms();
    assert!(alarms.len() > 1 && alarms.iter().all(|alarm| *alarm == "service-start-failed"));

    bench.secrets_are_readable = true;
    bench.wait(60.0);
    assert_eq!(bench.state("web"), State::Running);
}

#[test]
fn a_task_never_reuses_the_last_values() {
    let mut bench = Bench::new();
    bench.secrets_are_readable = false;
    bench.start(StartMode::Start, &["seed"], &[task("seed", &[])]);
    assert_eq!(bench.state("seed"), State::Failed);
}
