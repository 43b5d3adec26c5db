//! Incidents: the alarms about one subject, as an alert with `repeat` is told of them.
//!
//! The fold keeps count of them here. When to remind, and when one is over, is for the model.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AlertId;
use crate::{Event, InstanceId, Kind, NodeName, RunState, Timestamp, duration::millis, is_default};

/// The kinds of the events that report on an incident.
pub const INCIDENT_KINDS: [&str; 2] = ["incident-reminder", "incident-resolved"];

/// The alarms which say that a node does not work, so that its state shows when they are over.
const NODE_FAILURES: [&str; 9] = [
    "service-start-failed",
    "service-crashed",
    "service-exited",
    "service-unresponsive",
    "service-gave-up",
    "service-over-memory",
    "stop-failed",
    "node-settled",
    "schedule-skipped",
];

/// The alarms that answer a command. Each is news, however soon it follows another.
const ALWAYS_SENT: [&str; 2] = ["upgrade-failed", "daemon-upgrade-failed"];

/// What the alarms of one incident have in common.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IncidentSubject {
    /// This service or task fails, in any way and in any of its replicas.
    Node(NodeName),
    /// upkeep itself cannot check some of the run's processes.
    Supervision,
    /// They are of a kind that no state shows the end of. It is over when they stop coming.
    Kind {
        /// That kind.
        kind: String,
        /// The node that they are about, if any.
        node: Option<NodeName>,
    },
}

/// What is kept of an incident's latest alarm.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastAlarm {
    /// When it was recorded.
    pub ts: Timestamp,
    /// Its kind.
    pub kind: String,
    /// The instance that it is about, if any.
    pub node: Option<InstanceId>,
    /// Its details.
    pub data: Value,
}

impl LastAlarm {
    /// The alarm as an event, with the run and the number of the `report` that quotes it.
    pub fn to_event(&self, report: &Event) -> Event {
        let Self { ts, kind, node, data } = self.clone();
        Event { ts, kind, node, data, alarm: true, ..report.clone() }
    }
}

/// One incident of one alert.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// What it is about.
    pub subject: IncidentSubject,
    /// When its first alarm was recorded.
    pub since: Timestamp,
    /// The kinds of its alarms. The first of each is sent, so that a turn for the worse is news.
    pub kinds: BTreeSet<String>,
    /// How many alarms it has had.
    pub count: u64,
    /// How many of them have been neither sent nor counted in a reminder.
    pub unreported: u64,
    /// The latest of them.
    pub last: LastAlarm,
    /// When it last led to a message.
    pub reported: Timestamp,
    /// Whether it began within `repeat` of the subject's last recovery.
    pub is_flapping: bool,
    /// Whether the subject has recovered. It is remembered for `repeat`, to detect flapping.
    pub is_resolved: bool,
}

/// The `data` of an event that reports on an incident.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IncidentReport {
    /// The name of the one alert that it is for.
    pub alert: NodeName,
    /// That alert's id.
    pub alert_id: AlertId,
    /// What the incident is about.
    pub subject: IncidentSubject,
    /// How long ago its first alarm was.
    #[serde(with = "millis", rename = "duration_ms")]
    pub duration: Duration,
    /// How many alarms it has had.
    pub count: u64,
    /// How many of them no earlier message told of.
    pub new: u64,
    /// The latest of them.
    pub last: LastAlarm,
    /// Why it is over, if it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resolution: Option<Resolution>,
}

/// Why an incident is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resolution {
    /// The service has stayed ready, the task has succeeded, or supervision is restored.
    Recovered,
    /// The node is no longer wanted.
    Stopped,
    /// There has been no such alarm for a whole `repeat`.
    Quiet,
}

/// The incidents of one alert.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Incidents(Vec<Incident>);

impl Incidents {
    /// Those that have not been reported to be over.
    pub fn unresolved(&self) -> impl Iterator<Item = &Incident> {
        self.0.iter().filter(|incident| !incident.is_resolved)
    }

    /// Whether an alarm only repeats one that was sent.
    pub(super) fn mutes(&self, subject: &IncidentSubject, alarm: &Event, repeat: Duration) -> bool {
        self.unresolved().any(|it| {
            it.subject == *subject
                && it.kinds.contains(&alarm.kind)
                && !it.has_expired(alarm.ts, repeat)
        })
    }

    pub(super) fn add(&mut self, subject: &IncidentSubject, alarm: &Event, repeat: Duration) {
        let Event { ts, kind, node, data, .. } = alarm.clone();
        self.0.retain(|it| !it.has_expired(ts, repeat));
        let old = self.0.extract_if(.., |it| it.subject == *subject).next();
        let (is_flapping, last) = (old.is_some(), LastAlarm { ts, kind, node, data });
        let mut incident = old.filter(|old| !old.is_resolved).unwrap_or_else(|| Incident {
            subject: subject.clone(),
            since: ts,
            kinds: BTreeSet::new(),
            count: 0,
            unreported: 0,
            last: last.clone(),
            reported: ts,
            is_flapping,
            is_resolved: false,
        });
        if incident.kinds.insert(last.kind.clone()) {
            incident.reported = ts;
        } else {
            incident.unreported = incident.unreported.saturating_add(1);
        }
        (incident.count, incident.last) = (incident.count.saturating_add(1), last);
        self.0.push(incident);
    }

    pub(super) fn apply_report(&mut self, report: &IncidentReport, at: Timestamp) {
        let Some(place) = self.0.iter().position(|it| it.subject == report.subject) else { return };
        if matches!(report.resolution, Some(Resolution::Stopped | Resolution::Quiet)) {
            self.0.remove(place);
        } else {
            let incident = &mut self.0[place];
            (incident.reported, incident.unreported) = (at, 0);
            incident.is_resolved = report.resolution.is_some();
        }
    }
}

impl Incident {
    /// Whether it is a single alarm with no known end. That needs no further message.
    pub fn is_one_off(&self) -> bool {
        matches!(self.subject, IncidentSubject::Kind { .. }) && self.count == 1
    }

    fn has_expired(&self, now: Timestamp, repeat: Duration) -> bool {
        (self.is_resolved || self.is_one_off()) && now.abs_diff(self.reported) >= repeat
    }
}

impl RunState {
    /// The incident that an event is an alarm of, if any.
    pub(crate) fn incident_subject(&self, event: &Event) -> Option<IncidentSubject> {
        let kind = event.kind.as_str();
        if !event.alarm || ALWAYS_SENT.contains(&kind) {
            return None;
        }
        let node = event.node.as_ref().map(|id| id.node().clone());
        // An MCP server has no process between its clients, so its state shows no recovery.
        let is_mcp = |name| self.nodes.get(name).is_some_and(|it| it.definition.kind == Kind::Mcp);
        Some(match &node {
            _ if kind == "supervision-impaired" => IncidentSubject::Supervision,
            Some(name) if NODE_FAILURES.contains(&kind) && !is_mcp(name) => {
                IncidentSubject::Node(name.clone())
            }
            _ => IncidentSubject::Kind { kind: kind.into(), node },
        })
    }

    /// The alerts that are to count the next event, and not be sent it.
    pub fn muted_alerts(&self, event: &Event) -> Vec<AlertId> {
        let Some(subject) = self.incident_subject(event) else { return Vec::new() };
        let muted = self.alerts.all.iter().filter(|it| {
            it.policy.repeat.is_some_and(|repeat| it.incidents.mutes(&subject, event, repeat))
        });
        muted.map(|alert| alert.id).collect()
    }
}
