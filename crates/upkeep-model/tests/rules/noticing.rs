//! Detecting crashes and missed health checks, even when the clocks jump.

use upkeep_core::{Leftovers, Readiness, StartFailure, State};
use upkeep_model::{Input, ProbeResult, ProcessStage};

use crate::bench::{Bench, CRASH, YEAR, checked_web, secs, service, web};

#[test]
fn after_a_stable_run_one_restart_is_immediate_and_the_next_backs_off() {
    let mut bench = Bench::with(&[service("web", &[])]);
    bench.wait(10.0);
    bench.end("web", CRASH);
    assert_eq!(bench.times("service-started"), [secs(10.0)]);

    bench.end("web", CRASH);
    bench.wait(0.15);
    assert_eq!(bench.state("web"), State::Crashed);
    bench.wait(0.1);
    assert_eq!(bench.state("web"), State::Running);
}

#[test]
fn misses_below_the_limit_raise_no_alarm() {
    let mut bench = Bench::with(&[checked_web()]);
    for _ in 0..3 {
        bench.probe_result = Some(ProbeResult::Failed("it answered 500".into()));
        bench.wait(10.0);
        bench.probe_result = Some(ProbeResult::Passed(None));
        bench.wait(5.0);
    }
    assert_eq!(bench.events, []);
}

#[test]
fn a_hung_probe_is_a_miss_and_a_long_silence_is_one_alarm() {
    let mut bench = Bench::with(&[checked_web()]);
    bench.probe_result = None;
    bench.wait(17.0);
    assert_eq!(bench.state("web"), State::Running);
    bench.wait(1.0);
    assert_eq!(bench.state("web"), State::Silent);

    bench.wait(600.0);
    bench.probe_result = Some(ProbeResult::Passed(None));
    bench.wait(5.0);
    assert_eq!(bench.alarms(), ["service-unresponsive"]);
    assert_eq!(bench.instances_of("service-recovered"), ["web"]);
}

#[test]
fn jumps_of_the_wall_clock_raise_no_alarm_and_move_no_restart() {
    let mut bench = Bench::with(&[checked_web()]);
    bench.wall_start += YEAR;
    bench.wait(4.0);
    bench.wall_start -= 2 * YEAR;
    bench.wait(4.0);
    assert_eq!(bench.events, []);

    bench.wall_start += YEAR;
    bench.end("web", CRASH);
    bench.wall_start += YEAR;
    bench.wait(0.05);
    assert_eq!(bench.state("web"), State::Crashed);
    bench.wall_start -= 3 * YEAR;
    bench.replace_daemon("first", false);
    bench.wait(1.0);
    assert_eq!(bench.instances_of("service-started"), ["web"]);
}

#[test]
fn a_daemon_that_was_stalled_counts_no_misses_for_that_time() {
    let mut bench = Bench::with(&[checked_web()]);
    bench.time += secs(3_600.0);
    bench.wait(60.0);
    assert_eq!(bench.events, []);
}

#[test]
fn a_process_that_was_seen_to_end_is_not_ready_however_long_its_leftovers_last() {
    let mut bench = Bench::with(&[web(|policy| {
        (policy.ready, policy.leftovers) = (Readiness::After(secs(1.0)), Leftovers::Keep);
    })]);
    bench.kills_work = false;
    bench.report_stage("web", ProcessStage::Lingering(CRASH));
    bench.wait(2.0);
    bench.end("web", CRASH);
    assert_eq!(bench.alarms(), ["service-start-failed"]);
}

#[test]
fn a_launch_that_is_refused_twice_over_does_not_end_the_process_of_the_first() {
    let mut bench = Bench::with(&[service("web", &[])]);
    let failure = StartFailure { reason: "port-taken".into(), message: String::new() };
    bench.send("web", Input::LaunchFailed { incarnation: 1, failure });
    assert_eq!(bench.state("web"), State::Running);
}
