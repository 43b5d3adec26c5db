//! The part of a run's state that says which events each alert (a command or webhook) should
//! receive: every alarm, which is an event that reports a problem, and the kinds in its `on` key.
//! An incident groups the alarms about one subject, so that an alert with `repeat` gets reminders
//! in place of duplicates, which are `muted`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{INCIDENT_KINDS, IncidentSubject, Incidents};
use crate::duration::optional_millis;
use crate::{Event, EventData, FileId, NodeName, Timestamp, is_default};

/// Identifies an alert within its run, even if the alert's name or target changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AlertId(pub u64);

/// An alert as recorded in the journal, without its secrets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertDefinition {
    pub id: AlertId,
    pub name: NodeName,
    pub on: BTreeSet<String>,
    #[serde(flatten)]
    pub policy: AlertPolicy,
}

/// The settings of an alert that the model uses to decide what to send.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AlertPolicy {
    #[serde(with = "optional_millis", rename = "repeat_ms", skip_serializing_if = "is_default")]
    pub repeat: Option<Duration>,
    #[serde(with = "optional_millis", rename = "heartbeat_ms", skip_serializing_if = "is_default")]
    pub heartbeat: Option<Duration>,
    /// Whether the alert has only a heartbeat, and so receives no events.
    #[serde(skip_serializing_if = "is_default")]
    pub heartbeat_only: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscriptions {
    /// The private file, beside the journal, that holds the alerts' secrets.
    pub file: Option<FileId>,
    pub last_id: AlertId,
    pub all: Vec<Subscription>,
    /// The alerts to restore, while a task run's alerts temporarily replace them.
    #[serde(rename = "saved", skip_serializing_if = "Option::is_none")]
    pub to_restore: Option<SavedAlerts>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedAlerts {
    pub alerts: Vec<AlertDefinition>,
    pub file: Option<FileId>,
}

/// One alert, and the events that have matched it. Events are identified by sequence number.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: AlertId,
    pub name: NodeName,
    /// The event that added the alert. Earlier events never match.
    pub since: u64,
    /// Each kind to send in addition to alarms, with the event that added the kind.
    pub on: BTreeMap<String, u64>,
    #[serde(rename = "due")]
    pub last_matched: u64,
    /// How many events have matched. `last_matched` is the latest of them.
    #[serde(rename = "raised")]
    pub matched: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: AlertPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub incidents: Incidents,
    /// The first error, while the heartbeat is failing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heartbeat_error: Option<String>,
}

impl Subscriptions {
    pub fn get(&self, id: AlertId) -> Option<&Subscription> {
        self.all.iter().find(|alert| alert.id == id)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = FileId> {
        self.file.into_iter().chain(self.to_restore.as_ref().and_then(|saved| saved.file))
    }

    /// Replaces the alerts. An alert that keeps its id keeps its counters and incidents.
    pub(crate) fn redefine(
        &mut self,
        seq: u64,
        alerts: Vec<AlertDefinition>,
        file: Option<FileId>,
        is_temporary: bool,
    ) {
        let saved = self.to_restore.take().unwrap_or_else(|| SavedAlerts {
            alerts: self.all.iter().map(Subscription::definition).collect(),
            file: self.file,
        });
        self.to_restore = is_temporary.then_some(saved);
        let subscribe = |AlertDefinition { id, name, on, policy }| {
            let old = self.get(id);
            let added_at = |kind| old.and_then(|old| old.on.get(kind).copied()).unwrap_or(seq);
            let incidents = policy.repeat.and(old).map(|old| old.incidents.clone());
            let error = policy.heartbeat.and(old).and_then(|old| old.heartbeat_error.clone());
            Subscription {
                id,
                name,
                since: old.map_or(seq, |old| old.since),
                on: on.iter().map(|kind| (kind.clone(), added_at(kind))).collect(),
                last_matched: old.map_or(0, |old| old.last_matched),
                matched: old.map_or(0, |old| old.matched),
                policy,
                incidents: incidents.unwrap_or_default(),
                heartbeat_error: error,
            }
        };
        self.all = alerts.into_iter().map(subscribe).collect();
        self.last_id = self.all.iter().map(|alert| alert.id).fold(self.last_id, Ord::max);
        self.file = file;
    }

    pub(crate) fn record_event(&mut self, event: &Event, subject: Option<IncidentSubject>) {
        for subscription in &mut self.all {
            if subscription.matches(event) {
                subscription.last_matched = event.seq;
                subscription.matched = subscription.matched.saturating_add(1);
            }
            if let Some((subject, repeat)) = subject.as_ref().zip(subscription.policy.repeat) {
                subscription.incidents.add(subject, event, repeat);
            }
        }
    }

    pub(crate) fn apply(&mut self, data: &EventData, at: Timestamp) {
        for subscription in &mut self.all {
            match data {
                EventData::IncidentReminder(report) | EventData::IncidentResolved(report)
                    if report.alert_id == subscription.id =>
                {
                    subscription.incidents.apply_report(report, at);
                }
                EventData::HostsRemoved { hosts } => subscription.incidents.forget_hosts(hosts),
                EventData::AlertHeartbeatFailing { alert, reason }
                    if *alert == subscription.name =>
                {
                    subscription.heartbeat_error = Some(reason.clone());
                }
                EventData::AlertHeartbeatRecovered { alert } if *alert == subscription.name => {
                    subscription.heartbeat_error = None;
                }
                _ => {}
            }
        }
    }
}

impl Subscription {
    fn definition(&self) -> AlertDefinition {
        let on = self.on.keys().cloned().collect();
        AlertDefinition { id: self.id, name: self.name.clone(), on, policy: self.policy }
    }

    /// Whether the alert should receive `event`: only upkeep's own events, and none about itself.
    pub fn matches(&self, event: &Event) -> bool {
        if !event.is_own() || self.policy.heartbeat_only || event.muted.contains(&self.id) {
            return false;
        }
        if INCIDENT_KINDS.contains(&event.kind.as_str()) {
            return event.data["alert_id"] == self.id.0 && event.seq > self.since;
        }
        let since = if event.alarm { Some(&self.since) } else { self.on.get(&event.kind) };
        let is_about_this_alert = event.data["alert"] == self.name.as_str();
        since.is_some_and(|since| event.seq > *since) && !is_about_this_alert
    }
}
