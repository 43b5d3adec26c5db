//! `home.json`: which folder a home (the folder of all of upkeep's state) is, so that a copy does
//! not take over the original's processes.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use upkeep_core::data_folder::LASTING_ROOT;
use upkeep_os::fs::{FileIdentity, MetadataExt, copy_owner_and_access};

use crate::{FileError, Home, IoContext, atomic, files, json};

const VERSION: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    /// A random id. A moved or restored home keeps it, and a copy gets a new id.
    id: String,
    #[serde(with = "upkeep_os::os_str")]
    path: PathBuf,
    folder: FileIdentity,
}

/// How a home folder relates to the folder that its `home.json` describes.
#[derive(Debug, PartialEq, Eq)]
pub enum Origin {
    /// The same folder, at the same path.
    ThisFolder,
    /// The same folder, at another path.
    Moved,
    /// Another folder, at the same path.
    Restored,
    /// The recorded path holds a home with the same id: the original, or a backup that has replaced
    /// this folder.
    CopyOf(PathBuf),
    /// `home.json` is missing, or the folder that it names is gone.
    Unknown,
}

pub fn of(home: &Home) -> Origin {
    let (Some(record), here) = (read(home), FileIdentity::of(home.path())) else {
        return Origin::Unknown;
    };
    let is_same_folder = here == Some(record.folder);
    // The recorded path leads to this folder.
    if here == FileIdentity::of(&record.path) {
        if is_same_folder { Origin::ThisFolder } else { Origin::Restored }
    } else if read(&Home::at(&record.path)).is_some_and(|there| there.id == record.id) {
        Origin::CopyOf(record.path)
    } else if is_same_folder {
        Origin::Moved
    } else {
        Origin::Unknown
    }
}

/// The home's random id. `None` until a daemon has run in the home.
pub fn id(home: &Home) -> Option<String> {
    read(home).map(|record| record.id)
}

/// Whether `home` is a backup that has replaced `moved`, and so owns its processes. That ends once
/// a daemon has run in `moved`. `None` if a `home.json` is missing.
pub fn has_replaced(home: &Home, moved: &Home) -> Option<bool> {
    if of(moved) == Origin::ThisFolder {
        return Some(false);
    }
    Some(read(home)?.id == read(moved)?.id)
}

/// Records where the home is now. Only the daemon calls this, and never in a copy.
pub fn record(home: &Home) -> Result<(), FileError> {
    write(home, id(home))
}

/// Gives a copied home an id of its own.
pub fn record_as_new(home: &Home) -> Result<(), FileError> {
    write(home, None)
}

fn write(home: &Home, id: Option<String>) -> Result<(), FileError> {
    let file = home.origin();
    let id = id.map_or_else(upkeep_os::random::token, Ok).context("write", &file)?;
    let path = fs::canonicalize(home.path()).context("locate", home.path())?;
    let record = Record { id, folder: FileIdentity::of(&path).unwrap_or_default(), path };
    match read(home) {
        Some(known) if known == record => Ok(()),
        _ => json::write_versioned(&file, VERSION, &record),
    }
}

fn read(home: &Home) -> Option<Record> {
    json::read(&home.origin(), VERSION).ok()
}

/// The daemon's sockets, locks and log that are hard links, as after `cp -al`. Through those, a
/// command in a copy would reach the original's daemon.
pub fn shared_daemon_files(home: &Home) -> Vec<PathBuf> {
    if ![home.lock(), home.socket()].iter().any(|path| is_shared(path)) {
        return Vec::new();
    }
    let sockets = [home.socket(), home.gateway_socket(), home.wake_file(), home.daemon_log()];
    let locks = [home.start_lock(), home.watchdog_lock(), home.gateway_lock(), home.upgrade_lock()];
    // The daemon's lock is last, so that an interrupted removal is detected and repeated.
    sockets.into_iter().chain(locks).chain([home.lock()]).filter(|path| is_shared(path)).collect()
}

fn is_shared(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.has_other_links())
}

/// Separates a copy's runs, and its nodes' data, from the original's: deletes sockets and pipes,
/// and copies hard links.
pub fn unshare_runs(home: &Home) -> Result<(), FileError> {
    let mut pending = vec![home.runs_dir(), home.path().join(LASTING_ROOT)];
    while let Some(dir) = pending.pop() {
        let entries = files::if_present(fs::read_dir(&dir)).context("list", &dir)?;
        // Collected first, because the copies are created in the same folder.
        for entry in Vec::from_iter(entries.into_iter().flatten()) {
            let path = entry.context("list", &dir)?.path();
            let metadata = path.symlink_metadata().context("inspect", &path)?;
            if metadata.is_dir() {
                pending.push(path);
            } else if metadata.is_socket() || metadata.is_named_pipe() {
                files::delete(&path)?;
            } else if metadata.is_file() && is_shared(&path) {
                let temp = atomic::temp_path(&path);
                let copied = fs::copy(&path, &temp)
                    .and_then(|_| copy_owner_and_access(&metadata, &temp))
                    .and_then(|()| fs::rename(&temp, &path));
                copied.inspect_err(|_| drop(fs::remove_file(&temp))).context("copy", &path)?;
            }
        }
    }
    Ok(())
}
