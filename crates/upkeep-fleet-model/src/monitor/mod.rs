//! What a fleet's *monitor* decides: which alarms to raise, and when each is over. The monitor is a
//! service that reads the fleet from NATS, and records events in its own project's journal.
//!
//! [`FleetAlarms`] is that journal's account of the open alarms. Each function here returns only
//! the events that are news to it, so a monitor that restarts repeats nothing.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use upkeep_core::alert::FleetAlarms;
use upkeep_core::{EventData, NodeName, Timestamp, error_text};

use crate::member::Member;
use crate::rollout::{Rollout, RolloutState};
use crate::roster::{Host, Roster, silence_limit};

/// This many hosts that fall silent together share one alarm.
const MANY_HOSTS: usize = 5;

/// How long a host may wait before it tries NATS again.
const RECONNECT_DELAY: Duration = Duration::from_secs(3);

/// An older failure is no news, as to the monitor of a new operator.
const MAX_FAILURE_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// The history of the monitor's own attempts to read NATS.
#[derive(Debug, Default)]
pub struct Monitor {
    /// When the current series of failed reads began, by the caller's monotonic clock.
    failing_since: Option<Duration>,
    /// The first and the latest read since NATS last had an outage, by the clock of NATS.
    available: Option<(Timestamp, Timestamp)>,
}

impl Monitor {
    /// A read has failed. NATS gets as long to come back as a host does, which covers an election.
    pub fn read_failed(
        &mut self,
        alarms: &FleetAlarms,
        now: Duration,
        heartbeat: Duration,
        reason: &str,
    ) -> Option<EventData> {
        let failing_for = now.saturating_sub(*self.failing_since.get_or_insert(now));
        let is_news = failing_for >= silence_limit(heartbeat) && !alarms.is_nats_unreachable;
        is_news.then(|| EventData::NatsUnreachable { reason: error_text::sanitize_line(reason) })
    }

    /// A read has succeeded. Returns the events about NATS and the hosts.
    pub fn read_succeeded(&mut self, alarms: &FleetAlarms, roster: &Roster) -> Vec<EventData> {
        let mut events =
            Vec::from_iter(alarms.is_nats_unreachable.then_some(EventData::NatsRecovered {}));
        events.extend(ended_silences(alarms, roster));
        self.note_read(roster);
        // A host is not to blame for its silence until it has had time to report to a working NATS.
        if self.has_nats_been_steady(roster) {
            events.extend(new_silences(alarms, roster));
        }
        events
    }

    /// The events about one project's latest rollout, after [`Self::read_succeeded`].
    pub fn rollout_events(
        &self,
        alarms: &FleetAlarms,
        rollout: &Rollout,
        roster: &Roster,
    ) -> Vec<EventData> {
        let (project, mut events) = (rollout.project(), Vec::new());
        let reported = alarms.paused_rollouts.get(project).copied();
        let progress = match self.has_nats_been_steady(roster) || reported.is_some() {
            true => rollout.progress_at(roster),
            // A driver cannot write while NATS is away, so its silence says nothing yet.
            false => rollout.progress(),
        };
        let paused = (progress.state == RolloutState::Paused).then_some(rollout.generation().0);
        if reported != paused {
            events.extend(
                reported.map(|_| EventData::FleetRolloutUnpaused { project: project.clone() }),
            );
            events.extend(paused.map(|generation| EventData::FleetRolloutPaused {
                project: project.clone(),
                generation,
                detail: progress.detail,
            }));
        }
        if let Some(failure) = rollout.last_failure()
            && alarms.failed_rollouts.get(project) < Some(&failure.generation.0)
            && roster.now.since(failure.finished_at) < MAX_FAILURE_AGE
        {
            let (project, generation) = (project.clone(), failure.generation.0);
            events.push(EventData::FleetRolloutFailed {
                project,
                generation,
                detail: failure.detail,
            });
        }
        events
    }

    /// Whether NATS has worked for so long that every host and driver has had time to write to it.
    fn has_nats_been_steady(&self, roster: &Roster) -> bool {
        let needed = silence_limit(roster.heartbeat) + RECONNECT_DELAY;
        self.available.is_some_and(|(first, latest)| latest.since(first) > needed)
            && !roster.is_rebuilding()
    }

    fn note_read(&mut self, roster: &Roster) {
        // A long gap with no failed read means that this machine, and perhaps NATS, was suspended.
        let longest_gap = match self.failing_since.take() {
            Some(_) => roster.heartbeat + RECONNECT_DELAY,
            None => silence_limit(roster.heartbeat),
        };
        let is_recent = |latest| latest <= roster.now && roster.now.since(latest) <= longest_gap;
        let unbroken = self.available.filter(|(_, latest)| is_recent(*latest));
        let first = unbroken.map_or(roster.now, |(first, _)| first);
        self.available = Some((first, roster.now));
    }
}

/// The events for the hosts with an open alarm that report again, or have left the fleet.
fn ended_silences(alarms: &FleetAlarms, roster: &Roster) -> Vec<EventData> {
    let (mut events, mut recovered, mut removed) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for name in alarms.lone_hosts.union(&alarms.grouped_hosts).cloned() {
        match roster.host(&name.clone().into()).filter(Host::has_joined) {
            None => _ = removed.insert(name),
            Some(host) if !host.is_online => {}
            Some(_) if alarms.grouped_hosts.contains(&name) => _ = recovered.insert(name),
            Some(_) => events.push(EventData::HostRecovered { host: name }),
        }
    }
    if !recovered.is_empty() {
        events.push(EventData::HostsRecovered { hosts: recovered });
    }
    if !removed.is_empty() {
        events.push(EventData::HostsRemoved { hosts: removed });
    }
    events
}

/// The alarms for the hosts that have joined, are unreachable, and have no alarm yet.
fn new_silences(alarms: &FleetAlarms, roster: &Roster) -> Vec<EventData> {
    let name_of = |host: &Host<'_>| NodeName::from(host.name().clone());
    let has_alarm =
        |name| alarms.lone_hosts.contains(&name) || alarms.grouped_hosts.contains(&name);
    let silent = roster.hosts().filter(|host| host.has_joined() && !host.is_online);
    let silent = Vec::from_iter(silent.filter(|host| !has_alarm(name_of(host))));

    // Hosts that are cut off at one moment become unreachable up to a heartbeat apart. So the alarm
    // waits a little while any other host is late with its report.
    let age = |host: &Host<'_>| {
        host.last_report.map_or(Duration::MAX, |stored| roster.now.since(stored.stored_at))
    };
    let is_late = |host: Host<'_>| host.is_online && age(&host) > roster.heartbeat * 2;
    let longest_wait = silence_limit(roster.heartbeat) + roster.heartbeat * 2;
    if silent.iter().all(|host| age(host) < longest_wait) && roster.hosts().any(is_late) {
        return Vec::new();
    }
    if silent.len() >= MANY_HOSTS {
        return vec![EventData::HostsUnreachable { hosts: silent.iter().map(name_of).collect() }];
    }
    let alarm = |host: &Host<'_>| EventData::HostUnreachable {
        host: name_of(host),
        last_report_at: host.last_report.map(|stored| stored.stored_at),
    };
    silent.iter().map(alarm).collect()
}

/// The members' records that lack something which so far only a report says, each as it should be.
/// NATS may lose a report, whereas operators keep copies of the records.
pub fn updated_members(roster: &Roster) -> Vec<Member> {
    let update = |member: &Member| {
        let stored = roster.reports.get(&member.name)?;
        let is_own = stored.user_key == member.user_key
            && member.home.as_ref().is_none_or(|home| *home == stored.report.home);
        let updated = Member {
            home: Some(stored.report.home.clone()),
            revoked_at: stored.report.has_left.then_some(stored.stored_at),
            ..member.clone()
        };
        (is_own && updated != *member).then_some(updated)
    };
    roster
        .members
        .values()
        .filter(|member| member.revoked_at.is_none())
        .filter_map(update)
        .collect()
}
