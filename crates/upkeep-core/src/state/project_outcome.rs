//! Decides whether a whole project has ended, for commands such as `up --foreground`.

use super::{Instance, NextAction, RunState};
use crate::{Exit, InstanceId, Kind, Outcome};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProjectOutcome {
    /// The project was taken down, or halted for a shutdown.
    Stopped,
    /// The project was taken down because this `critical` instance failed with this exit status.
    CriticalFailure(InstanceId, Exit),
    /// The project was asked to stop, but these instances could not be stopped.
    Stuck(Vec<InstanceId>),
    /// Everything ended by itself, and nothing will be restarted. Lists the instances that failed.
    Ended(Vec<InstanceId>),
}

impl RunState {
    /// Returns `None` while anything is running or will run, a gate is waiting, or a service that
    /// was stopped by name may be started again.
    pub fn project_outcome(&self) -> Option<ProjectOutcome> {
        if !self.halted && self.upgrades().next().is_some() {
            return None;
        }
        let is_stopped = self.halted || self.nodes.values().all(|node| node.environment.is_none());
        if self.instances().any(|(_, instance)| instance.current.is_some()) {
            let stuck = if is_stopped { self.ids_where(Instance::is_stuck) } else { return None };
            let is_stopping = |instance: &Instance| {
                !instance.is_stuck()
                    && instance.current.as_ref().is_some_and(|current| current.stopping.is_some())
            };
            return (!stuck.is_empty() && self.ids_where(is_stopping).is_empty())
                .then_some(ProjectOutcome::Stuck(stuck));
        }
        if let Some(failed) = &self.stopped_by {
            let exit = self.last_exit(failed).map(|last| last.details.exit).unwrap_or_default();
            return Some(ProjectOutcome::CriticalFailure(failed.clone(), exit));
        }
        if is_stopped {
            return Some(ProjectOutcome::Stopped);
        }
        let will_change = |(id, instance): (&InstanceId, &Instance)| {
            instance.next == NextAction::GiveUp
                || instance.schedule.is_some()
                || instance.is_start_pending() && self.unmet_needs(id).next().is_none()
        };
        let mut services = self.nodes.values().filter(|node| node.definition.kind == Kind::Service);
        let is_paused = !self.inbox.gates.is_empty()
            || services.any(|node| {
                node.environment.is_some()
                    && node.declared_instances().any(|(_, instance)| !instance.wanted)
            });
        let has_failed = |instance: &Instance| {
            let ended_well = instance.is_done() || instance.outcome() == Some(Outcome::Exited);
            instance.wanted && (instance.is_start_pending() || !ended_well)
        };
        (!is_paused && !self.instances().any(will_change))
            .then(|| ProjectOutcome::Ended(self.ids_where(has_failed)))
    }
}
