//! A release as the config declares it, the layout of its folder, and the requests to upgrade it.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{UpgradeRecord, Version};
use crate::{CommandLine, Environment, EnvironmentUpdate, NodeName, Plan, duration::millis};

/// One `[release.NAME]` table of the config.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReleaseSpec {
    pub name: NodeName,
    /// The absolute folder that holds the versions and the upgrade record.
    pub dir: PathBuf,
    /// How long a version must stay healthy.
    #[serde(with = "millis", rename = "settle_ms")]
    pub settle: Duration,
    /// How many versions to keep.
    pub keep: u32,
    /// The tasks to run, in order, in the new version while the old version is still serving.
    pub before_swap: Vec<NodeName>,
    /// A command whose output must name the version.
    pub version: Option<CommandLine>,
    /// The minisign key that each source must be signed with.
    pub public_key: Option<String>,
    /// A command that installs a version. If it is set, upkeep stores no versions itself.
    pub install: Option<CommandLine>,
    /// A command that restores an earlier version.
    pub undo: Option<CommandLine>,
}

/// A release as recorded in the journal, without its commands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseInfo {
    pub name: NodeName,
    pub dir: PathBuf,
    /// Whether the release has an `install` command.
    pub is_packaged: bool,
    /// The version that the release's nodes run.
    pub current: Option<Version>,
}

impl ReleaseInfo {
    /// The symbolic link to the current version, in the release folder `dir`.
    pub fn current_link(dir: &Path) -> PathBuf {
        dir.join("current")
    }

    pub fn versions_dir(dir: &Path) -> PathBuf {
        dir.join("versions")
    }

    /// The folder in which a version is unpacked before it is moved into place.
    pub fn staging_dir(dir: &Path) -> PathBuf {
        dir.join(".staging")
    }

    pub fn version_dir(dir: &Path, version: &Version) -> PathBuf {
        Self::versions_dir(dir).join(version.as_str())
    }
}

/// The contents of a release's folder on disk.
#[derive(Debug, Clone, Default)]
pub struct ReleaseFolder {
    /// The version that the `current` link points to.
    pub current: Option<Version>,
    /// The versions that have a folder.
    pub versions: Vec<Version>,
}

/// The version and folder of a release in which a process runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseLocation {
    /// The value of `UPKEEP_VERSION`, if it is known.
    pub version: Option<Version>,
    /// Replaces the project's folder as the default working folder.
    pub root: Option<PathBuf>,
}

/// The request of `upkeep upgrade` or `upkeep rollback`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpgradeRequest {
    pub plan: Plan,
    pub release: NodeName,
    pub goal: UpgradeTarget,
    /// The caller's environment.
    pub environment: Environment,
    #[serde(default)]
    pub update: EnvironmentUpdate,
}

/// The version that an upgrade moves to.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpgradeTarget {
    /// A new version.
    Upgrade {
        version: Version,
        /// An absolute path or a URL, unless the release has `install`.
        source: Option<String>,
        /// The checksum that the source must have.
        sha256: Option<String>,
    },
    /// A kept version. `None` means the last healthy version before the current one.
    Rollback(Option<Version>),
}

/// The job of the child process that fetches a version. The child prints its progress and, on
/// failure, an [`UpgradeError`](super::UpgradeError), each as a line of JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FetchRequest {
    /// A path or URL. If `None`, the existing contents of `into` are only checked.
    pub source: Option<String>,
    pub sha256: Option<String>,
    /// The minisign key that the source must be signed with.
    pub public_key: Option<String>,
    /// The programs that must exist and be loadable, relative to `into`.
    pub programs: Vec<PathBuf>,
    /// The version's folder.
    pub into: PathBuf,
    /// The folder in which to unpack.
    pub scratch: PathBuf,
}

impl FetchRequest {
    /// The first argument that makes the binary run as the fetching child.
    pub const ARG: &str = "__fetch";
    /// The variable that passes the request as JSON. A URL may be secret, and other users can read
    /// arguments.
    pub const VARIABLE: &str = "UPKEEP_FETCH";
}

/// The state of a release.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Release")]
pub struct ReleaseStatus {
    /// The release's name.
    pub name: NodeName,
    /// The version that the release's nodes run, if there is one.
    pub current: Option<Version>,
    /// The kept versions that proved healthy, oldest first.
    pub proved: Vec<Version>,
    /// The latest upgrade or rollback, which may be in progress.
    pub last_upgrade: Option<UpgradeRecord>,
    /// An upgrade that a person must repair. Cleared when the services are healthy again.
    pub needs_attention: Option<UpgradeRecord>,
}
