//! `daemon-state.json`: how others learn which process the daemon is, without asking it.

pub mod recovery;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use upkeep_core::Timestamp;
use upkeep_os::process::Identity;

use crate::error::{FileError, IoContext};
use crate::home::Home;
use crate::json;

/// The version of the format.
pub const VERSION: u32 = 1;
/// The key by which `daemon stop` says that a person asked for the daemon's end.
pub const USER_REQUESTED_SHUTDOWN: &str = "user_requested_shutdown";

/// What the last daemon said of itself. It may have ended since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonState {
    /// [`VERSION`], as of the daemon that wrote it.
    pub v: u32,
    /// Its process id.
    pub pid: u32,
    /// What tells it from a later process with that id.
    pub identity: Identity,
    /// Its release of upkeep.
    pub version: String,
    /// When it started.
    pub started_at: Timestamp,
    /// The name of its machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The service manager that started it, and would restart it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
    /// Whether `daemon stop` has asked it to end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub user_requested_shutdown: bool,
}

/// `None` if there is no file. For one that makes no sense, the error
/// [`is_corrupt`](FileError::is_corrupt).
pub fn read(home: &Home) -> Result<Option<DaemonState>, FileError> {
    read_as(home)
}

/// Whether the file says that `daemon stop` has asked this daemon to end.
pub fn was_asked_to_stop(home: &Home, daemon: &Identity) -> bool {
    read(home).ok().flatten().is_some_and(|it| it.user_requested_shutdown && it.identity == *daemon)
}

/// Replaces the whole file.
pub fn write(home: &Home, state: &DaemonState) -> Result<(), FileError> {
    json::write(&home.daemon_state(), state)
}

/// Sets one key in the file as it is now, and keeps all others. A corrupt file is left alone.
pub fn set(home: &Home, key: &str, value: impl Into<Value>) -> Result<(), FileError> {
    let fresh = || Map::from_iter([("v".to_owned(), VERSION.into())]);
    let mut keys = read_as(home)?.unwrap_or_else(fresh);
    keys.insert(key.to_owned(), value.into());
    json::write(&home.daemon_state(), &keys)
}

/// Removes one key from the file as it is now, and keeps all others. Says whether it was there.
pub fn remove(home: &Home, key: &str) -> Result<bool, FileError> {
    let mut keys: Map<String, Value> = read_as(home)?.unwrap_or_default();
    if keys.shift_remove(key).is_none() {
        return Ok(false);
    }
    json::write(&home.daemon_state(), &keys).map(|()| true)
}

/// Moves the file out of the way if it is corrupt. Hold the daemon's lock.
pub fn set_aside_if_corrupt(home: &Home) -> Result<(), FileError> {
    if !read(home).is_err_and(|error| error.is_corrupt()) {
        return Ok(());
    }
    let path = home.daemon_state();
    std::fs::rename(&path, home.corrupt_daemon_state()).context("rename", &path)
}

/// Any version is read, since an old client must still find a new daemon to be told so.
fn read_as<T: serde::de::DeserializeOwned>(home: &Home) -> Result<Option<T>, FileError> {
    let path = home.daemon_state();
    match json::read_bytes(&path) {
        Err(error) if error.is_missing() => Ok(None),
        bytes => json::decode(&path, &bytes?).map(Some),
    }
}
