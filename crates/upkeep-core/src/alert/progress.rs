//! How far an alert has got, and what that leaves.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Subscription;
use crate::{Event, NodeName, Timestamp};

/// How far an alert has got. It is stored, so its fields are a format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeliveryProgress {
    /// The event up to which it is owed nothing more.
    pub seq: u64,
    /// A byte of the journal before which it is owed nothing more.
    pub offset: u64,
    /// How many of its events are delivered or lost.
    pub done: u64,
    /// How many left the journal before they could be delivered, or were rejected.
    pub lost: u64,
    /// Why its last try failed, if it did.
    #[serde(rename = "trouble")]
    pub failure: Option<DeliveryFailure>,
    /// How its server rejected an event, until it takes another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection: Option<String>,
}

/// An unbroken series of failed tries.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryFailure {
    /// When the first failed.
    pub since: Timestamp,
    /// Why the last did.
    pub reason: String,
    /// Until when its server has asked for no further try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
}

/// What an alert is owed at one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct PendingRange {
    subscription: Subscription,
    after: u64,
    /// The byte of the journal from which to look.
    pub from: u64,
    /// How many events it is.
    pub count: u64,
}

impl PendingRange {
    /// `None` if the alert is owed nothing.
    pub fn new(subscription: &Subscription, progress: &DeliveryProgress) -> Option<Self> {
        (subscription.last_matched > progress.seq).then(|| Self {
            subscription: subscription.clone(),
            after: progress.seq,
            from: progress.offset,
            count: subscription.matched.saturating_sub(progress.done).max(1),
        })
    }

    /// The alert, as it was then.
    pub fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    /// Whether an event is one of those owed.
    pub fn covers(&self, event: &Event) -> bool {
        event.seq > self.after && !self.ends_before(event) && self.subscription.matches(event)
    }

    /// Whether there is no need to look at this event, or further.
    pub fn ends_before(&self, event: &Event) -> bool {
        event.seq > self.subscription.last_matched
    }
}

/// The state of one alert.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Alert")]
pub struct AlertStatus {
    /// Its name.
    pub name: NodeName,
    /// How many events it has yet to get.
    pub undelivered: u64,
    /// How many left the journal before it could get them, or were rejected by its server.
    pub lost: u64,
    /// Since when every try has failed.
    pub failing_since: Option<Timestamp>,
    /// Why the last try failed.
    pub error: Option<String>,
    /// How its server rejected an event, until it takes another.
    #[serde(default)]
    pub rejection: Option<String>,
    /// Why its heartbeat fails, if it does.
    #[serde(default)]
    pub heartbeat_error: Option<String>,
}

impl AlertStatus {
    #[doc(hidden)]
    pub fn new(subscription: &Subscription, progress: &DeliveryProgress) -> Self {
        Self {
            name: subscription.name.clone(),
            undelivered: PendingRange::new(subscription, progress).map_or(0, |claim| claim.count),
            lost: progress.lost,
            failing_since: progress.failure.as_ref().map(|trouble| trouble.since),
            error: progress.failure.as_ref().map(|trouble| trouble.reason.clone()),
            rejection: progress.rejection.clone(),
            heartbeat_error: subscription.heartbeat_error.clone(),
        }
    }
}
