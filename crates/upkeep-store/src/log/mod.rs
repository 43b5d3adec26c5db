//! An instance's output: two streams of plain bytes, and when each part of them was written.
//!
//! A stream is a series of files, each named after the offset in the stream at which it starts.
//! Beside each is an index of times. Three rules let readers do without a lock:
//!
//! - An index entry is written before its bytes, so whoever reads bytes and then the index finds
//!   an entry for each of them.
//! - A file holds the stream only up to where the next one starts. Whatever it has past that is
//!   a copy that rotation is about to cut off.
//! - The byte at an offset never changes, whichever file it is in.

mod catalog;
mod expiry;
mod forward;
mod index;
mod layout;
mod reader;
mod search;
mod seek;
mod segment_reader;
mod segment_writer;
mod writer;

use serde::{Deserialize, Serialize};
use upkeep_core::LogOffsets;

pub use layout::end;
pub use reader::{Batch, Line, Reader, Start, Unfinished, tail};
pub use regex::Error as PatternError;
pub use search::{Pattern, Search, SearchStep};
pub use writer::{Pumped, Retention, Writer};

/// The longest line, with its newline, that rotation keeps whole and a reader gives in one piece.
pub const MAX_LINE: usize = 64 * 1024;

/// One of a process's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    #[serde(rename = "stdout")]
    Out,
    /// Standard error.
    #[serde(rename = "stderr")]
    Err,
}

impl Stream {
    /// Both, in the order that indexes a pair of anything.
    pub const BOTH: [Self; 2] = [Self::Out, Self::Err];
}

/// A place in a log: how many bytes of each stream come before it, deleted ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The offset in standard output.
    pub out: u64,
    /// The offset in standard error.
    pub err: u64,
}

impl Position {
    /// The offset in `stream`.
    pub fn of(self, stream: Stream) -> u64 {
        match stream {
            Stream::Out => self.out,
            Stream::Err => self.err,
        }
    }

    /// Moves to `offset` in `stream`.
    pub fn set(&mut self, stream: Stream, offset: u64) {
        match stream {
            Stream::Out => self.out = offset,
            Stream::Err => self.err = offset,
        }
    }
}

impl From<LogOffsets> for Position {
    fn from(LogOffsets { out, err }: LogOffsets) -> Self {
        Self { out, err }
    }
}

impl From<Position> for LogOffsets {
    fn from(Position { out, err }: Position) -> Self {
        Self { out, err }
    }
}
