//! Talking to a relay's child: a server process over its pipes, or a part of upkeep over a stream.

pub mod pipes;
pub mod process;
pub mod stream;
