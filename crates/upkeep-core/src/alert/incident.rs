//! Incidents group the alarms (problem events) about one subject, so that an alert (a command or
//! webhook) with `repeat` sends reminders in place of duplicates. Applying an event to a run's
//! state counts it here. `upkeep-model` decides when a reminder is due or an incident is over.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AlertId, FleetProblem};
use crate::duration::millis;
use crate::{Event, InstanceId, NodeName, Timestamp, is_default};

pub const INCIDENT_KINDS: [&str; 2] = ["incident-reminder", "incident-resolved"];

/// The alarms that mean a node is broken. The node's state shows when such an incident is over.
const NODE_FAILURES: [&str; 12] = [
    "service-start-failed",
    "service-crashed",
    "service-exited",
    "service-unresponsive",
    "service-gave-up",
    "service-over-memory",
    "worker-crashed",
    "worker-exited",
    "worker-gave-up",
    "stop-failed",
    "node-settled",
    "schedule-skipped",
];

/// Alarms that are the result of a command. They are never muted.
const ALWAYS_SENT: [&str; 3] = ["upgrade-failed", "daemon-upgrade-failed", "fleet-rollout-failed"];

/// What the alarms of one incident have in common.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IncidentSubject {
    /// A service or task is failing, in any way and in any replica.
    Node(NodeName),
    /// upkeep cannot check some of the run's processes.
    Supervision,
    Fleet(FleetProblem),
    /// Alarms of one kind whose end no state shows. The incident is over when they stop coming.
    Kind {
        kind: String,
        node: Option<NodeName>,
    },
}

/// The parts of an incident's latest alarm that reminders quote.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastAlarm {
    pub ts: Timestamp,
    pub kind: String,
    pub node: Option<InstanceId>,
    pub data: Value,
}

impl LastAlarm {
    /// Rebuilds the alarm as an event, with the run and `seq` of the `report` that quotes it.
    pub fn to_event(&self, report: &Event) -> Event {
        let Self { ts, kind, node, data } = self.clone();
        Event { ts, kind, node, data, alarm: true, ..report.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub subject: IncidentSubject,
    pub since: Timestamp,
    /// The alarm kinds seen so far. The first alarm of each kind is sent, in case things got worse.
    pub kinds: BTreeSet<String>,
    pub count: u64,
    /// The number of alarms that were neither sent nor counted in a reminder.
    pub unreported: u64,
    pub last: LastAlarm,
    /// When a message about the incident was last raised.
    pub reported: Timestamp,
    /// Whether the incident began within `repeat` of the subject's last recovery.
    pub is_flapping: bool,
    /// Whether the subject has recovered. The incident stays for `repeat`, to detect flapping.
    pub is_resolved: bool,
}

/// The `data` of an `incident-reminder` or `incident-resolved` event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IncidentReport {
    /// The only alert that receives this report.
    pub alert: NodeName,
    pub alert_id: AlertId,
    pub subject: IncidentSubject,
    /// The time since the first alarm.
    #[serde(with = "millis", rename = "duration_ms")]
    pub duration: Duration,
    pub count: u64,
    /// The number of alarms that no earlier message covered.
    pub new: u64,
    pub last: LastAlarm,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resolution: Option<Resolution>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resolution {
    /// The service has stayed ready, the task has succeeded, or supervision is restored.
    Recovered,
    Stopped,
    /// No such alarm was raised for a whole `repeat` interval.
    Quiet,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Incidents(Vec<Incident>);

impl Incidents {
    pub fn unresolved(&self) -> impl Iterator<Item = &Incident> {
        self.0.iter().filter(|incident| !incident.is_resolved)
    }

    pub(crate) fn mutes(&self, subject: &IncidentSubject, alarm: &Event, repeat: Duration) -> bool {
        self.unresolved().any(|incident| {
            incident.subject == *subject
                && incident.kinds.contains(&alarm.kind)
                && !incident.has_expired(alarm.ts, repeat)
        })
    }

    pub(super) fn add(&mut self, subject: &IncidentSubject, alarm: &Event, repeat: Duration) {
        let Event { ts, kind, node, data, .. } = alarm.clone();
        self.0.retain(|incident| !incident.has_expired(ts, repeat));
        let old = self.0.extract_if(.., |incident| incident.subject == *subject).next();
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

    /// Ends the incidents of hosts that have left the fleet. They have not recovered, so no notice
    /// may say so.
    pub(super) fn forget_hosts(&mut self, hosts: &BTreeSet<NodeName>) {
        self.0.retain(|incident| match &incident.subject {
            IncidentSubject::Fleet(FleetProblem::Host(host)) => !hosts.contains(host),
            _ => true,
        });
    }

    pub(super) fn apply_report(&mut self, report: &IncidentReport, at: Timestamp) {
        let Some(place) = self.0.iter().position(|incident| incident.subject == report.subject)
        else {
            return;
        };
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
    /// Whether this is a single alarm with no detectable end, which needs no follow-up message.
    pub fn is_one_off(&self) -> bool {
        matches!(self.subject, IncidentSubject::Kind { .. }) && self.count == 1
    }

    fn has_expired(&self, now: Timestamp, repeat: Duration) -> bool {
        // A clock that has been set back counts as time passing.
        let elapsed = now.since(self.reported).max(self.reported.since(now));
        (self.is_resolved || self.is_one_off()) && elapsed >= repeat
    }
}

impl IncidentSubject {
    /// The subject of the incident that `event` belongs to, if it is an alarm that is grouped. An
    /// MCP server has no process between clients, so its state cannot show a recovery.
    pub(crate) fn of(event: &Event, is_mcp_server: impl Fn(&InstanceId) -> bool) -> Option<Self> {
        let kind = event.kind.as_str();
        if !event.alarm || ALWAYS_SENT.contains(&kind) {
            return None;
        }
        if let Some(problem) = FleetProblem::of(event) {
            return Some(Self::Fleet(problem));
        }
        let node = event.node.as_ref();
        Some(match node.filter(|id| NODE_FAILURES.contains(&kind) && !is_mcp_server(id)) {
            _ if kind == "supervision-impaired" => Self::Supervision,
            Some(failed) => Self::Node(failed.node().clone()),
            None => Self::Kind { kind: kind.into(), node: node.map(|id| id.node().clone()) },
        })
    }
}
