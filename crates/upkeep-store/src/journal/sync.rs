//! The slow part of writing a journal, as a job for another thread: syncing its segment files,
//! saving a snapshot of the run's state, and trimming (deleting the segments that it covers).

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use upkeep_os::disk;
use upkeep_os::fs::{FileExt, is_still_at};

use super::layout::{SEGMENTS, segment_starts};
use super::snapshot::{CHECKPOINT, SNAPSHOT};
use super::unsynced::{Lines, SharedOffsets};
use crate::{FileError, IoContext, atomic, files};

/// What a writer's jobs have completed. They share it, so they can run in any order or be dropped.
#[derive(Debug)]
pub(super) struct SyncProgress {
    /// Every event before this offset is durable.
    pub(super) synced: u64,
    /// The offset of the newest snapshot that was attempted.
    pub(super) snapshot_offset: u64,
    /// Unsynced lines before this offset must be written again. After a failed sync, Linux may drop
    /// their pages or mark them clean, and the next sync then succeeds without them.
    pub(super) rewrite_until: u64,
}

/// Makes durable every event that was appended before the job was created.
#[derive(Debug)]
#[must_use = "nothing is synced until the job is run"]
pub struct SyncJob {
    pub(super) dir: PathBuf,
    pub(super) end: u64,
    pub(super) snapshot: Option<Result<Vec<u8>, FileError>>,
    pub(super) keep_segments: usize,
    pub(super) unsynced: Vec<Lines>,
    pub(super) offsets: Arc<SharedOffsets>,
    pub(super) progress: Arc<Mutex<SyncProgress>>,
}

#[derive(Debug)]
pub struct Synced {
    /// Every event before this offset is durable.
    pub end: u64,
    /// The result of the snapshot and the trim. A failure loses nothing, and is retried later.
    pub compaction: Result<(), FileError>,
}

impl SyncJob {
    /// Syncs, then saves a snapshot and trims if those are due. Blocks on the disk.
    pub fn run(mut self) -> Result<Synced, FileError> {
        let snapshot = self.snapshot.take();
        // `synced` is set only after a sync, so a poisoned lock is still valid.
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        if progress.synced < self.end {
            let must_rewrite = progress.synced < progress.rewrite_until;
            if let Err(error) = self.sync_from(progress.synced, must_rewrite) {
                progress.rewrite_until = self.offsets.appended.load(Ordering::Acquire);
                return Err(error);
            }
            self.offsets.synced.store(self.end, Ordering::Release);
            progress.synced = self.end;
        }
        let compaction = match snapshot {
            Some(snapshot) if progress.snapshot_offset <= self.end => {
                progress.snapshot_offset = self.end;
                snapshot.and_then(|snapshot| self.save_and_trim(&snapshot))
            }
            _ => Ok(()),
        };
        Ok(Synced { end: self.end, compaction })
    }

    fn sync_from(&self, synced: u64, must_rewrite: bool) -> Result<(), FileError> {
        let starts = segment_starts(&self.dir)?;
        let first = starts.partition_point(|&start| start <= synced).saturating_sub(1);
        let unsynced = &starts[first..starts.partition_point(|&start| start < self.end).max(first)];
        for &start in unsynced {
            let path = SEGMENTS.path(&self.dir, start);
            let file = self.segment_file(start).context("sync", &path)?;
            for lines in self.unsynced.iter().filter(|lines| must_rewrite && lines.segment == start)
            {
                file.write_all_at(&lines.bytes, lines.offset - start).context("write", &path)?;
            }
            disk::sync(&file).context("sync", &path)?;
        }
        // The name of a segment that has never been synced may not be durable either.
        if unsynced.last().is_none_or(|&start| start >= synced) {
            File::open(&self.dir).and_then(|dir| disk::sync(&dir)).context("sync", &self.dir)?;
        }
        Ok(())
    }

    /// The open file through which the segment at `start` was written, if there is one. Linux does
    /// not report a write error to a file that is opened after another process's sync has seen it.
    fn segment_file(&self, start: u64) -> io::Result<Arc<File>> {
        let path = SEGMENTS.path(&self.dir, start);
        let written = self.unsynced.iter().find(|lines| lines.segment == start);
        match written.filter(|lines| is_still_at(&*lines.file, &path)) {
            Some(lines) => Ok(Arc::clone(&lines.file)),
            None => files::options().open(&path).map(Arc::new),
        }
    }

    fn save_and_trim(&self, snapshot: &[u8]) -> Result<(), FileError> {
        // A power cut may lose this. The checkpoint, a durable copy, covers any trimmed events.
        atomic::write_unsynced(&self.dir.join(SNAPSHOT), snapshot)?;
        let starts = segment_starts(&self.dir)?;
        // The writer may have rotated meanwhile. The segment in which the snapshot ends must stay.
        let covered = starts.partition_point(|&start| start <= self.end).saturating_sub(1);
        let old = &starts[..starts.len().saturating_sub(self.keep_segments).min(covered)];
        if !old.is_empty() {
            atomic::write(&self.dir.join(CHECKPOINT), snapshot)?;
        }
        old.iter().try_for_each(|&start| files::delete(&SEGMENTS.path(&self.dir, start)))
    }
}

#[cfg(test)]
mod tests {
    use upkeep_core::{Event, Timestamp};

    use super::*;
    use crate::Home;
    use crate::journal::Writer;

    #[test]
    fn a_job_syncs_through_the_writers_own_file_unless_that_was_replaced() {
        let home = tempfile::tempdir().unwrap();
        let run = Home::at(home.path()).run(&"shop".parse().unwrap());
        let (mut writer, _) = Writer::open(&run, "boot").unwrap();
        let (id, node, data) = (run.id().clone(), "web".parse().unwrap(), serde_json::json!({}));
        let event = Event::emitted(1, Timestamp::default(), id, node, "note".into(), data);
        writer.append(&[event]).unwrap();
        let job = writer.sync_job(None);
        let uses_own_file = || Arc::ptr_eq(&job.segment_file(0).unwrap(), &job.unsynced[0].file);
        assert!(uses_own_file());

        writer.reopen().unwrap();
        assert!(!uses_own_file());
    }
}
