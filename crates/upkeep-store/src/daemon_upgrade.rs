//! The files of an upgrade of upkeep itself. Their writer holds [`Home::upgrade_lock`].

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_core::Timestamp;
use upkeep_core::upgrade::{Record, Version};
use upkeep_os::process::Identity;

use crate::error::{FileError, IoContext};
use crate::home::Home;
use crate::{files, json};

const VERSION: u32 = 1;

/// What was asked for. It is apart from the record, since a URL may be a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpgradeIntent {
    /// An absolute path, or a URL.
    pub source: String,
    /// The hash that it must have.
    pub sha256: Option<String>,
    /// The version that it must be.
    pub version: Option<Version>,
    /// The binary to replace, with no link in its path.
    pub program: PathBuf,
    /// When it was asked for, which tells its record from the one before.
    pub started_at: Timestamp,
    /// The daemon that was last started for it. One that hangs early can be found in no other way.
    pub launched: Option<Identity>,
}

/// The plan of the upgrade that is in flight.
pub fn read_plan(home: &Home) -> Result<UpgradeIntent, FileError> {
    json::read(&home.upgrade_plan(), VERSION)
}

/// Replaces the plan.
pub fn write_plan(home: &Home, plan: &UpgradeIntent) -> Result<(), FileError> {
    json::write_versioned(&home.upgrade_plan(), VERSION, plan)
}

/// Removes the plan, if there is one.
pub fn remove_plan(home: &Home) -> Result<(), FileError> {
    let path = home.upgrade_plan();
    files::remove(&path).context("remove", &path)
}

/// `None` if there has been no upgrade.
pub fn read_record(home: &Home) -> Result<Option<Record>, FileError> {
    json::optional(json::read_any(&home.last_upgrade()))
}

/// Replaces the record, so that it outlasts a power cut.
pub fn write_record(home: &Home, record: &Record) -> Result<(), FileError> {
    json::write(&home.last_upgrade(), record)
}
