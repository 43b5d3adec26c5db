//! Who gets the daemon's descriptors when there are few. Commands and journals get the last ones, so
//! that a daemon at its limit can still be told to stop things.

use std::io;

use upkeep_os::shortage::Descriptors;

/// How many a probe leaves free, and how many a keeper's link does. Links stay open, so they also leave
/// room for probes.
const LEFT_BY_PROBES: u64 = 8;
const LEFT_BY_LINKS: u64 = 16;

/// The least that copies of a service's pipes leave free.
const LEFT_BY_SPARES: u64 = 64;

pub(crate) fn admit_probe() -> io::Result<()> {
    admit(LEFT_BY_PROBES)
}

pub(crate) fn admit_link() -> io::Result<()> {
    admit(LEFT_BY_LINKS)
}

/// Whether to hold copies of a service's pipes, which only help if its keeper is killed.
pub(crate) fn has_room_for_spares() -> bool {
    let Descriptors { limit, headroom } = Descriptors::current();
    headroom > LEFT_BY_SPARES.max(limit / 2)
}

fn admit(left: u64) -> io::Result<()> {
    match Descriptors::current() {
        Descriptors { headroom, .. } if headroom > left => Ok(()),
        Descriptors { limit, .. } => Err(io::Error::other(format!(
            "the daemon is at its limit of {limit} open files (`ulimit -Hn`)"
        ))),
    }
}
