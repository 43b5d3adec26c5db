//! How an upgrade stands, as `last-upgrade.json`, its events and `status` say it.

use std::fmt;

use schemars::JsonSchema;

use serde::{Deserialize, Serialize};

use super::Version;
use crate::{Timestamp, status::words};

const SCHEMA_VERSION: u32 = 1;

/// What stdout and the daemon's log say of [`Status::RollbackCriticalFailed`].
pub const ROLLBACK_FAILED_MESSAGE: &str = "CRITICAL: rollback also failed";

/// How the latest upgrade or rollback of a release stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Upgrade")]
pub struct UpgradeRecord {
    /// The version of this format.
    pub schema_version: u32,
    /// How far it has come, or how it ended.
    pub status: Status,
    /// Where the version comes from.
    pub method: Method,
    /// The version that was asked for. `None` only while upkeep's own has yet to be read.
    pub target_version: Option<Version>,
    /// The version that was current before, if one was known.
    pub previous_version: Option<Version>,
    /// When it was asked for.
    pub started_at: Timestamp,
    /// When it took its last step.
    pub updated_at: Timestamp,
    /// What went wrong first, in a word for programs.
    pub reason: Option<Reason>,
    /// What is being done, or what happened and what to do about it.
    pub detail: Option<String>,
}

impl UpgradeRecord {
    /// That of an upgrade which has just been asked for.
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

words! {
    /// How far an upgrade has come, or how it ended.
    #[schemars(rename = "UpgradeStatus")]
    Status {
        /// The new version is being prepared.
        InProgress = "IN_PROGRESS",
        /// It is current, and has yet to prove itself.
        Swapped = "SWAPPED",
        /// It has failed, and the old one is being brought back.
        RollingBack = "ROLLING_BACK",
        /// It has proved itself.
        Success = "SUCCESS",
        /// It was given up, and nothing that ran was touched.
        Failed = "FAILED",
        /// It failed, and the old version has proved itself again.
        RolledBack = "ROLLED_BACK",
        /// It failed, and there is no automatic way back.
        RollbackNeeded = "ROLLBACK_NEEDED",
        /// It failed, and so did the old version.
        RollbackCriticalFailed = "ROLLBACK_CRITICAL_FAILED",
    }
}

impl Status {
    /// What `upkeep upgrade` exits with; `None` while the upgrade is in flight.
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

    /// Whether it has left things in a state that only a person can mend.
    pub fn needs_a_person(self) -> bool {
        matches!(self, Self::RollbackNeeded | Self::RollbackCriticalFailed)
    }
}

words! {
    /// Where the version that an upgrade moves to comes from.
    #[schemars(rename = "UpgradeMethod")]
    Method {
        /// A folder, a file or a URL.
        Source = "source",
        /// The release's `install` command.
        Install = "install",
        /// It was current before.
        Rollback = "rollback",
    }
}

words! {
    /// What went wrong first in an upgrade.
    #[schemars(rename = "UpgradeReason")]
    Reason {
        /// The source cannot be reached.
        Unreachable = "unreachable",
        /// It was reached, and did not give the file.
        Download = "download",
        /// The file's hash is not the expected one.
        Checksum = "checksum",
        /// Its signature is missing or wrong.
        Signature = "signature",
        /// It cannot be unpacked, or not safely.
        Archive = "archive",
        /// A program that a node runs is not in it.
        MissingProgram = "missing-program",
        /// Such a program cannot load on this machine.
        CannotLoad = "cannot-load",
        /// There is no room for it.
        DiskSpace = "disk-space",
        /// A task of `before_swap` failed.
        Task = "task",
        /// The `install` command failed, or the version could not be put in place.
        Install = "install",
        /// A stop, a kill or a reboot cut it short.
        Interrupted = "interrupted",
        /// The version did not start, did not stay healthy, or is another than it should be.
        Unhealthy = "unhealthy",
    }
}
