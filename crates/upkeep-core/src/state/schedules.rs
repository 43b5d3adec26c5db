//! What the events of a scheduled task change, and how a task's runs have gone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ExitRecord, Instance, NextAction, RunState, ScheduleState};
use crate::{Exit, InstanceId, Outcome, Timestamp};

/// How a task's last process ended, and when one last succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LastRun {
    /// How its last process ended.
    #[serde(flatten)]
    pub exit: Exit,
    /// How long that took.
    pub duration_ms: u64,
    /// When it last succeeded, which may have been in an earlier run.
    pub succeeded_at: Option<Timestamp>,
}

impl LastRun {
    /// `None` for a task that was settled with no process.
    fn of(ending: &ExitRecord, earlier: Option<Self>) -> Option<Self> {
        let ExitRecord { outcome, at, details: end, .. } = ending;
        let succeeded_at = match outcome {
            Outcome::Done => Some(*at),
            _ => earlier.and_then(|it| it.succeeded_at),
        };
        let (exit, duration_ms) = (end.exit, end.uptime_ms);
        (end.incarnation > 0).then_some(Self { exit, duration_ms, succeeded_at })
    }
}

impl Instance {
    /// How a task's runs have gone. A snapshot of an earlier release has only the last end.
    pub fn last_run(&self) -> Option<LastRun> {
        self.result.or_else(|| LastRun::of(self.last.as_ref()?, None))
    }

    pub(super) fn record_result(&mut self, ending: &ExitRecord) {
        let earlier = self.last_run();
        self.result = LastRun::of(ending, earlier).or(earlier);
    }

    /// Ends what is under way, and keeps a schedule.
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
            if let Some(timetable) = &mut task.schedule {
                (timetable.next, timetable.computed_at) = (Some(next), at);
                change(timetable);
            }
        });
    }
}
