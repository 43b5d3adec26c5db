//! Releases, and the upgrades that move one from version to version.
//!
//! The config declares a [`Release`]. Its commands may be secret, so the journal has only its
//! [`Shelf`], and for each upgrade a [`Mission`]. An upgrade takes one [`Step`] at a time, each an
//! event, and those that run something do so as a task: a [`Chore`]. Its [`Record`] is what users see.

mod mission;
mod record;
mod release;
mod shell;
mod version;

pub use self::{
    mission::{Chore, Fault, Mission, Origin, Step, Stride},
    record::{CRITICAL, Method, Reason, Record, Status},
    release::{Berth, Fetch, Goal, Release, ReleaseFolder, ReleaseStatus, Shelf, UpgradeRequest},
    shell::shell_word,
    version::{Version, VersionError},
};
