//! Who gets the daemon's descriptors when there are few. Commands and journals get the last ones, so
//! that a daemon at its limit can still be told to stop things.

use std::io;

use upkeep_os::shortage::OpenFiles;

/// How many a probe leaves free, and how many a keeper's link does. Links stay open, so they also leave
/// room for probes.
const FREE_AFTER_PROBE: u64 = 8;
const FREE_AFTER_CONNECTION: u64 = 16;

/// The least that copies of a service's pipes leave free.
const FREE_AFTER_BACKUPS: u64 = 64;

pub(crate) fn check_room_for_probe() -> io::Result<()> {
    check_room(FREE_AFTER_PROBE)
}

pub(crate) fn check_room_for_connection() -> io::Result<()> {
    check_room(FREE_AFTER_CONNECTION)
}

/// Whether to hold copies of a service's pipes, which only help if its keeper is killed.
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
