//! Which process gets a request.
//!
//! The [`Table`] finds a request's `Service`. The request then has a [`Ticket`] there until it
//! ends, and a [`Lease`] on each `Backend` that it tries. Both are counted for as long as they
//! exist, so a request that is dropped at any point leaves the counts right.

mod backend;
mod counters;
mod service;
mod table;
mod ticket;

pub use self::backend::Lease;
pub use self::table::Table;
pub use self::ticket::{Ticket, Unavailable};
