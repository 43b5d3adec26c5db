//! The record of an upgrade, as it appears in `last-upgrade.json`, in events and in status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Version;
use crate::{Timestamp, string_enum};

const SCHEMA_VERSION: u32 = 1;

/// Printed to stdout and the daemon's log for [`Status::RollbackCriticalFailed`].
pub const ROLLBACK_FAILED_MESSAGE: &str = "CRITICAL: rollback also failed";

/// The detail of a draining step that has no work to do. Commands do not print such a step.
pub const NOTHING_TO_STOP_MESSAGE: &str = "nothing needs to be stopped";

/// The detail of a starting step that has no work to do.
pub const NOTHING_TO_START_MESSAGE: &str = "nothing needs to be started";

/// The state or result of a release's latest upgrade or rollback.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Upgrade")]
pub struct UpgradeRecord {
    /// The version of this format.
    pub schema_version: u32,
    /// How far the upgrade has got, or how it ended.
    pub status: Status,
    /// Where the version comes from.
    pub method: Method,
    /// The requested version. Empty only early in an upgrade of upkeep itself.
    pub target_version: Option<Version>,
    /// The version that was current before, if it was known.
    pub previous_version: Option<Version>,
    /// When the upgrade was requested.
    pub started_at: Timestamp,
    /// When the upgrade began its latest step.
    pub updated_at: Timestamp,
    /// The first thing that went wrong, for programs.
    pub reason: Option<Reason>,
    /// For people: what is being done, or what happened and what to do about it.
    pub detail: Option<String>,
}

impl UpgradeRecord {
    #[doc(hidden)]
    pub fn begin(
        method: Method,
        target_version: Option<Version>,
        previous_version: Option<Version>,
        now: Timestamp,
    ) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            status: Status::InProgress,
            method,
            target_version,
            previous_version,
            started_at: now,
            updated_at: now,
            reason: None,
            detail: None,
        }
    }
}

string_enum! {
    /// How far an upgrade has got, or how it ended.
    #[schemars(rename = "UpgradeStatus")]    Status {
        /// The new version is being prepared.
        InProgress = "IN_PROGRESS",
        /// The new version is current, but has not yet proved healthy.
        Swapped = "SWAPPED",
        /// The new version failed, and the old version is being restored.
        RollingBack = "ROLLING_BACK",
        /// The new version proved healthy.
        Success = "SUCCESS",
        /// The upgrade was abandoned before it touched anything that was running.
        Failed = "FAILED",
        /// The new version failed, and the old version is healthy again.
        RolledBack = "ROLLED_BACK",
        /// The new version failed, and cannot be rolled back automatically.
        RollbackNeeded = "ROLLBACK_NEEDED",
        /// The new version failed, and so did the rollback.
        RollbackCriticalFailed = "ROLLBACK_CRITICAL_FAILED",
    }
}

impl Status {
    /// The exit code of `upkeep upgrade`. Returns `None` while the upgrade is in progress.
    pub fn exit_code(self) -> Option<u8> {
        match self {
            Self::InProgress | Self::Swapped | Self::RollingBack => None,
            Self::Success => Some(0),
            Self::Failed => Some(1),
            Self::RolledBack => Some(4),
            Self::RollbackNeeded => Some(8),
            Self::RollbackCriticalFailed => Some(9),
        }
    }

    /// Whether the upgrade left a state that a person must repair.
    pub fn needs_a_person(self) -> bool {
        matches!(self, Self::RollbackNeeded | Self::RollbackCriticalFailed)
    }
}

string_enum! {
    /// Where an upgrade gets its version from.
    #[schemars(rename = "UpgradeMethod")]    Method {
        /// A folder, a file or a URL.
        Source = "source",
        /// The release's `install` command.
        Install = "install",
        /// A kept version that was current earlier.
        Rollback = "rollback",
    }
}

string_enum! {
    /// The first thing that went wrong in an upgrade.
    #[schemars(rename = "UpgradeReason")]    Reason {
        /// The source cannot be reached.
        Unreachable = "unreachable",
        /// The source was reached, but the download failed.
        Download = "download",
        /// The file's checksum is wrong.
        Checksum = "checksum",
        /// The file's signature is missing or wrong.
        Signature = "signature",
        /// The archive cannot be unpacked safely.
        Archive = "archive",
        /// A version of this name has proved healthy, and had other content.
        VersionExists = "version-exists",
        /// The version lacks a program that a node runs.
        MissingProgram = "missing-program",
        /// A program in the version cannot be loaded on this machine.
        CannotLoad = "cannot-load",
        /// There is not enough disk space.
        DiskSpace = "disk-space",
        /// A task of `before_swap` or `verify` failed.
        Task = "task",
        /// The `install` command failed, or the version could not be put in place.
        Install = "install",
        /// A stop, a kill or a reboot interrupted the upgrade.
        Interrupted = "interrupted",
        /// The version did not start, did not stay healthy, or reported another version number.
        Unhealthy = "unhealthy",
    }
}
