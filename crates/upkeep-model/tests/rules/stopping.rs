//! Stopping a process: the grace period, draining, and processes that cannot be killed.

use upkeep_core::{StartMode, State};
use upkeep_model::{ControlStatus, ProbeResult, ProcessStage};

use crate::bench::{Bench, CRASH, checked_web, id, secs, service, web};

fn draining_web() -> Bench {
    let mut bench = Bench::new();
    bench.probe_result = Some(ProbeResult::Refused("nobody is there".into()));
    bench.up(&[web(|policy| policy.control = true)]);
    let status = ControlStatus { draining: true, ..ControlStatus::default() };
    (bench.probe_result, bench.signals_work) = (Some(ProbeResult::Passed(Some(status))), false);
    bench.stop("web");
    bench
}

#[test]
fn a_process_that_ignores_the_signal_is_killed_after_its_grace() {
    let mut bench = Bench::with(&[service("web", &[])]);
    bench.signals_work = false;
    bench.stop("web");
    bench.wait(60.0);
    assert_eq!(bench.times("service-stopped"), [secs(10.0)]);
    assert!(bench.alarms().is_empty());
}

#[test]
fn a_drain_moves_the_deadline_for_as_long_as_it_lasts() {
    let mut bench = draining_web();
    bench.wait(30.0);
    bench.probe_result = None;
    bench.wait(600.0);
    assert_eq!(bench.times("service-stopped"), [secs(40.0)]);
}

#[test]
fn an_endless_drain_is_cut_off_at_max_drain() {
    let mut bench = draining_web();
    bench.wait(600.0);
    assert_eq!(bench.times("service-stopped"), [secs(120.0)]);
    assert_eq!(bench.instances_of("node-draining"), ["web"]);
}

#[test]
fn a_silent_service_gets_only_its_silent_grace() {
    let mut bench = Bench::with(&[checked_web()]);
    (bench.probe_result, bench.signals_work) = (None, false);
    bench.wait(20.0);
    bench.stop("web");
    bench.wait(60.0);
    assert_eq!(bench.times("service-stopped"), [secs(22.0)]);
}

#[test]
fn what_cannot_be_killed_stays_running_with_one_alarm_until_it_goes() {
    let mut bench = Bench::with(&[service("web", &[])]);
    (bench.signals_work, bench.kills_work) = (false, false);
    bench.stop("web");
    bench.wait(600.0);
    assert_eq!((bench.state("web"), bench.alarms()), (State::Running, vec!["stop-failed"]));
    assert!(bench.instances_of("service-stopped").is_empty());

    bench.end("web", CRASH);
    assert_eq!((bench.state("web"), bench.alarms()), (State::Stopped, vec!["stop-failed"]));
}

#[test]
fn a_service_of_which_only_leftovers_remain_meets_no_need() {
    let nodes = [service("db", &[]), service("web", &["db"])];
    let mut bench = Bench::with(&nodes);
    bench.kills_work = false;
    bench.report_stage("db", ProcessStage::Lingering(CRASH));
    bench.start(StartMode::Restart, &["web"], &nodes);
    bench.wait(60.0);
    assert_eq!(bench.state("web"), State::Waiting);
    assert_eq!(bench.run.state().blockers().into_values().collect::<Vec<_>>(), [&id("db")]);
}

#[test]
fn a_stop_that_failed_for_want_of_a_keeper_is_seen_through_once_there_is_one() {
    let nodes = [service("web", &[])];
    let mut bench = Bench::with(&nodes);
    bench.unreachable.insert(id("web"));
    bench.replace_daemon("first", false);
    bench.stop("web");
    bench.wait(60.0);
    assert_eq!(bench.alarms(), ["stop-failed"]);

    bench.up(&nodes);
    bench.reconnect("web");
    assert_eq!(bench.instances_of("service-stopped"), ["web"]);
    assert!(bench.run.state().instance(&id("web")).unwrap().is_ready());
}
