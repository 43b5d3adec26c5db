//! The stored record of a task's latest attempt, in a folder of the home for each task.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use upkeep_core::NodeName;
use upkeep_os::lock::Lock;
use upkeep_store::{FileError, Home, IoContext, atomic, files, json};

use crate::Digest;
use crate::fingerprint::Fingerprint;

const VERSION: u32 = 1;
const RECORD_FILE: &str = "result.json";
const LOCK_FILE: &str = "lock";
const MARK_FILE: &str = "mark";

/// How long a record outlasts its last use, as when its project has been deleted.
const MAX_UNUSED: Duration = Duration::from_secs(90 * 24 * 60 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub attempt: Digest,
    /// Covers the task's settings, and the versions of its needs.
    pub key: Digest,
    /// When the attempt began, since 1970.
    pub began_at: Duration,
    pub inputs: Fingerprint,
    /// `None` unless the attempt has succeeded.
    pub outputs: Option<Fingerprint>,
    /// Whether the user has typed Ctrl-C to the attempt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// Whether the run that holds the project's services has made this result, or has used it.
    pub is_for_services: bool,
}

/// The folder in which the cache keeps what it knows of one task.
#[derive(Clone)]
pub struct RecordDir(PathBuf);

impl RecordDir {
    pub fn of(home: &Home, project_key: &str, task: &NodeName) -> Self {
        Self(home.cache_dir().join(String::from(Digest::of(&(project_key, task.as_str())))))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Creates the folder, waits for its other writers, and marks it as used.
    pub(super) fn lock(&self) -> Result<Lock, FileError> {
        files::create_dir_synced(&self.0).context("create", &self.0)?;
        let path = self.0.join(LOCK_FILE);
        let lock = Lock::acquire(&path).context("lock", &path)?;
        atomic::remove_temp_files(&self.0);
        // At worst the record is removed early.
        let _ = fs::File::open(&self.0).and_then(|folder| folder.set_modified(SystemTime::now()));
        Ok(lock)
    }

    /// For a task without `inputs`: a value that stays the same until the task next runs. If the task
    /// has run since the last call, `fresh` becomes that value.
    pub(super) fn mark(&self, fresh: Digest) -> Result<Digest, FileError> {
        let (_lock, path) = (self.lock()?, self.0.join(MARK_FILE));
        match fs::read(&path).ok().and_then(|bytes| bytes.try_into().ok()) {
            Some(bytes) => Ok(Digest(bytes)),
            None => atomic::write_unsynced(&path, &fresh.0).map(|()| fresh),
        }
    }

    /// Forgets the task's earlier runs, because it is about to run without the cache.
    pub fn forget(&self) -> Result<(), FileError> {
        let paths = [MARK_FILE, RECORD_FILE].map(|name| self.0.join(name));
        paths.iter().filter(|file| file.exists()).try_for_each(|file| files::remove_synced(file))
    }

    /// Keeps the current attempt from counting as a success. A program that catches Ctrl-C may exit
    /// with 0 although it has done only half of its work.
    pub fn note_interruption(&self) -> Result<(), FileError> {
        let _lock = self.lock()?;
        let Some(record) = self.read() else { return Ok(()) };
        self.write(&Record { is_interrupted: true, outputs: None, ..record })
    }

    /// A record that is damaged, or of another version, is no record.
    pub(super) fn read(&self) -> Option<Record> {
        json::read(&self.0.join(RECORD_FILE), VERSION).ok()
    }

    /// Not synced, because losing a record only makes the task run again.
    pub(super) fn write(&self, record: &Record) -> Result<(), FileError> {
        json::write_unsynced(&self.0.join(RECORD_FILE), VERSION, record)
    }

    /// Synced, because a success must not come back after a power cut once the task has run again.
    pub(super) fn remove(&self) -> Result<(), FileError> {
        files::remove_synced(&self.0.join(RECORD_FILE))
    }
}

/// Deletes the records that no task has used for a long time. One that stays only wastes space.
pub fn remove_unused_results(home: &Home) {
    for entry in fs::read_dir(home.cache_dir()).into_iter().flatten().flatten() {
        let used_at = entry.metadata().and_then(|metadata| metadata.modified());
        if used_at.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_UNUSED)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
