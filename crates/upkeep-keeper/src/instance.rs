//! What other processes can learn about the keeper of an instance folder, and how they reach it.

use std::io;
use std::path::Path;

use upkeep_os::lock;
use upkeep_os::process::Identity;
use upkeep_os::socket::LocalStream;

use crate::names::{LOCK, SOCKET};
use crate::record;

/// Connects to the folder's keeper, which then closes its previous connection.
///
/// A keeper that is starting or exiting holds its lock without listening. So if this fails after
/// a `Busy` report, or the connection closes before the `Hello`, ask for a new keeper again.
pub fn connect(dir: &Path) -> io::Result<LocalStream> {
    LocalStream::connect(dir.join(SOCKET))
}

/// Whether the folder has a keeper. Its service may be running even if it has none.
pub fn has_keeper(dir: &Path) -> bool {
    lock::is_held(dir.join(LOCK)).unwrap_or(false)
}

/// Whether the folder has a keeper, or its record names a live process.
pub fn is_in_use(dir: &Path) -> bool {
    has_keeper(dir) || recorded_process(dir).is_some()
}

/// The release of upkeep that the folder's keeper belongs to, if there is a keeper.
pub fn release_of(dir: &Path) -> Option<String> {
    record::read(dir).ok().flatten().filter(|_| has_keeper(dir))?.release
}

/// The main process in the folder's record, if that process is alive.
pub(crate) fn recorded_process(dir: &Path) -> Option<Identity> {
    record::read_record(dir).ok()?.incarnation?.identity.filter(Identity::is_alive)
}
