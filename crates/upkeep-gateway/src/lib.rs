//! The gateway: the process that serves HTTP, and hosts the MCP relays and the tunnel of one home.
//! This crate is internal to upkeep and has no stable API.
//!
//! The gateway is a client of the daemon and also one of its services (`service`), so a crash here
//! disturbs no supervision. Commands start it on demand, and it stops when it has nothing to do.
//!
//! ```text
//! client ──wire──▶ process ──▶ listener ──▶ dispatch ──▶ api, dashboard, MCP servers
//! ```
//!
//! - `client` runs in a command such as `upkeep serve`, and sends `wire` requests on a local socket.
//! - `process` is the gateway's main loop, which handles those requests.
//! - `listener` owns the TCP socket, and `dispatch` authorizes and routes each HTTP request.
//! - [`control`] is a separate process: the MCP server of `upkeep mcp control`.
//!
//! The gateway runs on one thread. Only calls to the daemon, which block, and the reading of a
//! `fleet` go to other threads.

mod api;
mod client;
mod control;
mod dashboard;
mod dispatch;
mod error;
mod fleet;
mod listener;
mod process;
mod service;
mod wire;

pub use self::client::GatewayClient;
pub use self::control::control;
pub use self::dashboard::sign_in_link;
pub use self::dispatch::mcp_url;
pub use self::error::Error;
pub use self::process::main;
pub use self::service::ARG;
pub use self::wire::ListenerInfo;
