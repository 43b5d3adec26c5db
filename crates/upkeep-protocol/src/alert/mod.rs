//! Alerts: whom to tell of a run's alarms.
//!
//! An [`AlertSpec`] may hold secrets, so it is kept in a side file, the [`AlertBook`]. The journal
//! has only what decides which events an alert is owed, which the fold makes a [`Subscription`].
//! How far an alert has got is its [`Progress`]. What lies between those two is its backlog.

mod kinds;
mod progress;
mod subscription;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub use self::{
    kinds::{event_kinds, kinds_matching},
    progress::{AlertStatus, Claim, Progress, Trouble},
    subscription::{AlertId, SavedAlerts, Subscriber, Subscription, Subscriptions},
};
use crate::{
    Assignment, Command, Environment, Event, Inherit, LogOffsets, NodeName, Template,
    duration::millis,
};

/// The first argument that makes the binary deliver the [`Order`] on its stdin.
///
/// It exits with 0 if the alert was taken. If not, it exits with 1, and its last line says why.
pub const SENDER_ARG: &str = "__alert";

/// One `[[alert]]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertSpec {
    /// Its `name`, or else `alert-N` after its place in the file.
    pub name: NodeName,
    /// Whether the config gives the name.
    pub is_named: bool,
    /// The kinds of event that it gets beyond alarms.
    pub on: BTreeSet<String>,
    /// How long one try may take.
    #[serde(with = "millis", rename = "timeout_ms")]
    pub timeout: Duration,
    /// Where events go.
    pub target: Target,
    /// What it gets of the inherited environment.
    pub inherit_env: Inherit,
}

/// Where an alert's events go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// To the stdin of this command.
    Run(Command),
    /// Into a POST.
    Webhook {
        /// An http or https URL.
        url: Template,
        /// The shape of the body.
        format: Format,
        /// Headers to send.
        headers: BTreeMap<String, Template>,
    },
}

impl Target {
    /// Each of its texts in which variables are expanded.
    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Run(Command::Shell(_)) => Vec::new(),
            Self::Run(Command::Argv(words)) => words.iter().collect(),
            Self::Webhook { url, headers, .. } => headers.values().chain([url]).collect(),
        }
    }
}

/// The shape of a webhook's body.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// The event.
    Json,
    /// A message for an incoming webhook of Slack.
    Slack,
}

/// The variables that upkeep sets for an alert's command, beyond the run and the home: the alert's
/// name, the event's kind, and the event in one line.
pub const ALERT_VARIABLES: [&str; 3] = ["UPKEEP_ALERT", "UPKEEP_EVENT", "UPKEEP_SUMMARY"];

/// What the project's variables may use because every node has it. For an alert these are empty.
pub const NODE_VARIABLES: [&str; 2] = ["PORT", "UPKEEP_REPLICA"];

/// What a project's alerts share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Surroundings {
    /// The project's folder.
    pub dir: PathBuf,
    /// The project's variables.
    pub env: Vec<Assignment>,
    /// The inherited environment.
    pub inherited: Environment,
}

/// The content of the side file that holds a run's alerts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertBook {
    /// What they share.
    pub surroundings: Surroundings,
    /// The alerts, in the order of the config.
    pub alerts: Vec<(AlertId, AlertSpec)>,
}

/// One event for one alert, with all that a sender needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    /// What the project's alerts share.
    pub surroundings: Surroundings,
    /// The variables that upkeep sets for the run: its name, its home and its ports.
    pub own: Environment,
    /// The alert.
    pub alert: AlertSpec,
    /// The event.
    pub event: Event,
    /// Where the output of the incarnation that it is about starts and, if it has, ends.
    pub log: Option<(LogOffsets, Option<LogOffsets>)>,
    /// Whether the event is made up, and a person is watching.
    pub is_test: bool,
}
