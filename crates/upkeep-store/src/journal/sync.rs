//! The slow part of writing a journal, packed up to be run on another thread.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use upkeep_os::disk;

use super::unsynced::{Lines, SharedOffsets};
use super::{SEGMENTS, snapshot};
use crate::error::{FileError, IoContext};
use crate::{atomic, files};

/// What one writer's jobs have done, so that they may be run in any order, or dropped.
#[derive(Debug)]
pub(super) struct SyncProgress {
    pub(super) synced: u64,
    pub(super) saved: u64,
    /// The unsynced lines before this offset must be written again. After a failed sync Linux may drop
    /// their pages or mark them as clean, and the next sync then succeeds without them.
    pub(super) rewrite_until: u64,
}

/// Makes durable all that was appended before it was made.
#[derive(Debug)]
#[must_use = "nothing is synced until the job is run"]
pub struct SyncJob {
    pub(super) dir: PathBuf,
    pub(super) end: u64,
    pub(super) snapshot: Option<Result<Vec<u8>, FileError>>,
    pub(super) keep: usize,
    pub(super) unsynced: Vec<Lines>,
    pub(super) marks: Arc<SharedOffsets>,
    pub(super) progress: Arc<Mutex<SyncProgress>>,
}

/// What a [`SyncJob`] did.
#[derive(Debug)]
pub struct Synced {
    /// Every event before this offset outlasts a power cut.
    pub end: u64,
    /// How the snapshot and the trim went. A failure loses nothing, and they are tried again.
    pub compaction: Result<(), FileError>,
}

impl SyncJob {
    /// Syncs; then, if they are due, saves a snapshot and trims. It blocks on the disk.
    pub fn run(mut self) -> Result<Synced, FileError> {
        let snapshot = self.snapshot.take();
        // Each field is only ever set to what is already true, so a panic leaves it valid.
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        if progress.synced < self.end {
            if let Err(error) =
                self.sync_from(progress.synced, progress.synced < progress.rewrite_until)
            {
                progress.rewrite_until = self.marks.appended.load(Ordering::Acquire);
                return Err(error);
            }
            self.marks.synced.store(self.end, Ordering::Release);
            progress.synced = self.end;
        }
        let tidied = match snapshot {
            Some(snapshot) if progress.saved <= self.end => {
                progress.saved = self.end;
                snapshot.and_then(|snapshot| self.save_and_trim(&snapshot))
            }
            _ => Ok(()),
        };
        Ok(Synced { end: self.end, compaction: tidied })
    }

    fn sync_from(&self, synced: u64, must_rewrite: bool) -> Result<(), FileError> {
        let starts = self.starts()?;
        let first = starts.partition_point(|&start| start <= synced).saturating_sub(1);
        let unsynced = &starts[first..starts.partition_point(|&start| start < self.end).max(first)];
        for &start in unsynced {
            let path = SEGMENTS.path(&self.dir, start);
            let file = files::options().open(&path).context("sync", &path)?;
            for lines in self.unsynced.iter().filter(|lines| must_rewrite && lines.segment == start)
            {
                file.write_all_at(&lines.bytes, lines.offset - start).context("write", &path)?;
            }
            disk::sync(&file).context("sync", &path)?;
        }
        // A segment with nothing durable in it may not have a durable name either.
        if unsynced.last().is_none_or(|&start| start >= synced) {
            File::open(&self.dir).and_then(|dir| disk::sync(&dir)).context("sync", &self.dir)?;
        }
        Ok(())
    }

    fn save_and_trim(&self, snapshot: &[u8]) -> Result<(), FileError> {
        // If a power cut takes it, the checkpoint and the events after that give the same state.
        atomic::write_unsynced(&snapshot::snapshot_path(&self.dir), snapshot)?;
        let starts = self.starts()?;
        // The writer may have rotated since. The segment that the snapshot ends in must stay.
        let covered = starts.partition_point(|&start| start <= self.end).saturating_sub(1);
        let old = &starts[..starts.len().saturating_sub(self.keep).min(covered)];
        if !old.is_empty() {
            atomic::write(&snapshot::checkpoint_path(&self.dir), snapshot)?;
        }
        old.iter().try_for_each(|&start| {
            let path = SEGMENTS.path(&self.dir, start);
            files::remove(&path).context("remove", &path)
        })
    }

    fn starts(&self) -> Result<Vec<u64>, FileError> {
        SEGMENTS.list(&self.dir).context("list", &self.dir)
    }
}
