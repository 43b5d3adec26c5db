//! When an alert with `repeat` is reminded of an incident, and when it is told that it is over.
//!
//! All of it follows from the run's state and the time, so a new daemon goes on where the last was.

use std::time::Duration;

use upkeep_core::{
    DormantState, EventData, Instance, InstanceId, NodeName, Outcome, STABLE_AFTER, Timestamp,
    alert::{Incident, IncidentReport, IncidentSubject, Resolution},
};

use crate::{Moment, Now, Run};

/// What is ahead for an incident if nothing more happens, and how long until then.
#[derive(Default)]
struct Forecast {
    resolution: Option<(Resolution, Duration)>,
    /// Whether it is worth a reminder even with no new alarm.
    is_ongoing: bool,
}

impl Run {
    /// Records the reports on incidents that are due, and says when the next may be.
    pub fn report_incidents(&mut self, now: Now) -> Option<Moment> {
        let state = self.state();
        // Nothing runs then, so nothing can be told from that. The incidents go on afterwards.
        if state.halted || state.stopped_by.is_some() {
            return None;
        }
        let (mut reports, mut waits) = (Vec::new(), Vec::new());
        for alert in &state.alerts.all {
            let Some(repeat) = alert.policy.repeat else { continue };
            for incident in alert.incidents.unresolved().filter(|it| !it.is_one_off()) {
                let Forecast { resolution, is_ongoing } = self.outlook(now.wall, incident, repeat);
                let reminder = (is_ongoing || incident.unreported > 0)
                    .then(|| (None, time_left(now.wall, incident.reported, repeat)));
                let steps = resolution.map(|(why, left)| (Some(why), left)).into_iter();
                match steps.chain(reminder).min_by_key(|(_, left)| *left) {
                    Some((resolution, Duration::ZERO)) => {
                        reports.push(Box::new(IncidentReport {
                            alert: alert.name.clone(),
                            alert_id: alert.id,
                            subject: incident.subject.clone(),
                            duration: now.wall.since(incident.since),
                            count: incident.count,
                            new: incident.unreported,
                            last: incident.last.clone(),
                            resolution,
                        }));
                    }
                    next => waits.extend(next.map(|(_, left)| left)),
                }
            }
        }
        if reports.is_empty() {
            return waits.into_iter().min().map(|left| now.moment + left);
        }
        for report in reports {
            let about = report.last.node.clone();
            let fact = match report.resolution {
                Some(_) => EventData::IncidentResolved(report),
                None => EventData::IncidentReminder(report),
            };
            self.ledger.record(now, about.as_ref(), fact);
        }
        self.report_incidents(now)
    }

    fn outlook(&self, now: Timestamp, incident: &Incident, repeat: Duration) -> Forecast {
        let quiet_in = time_left(now, incident.last.ts, repeat);
        let mut outlook = match &incident.subject {
            IncidentSubject::Node(name) => self.node_outlook(now, name, incident.last.ts, repeat),
            IncidentSubject::Supervision => {
                let is_ongoing = self.state().impaired.is_some();
                let resolution = (!is_ongoing).then_some((Resolution::Recovered, Duration::ZERO));
                Forecast { resolution, is_ongoing }
            }
            IncidentSubject::Kind { .. } => {
                Forecast { resolution: Some((Resolution::Quiet, quiet_in)), is_ongoing: false }
            }
        };
        // What fails every minute would otherwise send an alarm and a recovery every minute.
        if let Some((Resolution::Recovered, left)) = &mut outlook.resolution
            && incident.is_flapping
        {
            *left = quiet_in.max(*left);
        }
        outlook
    }

    fn node_outlook(
        &self,
        now: Timestamp,
        name: &NodeName,
        last_alarm: Timestamp,
        repeat: Duration,
    ) -> Forecast {
        let Some(node) = self.state().nodes.get(name).filter(|node| node.is_in_use()) else {
            let resolution = Some((Resolution::Stopped, Duration::ZERO));
            return Forecast { resolution, is_ongoing: false };
        };
        let in_use = || node.instances.iter().filter(|(_, it)| it.wanted || it.current.is_some());
        if node.definition.kind.settles() {
            let is_done = in_use().all(|(_, it)| has_succeeded_since(it, last_alarm));
            // Between the runs of a job there is nothing new to say, unless one hangs or it cannot run.
            let is_ongoing = in_use().any(|(_, it)| {
                it.current.as_ref().is_some_and(|run| run.since < last_alarm)
                    || it.schedule.as_ref().is_some_and(|schedule| schedule.skipped > 0)
            });
            let resolution = is_done.then_some((Resolution::Recovered, Duration::ZERO));
            return Forecast { resolution, is_ongoing };
        }
        if !in_use().all(|(_, it)| it.is_ready() || it.dormant == Some(DormantState::Listening)) {
            return Forecast { resolution: None, is_ongoing: true };
        }
        // A new daemon has yet to see for itself that what the journal says is still so.
        let is_confirmed = |(id, _): (&InstanceId, _)| self.is_serving(id);
        let ready = in_use().filter_map(|(_, it)| it.current.as_ref()?.ready_at);
        let left = time_left(now, ready.fold(last_alarm, Ord::max), STABLE_AFTER.min(repeat));
        let resolution = in_use().all(is_confirmed).then_some((Resolution::Recovered, left));
        Forecast { resolution, is_ongoing: false }
    }
}

fn has_succeeded_since(task: &Instance, alarm: Timestamp) -> bool {
    task.last.as_ref().is_some_and(|last| last.outcome == Outcome::Done && last.at >= alarm)
}

fn time_left(now: Timestamp, start: Timestamp, period: Duration) -> Duration {
    period.saturating_sub(now.abs_diff(start))
}
