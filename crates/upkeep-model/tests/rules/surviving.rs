//! Recovery after a daemon crash, a reboot, or the loss of the journal's end.

use upkeep_core::{Definition, Readiness, RunState, StartMode, State};
use upkeep_model::{ProbeResult, Run};

use crate::bench::{Bench, CRASH, SUCCESS, YEAR, checked_web, id, secs, service, stack, task, web};

#[test]
fn a_boot_brings_back_what_was_wanted_in_order_but_not_what_was_stopped_or_ad_hoc() {
    let mut bench = Bench::with(&[&stack()[..], &[service("spare", &[])]].concat());
    bench.stop("spare");
    bench.start(
        StartMode::AdHoc,
        &["once"],
        &[Definition { ad_hoc: true, ..service("once", &[]) }],
    );
    bench.events.clear();
    bench.reboot(true);
    assert_eq!(bench.instances_of("node-spawning"), ["db", "migrate", "web"]);
    assert_eq!([bench.state("spare"), bench.state("once")], [State::Stopped; 2]);
    assert!(bench.alarms().is_empty());
}

#[test]
fn nothing_comes_back_unless_both_the_project_and_the_daemon_boot() {
    for (project_boots, daemon_boots) in [(false, true), (true, false)] {
        let mut bench = Bench::new();
        bench.project.boot = project_boots;
        bench.up(&stack());
        bench.reboot(daemon_boots);
        assert!(!bench.run.state().is_active());
        assert_eq!(bench.state("web"), State::Stopped);
    }
}

#[test]
fn a_shutdown_stops_in_order_and_the_next_boot_undoes_it() {
    let mut bench = Bench::with(&stack());
    bench.run.halt(bench.now());
    bench.settle();
    assert_eq!(bench.instances_of("service-stopped"), ["web", "db"]);
    bench.reboot(true);
    assert_eq!(bench.instances_of("service-started"), ["db", "web"]);
}

#[test]
fn a_new_daemon_starts_nothing_on_the_word_of_the_journal_alone() {
    let nodes = [service("db", &[]), service("web", &["db"])];
    let mut bench = Bench::with(&nodes);
    bench.stop("web");
    bench.unreachable.insert(id("db"));
    bench.end("db", CRASH);
    bench.replace_daemon("first", false);
    bench.up(&nodes);
    assert!(!bench.run.is_recovered());
    bench.reconnect("db");
    assert!(bench.run.is_recovered());
    bench.wait(1.0);
    assert_eq!(bench.instances_of("node-spawning"), ["db", "web"]);
}

#[test]
fn a_process_that_the_journal_has_lost_is_taken_over_and_not_doubled() {
    let mut bench = Bench::with(&[service("web", &[])]);
    let earlier = bench.run.state().clone();
    bench.end("web", CRASH);
    bench.wait(1.0);
    let running = bench.keepers.clone();
    bench.run = Run::new(bench.project.name.clone(), earlier, 0);
    bench.replace_daemon("first", false);
    bench.wait(60.0);
    assert_eq!((bench.state("web"), bench.keepers), (State::Running, running));
}

#[test]
fn only_a_probe_that_itself_timed_out_shows_that_something_holds_the_control_socket() {
    let mut bench = Bench::new();
    bench.probe_result = None;
    bench.up(&[web(|policy| policy.control = true)]);
    bench.wait(10.0);
    assert!(bench.instances_of("node-adopted").is_empty());
    bench.probe_result = Some(ProbeResult::TimedOut("no answer".into()));
    bench.wait(3.0);
    assert_eq!(
        (bench.state("web"), bench.instances_of("service-spawned")),
        (State::Silent, vec![])
    );
}

#[test]
fn an_external_service_that_was_silent_at_first_is_replaced_when_it_goes() {
    let mut web = checked_web();
    web.policy.control = true;
    let mut bench = Bench::new();
    bench.probe_result = Some(ProbeResult::TimedOut("no answer".into()));
    bench.up(&[web]);
    for probe_result in [ProbeResult::Passed(None), ProbeResult::Refused("nobody is there".into())]
    {
        bench.probe_result = Some(probe_result);
        bench.wait(6.0);
    }
    assert_eq!(bench.instances_of("service-spawned"), ["web"]);
}

/// Starts a new daemon on a journal that has been cut back to the state `earlier`.
fn lose_tail(bench: &mut Bench, earlier: RunState) {
    bench.run = Run::new(bench.project.name.clone(), earlier, 0);
    bench.events.clear();
    bench.replace_daemon("first", false);
}

#[test]
fn a_launch_is_numbered_past_what_the_keeper_has_had() {
    for lost in 1..=3 {
        let mut bench = Bench::with(&[service("web", &[])]);
        let earlier = bench.run.state().clone();
        for _ in 0..lost {
            bench.end("web", CRASH);
            bench.wait(1.0);
        }
        bench.end("web", CRASH);
        lose_tail(&mut bench, earlier);
        bench.wait(60.0);
        assert_eq!((bench.state("web"), bench.alarms()), (State::Running, vec!["service-crashed"]));
    }
}

#[test]
fn a_process_whose_start_the_journal_has_lost_is_not_stopped() {
    let nodes = [service("web", &[])];
    let mut bench = Bench::with(&nodes);
    bench.stop("web");
    let earlier = bench.run.state().clone();
    bench.up(&nodes);
    bench.unreachable.insert(id("web"));
    lose_tail(&mut bench, earlier);
    assert!(!bench.run.is_recovered());
    bench.reconnect("web");
    bench.wait(60.0);
    assert_eq!((bench.state("web"), bench.instances_of("node-stopping")), (State::Running, vec![]));
}

#[test]
fn a_task_whose_run_the_journal_has_lost_is_not_run_again() {
    let mut bench = Bench::new();
    bench.probe_result = None;
    bench.tasks_finish = false;
    let db = web(|policy| policy.ready = Readiness::After(secs(5.0)));
    bench.up(&[db, service("spare", &[]), task("job", &["web"]), service("app", &["job"])]);
    let earlier = bench.run.state().clone();
    bench.end("spare", CRASH);
    bench.wait(6.0);
    bench.unreachable.insert(id("job"));
    bench.end("job", SUCCESS);
    lose_tail(&mut bench, earlier);
    bench.wait(6.0);
    bench.reconnect("job");
    assert_eq!(bench.state("job"), State::Done);
}

#[test]
fn a_new_daemon_asks_at_once_whether_an_adopted_service_is_still_there() {
    let mut bench = Bench::with(&[web(|policy| policy.control = true)]);
    bench.probe_result = None;
    bench.replace_daemon("first", false);
    assert!(!bench.run.is_recovered());
    bench.probe_result = Some(ProbeResult::Refused("nobody is there".into()));
    bench.replace_daemon("first", false);
    assert_eq!((bench.run.is_recovered(), bench.state("web")), (true, State::Crashed));
}

#[test]
fn a_wall_clock_that_jumps_moves_no_deadline() {
    for is_forward in [true, false] {
        let mut crashing = service("crashing", &[]);
        (crashing.policy.backoff.min, crashing.policy.backoff.max) = (secs(20.0), secs(20.0));
        let mut bench = Bench::with(&[checked_web(), crashing]);
        bench.end("crashing", CRASH);
        let start = bench.wall_start;
        bench.wall_start = if is_forward { start + YEAR } else { start - YEAR };
        bench.wait(60.0);
        assert_eq!(bench.times("service-spawned"), [secs(20.0)]);
        assert_eq!(bench.alarms(), ["service-crashed"]);
    }
}
