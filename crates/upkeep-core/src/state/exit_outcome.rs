//! What sort of end a process had. The model records this, and a client that finds an end which no
//! daemon has recorded yet shows the same.

use std::time::Duration;

use super::{RunState, ServiceCondition};
use crate::{Exit, InstanceId, Kind, Outcome, Readiness, StopReason};

impl RunState {
    /// The outcome of an instance's incarnation, if its main process ended with `exit`. One that
    /// could not be launched has no known exit.
    pub fn outcome_of(&self, id: &InstanceId, exit: Exit) -> Option<Outcome> {
        let (current, definition) = (self.current(id)?, self.definition(id)?);
        if definition.kind == Kind::Task {
            return Some(match current.stopping {
                Some(StopReason::Timeout | StopReason::StartTimeout) => Outcome::Failed,
                Some(_) => Outcome::Cancelled,
                None if exit.is_success() => Outcome::Done,
                None => Outcome::Failed,
            });
        }
        let policy = &definition.policy;
        // With no wait asked for, an exit with 0 shows that it ran, however soon it comes.
        let needs_no_wait =
            (definition.kind, policy.ready) == (Kind::Service, Readiness::After(Duration::ZERO));
        let was_ready =
            current.condition != ServiceCondition::Starting || needs_no_wait && exit.is_success();
        Some(match current.stopping {
            Some(StopReason::StartTimeout) => Outcome::Failed,
            // An end that upkeep asked for is never a crash, however the process took it.
            Some(_) => Outcome::Stopped,
            // It has done its work, and the next connection brings it back. Only a new version must
            // become ready first.
            None if exit.is_success()
                && policy.can_be_dormant()
                && (was_ready || !self.is_managed_by_upgrade(id)) =>
            {
                Outcome::Stopped
            }
            None if !was_ready => Outcome::Failed,
            None if exit.is_success() => Outcome::Exited,
            None => Outcome::Crashed,
        })
    }
}
