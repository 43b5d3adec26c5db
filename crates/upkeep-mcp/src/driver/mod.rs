//! Runs a relay: feeds it inputs from clients and from its child, and carries out its effects.

mod desk;
mod source;

pub use desk::{Desk, Guest, Recipient};
pub use source::{Life, Link, Parcel, Source, Wish};
