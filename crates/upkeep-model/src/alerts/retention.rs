//! When the side files and temporary alerts that a run no longer needs may be dropped.
//!
//! An undelivered alert may quote a secret that is only in such a file, and must mask the secret.
//! So deletion waits for deliveries, but not for a failing delivery, which may never succeed.

use upkeep_core::alert::SavedAlerts;
use upkeep_core::{EventData, FileId, RunState};

use super::dispatcher::AlertDispatcher;

/// How to delete the side files that are out of use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cleanup {
    /// Every alert has caught up, so nothing of the files is kept.
    Everything,
    /// An alert is failing, so digests of the files' secrets are kept for masking.
    KeepDigests {
        /// The alerts of a finished task run, which keep only the variables that they name.
        finished_alerts: Option<FileId>,
    },
}

impl AlertDispatcher {
    /// Returns `None` while a delivery that is likely to succeed is in progress.
    pub fn cleanup(&self, state: &RunState) -> Option<Cleanup> {
        if !self.has_work() {
            return Some(Cleanup::Everything);
        }
        let is_finished = state.alerts.saved.is_some() && state.borrowers.is_empty();
        let finished_alerts = state.alerts.file.filter(|_| is_finished);
        self.is_failing().then_some(Cleanup::KeepDigests { finished_alerts })
    }
}

/// The event that puts back the alerts that a task run replaced, once the task run's own alerts
/// have nothing left to deliver. Those hold the caller's environment, which must not outlive the
/// task run.
pub(crate) fn restoration(state: &RunState, dispatcher: &AlertDispatcher) -> Option<EventData> {
    let SavedAlerts { alerts, file } = state.alerts.saved.as_ref()?;
    // With no alerts to put back, a service that is still running would be left without any.
    let is_over = if file.is_some() { state.borrowers.is_empty() } else { state.is_down() };
    let event =
        || EventData::AlertsApplied { alerts: alerts.clone(), file: *file, temporary: false };
    (is_over && !dispatcher.has_work()).then(event)
}
