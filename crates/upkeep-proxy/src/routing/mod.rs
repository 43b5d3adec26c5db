//! Which process gets a request.
//!
//! The [`Table`] finds a request's `Service`. The request is an [`OpenRequest`] of that service
//! until it ends, and has an [`Assignment`] to each `Backend` that it tries. Both are counted for
//! as long as they exist, so a request that is dropped at any point leaves the counts right.

mod backend;
mod counters;
mod open_request;
mod service;
mod table;

pub use self::backend::Assignment;
pub use self::open_request::{OpenRequest, Unavailable};
pub use self::service::Service;
pub use self::table::Table;
