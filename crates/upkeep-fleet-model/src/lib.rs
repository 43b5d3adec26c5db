//! The messages and decisions of a fleet, with no I/O, clock or thread. `upkeep-fleet` carries them
//! out. This crate is internal to upkeep and has no stable API.
//!
//! An *operator* has the fleet's key, and a *host* is a machine that has joined the fleet.
//!
//! ```text
//! operator ──signed order──▶ NATS ──▶ host ──report──▶ NATS ──▶ operator
//! ```
//!
//! - [`member`] is the operator's record of a host, and [`selector`] chooses among hosts.
//! - [`order`] is what an operator asks of one host, and [`report`] is what a host says of itself.
//! - [`events`] is how the events of hosts' journals are published, and read once each.
//! - [`host`] decides what a host does with an order, step by step.
//! - [`roster`] joins members with their reports, and decides which hosts are online.
//! - [`rollout`] sends one action to many hosts in turn, and [`history`] keeps those that finished.
//! - [`status`] is the fleet as users see it, and [`monitor`] decides when that is an alarm.

pub mod events;
pub mod history;
pub mod host;
pub mod member;
pub mod monitor;
mod names;
pub mod order;
pub mod report;
pub mod rollout;
pub mod roster;
pub mod selector;
mod signed;
pub mod status;
#[cfg(test)]
mod testing;

pub use self::names::{FleetId, HostName, Labels, parse_label};
pub use self::signed::{Signable, Signed};
