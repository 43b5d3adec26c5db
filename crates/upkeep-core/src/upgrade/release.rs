//! A release as the config declares it, and what a client may ask of it.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{UpgradeRecord, Version};
use crate::{CommandLine, Environment, EnvironmentUpdate, NodeName, Plan, duration::millis};

/// One `[release.NAME]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReleaseSpec {
    /// Its name.
    pub name: NodeName,
    /// The absolute folder that holds its versions and its record.
    pub dir: PathBuf,
    /// How long a version must stay healthy.
    #[serde(with = "millis", rename = "settle_ms")]
    pub settle: Duration,
    /// How many versions are kept.
    pub keep: u32,
    /// The tasks that run in a new version while the old one serves, in order.
    pub before_swap: Vec<NodeName>,
    /// A command whose output must name the version.
    pub version: Option<CommandLine>,
    /// The minisign key that each source must be signed with.
    pub public_key: Option<String>,
    /// A command that installs a version. With one, upkeep keeps no files.
    pub install: Option<CommandLine>,
    /// A command that goes back to a version.
    pub undo: Option<CommandLine>,
}

/// A release as the journal knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseInfo {
    /// Its name.
    pub name: NodeName,
    /// Its folder.
    pub dir: PathBuf,
    /// Whether a package manager has its files.
    pub is_packaged: bool,
    /// The version that its nodes run.
    pub current: Option<Version>,
}

impl ReleaseInfo {
    /// The link to the current version, in a release's folder.
    pub fn current_link(dir: &Path) -> PathBuf {
        dir.join("current")
    }

    /// The folder of all its versions.
    pub fn versions_dir(dir: &Path) -> PathBuf {
        dir.join("versions")
    }

    /// Where a version is put together.
    pub fn staging_dir(dir: &Path) -> PathBuf {
        dir.join(".staging")
    }

    /// The folder of one.
    pub fn version_dir(dir: &Path, version: &Version) -> PathBuf {
        Self::versions_dir(dir).join(version.as_str())
    }
}

/// What is in a release's folder.
#[derive(Debug, Clone, Default)]
pub struct ReleaseFolder {
    /// The version that `current` names.
    pub current: Option<Version>,
    /// The versions that have a folder.
    pub versions: Vec<Version>,
}

/// Where in a release a process runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseLocation {
    /// Its `UPKEEP_VERSION`, if that is known.
    pub version: Option<Version>,
    /// The folder that stands in for the project's as its working folder.
    pub root: Option<PathBuf>,
}

/// `upgrade` or `rollback`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpgradeRequest {
    /// The config.
    pub plan: Plan,
    /// Which of its releases.
    pub release: NodeName,
    /// Where to.
    pub goal: UpgradeTarget,
    /// The caller's environment.
    pub environment: Environment,
    /// How far that replaces what the nodes have stored.
    #[serde(default)]
    pub update: EnvironmentUpdate,
}

/// The version that an upgrade is to end at.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpgradeTarget {
    /// A new one.
    Upgrade {
        /// What it is called.
        version: Version,
        /// An absolute path or a URL, unless the release has `install`.
        source: Option<String>,
        /// The hash that the source must have.
        sha256: Option<String>,
    },
    /// One that is kept; with none named, the one that was good before the current one.
    Rollback(Option<Version>),
}

/// What the child that fetches a version is to do. It prints its progress and then, if it fails,
/// its [`Fault`](super::Fault), each as a line of JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FetchRequest {
    /// Where from. With none, what is at `into` is only checked.
    pub source: Option<String>,
    /// The hash that the source must have.
    pub sha256: Option<String>,
    /// The key that it must be signed with.
    pub public_key: Option<String>,
    /// What must be there and be able to load, relative to `into`.
    pub programs: Vec<PathBuf>,
    /// The version's folder.
    pub into: PathBuf,
    /// Where to build it.
    pub scratch: PathBuf,
}

impl FetchRequest {
    /// The first argument that makes the binary that child.
    pub const ARG: &str = "__fetch";
    /// The variable that holds this as JSON. A URL may be secret, and arguments are not.
    pub const VARIABLE: &str = "UPKEEP_FETCH";
}

/// The state of a release.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Release")]
pub struct ReleaseStatus {
    /// Its name.
    pub name: NodeName,
    /// The version that its nodes run, if it has one.
    pub current: Option<Version>,
    /// The versions that have proved themselves and are kept, oldest first.
    pub proved: Vec<Version>,
    /// Its latest upgrade or rollback, which may be in flight.
    pub last_upgrade: Option<UpgradeRecord>,
    /// An upgrade that left it in need of a person, until its services are healthy again.
    pub needs_attention: Option<UpgradeRecord>,
}
