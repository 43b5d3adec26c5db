//! The list of changes that a command makes, as shown before it acts and by `--dry-run`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{InstanceId, NodeName, string_enum};

/// What a command does to a run. It names keys and variables, but never holds their values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ChangeSet {
    /// The instances that the command starts, restarts, stops or runs.
    pub changes: Vec<Change>,
    /// The nodes that take new settings without a restart.
    pub updated: Vec<Difference>,
    /// The nodes that keep running with settings that differ from the config.
    pub outdated: Vec<Difference>,
    /// The variables that keep their stored value, because the caller has not set them.
    pub kept_variables: Vec<String>,
    /// The tasks whose schedule a `stop` ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schedules_ended: Vec<InstanceId>,
    /// The releases that keep the settings that a rollback restored, in place of the config's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restored_releases: Vec<NodeName>,
}

/// What a command does to one instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// The instance.
    pub node: InstanceId,
    /// What the command does to the instance.
    pub action: ChangeAction,
    /// Why, in phrases such as `.env changed (API_URL)`.
    pub reasons: Vec<String>,
}

string_enum! {
    /// What is done to an instance.
    ChangeAction {
        /// A service that has no process is started.
        Start = "start",
        /// The instance's process is replaced.
        Restart = "restart",
        /// The instance's process is stopped.
        Stop = "stop",
        /// A task is run, or a gate asks its question.
        Run = "run",
    }
}

/// How a node's stored settings differ from the config.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Difference {
    /// The node.
    pub node: NodeName,
    /// What differs, in phrases such as `health changed`.
    pub reasons: Vec<String>,
}

impl Change {
    #[doc(hidden)]
    pub fn new(node: InstanceId, action: ChangeAction, reasons: Vec<String>) -> Self {
        Self { node, action, reasons }
    }
}

impl Difference {
    #[doc(hidden)]
    pub fn new(node: NodeName, reasons: Vec<String>) -> Self {
        Self { node, reasons }
    }
}
