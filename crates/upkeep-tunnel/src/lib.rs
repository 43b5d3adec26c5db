//! The tunnel, which lets MCP clients use the servers of a machine that accepts no connections.
//! This crate is internal to upkeep and has no stable API.
//!
//! ```text
//! MCP client ──HTTP──▶ hub ◀──WebSocket── device ──pipes──▶ MCP server
//! ```
//!
//! - [`device`] runs in a home's gateway. It connects to a hub, and runs the servers that the hub wants.
//! - [`hub`] is `upkeep hub`, a process of its own that needs no daemon. It has a relay from
//!   `upkeep-mcp` for each server of each device.
//! - `wire` is the protocol between the two.
//!
//! Both ends run on the single-threaded runtime of `upkeep-mcp`.

/// Like `eprintln!`, but does not panic when stderr has been closed.
macro_rules! log {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($line)*);
    }};
}

pub mod device;
pub mod hub;
mod status;
mod wire;

pub use status::{ServerState, ServerStatus};
