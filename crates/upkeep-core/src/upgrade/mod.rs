//! Releases, and the upgrades that move one from version to version.
//!
//! The config declares a [`Release`]. Its commands may be secret, so the journal has only its
//! [`Shelf`], and for each upgrade a [`Mission`]. An upgrade takes one [`Step`] at a time, each an
//! event, and those that run something do so as a task: a [`Chore`]. Its [`Record`] is what users see.

mod plan;
mod record;
mod release;
mod shell;
mod version;

pub use self::{
    plan::{StepStart, UpgradeError, UpgradePlan, UpgradeStep, UpgradeTask, VersionOrigin},
    record::{Method, ROLLBACK_FAILED_MESSAGE, Reason, Status, UpgradeRecord},
    release::{
        FetchRequest, ReleaseFolder, ReleaseInfo, ReleaseLocation, ReleaseSpec, ReleaseStatus,
        UpgradeRequest, UpgradeTarget,
    },
    shell::shell_word,
    version::{Version, VersionError},
};
