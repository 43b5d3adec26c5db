//! The events of hosts' journals, as they pass through NATS. [`upkeep_fleet_model::events`] says
//! how each is read once.
//!
//! - A host's agent runs [`publish`], which takes its batches from `journal`.
//! - An operator reads them with an [`EventFeed`], which `cursors` saves and restores.

mod cursors;
mod feed;
mod journal;
mod publisher;

pub use self::cursors::Since;
pub use self::feed::{EventFeed, FeedError, NewEvents};
pub use self::publisher::{Signal, publish};
