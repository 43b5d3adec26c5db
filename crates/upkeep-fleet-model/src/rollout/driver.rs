//! Whether a rollout has a *driver*, the process that advances it.
//!
//! A driver puts the time into each revision of the record, and writes one now and then even if
//! nothing has happened. So any reader can tell when the driver, or its machine, is gone.

use std::time::Duration;

use upkeep_core::Timestamp;

use super::{Rollout, RolloutProgress, RolloutState, Stage};
use crate::roster::{Roster, silence_limit};

/// How long a driver that has failed may take to be run again, and to write the record.
const RESTART_TIME: Duration = Duration::from_secs(10);

impl Rollout {
    /// The record as a driver writes it at `now`, by the clock of NATS.
    pub fn driven(self, now: Timestamp) -> Self {
        Self { driven_at: now, ..self }
    }

    /// Like [`Self::progress`], but a rollout that has lost its driver is paused.
    pub fn progress_at(&self, roster: &Roster) -> RolloutProgress {
        let progress = self.progress();
        if !self.is_undriven_for(silence_limit(roster.heartbeat) * 2 + RESTART_TIME, roster) {
            return progress;
        }
        let detail = format!(
            "no machine has driven it since {}; `upkeep fleet resume {}` goes on from any \
             operator's machine",
            self.driven_at,
            self.project()
        );
        RolloutProgress { state: RolloutState::Paused, detail, ..progress }
    }

    /// Whether a driver with nothing else to write must show that it is still there.
    pub(super) fn is_due_for_write(&self, roster: &Roster) -> bool {
        self.is_undriven_for(silence_limit(roster.heartbeat), roster)
    }

    /// A rollout that awaits approval needs no driver, since the command that ends the wait starts one.
    fn is_undriven_for(&self, limit: Duration, roster: &Roster) -> bool {
        let needs_driver = !matches!(self.stage, Stage::AwaitingApproval | Stage::Finished);
        // A driver writes nothing while the hosts report again after a loss of storage.
        needs_driver && roster.now.since(self.driven_at.max(roster.created_at)) > limit
    }
}
