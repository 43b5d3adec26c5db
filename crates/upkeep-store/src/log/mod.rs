//! An instance's log: its stdout and stderr as plain bytes, with the time of each write.
//!
//! A stream is a series of files, each named after the offset in the stream at which it starts.
//! Beside each file is an index of times. Three rules let readers work without a lock:
//!
//! - An index entry is written before its bytes, so a reader who reads the bytes and then the index
//!   finds an entry for each byte.
//! - A file holds the stream only up to where the next file starts. Anything past that is a copy
//!   that rotation is about to truncate.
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

/// The longest line, with its newline, that rotation keeps in one file and a reader returns whole.
pub const MAX_LINE: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    #[serde(rename = "stdout")]
    Out,
    #[serde(rename = "stderr")]
    Err,
}

impl Stream {
    /// In the order of `stream as usize`, which indexes arrays of per-stream values.
    pub const BOTH: [Self; 2] = [Self::Out, Self::Err];
}

/// A position in a log: a byte offset in each stream, counting deleted bytes too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    pub out: u64,
    pub err: u64,
}

impl Position {
    pub fn of(self, stream: Stream) -> u64 {
        match stream {
            Stream::Out => self.out,
            Stream::Err => self.err,
        }
    }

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
