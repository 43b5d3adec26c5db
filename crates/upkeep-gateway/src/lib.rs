//! The gateway: the process that serves HTTP, and hosts the MCP relays and the tunnel of one home.
//! This crate is internal to upkeep and has no stable API.
//!
//! The gateway is a client of the daemon, which keeps it as a service of a reserved project
//! (`launch`), so its crash disturbs no supervision. It takes requests and stdio clients on a private
//! socket (`wire`, `gateway`), serves HTTP while that is on (`listener`), and has itself stopped when
//! it has nothing to do.
//!
//! `api` is the HTTP API, and `dashboard` its page. [`control`] is an MCP server of upkeep's own.
//!
//! Everything runs on one thread. Only calls to the daemon, which block, go to others.

mod api;
mod client;
mod control;
mod dashboard;
mod listener;
mod process;
mod tunnel_commands;
mod wire;

pub use client::{ARG, GatewayClient};
pub use control::control;
pub use dashboard::sign_in_link;
pub use listener::url_of;
pub use process::main;
pub use wire::ListenerInfo;
