use super::*;
use crate::testing::{HEARTBEAT, at, report_of, roster};

/// A monitor that reads once a second, and hosts that each report at their own second of five.
struct Bench {
    monitor: Monitor,
    alarms: FleetAlarms,
    roster: Roster,
    second: u64,
}

impl Bench {
    fn new(hosts: usize) -> Self {
        let (monitor, alarms) = Default::default();
        let mut bench = Self { monitor, alarms, roster: roster(hosts), second: 0 };
        assert_eq!(bench.run(60, |_| true), [""; 0]);
        bench
    }

    /// Returns the kinds of the events.
    fn run(&mut self, seconds: u64, is_reporting: impl Fn(u64) -> bool) -> Vec<String> {
        self.step(seconds, |Self { monitor, alarms, roster, second }| {
            roster.now = at(*second);
            for (number, stored) in (0..).zip(roster.reports.values_mut()) {
                if is_reporting(number) && number % 5 == *second % 5 {
                    stored.stored_at = roster.now;
                }
            }
            monitor.read_succeeded(alarms, roster)
        })
    }

    fn run_without_nats(&mut self, seconds: u64) -> Vec<String> {
        self.step(seconds, |Self { monitor, alarms, second, .. }| {
            let now = Duration::from_secs(*second);
            Vec::from_iter(monitor.read_failed(alarms, now, HEARTBEAT, "refused"))
        })
    }

    fn step(&mut self, seconds: u64, read: impl Fn(&mut Self) -> Vec<EventData>) -> Vec<String> {
        let mut kinds = Vec::new();
        for _ in 0..seconds {
            self.second += 1;
            for event in read(self) {
                self.alarms.apply(&event);
                kinds.extend(serde_json::json!(event).as_object().unwrap().keys().cloned());
            }
        }
        kinds
    }
}

#[test]
fn a_silent_host_has_one_alarm_even_if_the_monitor_restarts() {
    let mut bench = Bench::new(3);
    assert_eq!(bench.run(60, |host| host != 1), ["host-unreachable"]);
    bench.monitor = Monitor::default();
    assert_eq!(bench.run(60, |host| host != 1), [""; 0]);
    assert_eq!(bench.run(60, |_| true), ["host-recovered"]);
}

#[test]
fn hosts_that_are_cut_off_together_share_an_alarm_that_hides_no_later_one() {
    let mut bench = Bench::new(100);
    assert_eq!(bench.run(60, |host| host >= 7), ["hosts-unreachable"]);
    assert_eq!(bench.alarms.grouped_hosts.len(), 7);
    assert_eq!(bench.run(60, |host| host >= 8), ["host-unreachable"]);
    assert_eq!(bench.run(60, |host| host >= 8 || host == 0), ["hosts-recovered"]);
    assert_eq!(bench.run(60, |host| host >= 8), ["host-unreachable"]);
    bench.run(60, |_| true);
    assert_eq!(bench.alarms, FleetAlarms::default());
}

#[test]
fn an_outage_of_nats_is_one_alarm_and_blames_only_a_host_that_stays_away() {
    let mut bench = Bench::new(20);
    assert_eq!(bench.run_without_nats(600), ["nats-unreachable"]);
    assert_eq!(bench.run(10, |_| false), ["nats-recovered"]);
    assert_eq!(bench.run(60, |host| host != 3), ["host-unreachable"]);
}

#[test]
fn an_election_or_a_suspended_machine_is_no_alarm() {
    let mut bench = Bench::new(20);
    assert_eq!(bench.run_without_nats(15), [""; 0]);
    assert_eq!(bench.run(60, |_| true), [""; 0]);
    bench.second += 3600;
    assert_eq!(bench.run(60, |_| true), [""; 0]);
}

#[test]
fn frequent_failed_reads_do_not_hide_a_silent_host() {
    let mut bench = Bench::new(2);
    let mut round = |_| [bench.run_without_nats(1), bench.run(6, |host| host == 0)].concat();
    assert_eq!(Vec::from_iter((0..10).flat_map(&mut round)), ["host-unreachable"]);
}

#[test]
fn a_host_that_never_joined_is_no_alarm_and_a_revoked_one_has_not_recovered() {
    let mut bench = Bench::new(2);
    bench.roster.reports.pop_last();
    assert_eq!(bench.run(60, |_| false), ["host-unreachable"]);
    bench.roster.members.values_mut().for_each(|member| member.revoked_at = Some(at(0)));
    assert_eq!(bench.run(60, |_| false), ["hosts-removed"]);
}

#[test]
fn a_member_gets_its_home_once_and_is_revoked_when_that_home_leaves() {
    let mut roster = roster(1);
    let member = updated_members(&roster).remove(0);
    assert_eq!((member.home.as_deref(), member.revoked_at), (Some("home"), None));
    roster.members.insert(member.name.clone(), member);
    assert_eq!(updated_members(&roster), []);

    report_of(&mut roster, "h0").report.has_left = true;
    assert_eq!(updated_members(&roster)[0].revoked_at, Some(at(0)));
    report_of(&mut roster, "h0").report.home = "a copy".into();
    assert_eq!(updated_members(&roster), []);
}
