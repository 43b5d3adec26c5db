//! Naming the program that has a port. That reads every process's descriptors, so it is done off the loop.

use upkeep_core::StartFailure;
use upkeep_os::port::{self, Owner};

use crate::blocking;

/// Why a service cannot have its socket.
pub(crate) enum BindError {
    /// With the port, if the address has one, and the address as it may stand in an event.
    InUse(Option<u16>, String),
    Other(StartFailure),
}

impl BindError {
    pub async fn explain(self) -> StartFailure {
        let (port, shown) = match self {
            Self::InUse(port, shown) => (port, shown),
            Self::Other(failure) => return failure,
        };
        let owner = blocking::run(move || find(port?)).await;
        taken(owner.unwrap_or_else(|| format!("{shown} is in use")))
    }
}

/// Fails if anything listens on a port. One that only has connections is as good as free.
pub(crate) async fn check(port: u16) -> Result<(), StartFailure> {
    blocking::run(move || find(port)).await.map(taken).map_or(Ok(()), Err)
}

pub(crate) fn describe(port: u16, owner: Owner) -> String {
    match owner {
        Owner { pid: Some(pid), name } => {
            let name = name.unwrap_or_else(|| "a process".into());
            format!("port {port} is taken by {} (pid {pid})", name.escape_debug())
        }
        _ => format!("port {port} is taken by a process of another user"),
    }
}

fn find(port: u16) -> Option<String> {
    port::listener(port).map(|owner| describe(port, owner))
}

fn taken(message: String) -> StartFailure {
    StartFailure { reason: "port-taken".into(), message }
}
