//! The harness for upkeep's end-to-end tests.
//!
//! A [`Sandbox`] is a project folder and an `UPKEEP_HOME` of its own, in which the real binary
//! runs. Its `PATH` starts with `upkeep` and [`fixture`], a scriptable test service.
//!
//! ```text
//! let sandbox = project("[service.web]\nrun = 'exec fixture http'\nport = 'auto'");
//! sandbox.ok("up");
//! kill(sandbox.pid("web"));
//! sandbox.wait_for_event("web", "service-crashed");
//! ```
//!
//! Every wait has a deadline, and panics when it passes. A test that panics prints the sandbox's
//! events, logs and processes. One that leaves a process behind after `down` fails.

#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "test code may assume Unix"
)]

pub mod fixture;
pub mod fleet;
pub mod mcp;
pub mod tunnel;

mod archive;
mod cleanup;
mod command;
mod file_server;
mod http;
mod load;
mod observe;
mod ports;
mod process;
mod sandbox;
mod signer;
mod site;
mod terminal;
mod wait;

pub use archive::Archive;
pub use command::{Invocation, Output, Running};
pub use file_server::{Fault, FileServer};
pub use http::{Request, Server};
pub use load::{Load, Tally};
pub use ports::reserve as reserve_ports;
pub use process::{is_alive, kill, signal};
pub use sandbox::Sandbox;
pub use serde_json::{Value, json};
pub use signer::{Signer, sha256};
pub use site::{Answer, Connection, Site};
pub use terminal::resize;
pub use upkeep_core::Event;
pub use upkeep_os::account::is_root;
pub use wait::{TIMEOUT, wait_for, wait_until};
