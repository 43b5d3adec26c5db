//! Alerts: the commands and webhooks that receive a run's alarms, the events that report problems.
//! An [`AlertSpec`] may hold secrets, so it goes in a private file ([`StoredAlerts`]). The journal
//! holds an [`AlertDefinition`], which becomes a [`Subscription`]: the events that are due. Those
//! that [`DeliveryProgress`] does not record as received are a [`PendingRange`].

mod fleet;
mod home_alarm;
mod incident;
mod kinds;
mod progress;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::fleet::{FleetAlarms, FleetProblem};
pub use self::home_alarm::HomeAlarm;
pub use self::incident::{
    INCIDENT_KINDS, Incident, IncidentReport, IncidentSubject, Incidents, LastAlarm, Resolution,
};
pub use self::kinds::{event_kinds, kinds_matching};
pub use self::progress::{AlertStatus, DeliveryFailure, DeliveryProgress, PendingRange};
pub use self::subscription::{
    AlertDefinition, AlertId, AlertPolicy, SavedAlerts, Subscription, Subscriptions,
};
use crate::duration::{millis, optional_millis};
use crate::{
    Assignment, CommandLine, Environment, Event, InheritEnv, LogOffsets, NodeName, SecretValues,
    Template, is_default,
};

/// The first argument that makes the binary deliver the [`SendRequest`] on its stdin.
///
/// The process exits with 0 on success, and else with 1 after a last line of [`SendError`] JSON.
pub const SENDER_ARG: &str = "__alert";

/// One `[[alert]]` table of the config. `omits_output` leaves out the process's last log lines.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertSpec {
    /// The `name` key (then `is_named`), or else `alert-N` after the alert's position in the file.
    pub name: NodeName,
    pub is_named: bool,
    /// The event kinds to send in addition to alarms.
    pub on: BTreeSet<String>,
    #[serde(with = "millis", rename = "timeout_ms")]
    pub timeout: Duration,
    pub target: AlertTarget,
    pub inherit_env: InheritEnv,
    #[serde(default, with = "optional_millis", rename = "repeat_ms")]
    pub repeat: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub omits_output: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub heartbeat: Option<HeartbeatSpec>,
}

impl AlertSpec {
    /// The part of the alert that holds no secrets, for the journal.
    pub fn definition(&self, id: AlertId) -> AlertDefinition {
        let policy = AlertPolicy {
            repeat: self.repeat,
            heartbeat: self.heartbeat.as_ref().map(|heartbeat| heartbeat.every),
            heartbeat_only: self.target == AlertTarget::HeartbeatOnly,
        };
        AlertDefinition { id, name: self.name.clone(), on: self.on.clone(), policy }
    }

    pub fn templates(&self) -> Vec<&Template> {
        let mut templates = match &self.target {
            AlertTarget::HeartbeatOnly => Vec::new(),
            AlertTarget::Run(command) => command.templates().iter().collect(),
            AlertTarget::Webhook { url, headers, .. } => headers.values().chain([url]).collect(),
        };
        templates.extend(self.heartbeat.as_ref().map(|heartbeat| &heartbeat.url));
        templates
    }
}

/// A dead man's switch: a URL that is requested regularly while the project is supervised.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatSpec {
    pub url: Template,
    #[serde(with = "millis", rename = "every_ms")]
    pub every: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertTarget {
    /// The event goes to a command's stdin.
    Run(CommandLine),
    /// The event is POSTed to an http or https URL.
    Webhook { url: Template, format: WebhookFormat, headers: BTreeMap<String, Template> },
    #[serde(rename = "nowhere")]
    HeartbeatOnly,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WebhookFormat {
    Json,
    /// A message for a Slack incoming webhook, where `Json` is the event itself.
    Slack,
}

/// The extra variables of an alert's command: the alert's name, the event's kind and a summary.
pub const ALERT_VARIABLES: [&str; 3] = ["UPKEEP_ALERT", "UPKEEP_EVENT", "UPKEEP_SUMMARY"];

/// Variables that only nodes have. The project's `env` may use them, so alerts get them empty.
pub const NODE_VARIABLES: [&str; 3] = ["PORT", "UPKEEP_DATA", "UPKEEP_REPLICA"];

/// The working folder and variables that all of a project's alerts share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertEnv {
    pub dir: PathBuf,
    pub env: Vec<Assignment>,
    pub inherited: Environment,
}

/// The content of the private file that holds a run's alerts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredAlerts {
    #[serde(rename = "surroundings")]
    pub env: AlertEnv,
    pub alerts: Vec<(AlertId, AlertSpec)>,
}

/// The variables that say how to reach a webhook.
const NETWORK_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"];

impl StoredAlerts {
    /// Drops each inherited variable that is outside the minimal set, that a webhook does not need,
    /// and that neither the alerts nor the project's `env` name.
    pub fn drop_unnamed_variables(&mut self) {
        let AlertEnv { env, inherited, .. } = &mut self.env;
        let mut texts: Vec<&str> = env.iter().flat_map(Assignment::texts).collect();
        let mut allowed = vec![InheritEnv::minimal()];
        for (_, alert) in &self.alerts {
            texts.extend(alert.templates().into_iter().map(Template::as_str));
            if let AlertTarget::Run(CommandLine::Shell(script)) = &alert.target {
                texts.push(script);
            } else if !matches!(alert.target, AlertTarget::Run(_)) {
                let names = NETWORK_VARIABLES
                    .iter()
                    .flat_map(|name| [name.to_string(), name.to_lowercase()]);
                allowed.push(InheritEnv::Only(names.collect()));
            }
            if let InheritEnv::Only(_) = alert.inherit_env {
                allowed.push(alert.inherit_env.clone());
            }
        }
        let named = texts.into_iter().flat_map(crate::mentioned_variables);
        allowed.push(InheritEnv::Only(named.map(String::from).collect()));
        let kept = inherited.iter().filter(|(name, _)| allowed.iter().any(|set| set.allows(name)));
        *inherited = kept.collect();
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SendRequest {
    #[serde(rename = "surroundings")]
    pub env: AlertEnv,
    /// The variables that upkeep sets for the run: its name, home and ports.
    #[serde(rename = "own")]
    pub builtin: Environment,
    pub alert: AlertSpec,
    /// `None` sends the heartbeat.
    pub event: Option<Event>,
    /// Where the output of the event's process starts in the logs and, after an exit, ends.
    pub log: Option<(LogOffsets, Option<LogOffsets>)>,
    /// Whether the event comes from `upkeep alert test`.
    pub is_test: bool,
    /// The values of the secrets that the alert mentions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: SecretValues,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendError {
    /// One line that holds no secret.
    pub reason: String,
    /// Whether the server rejected this event for good. It may still accept other events.
    pub is_rejection: bool,
    /// The delay that the server asked for before the next attempt.
    pub retry_after: Option<Duration>,
}

impl<T: Into<String>> From<T> for SendError {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }
}
