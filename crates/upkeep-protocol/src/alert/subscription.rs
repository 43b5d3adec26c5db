//! Which events each alert is owed, going by the journal.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Event, FileId, NodeName};

/// Tells an alert from every other that its run has had, whatever becomes of its name and target.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AlertId(pub u64);

/// An alert as the journal knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscriber {
    /// Which alert it is.
    pub id: AlertId,
    /// What it is called now.
    pub name: NodeName,
    /// The kinds of event that it gets beyond alarms.
    pub on: BTreeSet<String>,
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
    pub alerts: Vec<Subscriber>,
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
    pub due: u64,
    /// How many events it has been owed.
    pub raised: u64,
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
        alerts: Vec<Subscriber>,
        file: Option<FileId>,
        is_temporary: bool,
    ) {
        let saved = self.saved.take().unwrap_or_else(|| SavedAlerts {
            alerts: self.all.iter().map(Subscription::subscriber).collect(),
            file: self.file,
        });
        self.saved = is_temporary.then_some(saved);
        let subscribe = |Subscriber { id, name, on }| {
            let old = self.get(id);
            let since = |kind: &String| old.and_then(|old| old.on.get(kind)).map_or(seq, |it| *it);
            let on = on.iter().map(|kind| (kind.clone(), since(kind))).collect();
            let (since, due, raised) = old.map_or((seq, 0, 0), |it| (it.since, it.due, it.raised));
            Subscription { id, name, since, on, due, raised }
        };
        self.all = alerts.into_iter().map(subscribe).collect();
        self.last_id = self.all.iter().map(|it| it.id).fold(self.last_id, Ord::max);
        self.file = file;
    }

    pub(crate) fn raise(&mut self, event: &Event) {
        for subscription in self.all.iter_mut().filter(|it| it.takes(event)) {
            subscription.due = event.seq;
            subscription.raised = subscription.raised.saturating_add(1);
        }
    }
}

impl Subscription {
    fn subscriber(&self) -> Subscriber {
        Subscriber { id: self.id, name: self.name.clone(), on: self.on.keys().cloned().collect() }
    }

    /// Whether an event is for this alert. One about the alert itself never is.
    pub fn takes(&self, event: &Event) -> bool {
        let since = if event.alarm { Some(&self.since) } else { self.on.get(&event.kind) };
        event.is_own()
            && since.is_some_and(|since| event.seq > *since)
            && event.data["alert"] != self.name.as_str()
    }
}
