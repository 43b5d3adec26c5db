//! Alerts: whom to tell of a run's alarms.
//!
//! An [`AlertSpec`] may hold secrets, so it is kept in a side file, the [`AlertBook`]. The journal
//! has only what decides which events an alert is owed, which the fold makes a [`Subscription`].
//! How far an alert has got is its [`Progress`]. What lies between those two is its backlog.

mod home_alarm;
mod incident;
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
    home_alarm::HomeAlarm,
    incident::{
        INCIDENT_KINDS, Incident, IncidentReport, IncidentSubject, Incidents, LastAlarm, Resolution,
    },
    kinds::{event_kinds, kinds_matching},
    progress::{AlertStatus, DeliveryFailure, DeliveryProgress, PendingRange},
    subscription::{
        AlertDefinition, AlertId, AlertPolicy, SavedAlerts, Subscription, Subscriptions,
    },
};
use crate::{
    Assignment, CommandLine, Environment, Event, InheritEnv, LogOffsets, NodeName, Template,
    duration::{millis, optional_millis},
    is_default,
};

/// The first argument that makes the binary deliver the [`Order`] on its stdin.
///
/// It exits with 0 if the alert was taken. If not, it exits with 1, and its last line is a
/// [`SendError`] in JSON.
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
    pub target: AlertTarget,
    /// What it gets of the inherited environment.
    pub inherit_env: InheritEnv,
    /// The time between reminders, if its alarms are grouped into incidents.
    #[serde(default, with = "optional_millis", rename = "repeat_ms")]
    pub repeat: Option<Duration>,
    /// Whether it is sent no output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omits_output: bool,
    /// Its dead man's switch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heartbeat: Option<HeartbeatSpec>,
}

impl AlertSpec {
    /// What the journal is told of it.
    pub fn definition(&self, id: AlertId) -> AlertDefinition {
        let policy = AlertPolicy {
            repeat: self.repeat,
            heartbeat: self.heartbeat.as_ref().map(|heartbeat| heartbeat.every),
            heartbeat_only: self.target == AlertTarget::HeartbeatOnly,
        };
        AlertDefinition { id, name: self.name.clone(), on: self.on.clone(), policy }
    }

    /// Each of its texts in which variables are expanded.
    pub fn templates(&self) -> Vec<&Template> {
        let mut templates = match &self.target {
            AlertTarget::Run(CommandLine::Shell(_)) | AlertTarget::HeartbeatOnly => Vec::new(),
            AlertTarget::Run(CommandLine::Argv(words)) => words.iter().collect(),
            AlertTarget::Webhook { url, headers, .. } => headers.values().chain([url]).collect(),
        };
        templates.extend(self.heartbeat.as_ref().map(|heartbeat| &heartbeat.url));
        templates
    }
}

/// A URL that is requested for as long as the project is supervised.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatSpec {
    /// An http or https URL.
    pub url: Template,
    /// The time between requests.
    #[serde(with = "millis", rename = "every_ms")]
    pub every: Duration,
}

/// Where an alert's events go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertTarget {
    /// To the stdin of this command.
    Run(CommandLine),
    /// Into a POST.
    Webhook {
        /// An http or https URL.
        url: Template,
        /// The shape of the body.
        format: WebhookFormat,
        /// Headers to send.
        headers: BTreeMap<String, Template>,
    },
    /// The alert has only a heartbeat.
    #[serde(rename = "nowhere")]
    HeartbeatOnly,
}

/// The shape of a webhook's body.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WebhookFormat {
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
pub struct AlertEnv {
    /// The project's folder.
    pub dir: PathBuf,
    /// The project's variables.
    pub env: Vec<Assignment>,
    /// The inherited environment.
    pub inherited: Environment,
}

/// The content of the side file that holds a run's alerts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredAlerts {
    /// What they share.
    #[serde(rename = "surroundings")]
    pub env: AlertEnv,
    /// The alerts, in the order of the config.
    pub alerts: Vec<(AlertId, AlertSpec)>,
}

impl StoredAlerts {
    /// Drops each inherited variable that is outside the minimal set and that neither the alerts nor
    /// the project's `env` name. Returns whether there were any.
    pub fn drop_unnamed_variables(&mut self) -> bool {
        let AlertEnv { env, inherited, .. } = &mut self.env;
        let mut texts: Vec<&str> = env.iter().map(|assignment| assignment.value.as_str()).collect();
        let mut lists = vec![InheritEnv::minimal()];
        for (_, alert) in &self.alerts {
            texts.extend(alert.templates().into_iter().map(Template::as_str));
            if let AlertTarget::Run(CommandLine::Shell(script)) = &alert.target {
                texts.push(script);
            }
            if let InheritEnv::Only(_) = alert.inherit_env {
                lists.push(alert.inherit_env.clone());
            }
        }
        let named = texts.into_iter().flat_map(crate::mentioned_variables);
        lists.push(InheritEnv::Only(named.map(String::from).collect()));
        let kept = inherited.iter().filter(|(name, _)| lists.iter().any(|list| list.allows(name)));
        let kept: Environment = kept.collect();
        std::mem::replace(inherited, kept) != *inherited
    }
}

/// One event for one alert, with all that a sender needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SendRequest {
    /// What the project's alerts share.
    #[serde(rename = "surroundings")]
    pub env: AlertEnv,
    /// The variables that upkeep sets for the run: its name, its home and its ports.
    #[serde(rename = "own")]
    pub builtin: Environment,
    /// The alert.
    pub alert: AlertSpec,
    /// The event. With none, the heartbeat is sent.
    pub event: Option<Event>,
    /// Where the output of the incarnation that it is about starts and, if it has, ends.
    pub log: Option<(LogOffsets, Option<LogOffsets>)>,
    /// Whether the event is made up, and a person is watching.
    pub is_test: bool,
}

/// Why a sender did not deliver its order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendError {
    /// One line, which holds no secret.
    pub reason: String,
    /// Whether the server will never take this event, though it may take others.
    pub is_rejection: bool,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl<T: Into<String>> From<T> for SendError {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }
}
