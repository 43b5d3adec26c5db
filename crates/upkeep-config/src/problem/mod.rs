//! Problems with a config: collecting them while it is read, and showing them without its secrets.

mod diagnostics;
mod error;
mod secrets;

pub(crate) use diagnostics::Diagnostics;
pub use error::{Error, Problem};
