//! The events of hosts' journals, as they pass through NATS. [`upkeep_fleet_model::events`] says
//! how each is read once.
//!
//! A host's agent runs [`publish`], which takes its batches from `journal`.

mod journal;
mod publisher;

pub use self::publisher::{Signal, publish};
