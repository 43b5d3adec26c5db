//! Rations file descriptors when the daemon is near its limit. The last descriptors are kept for
//! commands and journals, so that the daemon can still be told to stop things.

use std::io;

use upkeep_os::shortage::OpenFiles;

/// How many descriptors must stay free after a probe or a keeper connection takes one. Connections
/// stay open, so they also leave room for probes.
const FREE_AFTER_PROBE: u64 = 8;
const FREE_AFTER_CONNECTION: u64 = 16;

/// The same for backup handles.
const FREE_AFTER_BACKUPS: u64 = 64;

pub(crate) fn check_room_for_probe() -> io::Result<()> {
    check_room(FREE_AFTER_PROBE)
}

pub(crate) fn check_room_for_connection() -> io::Result<()> {
    check_room(FREE_AFTER_CONNECTION)
}

/// Whether to keep backup handles of a service's pipes. They only help if its keeper is killed.
pub(crate) fn has_room_for_backups() -> bool {
    let OpenFiles { limit, headroom } = OpenFiles::current();
    headroom > FREE_AFTER_BACKUPS.max(limit / 2)
}

fn check_room(left: u64) -> io::Result<()> {
    match OpenFiles::current() {
        OpenFiles { headroom, .. } if headroom > left => Ok(()),
        OpenFiles { limit, .. } => Err(io::Error::other(format!(
            "the daemon is at its limit of {limit} open files (`ulimit -Hn`)"
        ))),
    }
}
