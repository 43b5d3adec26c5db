//! How events change the state of a task with a cron schedule, and the summary of its last run.

use super::{ExitRecord, Instance, NextAction, RunState, ScheduleState};
use crate::{InstanceId, LastRun, Outcome, Timestamp};

impl LastRun {
    /// Returns `None` if the task reached its outcome without a process.
    fn of(exit_record: &ExitRecord, earlier: Option<Self>) -> Option<Self> {
        let ExitRecord { outcome, at, details, .. } = exit_record;
        let succeeded_at = match outcome {
            Outcome::Done => Some(*at),
            _ => earlier.and_then(|earlier| earlier.succeeded_at),
        };
        let (exit, duration_ms) = (details.exit, details.uptime_ms);
        details.had_process().then_some(Self { exit, duration_ms, succeeded_at })
    }
}

impl Instance {
    /// Falls back to `last` for snapshots from older releases, which have no `result`.
    pub fn last_run(&self) -> Option<LastRun> {
        self.result.or_else(|| LastRun::of(self.last.as_ref()?, None))
    }

    pub(super) fn record_result(&mut self, exit_record: &ExitRecord) {
        let earlier = self.last_run();
        self.result = LastRun::of(exit_record, earlier).or(earlier);
    }

    /// Cancels the task's current run, but keeps its schedule.
    pub(super) fn stop_this_run(&mut self) {
        match &mut self.current {
            _ if self.schedule.is_none() => self.mark_unwanted(),
            Some(current) => (current.is_cancelled, self.next) = (true, NextAction::Nothing),
            None => self.force_outcome(Outcome::Cancelled, None),
        }
    }
}

impl RunState {
    pub(super) fn set_next_time(
        &mut self,
        id: &InstanceId,
        next: Timestamp,
        at: Timestamp,
        change: impl FnOnce(&mut ScheduleState),
    ) {
        self.update_instance(id, |task| {
            if let Some(schedule) = &mut task.schedule {
                (schedule.next, schedule.computed_at) = (Some(next), at);
                change(schedule);
            }
        });
    }
}
