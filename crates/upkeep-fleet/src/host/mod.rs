//! A *host*: a machine whose home (upkeep's state folder) has joined a fleet.

mod context;

pub use self::context::HostContext;
