//! `upkeep mcp connect`, which serves a client on stdio by forwarding to the gateway.

mod client;
mod wire;

pub use client::{Gateway, connect};
pub use wire::{ConnectRequest, ControlLine};
