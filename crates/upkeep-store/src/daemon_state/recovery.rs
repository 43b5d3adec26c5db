//! The two files by which a daemon's crash is noticed and repaired.
//!
//! Each means something by being there, so that withdrawing it needs no free space. Neither is
//! synced, since neither matters after a reboot.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use upkeep_core::Timestamp;
use upkeep_os::launch::InheritedLimits;
use upkeep_os::process::Identity;

use crate::error::{FileError, IoContext};
use crate::home::Home;
use crate::{atomic, files, json, spare_inodes};

const VERSION: u32 = 1;

/// `daemon-running.json`: a daemon that has not been asked to end. If it is dead, it has crashed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunningRecord {
    /// Its process.
    pub identity: Identity,
    /// Names the boot of the machine or container that it ran in.
    pub epoch: String,
    /// Whether the watchdog has killed it for not answering.
    pub hung: bool,
}

/// `watchdog.json`: how to replace the daemon. Without this file, the watchdog starts none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartRecord {
    /// The daemon's process.
    pub identity: Identity,
    /// When it started.
    pub started_at: Timestamp,
    /// Which restart in a row it came from; 0 if the watchdog did not start it.
    pub restarts: u32,
    /// Whether it brings back what was wanted before the machine restarted.
    pub boots: bool,
    /// Whether its parent is upkeep as PID 1.
    pub is_under_init: bool,
    /// The path of its binary.
    #[serde(with = "upkeep_os::serde_os_str")]
    pub program: PathBuf,
    /// The device and inode of its binary, which may no longer be at that path.
    pub program_id: Option<(u64, u64)>,
    /// The few variables that a daemon reads. Its others may be secret, and are not stored.
    pub env: BTreeMap<String, String>,
    /// Its umask and limits, which services get by default.
    pub inherited: InheritedLimits,
}

/// `None` if there is no such file, or it cannot be read.
pub fn read_running(home: &Home) -> Option<RunningRecord> {
    json::read(&home.daemon_running(), VERSION).ok()
}

/// Replaces `daemon-running.json`.
pub fn write_running(home: &Home, running: &RunningRecord) -> Result<(), FileError> {
    spare_inodes::retry_if_full(home, || write(&home.daemon_running(), running))
}

/// Says that the daemon's end is not a crash.
pub fn remove_running(home: &Home) -> Result<(), FileError> {
    remove(&home.daemon_running())
}

/// `None` if there is no such file, or it cannot be read.
pub fn read_restart(home: &Home) -> Option<RestartRecord> {
    json::read(&home.watchdog(), VERSION).ok()
}

/// Replaces `watchdog.json`.
pub fn write_restart(home: &Home, restart: &RestartRecord) -> Result<(), FileError> {
    spare_inodes::retry_if_full(home, || write(&home.watchdog(), restart))
}

/// Says that the daemon is not to be replaced.
pub fn remove_restart(home: &Home) -> Result<(), FileError> {
    remove(&home.watchdog())
}

/// Whether `watchdog.json` exists. Keepers ask this, so it parses nothing.
pub fn is_watched(home: &Home) -> bool {
    home.watchdog().is_file()
}

fn write(path: &Path, fields: &impl Serialize) -> Result<(), FileError> {
    #[derive(Serialize)]
    struct Versioned<T> {
        v: u32,
        #[serde(flatten)]
        fields: T,
    }
    atomic::write_unsynced(path, &json::encode(path, &Versioned { v: VERSION, fields })?)
}

fn remove(path: &Path) -> Result<(), FileError> {
    files::remove(path).context("remove", path)
}
