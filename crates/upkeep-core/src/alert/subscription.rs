//! Which events each alert is owed, going by the journal.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{INCIDENT_KINDS, IncidentSubject, Incidents};
use crate::{Event, EventData, FileId, NodeName, Timestamp, duration::optional_millis, is_default};

/// Tells an alert from every other that its run has had, whatever becomes of its name and target.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AlertId(pub u64);

/// An alert as the journal knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertDefinition {
    /// Which alert it is.
    pub id: AlertId,
    /// What it is called now.
    pub name: NodeName,
    /// The kinds of event that it gets beyond alarms.
    pub on: BTreeSet<String>,
    /// When it is sent what.
    #[serde(flatten)]
    pub policy: AlertPolicy,
}

/// The settings of an alert that the model decides by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AlertPolicy {
    /// The time between reminders, if its alarms are grouped into incidents.
    #[serde(with = "optional_millis", rename = "repeat_ms", skip_serializing_if = "is_default")]
    pub repeat: Option<Duration>,
    /// The time between heartbeats, if it has any.
    #[serde(with = "optional_millis", rename = "heartbeat_ms", skip_serializing_if = "is_default")]
    pub heartbeat: Option<Duration>,
    /// Whether it has nowhere to send events.
    #[serde(skip_serializing_if = "is_default")]
    pub heartbeat_only: bool,
}

/// The alerts of a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscriptions {
    /// The side file that holds their [`AlertBook`](super::AlertBook).
    pub file: Option<FileId>,
    /// The highest id that has been used.
    pub last_id: AlertId,
    /// Each of them, in the order of the config.
    pub all: Vec<Subscription>,
    /// Set while they are a task run's, to the alerts that come back after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<SavedAlerts>,
}

/// The alerts that a run had before a task run applied its own. There may be none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedAlerts {
    /// Each of them.
    pub alerts: Vec<AlertDefinition>,
    /// Their side file.
    pub file: Option<FileId>,
}

/// What one alert is owed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    /// Which alert it is.
    pub id: AlertId,
    /// What it is called.
    pub name: NodeName,
    /// The event that added it. It is owed nothing from before.
    pub since: u64,
    /// Each kind that it gets beyond alarms, with the event that added that kind.
    pub on: BTreeMap<String, u64>,
    /// The last event that it is owed.
    #[serde(rename = "due")]
    pub last_matched: u64,
    /// How many events it has been owed.
    #[serde(rename = "raised")]
    pub matched: u64,
    /// When it is sent what.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: AlertPolicy,
    /// Its incidents, if it has a `repeat`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incidents: Incidents,
    /// Why its heartbeat began to fail, while it does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heartbeat_error: Option<String>,
}

impl Subscriptions {
    /// The alert with this id.
    pub fn get(&self, id: AlertId) -> Option<&Subscription> {
        self.all.iter().find(|it| it.id == id)
    }

    /// The side files that they need.
    pub(crate) fn files(&self) -> impl Iterator<Item = FileId> {
        self.file.into_iter().chain(self.saved.as_ref().and_then(|saved| saved.file))
    }

    pub(crate) fn redefine(
        &mut self,
        seq: u64,
        alerts: Vec<AlertDefinition>,
        file: Option<FileId>,
        is_temporary: bool,
    ) {
        let saved = self.saved.take().unwrap_or_else(|| SavedAlerts {
            alerts: self.all.iter().map(Subscription::definition).collect(),
            file: self.file,
        });
        self.saved = is_temporary.then_some(saved);
        let subscribe = |AlertDefinition { id, name, on, policy }| {
            let old = self.get(id);
            let since = |kind: &String| old.and_then(|old| old.on.get(kind)).map_or(seq, |it| *it);
            let on = on.iter().map(|kind| (kind.clone(), since(kind))).collect();
            let (since, due, raised) =
                old.map_or((seq, 0, 0), |it| (it.since, it.last_matched, it.matched));
            let incidents =
                policy.repeat.and(old).map(|it| it.incidents.clone()).unwrap_or_default();
            let heartbeat_error =
                policy.heartbeat.and(old).and_then(|it| it.heartbeat_error.clone());
            Subscription {
                id,
                name,
                since,
                on,
                last_matched: due,
                matched: raised,
                policy,
                incidents,
                heartbeat_error,
            }
        };
        self.all = alerts.into_iter().map(subscribe).collect();
        self.last_id = self.all.iter().map(|it| it.id).fold(self.last_id, Ord::max);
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

    /// Takes in what is said of one alert's incidents or heartbeat.
    pub(crate) fn apply(&mut self, fact: &EventData, at: Timestamp) {
        for subscription in &mut self.all {
            match fact {
                EventData::IncidentReminder(report) | EventData::IncidentResolved(report)
                    if report.alert_id == subscription.id =>
                {
                    subscription.incidents.apply_report(report, at);
                }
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

    /// Whether an event is for this alert. One about the alert itself never is.
    pub fn matches(&self, event: &Event) -> bool {
        if !event.is_own() || self.policy.heartbeat_only || event.muted.contains(&self.id) {
            return false;
        }
        if INCIDENT_KINDS.contains(&event.kind.as_str()) {
            return event.data["alert_id"] == self.id.0 && event.seq > self.since;
        }
        let since = if event.alarm { Some(&self.since) } else { self.on.get(&event.kind) };
        since.is_some_and(|since| event.seq > *since) && event.data["alert"] != self.name.as_str()
    }
}
