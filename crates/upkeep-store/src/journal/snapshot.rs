//! A run's state as of some offset, saved so that nobody need fold all that came before.
//!
//! The snapshot is a cache, replaced as the journal grows. The checkpoint is a second copy, made
//! just before each trim, that stands in for the trimmed events if the snapshot is of no use.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use upkeep_core::RunState;

use crate::error::FileError;
use crate::files::NumberedFiles;
use crate::json;

/// Raise it when the same events come to fold to a different state.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    v: u32,
    offset: u64,
    state: S,
}

/// How far a snapshot reaches, and what it cost.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SnapshotInfo {
    pub(super) offset: u64,
    pub(super) size: u64,
}

pub(super) fn snapshot_path(dir: &Path) -> PathBuf {
    dir.join("snapshot.json")
}

pub(super) fn checkpoint_path(dir: &Path) -> PathBuf {
    dir.join("checkpoint.json")
}

pub(super) fn encode(dir: &Path, state: &RunState, offset: u64) -> Result<Vec<u8>, FileError> {
    json::encode(&snapshot_path(dir), &Stored { v: VERSION, offset, state })
}

/// The best state to fold onto, in a journal whose oldest segment starts at `oldest`.
pub(super) fn best(dir: &Path, oldest: u64) -> Option<(RunState, SnapshotInfo)> {
    let snapshot = read(&snapshot_path(dir), |v| v == VERSION);
    if snapshot.as_ref().is_some_and(|(_, mark)| mark.offset >= oldest) {
        return snapshot;
    }
    // What was trimmed cannot be folded again, so any version is better than none.
    let checkpoint = read(&checkpoint_path(dir), |_| true);
    snapshot.into_iter().chain(checkpoint).max_by_key(|(_, mark)| mark.offset)
}

fn read(path: &Path, accept: fn(u32) -> bool) -> Option<(RunState, SnapshotInfo)> {
    let bytes = json::read_bytes(path).ok()?;
    let Stored { v, offset, state } = json::decode(path, &bytes).ok()?;
    (accept(v) && offset <= NumberedFiles::MAX)
        .then_some((state, SnapshotInfo { offset, size: bytes.len() as u64 }))
}
