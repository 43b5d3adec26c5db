//! Talking to a relay's child: a server process over its pipes, or a part of upkeep over a stream.

mod exit;
mod process;
mod stdin;
mod stdout;
pub mod stream;

pub use process::{ChildProcess, EXITED, Interruption};
pub use stdin::{STALL_TIMEOUT, WriteError, write_messages};
