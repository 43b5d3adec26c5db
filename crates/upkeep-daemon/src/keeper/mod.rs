//! The daemon's side of the processes in `upkeep-keeper`: keepers, and the runners of short jobs.

pub(crate) mod connection;
pub(crate) mod framed;
pub(crate) mod job;
pub(crate) mod log_expiry;
pub(crate) mod spawner;
