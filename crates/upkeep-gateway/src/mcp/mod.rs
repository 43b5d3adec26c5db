//! Relaying MCP between clients and the children that serve them.
//!
//! `relay` holds the rules, and does no I/O. A [`Desk`] carries them out for one seat, in which one
//! child follows another. Its children come from a [`Source`], and its clients through a door:
//! `stdio` here, or [`crate::http`].

mod answers;
pub(crate) mod child;
mod desk;
pub(crate) mod hosted;
pub(crate) mod json;
pub(crate) mod lines;
mod loss;
mod message;
pub(crate) mod noise;
pub(crate) mod peer;
pub(crate) mod pipes;
mod queue;
mod relay;
mod source;
pub(crate) mod spec;
pub(crate) mod stdio;

pub use answers::Answers;
pub use desk::{Desk, Guest, Recipient};
pub use lines::Outline;
pub use loss::Loss;
pub use message::{Id, MAX_MESSAGE, Message, Packet};
pub use queue::{Gauge, Queue};
pub use relay::{Role, Settings, Stay};
pub use source::{Life, Link, Parcel, Source, Wish};
pub use spec::Era;
