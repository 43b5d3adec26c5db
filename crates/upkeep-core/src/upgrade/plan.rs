//! What the journal holds of an upgrade: what it sets out to do, and each step that it takes.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Reason, UpgradeRecord, Version};
use crate::{ChangeSet, Definition, FileId, InstanceId, NodeName, duration::millis, is_default};

/// All that an upgrade goes by, whatever becomes of the config meanwhile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UpgradePlan {
    /// The release.
    pub release: NodeName,
    /// The version to move it to.
    pub target: Version,
    /// Where that comes from, if that can be said and holds no secret.
    pub origin: Option<VersionOrigin>,
    /// How long a version must stay healthy.
    #[serde(with = "millis", rename = "settle_ms")]
    pub settle: Duration,
    /// How many versions are kept.
    pub keep: u32,
    /// The tasks to run before the swap, in order.
    pub before_swap: Vec<NodeName>,
    /// The services to start if none of the release's is wanted.
    pub services: Vec<NodeName>,
    /// The tasks whose schedules are turned on if it succeeds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedules: Vec<NodeName>,
    /// What it is going to do, unless it has to go back.
    #[serde(default)]
    pub planned: ChangeSet,
    /// The nodes that inherit another environment in the new version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub environments: BTreeMap<NodeName, FileId>,
    /// Whether those differ enough for a restart even in the version that is current.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes_variables: bool,
    /// The tasks that it has for itself. It leaves out the step of any other.
    #[serde(rename = "chores")]
    pub tasks: BTreeMap<UpgradeTask, Definition>,
    /// The environment of the command that asked.
    pub environment: FileId,
}

/// What it takes to fetch a version again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionOrigin {
    /// A path or a URL.
    pub source: String,
    /// The hash that it was held to.
    pub sha256: Option<String>,
}

/// Something that an upgrade runs. It is a task of the standing run while the upgrade lasts, so it
/// has a keeper and a log, and outlives the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpgradeTask {
    /// upkeep's own fetching, checking and unpacking.
    Fetch,
    /// The command that installs the target.
    Install,
    /// The one that goes back.
    Undo,
    /// The one that prints the version.
    Version,
}

impl UpgradeTask {
    /// Each of them.
    pub const ALL: [Self; 4] = [Self::Fetch, Self::Install, Self::Undo, Self::Version];

    /// Its task's name, such as `app.install`. `None` if that would be too long.
    pub fn name(self, release: &NodeName) -> Option<NodeName> {
        format!("{release}.{self}").parse().ok()
    }
}

impl fmt::Display for UpgradeTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fetch => "fetch",
            Self::Install => "install",
            Self::Undo => "undo",
            Self::Version => "version",
        })
    }
}

/// What an upgrade is doing. Those from `Draining` on are taken again on the way back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpgradeStep {
    /// Nothing yet.
    Requested,
    /// Getting the version into its folder.
    Fetching,
    /// Running `install`.
    Installing,
    /// Running a task of `before_swap`.
    BeforeSwap,
    /// Stopping the first instances.
    Draining,
    /// Repointing `current`.
    Linking,
    /// Running `undo`.
    Undoing,
    /// Waiting until the instances that have been moved are ready.
    Starting,
    /// Running `version`.
    Checking,
    /// Watching them stay healthy.
    Settling,
    /// Writing the record, and pruning.
    Concluding,
}

impl UpgradeStep {
    /// What runs in it.
    pub fn task(self) -> Option<UpgradeTask> {
        match self {
            Self::Fetching => Some(UpgradeTask::Fetch),
            Self::Installing => Some(UpgradeTask::Install),
            Self::Undoing => Some(UpgradeTask::Undo),
            Self::Checking => Some(UpgradeTask::Version),
            _ => None,
        }
    }
}

/// The beginning of a step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepStart {
    /// The release.
    pub release: NodeName,
    /// The step.
    pub step: UpgradeStep,
    /// The instances that get a new process for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<InstanceId>,
    /// The version that the release's nodes are started in from now on.
    pub current: Option<Version>,
    /// How the upgrade stands.
    #[serde(flatten)]
    pub record: UpgradeRecord,
    /// Why it is going back, if this is the step with which it turns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<String>,
    /// How it ends, if this is its last step.
    #[serde(rename = "verdict", default, skip_serializing_if = "is_default")]
    pub final_record: Option<UpgradeRecord>,
}

/// Why a step did not work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradeError {
    /// In a word for programs.
    pub reason: Reason,
    /// In a sentence for people.
    pub detail: String,
}

impl UpgradeError {
    /// A fault for this reason.
    pub fn new(reason: Reason, detail: impl ToString) -> Self {
        Self { reason, detail: detail.to_string() }
    }
}
