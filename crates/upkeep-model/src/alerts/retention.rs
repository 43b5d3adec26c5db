//! When the side files that a run no longer needs may be deleted.
//!
//! An undelivered alert may quote a secret that is only in such a file, and must mask it. So
//! deletion waits for deliveries, but not for one that is failing, which may never succeed.

use upkeep_core::{FileId, RunState};

use super::AlertDispatcher;

/// How to delete the side files that are out of use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cleanup {
    /// Every alert has caught up, so nothing of them is kept.
    Everything,
    /// An alert is failing, so digests of their secrets are kept for masking.
    KeepDigests {
        /// The alerts of a task run that is over, which keep only the variables that they name.
        finished_alerts: Option<FileId>,
    },
}

impl AlertDispatcher {
    /// `None` while a delivery that can be expected to succeed is under way.
    pub fn cleanup(&self, state: &RunState) -> Option<Cleanup> {
        if !self.has_work() {
            return Some(Cleanup::Everything);
        }
        let is_finished = state.alerts.saved.is_some() && state.borrowers.is_empty();
        let finished_alerts = state.alerts.file.filter(|_| is_finished);
        self.is_failing().then_some(Cleanup::KeepDigests { finished_alerts })
    }
}
