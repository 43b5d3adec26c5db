//! Whether a project is over, for a command that lasts as long as it does.

use super::{Instance, NextAction, RunState};
use crate::{Exit, InstanceId, Kind, Outcome};

/// How a project came to an end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProjectOutcome {
    /// It was taken down, or halted for a shutdown.
    Stopped,
    /// It was taken down for the failure of this instance, which ended so.
    CriticalFailure(InstanceId, Exit),
    /// It was to stop, and these instances could not be ended.
    Stuck(Vec<InstanceId>),
    /// All of it has ended by itself, and nothing will be restarted. These instances failed.
    Ended(Vec<InstanceId>),
}

impl RunState {
    /// `None` while anything runs or will, or while a gate may yet be opened or a service that
    /// was stopped by name be started again.
    pub fn project_outcome(&self) -> Option<ProjectOutcome> {
        let those = |is_it: fn(&Instance) -> bool| -> Vec<InstanceId> {
            self.instances().filter(|(_, it)| is_it(it)).map(|(id, _)| id.clone()).collect()
        };
        if !self.halted && self.upgrades().next().is_some() {
            return None;
        }
        let is_stopped = self.halted || self.nodes.values().all(|it| it.environment.is_none());
        if self.instances().any(|(_, it)| it.current.is_some()) {
            let stuck = if is_stopped { those(Instance::is_stuck) } else { return None };
            let is_stopping = |it: &Instance| {
                !it.is_stuck() && it.current.as_ref().is_some_and(|it| it.stopping.is_some())
            };
            return (!stuck.is_empty() && those(is_stopping).is_empty())
                .then_some(ProjectOutcome::Stuck(stuck));
        }
        if let Some(culprit) = &self.stopped_by {
            let last = self.instance(culprit).and_then(|instance| instance.last.as_ref());
            return Some(ProjectOutcome::CriticalFailure(
                culprit.clone(),
                last.map(|it| it.details.exit).unwrap_or_default(),
            ));
        }
        if is_stopped {
            return Some(ProjectOutcome::Stopped);
        }
        let will_move = |(id, it): (&InstanceId, &Instance)| {
            it.next == NextAction::GiveUp
                || it.schedule.is_some()
                || it.is_start_pending() && self.unmet_needs(id).next().is_none()
        };
        let mut services = self.nodes.values().filter(|it| it.definition.kind == Kind::Service);
        let is_paused = !self.inbox.gates.is_empty()
            || services.any(|it| {
                it.environment.is_some() && it.declared_instances().any(|(_, it)| !it.wanted)
            });
        let has_failed = |it: &Instance| {
            let ended_well = it.is_done() || it.outcome() == Some(Outcome::Exited);
            it.wanted && (it.is_start_pending() || !ended_well)
        };
        (!is_paused && !self.instances().any(will_move))
            .then(|| ProjectOutcome::Ended(those(has_failed)))
    }
}
