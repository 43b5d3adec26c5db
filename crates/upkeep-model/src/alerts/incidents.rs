//! Decides when an alert with `repeat` gets a reminder of an incident, and when it is told that the
//! incident is resolved. An incident is a series of alarms about one subject. Everything follows
//! from the run's state and the time, so a new daemon needs nothing else.

use std::time::Duration;

use upkeep_core::alert::{Incident, IncidentReport, IncidentSubject, Resolution};
use upkeep_core::{
    DormantState, EventData, ExitRecord, Instance, NodeState, Outcome, RunState, STABLE_AFTER,
    Timestamp,
};

use crate::Moment;
use crate::instances::Instances;
use crate::recorder::StateRecorder;

/// How an incident ends if nothing more happens.
struct ExpectedEnd {
    /// How the incident will be resolved, and how long until then.
    resolution: Option<(Resolution, Duration)>,
    /// Whether the incident is worth a reminder even with no new alarm.
    is_ongoing: bool,
}

/// Records the reminders and resolutions that are due. Returns when the next may be due.
pub(crate) fn report_incidents(
    recorder: &mut StateRecorder,
    instances: &Instances,
) -> Option<Moment> {
    let (state, now) = (recorder.state(), recorder.now());
    // A shutdown or a critical failure stops everything, but must not resolve any incident.
    if state.halted_for_shutdown || state.stopped_by.is_some() {
        return None;
    }
    let (mut reports, mut waits) = (Vec::new(), Vec::new());
    for alert in &state.alerts.all {
        let Some(repeat) = alert.policy.repeat else { continue };
        let view = AlertView { state, instances, now: now.wall, repeat };
        for incident in alert.incidents.unresolved().filter(|incident| !incident.is_one_off()) {
            match view.next_report(incident) {
                Some((resolution, Duration::ZERO)) => reports.push(Box::new(IncidentReport {
                    alert: alert.name.clone(),
                    alert_id: alert.id,
                    subject: incident.subject.clone(),
                    duration: now.wall.since(incident.since),
                    count: incident.count,
                    new: incident.unreported,
                    last: incident.last.clone(),
                    resolution,
                })),
                later => waits.extend(later.map(|(_, wait)| wait)),
            }
        }
    }
    if reports.is_empty() {
        return waits.into_iter().min().map(|wait| now.moment + wait);
    }
    for report in reports {
        let about = report.last.node.clone();
        let event = match report.resolution {
            Some(_) => EventData::IncidentResolved(report),
            None => EventData::IncidentReminder(report),
        };
        recorder.record(about.as_ref(), event);
    }
    // The reports have changed the incidents, and with them the time of the next report.
    report_incidents(recorder, instances)
}

struct AlertView<'a> {
    state: &'a RunState,
    instances: &'a Instances,
    now: Timestamp,
    repeat: Duration,
}

impl AlertView<'_> {
    /// The next report, which is a reminder if it has no resolution, and how long until it is due.
    fn next_report(&self, incident: &Incident) -> Option<(Option<Resolution>, Duration)> {
        let ExpectedEnd { resolution, is_ongoing } = self.expected_end(incident);
        let reminder = (is_ongoing || incident.unreported > 0)
            .then(|| (None, self.time_left(incident.reported, self.repeat)));
        let resolution = resolution.map(|(resolution, wait)| (Some(resolution), wait));
        resolution.into_iter().chain(reminder).min_by_key(|(_, wait)| *wait)
    }

    fn expected_end(&self, incident: &Incident) -> ExpectedEnd {
        let (last_alarm, is_impaired) = (incident.last.ts, self.state.impaired.is_some());
        let quiet_in = self.time_left(last_alarm, self.repeat);
        let ends_as = |resolution, wait| ExpectedEnd {
            resolution: Some((resolution, wait)),
            is_ongoing: false,
        };
        let mut expected = match &incident.subject {
            IncidentSubject::Node(name) => match self.state.nodes.get(name) {
                Some(node) if node.is_in_use() && node.is_task_or_gate() => {
                    expected_end_for_task(node, last_alarm)
                }
                Some(node) if node.is_in_use() => self.expected_end_for_service(node, last_alarm),
                _ => ends_as(Resolution::Stopped, Duration::ZERO),
            },
            // Supervision is impaired while upkeep cannot check or launch some processes.
            IncidentSubject::Supervision if is_impaired => {
                ExpectedEnd { resolution: None, is_ongoing: true }
            }
            IncidentSubject::Supervision => ends_as(Resolution::Recovered, Duration::ZERO),
            // With its project down, the fleet's monitor cannot tell whether a problem lasts.
            IncidentSubject::Fleet(_) if !self.state.has_wanted_nodes() => {
                ends_as(Resolution::Stopped, Duration::ZERO)
            }
            IncidentSubject::Fleet(problem) if self.state.fleet.has(problem) => {
                ExpectedEnd { resolution: None, is_ongoing: true }
            }
            IncidentSubject::Fleet(_) => ends_as(Resolution::Recovered, Duration::ZERO),
            IncidentSubject::Kind { .. } => ends_as(Resolution::Quiet, quiet_in),
        };
        // A node that fails every minute would otherwise send an alarm and a recovery every minute.
        if let Some((Resolution::Recovered, wait)) = &mut expected.resolution
            && incident.is_flapping
        {
            *wait = quiet_in.max(*wait);
        }
        expected
    }

    fn expected_end_for_service(&self, node: &NodeState, last_alarm: Timestamp) -> ExpectedEnd {
        let in_use = || {
            let all = node.instances.iter();
            all.filter(|(id, service)| service.is_in_use() && !self.state.is_superseded(id))
        };
        let is_up = |service: &Instance| {
            let lacks_workers = service.current.iter().any(|current| current.has_workers_down());
            (service.is_ready() && !lacks_workers)
                || service.dormant == Some(DormantState::Listening)
        };
        if !in_use().all(|(_, service)| is_up(service)) {
            return ExpectedEnd { resolution: None, is_ongoing: true };
        }
        let ready_times = in_use().filter_map(|(_, service)| service.current.as_ref()?.ready_at);
        let wait =
            self.time_left(ready_times.fold(last_alarm, Ord::max), STABLE_AFTER.min(self.repeat));
        // A new daemon must first see for itself that the journal is still right.
        let is_confirmed = in_use().all(|(id, _)| self.instances.is_serving(id));
        ExpectedEnd {
            resolution: is_confirmed.then_some((Resolution::Recovered, wait)),
            is_ongoing: false,
        }
    }

    /// The rest of `period` from `start`. A clock that is set back counts as time passing.
    fn time_left(&self, start: Timestamp, period: Duration) -> Duration {
        period.saturating_sub(self.now.since(start).max(start.since(self.now)))
    }
}

fn expected_end_for_task(node: &NodeState, last_alarm: Timestamp) -> ExpectedEnd {
    let in_use = || node.instances.values().filter(|task| task.is_in_use());
    let is_success = |last: &ExitRecord| last.outcome == Outcome::Done && last.at >= last_alarm;
    let has_succeeded = in_use().all(|task| task.last.as_ref().is_some_and(is_success));
    // Between the runs of a scheduled task there is no news, unless a run hangs or is skipped.
    let is_ongoing = in_use().any(|task| {
        task.current.as_ref().is_some_and(|current| current.since < last_alarm)
            || task.schedule.as_ref().is_some_and(|schedule| schedule.skipped > 0)
    });
    let resolution = has_succeeded.then_some((Resolution::Recovered, Duration::ZERO));
    ExpectedEnd { resolution, is_ongoing }
}
