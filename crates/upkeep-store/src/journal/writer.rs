//! Appends the daemon's events to a journal without waiting for the disk, and recovers from failed
//! writes and deleted files.
//!
//! Lines go to the newest segment file, which has a reserve of preallocated space for a full disk.
//! A snapshot saves the run's state, so that older segments can be trimmed away.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use upkeep_core::{Event, RunState};

use super::layout::{GAP, KEEP_SEGMENTS, MAX_LINE, SEGMENT_SIZE, SEGMENTS, segment_starts};
use super::load;
use super::segment::Segment;
use super::snapshot::{self, SNAPSHOT, SnapshotInfo};
use super::sync::{SyncJob, SyncProgress};
use super::unsynced::Unsynced;
use crate::{FileError, IoContext, RunDir, atomic, files, json};

/// Fewer bytes than this since the last snapshot replay too quickly to need another.
const SNAPSHOT_AFTER_BYTES: u64 = 64 * 1024;
/// The same limit for a quiet run, whose readers would replay those bytes again and again.
const QUIET_SNAPSHOT_AFTER_BYTES: u64 = 16 * 1024;
const EPOCH_VERSION: u32 = 1;
const EPOCH: &str = "epoch.json";

/// The content of `epoch.json`: the boot in which the journal was last opened.
#[derive(Serialize, Deserialize)]
struct Epoch {
    epoch: String,
}

/// Why an append failed. No event of the batch was recorded.
#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error("an event of {size} bytes is too large to record; the limit is {MAX_LINE}")]
    TooLong { size: usize },
    #[error("an event cannot be written as JSON: {0}")]
    Encode(serde_json::Error),
    /// Syncs have failed for so long that the unsynced lines no longer fit in memory.
    #[error("the journal cannot be synced to its disk")]
    Unsynced,
    #[error(transparent)]
    File(#[from] FileError),
}

/// What a failed write left after the last event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tail {
    Clean,
    /// Part of a line, which readers ignore.
    Torn,
    /// Whole lines, which a reader may already have seen as events.
    Visible,
}

/// The writer of one journal. The daemon's lock ensures that there is only one.
#[derive(Debug)]
pub struct Writer {
    run: RunDir,
    dir: PathBuf,
    segment: Segment,
    tail: Tail,
    segment_size: u64,
    /// The last snapshot that was given to a job.
    snapshot: SnapshotInfo,
    /// Set when a segment may need trimming, after `skip_past` has left a gap, or on request.
    is_snapshot_due: bool,
    unsynced: Unsynced,
    progress: Arc<Mutex<SyncProgress>>,
}

impl Writer {
    /// Creates an empty journal and the folders above it. The caller must sync those folders, the
    /// journal's own included, before it acknowledges an event.
    pub(crate) fn create_unsynced(run: &RunDir, epoch: &str) -> Result<(), FileError> {
        let dir = run.journal();
        files::create_dir(&dir).context("create", &dir)?;
        Segment::open(&dir, 0)?;
        record_epoch(&dir, epoch);
        Ok(())
    }

    /// Opens or creates the journal of `run`, and returns the run's state.
    ///
    /// `epoch` must change whenever unsynced writes may have been lost. The boot id does.
    pub fn open(run: &RunDir, epoch: &str) -> Result<(Self, RunState), FileError> {
        let dir = run.journal();
        files::create_dir_synced(&dir).context("create", &dir)?;
        atomic::remove_temp_files(&dir);
        let starts = segment_starts(&dir)?;
        let segment = Segment::open(&dir, starts.last().copied().unwrap_or(0))?;
        let load::Replayed { state, base, .. } = load::replay(run)?;

        let synced = base.offset.min(segment.end());
        // The previous writer's last sync may have failed, and the OS would not report that again.
        let progress = SyncProgress { synced, snapshot_offset: 0, rewrite_until: segment.end() };
        let mut unsynced = Unsynced::default();
        unsynced.push(segment.lines_from(synced)?);
        let mut writer = Self {
            run: run.clone(),
            dir,
            segment,
            tail: Tail::Clean,
            segment_size: SEGMENT_SIZE,
            snapshot: base,
            is_snapshot_due: starts.len() > KEEP_SEGMENTS,
            unsynced,
            progress: Arc::new(Mutex::new(progress)),
        };
        let epoch_path = writer.dir.join(EPOCH);
        let same_epoch =
            json::read(&epoch_path, EPOCH_VERSION).is_ok_and(|last: Epoch| last.epoch == epoch);
        // Readers may have seen events that a power cut has since undone.
        let has_rebooted = !same_epoch && !starts.is_empty();
        if base.offset > writer.end() || has_rebooted {
            writer.skip_past(base.offset.max(writer.end()))?;
        } else if starts.is_empty() {
            // If the file were lost, the next writer would reuse the offsets from 0.
            writer.segment.sync_name()?;
        }
        // On a full disk the run must still open, so that it can be stopped.
        let _ = writer.ensure_reserve();
        if !same_epoch {
            record_epoch(&writer.dir, epoch);
        }
        Ok((writer, state))
    }

    pub fn end(&self) -> u64 {
        self.segment.end()
    }

    /// Appends `events` in one write. Readers see them at once; a [`SyncJob`] makes them durable.
    pub fn append(&mut self, events: &[Event]) -> Result<(), AppendError> {
        let lines = encode(events)?;
        self.unsynced.forget_synced();
        if self.unsynced.is_full() {
            return Err(AppendError::Unsynced);
        }
        self.repair_tail()?;
        if self.segment.len >= self.segment_size {
            self.rotate();
        }
        // Failing here is better than writing some lines and having to remove them.
        self.segment.reserve(lines.len() as u64)?;
        let offset = self.end();
        // Before the write, so that a sync that fails meanwhile has these lines written again.
        self.unsynced.begin_append(offset + lines.len() as u64);
        if let Err(error) = self.segment.write(&lines) {
            let written = self.segment.excess_bytes().unwrap_or(u64::MAX);
            let has_whole_line =
                memchr::memchr(b'\n', &lines).is_some_and(|at| written > at as u64);
            self.tail = if has_whole_line { Tail::Visible } else { Tail::Torn };
            // If the repair fails too, the next append retries it.
            let _ = self.repair_tail();
            return Err(error.into());
        }
        self.unsynced.push(self.segment.lines_at(offset, lines));
        // On a full disk, appends use up the reserve.
        let _ = self.segment.refill_reserve();
        Ok(())
    }

    pub fn ensure_reserve(&mut self) -> Result<(), FileError> {
        self.segment.refill_reserve()
    }

    /// Frees the reserve of an inactive run. The next append allocates it again.
    pub fn release_reserve(&mut self) -> Result<(), FileError> {
        self.segment.truncate()
    }

    pub fn forget_synced(&mut self) {
        self.unsynced.forget_synced();
    }

    /// Whether a job should run for a snapshot or a trim, even if nothing waits for a sync.
    pub fn is_sync_due(&self) -> bool {
        self.is_snapshot_due
            || self.bytes_since_snapshot() > SNAPSHOT_AFTER_BYTES.max(self.snapshot.size)
    }

    /// Whether enough has been appended to justify a snapshot once the run is quiet.
    pub fn has_long_tail(&self) -> bool {
        self.bytes_since_snapshot() > QUIET_SNAPSHOT_AFTER_BYTES.max(self.snapshot.size / 4)
    }

    fn bytes_since_snapshot(&self) -> u64 {
        self.end().saturating_sub(self.snapshot.offset)
    }

    pub fn request_snapshot(&mut self) {
        self.is_snapshot_due = true;
    }

    /// A job that syncs all appended events. If `state` is given, it must reflect exactly those
    /// events, and the job also saves a snapshot if one is due.
    pub fn sync_job(&mut self, state: Option<&RunState>) -> SyncJob {
        self.job(state.filter(|_| self.is_sync_due()), KEEP_SEGMENTS)
    }

    /// A job that deletes all but the newest `keep_segments` segments. At least one segment stays.
    pub fn trim_to(&mut self, keep_segments: usize) -> Result<SyncJob, FileError> {
        let (state, _) = load::load(&self.run)?;
        Ok(self.job(Some(&state), keep_segments.min(KEEP_SEGMENTS)))
    }

    pub fn trim_before(&mut self, offset: u64) -> Result<SyncJob, FileError> {
        let kept = super::segments(&self.run)?.into_iter().filter(|(start, _)| *start >= offset);
        self.trim_to(kept.count())
    }

    /// Whether readers see appended events. They do not if the segment was deleted or replaced.
    pub fn is_in_place(&self) -> bool {
        self.segment.is_in_place()
    }

    /// Whether readers have a snapshot or the first segment to compute the state from.
    pub fn has_base(&self) -> bool {
        let has_no_snapshot = self.snapshot.size == 0;
        self.dir.join(SNAPSHOT).exists() || has_no_snapshot && SEGMENTS.path(&self.dir, 0).exists()
    }

    /// Recovers after the segment was deleted or replaced, by writing it out again, so that its
    /// events and cursors stay valid. Writing continues past any segment of a restored backup.
    pub fn reopen(&mut self) -> Result<(), FileError> {
        files::create_dir(&self.dir).context("create", &self.dir)?;
        self.segment.write_again()?;
        self.skip_past(self.end().max(load::end(&self.run)?))?;
        // On a full disk the journal must still accept what fits.
        let _ = self.ensure_reserve();
        Ok(())
    }

    /// Saves a snapshot without a sync. `state` must reflect all appended events. If a power cut
    /// loses some of those events, the next writer continues after the snapshot.
    pub fn save_snapshot_now(&mut self, state: &RunState) -> Result<(), FileError> {
        let bytes = snapshot::encode(&self.dir, state, self.end())?;
        self.request_snapshot();
        atomic::write_unsynced(&self.dir.join(SNAPSHOT), &bytes)
    }

    /// For tests.
    pub fn set_segment_size(&mut self, size: u64) {
        self.segment_size = size.max(1);
    }

    fn job(&mut self, state: Option<&RunState>, keep_segments: usize) -> SyncJob {
        let end = self.end();
        let snapshot = state.map(|state| snapshot::encode(&self.dir, state, end));
        if let Some(encoded) = &snapshot {
            // A failed snapshot counts as done, so that a full disk is not retried in a tight loop.
            let size = encoded.as_ref().map_or(json::MAX_SIZE, |bytes| bytes.len() as u64);
            (self.snapshot, self.is_snapshot_due) = (SnapshotInfo { offset: end, size }, false);
        }
        self.unsynced.forget_synced();
        SyncJob {
            dir: self.dir.clone(),
            end,
            snapshot,
            keep_segments,
            unsynced: self.unsynced.to_vec(),
            offsets: Arc::clone(&self.unsynced.offsets),
            progress: Arc::clone(&self.progress),
        }
    }

    /// Continues in a new segment, if the disk has room for one.
    fn rotate(&mut self) {
        if let Ok(next) = self.segment.create_next(&self.dir) {
            // At worst the old reserve stays allocated until that segment is trimmed.
            let _ = std::mem::replace(&mut self.segment, next).truncate();
            self.is_snapshot_due = true;
        }
    }

    /// Continues [`GAP`] bytes past `offset`, so that no offset in between is ever reused.
    fn skip_past(&mut self, offset: u64) -> Result<(), FileError> {
        self.segment.truncate()?;
        self.segment = Segment::open(&self.dir, offset + GAP)?;
        self.is_snapshot_due = true;
        self.segment.sync_name()
    }

    fn repair_tail(&mut self) -> Result<(), FileError> {
        match self.tail {
            Tail::Clean => return Ok(()),
            Tail::Torn => self.segment.truncate()?,
            Tail::Visible => self.skip_past(self.end())?,
        }
        self.tail = Tail::Clean;
        // Truncating freed the reserve.
        let _ = self.segment.refill_reserve();
        Ok(())
    }
}

/// Without this file, the next writer only leaves an unnecessary gap. No sync is needed: any failure
/// that loses the file also starts a new epoch.
fn record_epoch(dir: &Path, epoch: &str) {
    let _ = json::write_unsynced(&dir.join(EPOCH), EPOCH_VERSION, Epoch { epoch: epoch.into() });
}

fn encode(events: &[Event]) -> Result<Vec<u8>, AppendError> {
    let mut lines = Vec::new();
    for event in events {
        let start = lines.len();
        serde_json::to_writer(&mut lines, event).map_err(AppendError::Encode)?;
        lines.push(b'\n');
        let size = lines.len() - start;
        if size > MAX_LINE {
            return Err(AppendError::TooLong { size });
        }
    }
    Ok(lines)
}
