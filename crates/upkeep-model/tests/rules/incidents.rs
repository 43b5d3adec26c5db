//! The alarms, reminders and resolutions that an alert with a `repeat` of 30 minutes receives.

use std::time::Duration;

use upkeep_core::alert::{AlertDefinition, AlertId, AlertPolicy};
use upkeep_core::{Backoff, Definition, EventData, NodeName};

use crate::bench::{Bench, CRASH, SUCCESS, checked_web, task, web};
use crate::workers::{CRASHED, report};

fn alerted(nodes: &[Definition]) -> Bench {
    let mut bench = Bench::with(nodes);
    let policy = AlertPolicy { repeat: Some(Duration::from_secs(1800)), ..AlertPolicy::default() };
    let name = "chat".parse().expect("a valid name");
    let alerts = vec![AlertDefinition { id: AlertId(1), name, on: [].into(), policy }];
    bench
        .run
        .record(bench.now(), EventData::AlertsApplied { alerts, file: None, temporary: false });
    bench
}

fn quick_web() -> Definition {
    let wait = Duration::from_secs(1);
    web(|policy| policy.backoff = Backoff { min: wait, max: wait, ..Backoff::default() })
}

/// Lets time pass, and checks the incidents each second.
fn wait(bench: &mut Bench, seconds: u32) {
    for _ in 0..seconds {
        let deadline = bench.run.report_incidents(bench.now());
        assert!(deadline.is_none_or(|at| at > bench.now().moment));
        bench.settle();
        bench.wait(1.0);
    }
}

fn crash_every(bench: &mut Bench, seconds: u32, times: u32) {
    for _ in 0..times {
        bench.end("web", CRASH);
        wait(bench, seconds);
    }
}

/// Each message as one line: the second it was sent, its kind, and any count and resolution.
fn sent(bench: &Bench) -> Vec<String> {
    let alert = &bench.run.state().alerts.all[0];
    let events = bench.events.iter().filter(|(_, event)| alert.matches(event));
    let line = |(time, event): &(Duration, upkeep_core::Event)| {
        let [count, resolution] = ["count", "resolution"].map(|key| &event.data[key]);
        let line = format!("{} {} {count} {resolution}", time.as_secs(), event.kind);
        line.replace(" null", "").replace('"', "")
    };
    let sent: Vec<_> = events.map(line).collect();
    assert_eq!(alert.matched, sent.len() as u64);
    sent
}

#[test]
fn a_crash_loop_is_its_first_alarm_reminders_and_a_notice_whichever_daemon_runs() {
    let mut bench = alerted(&[quick_web()]);
    for _ in 0..10 {
        crash_every(&mut bench, 7, 57);
        bench.replace_daemon("first", false);
    }
    wait(&mut bench, 3600);
    let expected = [
        "0 service-crashed",
        "1800 incident-reminder 258",
        "3600 incident-reminder 515",
        "3994 incident-resolved 570 recovered",
    ];
    assert_eq!(sent(&bench), expected);
    assert_eq!(bench.run.report_incidents(bench.now()), None);
}

#[test]
fn a_service_that_fails_again_after_a_recovery_must_then_stay_up_for_a_whole_repeat() {
    let mut bench = alerted(&[quick_web()]);
    crash_every(&mut bench, 60, 20);
    wait(&mut bench, 3600);
    let expected = [
        "0 service-crashed",
        "11 incident-resolved 1 recovered",
        "60 service-crashed",
        "1860 incident-reminder 19",
        "2940 incident-resolved 19 recovered",
    ];
    assert_eq!(sent(&bench), expected);
}

#[test]
fn another_kind_of_alarm_is_sent_at_once_and_a_stop_ends_the_incident() {
    let mut limited = quick_web();
    limited.policy.max_restarts = Some(2);
    let mut bench = alerted(&[limited]);
    crash_every(&mut bench, 2, 3);
    wait(&mut bench, 1894);
    bench.stop("web");
    wait(&mut bench, 3600);
    let expected = [
        "0 service-crashed",
        "4 service-gave-up",
        "1804 incident-reminder 4",
        "1900 incident-resolved 4 stopped",
    ];
    assert_eq!(sent(&bench), expected);
}

#[test]
fn the_failure_that_takes_a_project_down_is_not_over_until_it_is_up_again() {
    let critical = web(|policy| (policy.critical, policy.max_restarts) = (true, Some(0)));
    let mut bench = alerted(std::slice::from_ref(&critical));
    crash_every(&mut bench, 100, 1);
    bench.up(&[critical]);
    wait(&mut bench, 100);
    assert_eq!(sent(&bench)[2..], ["110 incident-resolved 2 recovered"]);
}

#[test]
fn a_failing_job_is_reminded_of_only_when_it_fails_again_and_is_over_when_it_succeeds() {
    let mut bench =
        alerted(&[Definition { schedule: "0 */2 * * *".parse().ok(), ..task("job", &[]) }]);
    bench.tasks_finish = false;
    wait(&mut bench, 5);
    for exit in [CRASH, CRASH, SUCCESS] {
        wait(&mut bench, 7200);
        bench.end("job", exit);
    }
    wait(&mut bench, 1);
    let expected =
        ["7205 node-settled", "14405 incident-reminder 2", "21605 incident-resolved 2 recovered"];
    assert_eq!(sent(&bench), expected);
}

#[test]
fn an_alarm_with_no_known_end_is_over_when_it_stops_coming() {
    let mut bench = alerted(&[checked_web()]);
    for pause in [3600, 10, 10, 3600] {
        bench.run.record_daemon_crash(bench.now(), 1, false);
        wait(&mut bench, pause);
    }
    let expected = [
        "0 daemon-crashed",
        "3600 daemon-crashed",
        "5400 incident-reminder 3",
        "5420 incident-resolved 3 quiet",
    ];
    assert_eq!(sent(&bench), expected);
}

#[test]
fn a_clock_that_is_set_back_silences_no_incident() {
    let mut bench = alerted(&[quick_web()]);
    crash_every(&mut bench, 2, 2);
    bench.wall_start -= Duration::from_secs(86_400);
    crash_every(&mut bench, 2, 1);
    assert_eq!(sent(&bench), ["0 service-crashed", "4 incident-reminder 3"]);
}

#[test]
fn trouble_of_upkeeps_own_lasts_until_supervision_is_restored() {
    let mut bench = alerted(&[checked_web()]);
    bench
        .run
        .record(bench.now(), EventData::SupervisionImpaired { reason: "no descriptors".into() });
    // With no `advance` in between, the model does not clear the alarm by itself.
    bench.time += Duration::from_secs(1800);
    bench.run.report_incidents(bench.now());
    bench.run.record(bench.now(), EventData::SupervisionRestored {});
    wait(&mut bench, 1);
    let expected = [
        "1800 supervision-impaired",
        "1800 incident-reminder 1",
        "1800 incident-resolved 1 recovered",
    ];
    assert_eq!(sent(&bench), expected);
}

#[test]
fn each_silent_host_is_an_incident_and_only_one_that_reports_again_has_recovered() {
    let mut bench = alerted(&[quick_web()]);
    let [back, revoked, silent] = ["a", "b", "c"].map(|name| name.parse::<NodeName>().unwrap());
    for host in [&back, &back, &revoked, &silent] {
        let alarm = EventData::HostUnreachable { host: host.clone(), last_report_at: None };
        bench.run.record_fleet_event(bench.now(), alarm);
    }
    bench.run.record_fleet_event(bench.now(), EventData::HostRecovered { host: back });
    bench.run.record_fleet_event(bench.now(), EventData::HostsRemoved { hosts: [revoked].into() });
    wait(&mut bench, 1801);
    bench.down();
    wait(&mut bench, 1);
    let expected = [
        "0 host-unreachable",
        "0 host-unreachable",
        "0 host-unreachable",
        "0 incident-resolved 1 recovered",
        "1800 incident-reminder 1",
        "1801 incident-resolved 1 stopped",
    ];
    assert_eq!(sent(&bench), expected);
    assert_eq!(bench.run.state().fleet, Default::default());
}

#[test]
fn a_worker_that_keeps_crashing_is_one_incident_until_no_worker_is_down() {
    let mut bench = alerted(&[quick_web()]);
    for number in 1..=50 {
        bench.send("web", report(&bench, 1, &[(number, CRASHED)]));
        wait(&mut bench, 1);
    }
    wait(&mut bench, 1950);
    bench.send("web", report(&bench, 0, &[]));
    wait(&mut bench, 60);
    let expected =
        ["0 worker-crashed", "1800 incident-reminder 50", "2000 incident-resolved 50 recovered"];
    assert_eq!(sent(&bench), expected);
}
