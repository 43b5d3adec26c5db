//! A fleet: one view of many hosts, and one safe deploy to them, through NATS JetStream. This crate
//! is internal to upkeep and has no stable API. Its decisions are made in `upkeep-fleet-model`.
//!
//! Each host's journal is the truth, and NATS is never the only copy of anything.
//!
//! - [`nats`] is the connection, the streams and the subjects.
//! - [`operator`] is an operator's handle to the fleet: its folder, records, hosts and orders.
//! - [`host`] is the other end: joining and leaving. [`agent`] is the process that runs there, and
//!   [`query`] is how an operator asks it something.
//! - [`setup`] makes a fleet, and admits and revokes hosts. A host joins with an [`invite`].
//! - [`events`] carries the events of hosts' journals to operators, and [`watch`] waits for them.
//! - [`rollout`] makes one change to many hosts, a few at a time.
//! - [`view`] reads the status of the whole fleet, and [`monitor`] raises alarms from it.
//! - [`executor`] is the part of a host's agent that carries out orders.
//! - [`artifacts`] moves releases through the object store.
//! - [`signing`] has the operator's key, and [`settings`] what operators and hosts both know.

pub mod agent;
pub mod artifacts;
pub mod events;
pub mod executor;
pub mod host;
pub mod invite;
pub mod monitor;
pub mod nats;
pub mod operator;
pub mod query;
pub mod rollout;
pub mod runtime;
pub mod settings;
pub mod setup;
pub mod signing;
pub mod view;
pub mod watch;

pub use upkeep_client_core::{Error, ErrorExt, Result};
