//! A run's history as JSON lines, from which its state is folded.
//!
//! The lines are spread over segments, each named after the offset at which it starts. An offset
//! names the same place for good: trimming deletes whole segments and renumbers nothing, and
//! where events that a reader may have seen could be gone, the writer leaves a gap in the
//! offsets rather than use them again.

mod load;
mod reader;
mod segment;
mod snapshot;
mod sync;
mod unsynced;
mod writer;

pub use load::{CheckReport, check, end, load};
pub use reader::{ReadError, Reader};
pub use sync::{SyncJob, Synced};
pub use writer::{AppendError, Writer};

use std::path::PathBuf;

use crate::error::{FileError, IoContext};
use crate::files::NumberedFiles;
use crate::home::RunDir;

/// The longest line, with its newline.
pub const MAX_LINE: usize = 64 * 1024 * 1024;
/// The size at which a segment is closed.
pub const SEGMENT_SIZE: u64 = 4 * 1024 * 1024;
/// How many segments are kept.
pub const KEEP_SEGMENTS: usize = 8;
/// How much disk space is held past the end, for what must be recorded on a full disk.
pub const RESERVE: u64 = 1024 * 1024;

/// The width of a gap in the offsets: far more than could ever be waiting for a sync.
const GAP: u64 = 10_000_000_000;

const SEGMENTS: NumberedFiles = NumberedFiles { prefix: "", suffix: ".jsonl" };

/// The segment that a journal starts with, until that is trimmed.
pub(crate) fn first_segment(run: &RunDir) -> PathBuf {
    SEGMENTS.path(&run.journal(), 0)
}

/// Each segment that is kept, oldest first, with the offset at which it starts.
pub fn segments(run: &RunDir) -> Result<Vec<(u64, PathBuf)>, FileError> {
    let dir = run.journal();
    let starts = SEGMENTS.list(&dir).context("list", &dir)?;
    Ok(starts.into_iter().map(|start| (start, SEGMENTS.path(&dir, start))).collect())
}
