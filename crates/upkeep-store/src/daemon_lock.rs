//! The lock that only one daemon of a home can hold.
//!
//! People delete lock files that they take to be stale. So the holder also marks the home's own
//! folder, where the filesystem allows that, and the lock counts as held while either is.

use std::io;

use upkeep_os::lock::{self, Lock};

use crate::home::Home;
use crate::spare_inodes;

/// The lock, held until this is dropped.
#[derive(Debug)]
pub struct DaemonLock {
    _folder: Option<Lock>,
    _file: Lock,
}

/// Takes the lock, or gives `None` if it is held. The home must exist.
pub fn try_acquire(home: &Home) -> io::Result<Option<DaemonLock>> {
    let file = spare_inodes::retry_if_full(home, || Lock::try_acquire(home.lock()))?
        .filter(|_| !is_folder_locked(home));
    Ok(file.map(|_file| DaemonLock { _folder: Lock::share_folder(home.path()).ok(), _file }))
}

/// Whether anyone holds the lock. Asking takes nothing.
pub fn is_held(home: &Home) -> io::Result<bool> {
    Ok(lock::is_held(home.lock())? || is_folder_locked(home))
}

fn is_folder_locked(home: &Home) -> bool {
    lock::is_held(home.path()).unwrap_or(false)
}
