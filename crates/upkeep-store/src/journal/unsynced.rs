//! In-memory copies of journal lines that are not yet synced, to write again if a sync fails.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Above this size, the journal refuses appends until a sync succeeds.
const MAX_SIZE: u64 = 128 << 20;

/// The bytes of one append.
#[derive(Debug, Clone)]
pub(super) struct Lines {
    /// The journal offset at which the segment, the file that holds these lines, starts.
    pub(super) segment: u64,
    /// That segment, as the writer has it open.
    pub(super) file: Arc<File>,
    pub(super) offset: u64,
    pub(super) bytes: Arc<[u8]>,
}

impl Lines {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

/// Offsets that a writer shares with its sync jobs. They are atomic, and not behind the jobs'
/// mutex, because a job holds that mutex for a whole sync.
#[derive(Debug, Default)]
pub(super) struct SharedOffsets {
    /// No line that has been written, or is being written, ends past this offset.
    pub(super) appended: AtomicU64,
    pub(super) synced: AtomicU64,
}

#[derive(Debug, Default)]
pub(super) struct Unsynced {
    lines: VecDeque<Lines>,
    size: u64,
    pub(super) offsets: Arc<SharedOffsets>,
}

impl Unsynced {
    /// Called before a write, so that a sync that fails meanwhile marks these lines for rewriting.
    pub(super) fn begin_append(&self, end: u64) {
        self.offsets.appended.fetch_max(end, Ordering::AcqRel);
    }

    pub(super) fn push(&mut self, lines: Lines) {
        self.begin_append(lines.end());
        self.size += lines.bytes.len() as u64;
        self.lines.push_back(lines);
    }

    pub(super) fn forget_synced(&mut self) {
        let synced = self.offsets.synced.load(Ordering::Acquire);
        let count = self.lines.partition_point(|lines| lines.end() <= synced);
        self.size -= self.lines.drain(..count).map(|lines| lines.bytes.len() as u64).sum::<u64>();
    }

    pub(super) fn is_full(&self) -> bool {
        self.size > MAX_SIZE
    }

    pub(super) fn to_vec(&self) -> Vec<Lines> {
        self.lines.iter().cloned().collect()
    }
}
