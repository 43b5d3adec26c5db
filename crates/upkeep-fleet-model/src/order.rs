//! What an operator asks of one host. NATS keeps the latest order for each host and project.

use std::collections::BTreeMap;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use upkeep_core::upgrade::Version;
use upkeep_core::{ChangeSet, InstanceId, NodeName, RunId, Timestamp};

use crate::{HostName, Signable, Signed};

/// The most that the files of a project's config may hold together.
pub const MAX_CONFIG_BYTES: usize = 256 << 10;

/// The project name under which upkeep itself is upgraded. No deployed project may have it.
pub fn daemon_project() -> RunId {
    RunId::sanitized("upkeep-daemon")
}

/// Puts a project's orders in sequence. A host refuses one that is below the last that it accepted.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Generation(pub u64);

impl Generation {
    /// A generation above `self`, the highest that is known. It is at least the time in
    /// milliseconds, so that it also passes a generation that only an absent host remembers.
    pub fn next_at(self, now: Timestamp) -> Self {
        let millis = now.since(Timestamp::default()).as_millis().try_into().unwrap_or_default();
        Self(self.0.saturating_add(1).max(millis))
    }

    /// The generation of the orders that take back a rollout of this generation.
    pub fn of_take_back(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The generation of the catch-up orders that follow a rollout of this generation.
    pub fn of_catch_up(self) -> Self {
        Self(self.0.saturating_add(2))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub host: HostName,
    /// The project's name, which is also its folder under the host's root.
    pub project: RunId,
    pub generation: Generation,
    pub action: Action,
}

impl Order {
    /// The order that undoes the order of generation `of`.
    pub fn take_back(host: &HostName, project: &RunId, of: Generation) -> Self {
        let (generation, action) = (of.of_take_back(), Action::TakeBack { of });
        Self { host: host.clone(), project: project.clone(), generation, action }
    }
}

/// An order as it is sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IssuedOrder {
    pub order: Order,
    /// The `user_key` of the host's invite, so that a later host of the same name ignores the order.
    pub user_key: String,
    /// A signed [`IssuedGeneration`], which the host repeats in its reports.
    pub proof: Signed,
}

/// Shows that an operator used a generation, so that generations can be recovered from the hosts'
/// reports without trusting those.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IssuedGeneration {
    pub project: RunId,
    pub generation: Generation,
}

impl Signable for IssuedOrder {
    const KIND: &'static str = "order";
}

impl Signable for IssuedGeneration {
    const KIND: &'static str = "generation";
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Action {
    /// Stores the config, and upgrades the release. With no release, it applies the config.
    Deploy {
        config: ProjectConfig,
        release: Option<ReleaseVersion>,
    },
    /// Goes back to an earlier version, with the config that it was deployed with if that is known.
    Rollback {
        config: Option<ProjectConfig>,
        release: ReleaseVersion,
    },
    Restart {
        names: Vec<InstanceId>,
    },
    /// Replaces upkeep itself. The order's project is [`daemon_project`].
    UpgradeDaemon {
        version: Version,
        artifact: Artifact,
    },
    /// Undoes what the order of generation `of` changed on this host, if anything.
    TakeBack {
        of: Generation,
    },
    /// Brings a host that was away, or is new, to where the finished rollouts left the others.
    CatchUp(CatchUp),
}

impl Action {
    /// The version that a deploy or a rollback goes to.
    pub fn release(&self) -> Option<&ReleaseVersion> {
        match self {
            Self::Deploy { release, .. } => release.as_ref(),
            Self::Rollback { release, .. } => Some(release),
            _ => None,
        }
    }

    /// The file of a deploy, a rollback or an upgrade of the daemon.
    pub fn artifact(&self) -> Option<&Artifact> {
        match self {
            Self::UpgradeDaemon { artifact, .. } => Some(artifact),
            _ => self.release()?.artifact.as_ref(),
        }
    }
}

/// The latest finished rollouts of a project whose selectors match one host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatchUp {
    /// The config of the latest of them that had one.
    pub config: Option<ProjectConfig>,
    /// The latest for each release, and the latest that deployed the config alone, oldest first.
    pub goals: Vec<Goal>,
    /// The halted rollouts to undo first, oldest first. NATS keeps one order for each host and
    /// project, so the catch-up may have replaced their take-backs.
    pub take_backs: Vec<Generation>,
}

/// What one finished rollout brought about.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Goal {
    /// The generation of the orders that the rollout sent, so that a host acts on it only once.
    pub generation: Generation,
    /// `None` if it deployed the config alone.
    pub release: Option<ReleaseVersion>,
    pub is_rollback: bool,
}

/// A project's config as it was typed, with no template filled in and no env file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectConfig {
    /// The text of each file, by its path in the project's folder. One is `upkeep.toml`.
    pub files: BTreeMap<String, String>,
}

impl ProjectConfig {
    /// The bytes that count against [`MAX_CONFIG_BYTES`]: the texts, and the paths of included files.
    pub fn size(&self) -> usize {
        let paths = self.files.keys().filter(|path| *path != "upkeep.toml");
        paths.chain(self.files.values()).map(String::len).sum()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseVersion {
    pub name: NodeName,
    pub version: Version,
    /// `None` if the release has an `install` command, or if the fleet never deployed this version.
    pub artifact: Option<Artifact>,
}

/// A file in the fleet's object store, where its name is its hash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// In lower-case hex.
    pub sha256: String,
    pub size: u64,
    /// The name that the operator's file had. A single program is installed under it.
    pub file_name: String,
    /// The text of the file's `.minisig`, for a release with a `public_key`.
    pub minisig: Option<String>,
}

/// What a host would do for an order, for `--dry-run`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostPlan {
    /// What would be started, restarted, stopped or run.
    pub changes: Option<ChangeSet>,
    /// Why the host would fail the order, or cannot say what it would do.
    pub error: Option<String>,
}
