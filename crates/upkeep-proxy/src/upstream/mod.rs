//! Connections to backends.

mod connection;
mod dialer;
mod pool;
mod socket;

pub use self::connection::{Connection, SendError};
pub use self::dialer::{DialError, Dialer};
pub use self::pool::Pool;
