//! A finished task run that is too old to be shown. Its folder is not watched, nor its state kept.

use std::time::SystemTime;

use upkeep_core::Timestamp;
use upkeep_os::fs::{FileIdentity, MetadataExt};
use upkeep_store::{RunDir, journal};

#[derive(Debug)]
pub(super) struct HiddenRun {
    pub ended: Timestamp,
    /// The inode and modification time of the run's folder, which the daemon touches at each edit.
    stamp: (FileIdentity, SystemTime),
}

impl HiddenRun {
    /// `None` unless the run is a task run that has ended.
    pub fn read(dir: &RunDir) -> Option<Self> {
        // Taken first, so that an edit during the read leaves the stamp outdated.
        let stamp = stamp(dir).filter(|_| !dir.project().exists())?;
        Some(Self { ended: journal::load(dir).ok()?.0.task_run?.ended?, stamp })
    }

    /// Whether the run has been neither edited nor replaced by another run with the same name.
    pub fn is_current(&self, dir: &RunDir) -> bool {
        stamp(dir) == Some(self.stamp)
    }
}

fn stamp(dir: &RunDir) -> Option<(FileIdentity, SystemTime)> {
    let metadata = dir.path().metadata().ok()?;
    Some((metadata.identity(), metadata.modified().ok()?))
}
