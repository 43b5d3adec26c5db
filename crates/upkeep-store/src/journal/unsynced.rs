//! Copies of the lines that are not known to be on disk, so that they can be written again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The most that is held. Past that, a journal takes no more until a sync has worked.
const MAX_SIZE: u64 = 128 << 20;

/// What one append wrote.
#[derive(Debug, Clone)]
pub(super) struct Lines {
    /// The offset at which their segment starts.
    pub(super) segment: u64,
    pub(super) offset: u64,
    pub(super) bytes: Arc<[u8]>,
}

impl Lines {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

/// The offsets that a writer and its jobs tell each other, without the lock that is held during a sync.
#[derive(Debug, Default)]
pub(super) struct SharedOffsets {
    /// No line that has been written, or is being written, ends past this.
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
    /// Call this before lines that will end at `end` are written.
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
