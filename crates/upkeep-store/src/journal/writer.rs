//! Adding events to a journal, without waiting for the disk.

mod restore;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use upkeep_core::{Event, RunState};

use super::segment::Segment;
use super::snapshot::{self, SnapshotInfo};
use super::sync::{SyncJob, SyncProgress};
use super::unsynced::{Lines, Unsynced};
use super::{GAP, KEEP_SEGMENTS, MAX_LINE, SEGMENT_SIZE, SEGMENTS, load};
use crate::error::{FileError, IoContext};
use crate::home::RunDir;
use crate::{atomic, files, json};

/// A shorter tail than this is folded too quickly to be worth a snapshot.
const MIN_TAIL: u64 = 64 * 1024;
/// The same for a run that has gone quiet, whose readers would fold that tail again and again.
const MIN_QUIET_TAIL: u64 = 16 * 1024;
const EPOCH_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Epoch {
    v: u32,
    epoch: String,
}

/// Why events were not recorded. None of them was.
#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    /// One is longer than a reader would accept.
    #[error("an event of {size} bytes is too large to record; the limit is {MAX_LINE}")]
    TooLong {
        /// Its size as a line.
        size: usize,
    },
    /// One has no form in JSON.
    #[error("an event cannot be written as JSON: {0}")]
    Encode(serde_json::Error),
    /// So much has been written since the last sync that worked that no more can be kept in memory.
    #[error("the journal cannot be synced to its disk")]
    Unsynced,
    /// The OS refused.
    #[error(transparent)]
    File(#[from] FileError),
}

/// What a failed write left after the last event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tail {
    Clean,
    /// Part of a line, which readers ignore.
    Torn,
    /// Whole lines, which a reader may have taken for events.
    Visible,
}

/// The only writer of one journal. The daemon's lock is what makes it so.
#[derive(Debug)]
pub struct Writer {
    run: RunDir,
    dir: PathBuf,
    segment: Segment,
    tail: Tail,
    segment_size: u64,
    /// The last snapshot that was handed to a job.
    snapshot: SnapshotInfo,
    /// There may be a segment to trim, or a snapshot is owed, as after a gap.
    is_snapshot_due: bool,
    unsynced: Unsynced,
    progress: Arc<Mutex<SyncProgress>>,
}

impl Writer {
    /// Opens or makes the journal of `run`, and folds it.
    ///
    /// `epoch` is anything that changes whenever unsynced writes may have been lost, such as the
    /// boot id.
    pub fn open(run: &RunDir, epoch: &str) -> Result<(Self, RunState), FileError> {
        let dir = run.journal();
        files::create_dir_synced(&dir).context("create", &dir)?;
        atomic::remove_temp_files(&dir);
        let starts = SEGMENTS.list(&dir).context("list", &dir)?;
        let segment = Segment::open(&dir, starts.last().copied().unwrap_or(0))?;
        let load::Folded { state, base, .. } = load::fold(run)?;

        let synced = base.offset.min(segment.end());
        // The last writer may have ended with a failed sync, of which this one would not be told.
        let (mut unsynced, doubt_until) = (Unsynced::default(), segment.end());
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
            progress: Arc::new(Mutex::new(SyncProgress {
                synced,
                saved: 0,
                rewrite_until: doubt_until,
            })),
        };
        let same_epoch = is_epoch(&writer.dir, epoch);
        if base.offset > writer.end() || !(same_epoch || starts.is_empty()) {
            writer.skip_past(base.offset.max(writer.end()))?;
        } else if starts.is_empty() {
            // Were it lost, the next writer would take the journal for new and start at 0 again.
            writer.segment.sync_name()?;
        }
        // On a full disk the run must still open, so that it can be stopped.
        let _ = writer.ensure_reserve();
        if !same_epoch {
            // Without the record, the next writer leaves a gap that it need not have.
            let _ = record_epoch(&writer.dir, epoch);
        }
        Ok((writer, state))
    }

    /// The offset just past the last event.
    pub fn end(&self) -> u64 {
        self.segment.end()
    }

    /// Adds `events` in one write. Readers see them at once; a [`SyncJob`] makes them durable.
    pub fn append(&mut self, events: &[Event]) -> Result<(), AppendError> {
        let lines = encode(events)?;
        self.unsynced.forget_synced();
        if self.unsynced.is_full() {
            return Err(AppendError::Unsynced);
        }
        self.repair_tail()?;
        if self.segment.len() >= self.segment_size {
            self.rotate();
        }
        // Refusing now is better than writing some of the lines and taking them back.
        self.segment.reserve(lines.len() as u64)?;
        let (segment, offset) = (self.segment.start(), self.end());
        self.unsynced.begin_append(offset + lines.len() as u64);
        if let Err(error) = self.segment.write(&lines) {
            let written = self.segment.excess_bytes().unwrap_or(u64::MAX);
            let seen = memchr::memchr(b'\n', &lines).is_some_and(|at| written > at as u64);
            self.tail = if seen { Tail::Visible } else { Tail::Torn };
            // If this fails too, the next append tries again before it writes.
            let _ = self.repair_tail();
            return Err(error.into());
        }
        self.unsynced.push(Lines { segment, offset, bytes: lines.into() });
        // Living off the reserve is what it is for.
        let _ = self.segment.top_up();
        Ok(())
    }

    /// Makes the reserve whole, or says why it cannot be.
    pub fn ensure_reserve(&mut self) -> Result<(), FileError> {
        self.segment.top_up()
    }

    /// Gives the reserve back, for a run at rest. The next append takes it again.
    pub fn release_reserve(&mut self) -> Result<(), FileError> {
        self.segment.truncate()
    }

    /// Frees the copies of the lines that a job has synced.
    pub fn forget_synced(&mut self) {
        self.unsynced.forget_synced();
    }

    /// Whether a snapshot or a trim makes a job worth running, though nobody waits for a sync.
    pub fn is_sync_due(&self) -> bool {
        self.is_snapshot_due || self.tail_size() > MIN_TAIL.max(self.snapshot.size)
    }

    /// Whether a snapshot would be worth its cost, were no more events to come for a while.
    pub fn has_long_tail(&self) -> bool {
        self.tail_size() > MIN_QUIET_TAIL.max(self.snapshot.size / 4)
    }

    fn tail_size(&self) -> u64 {
        self.end().saturating_sub(self.snapshot.offset)
    }

    /// Has the next job save a snapshot, however short the tail.
    pub fn request_snapshot(&mut self) {
        self.is_snapshot_due = true;
    }

    /// A job that syncs all that has been appended. Given the fold of exactly that, it also saves
    /// a snapshot if one is due.
    pub fn sync_job(&mut self, state: Option<&RunState>) -> SyncJob {
        self.job(state.filter(|_| self.is_sync_due()), KEEP_SEGMENTS)
    }

    /// A job that deletes all but the newest `keep` segments, leaving at least one.
    pub fn trim_to(&mut self, keep: usize) -> Result<SyncJob, FileError> {
        let (state, _) = load::load(&self.run)?;
        Ok(self.job(Some(&state), keep.min(KEEP_SEGMENTS)))
    }

    /// As [`Self::trim_to`], keeping the segments that start at `offset` or later.
    pub fn trim_before(&mut self, offset: u64) -> Result<SyncJob, FileError> {
        let kept = super::segments(&self.run)?.into_iter().filter(|(start, _)| *start >= offset);
        self.trim_to(kept.count())
    }

    /// Closes segments at `size` instead of [`SEGMENT_SIZE`].
    pub fn set_segment_size(&mut self, size: u64) {
        self.segment_size = size.max(1);
    }

    fn job(&mut self, state: Option<&RunState>, keep: usize) -> SyncJob {
        let end = self.end();
        let snapshot = state.map(|state| snapshot::encode(&self.dir, state, end));
        if let Some(encoded) = &snapshot {
            // Counted as done even if it fails, so that a full disk is not tried in a tight loop.
            let size = encoded.as_ref().map_or(json::MAX_SIZE, |bytes| bytes.len() as u64);
            (self.snapshot, self.is_snapshot_due) = (SnapshotInfo { offset: end, size }, false);
        }
        self.unsynced.forget_synced();
        SyncJob {
            dir: self.dir.clone(),
            end,
            snapshot,
            keep,
            unsynced: self.unsynced.to_vec(),
            marks: Arc::clone(&self.unsynced.offsets),
            progress: Arc::clone(&self.progress),
        }
    }

    /// Goes on in a new segment if the disk has room for one, and otherwise stays.
    fn rotate(&mut self) {
        if let Ok(next) = self.segment.create_next(&self.dir) {
            // At worst the old reserve is held until that segment is trimmed.
            let _ = std::mem::replace(&mut self.segment, next).truncate();
            self.is_snapshot_due = true;
        }
    }

    /// Goes on a gap's width past `offset`, so that no offset in between is ever used again.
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
        // Cutting gave up the reserve; take back what can be had.
        let _ = self.segment.top_up();
        Ok(())
    }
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

fn epoch_path(dir: &Path) -> PathBuf {
    dir.join("epoch.json")
}

fn is_epoch(dir: &Path, epoch: &str) -> bool {
    json::read(&epoch_path(dir), EPOCH_VERSION).is_ok_and(|last: Epoch| last.epoch == epoch)
}

/// Needs no sync: whatever could lose it starts a new epoch anyway.
fn record_epoch(dir: &Path, epoch: &str) -> Result<(), FileError> {
    let (path, record) = (epoch_path(dir), Epoch { v: EPOCH_VERSION, epoch: epoch.to_owned() });
    atomic::write_unsynced(&path, &json::encode(&path, &record)?)
}
