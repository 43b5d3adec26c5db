//! Commands. Each checks everything first, and then only records what is wanted from now on;
//! [`Run::advance`] does the rest.

mod adopt;
mod file_changes;
mod mcp;
mod restore;

use upkeep_core::{ChangeSet, EventData, FileId, InstanceId, NodeName, UnknownNode};

pub use self::{adopt::Adoption, file_changes::FileChange};
use crate::{Now, Run, lifecycle::Lifecycle, needs, plan};

/// The instances whose fate tells how a command went.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Targets {
    /// Those that should come up.
    pub starting: Vec<InstanceId>,
    /// Those that should go.
    pub stopping: Vec<InstanceId>,
    /// What the command does.
    pub planned: ChangeSet,
}

/// Why a command changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// No instance goes by that name.
    #[error(transparent)]
    Unknown(#[from] UnknownNode),
    /// An ad-hoc service would take the name of a declared node.
    #[error(
        "`{0}` is declared in the config\nhelp: choose another name, or start it with no command"
    )]
    Declared(NodeName),
    /// An ad-hoc service would take the name of another that runs.
    #[error(
        "`{0}` already runs with other settings\nhelp: `upkeep stop {0}` first, or choose another name"
    )]
    NameTaken(NodeName),
    /// `run` was given a service.
    #[error("`{0}` is a service, and only tasks and gates can be run\nhelp: `upkeep start {0}`")]
    NotATask(NodeName),
    /// A command for task runs was aimed at a standing run.
    #[error("this is a project's standing run, and not a task run\nhelp: `upkeep down` stops it")]
    NotATaskRun,
    /// A command for standing runs was aimed at a task run.
    #[error("this is a task run\nhelp: `upkeep edit` retries, cancels and requeues its nodes")]
    NotAStandingRun,
    /// Any other reason, in words.
    #[error("{0}")]
    Other(String),
}

impl Run {
    /// Stops the named instances, and nothing that needs them.
    pub fn stop(&mut self, now: Now, names: &[InstanceId]) -> Result<Targets, CommandError> {
        self.plan_and_apply(now, plan::Request::Stop(names))
    }

    /// Stops the present run of scheduled tasks, and keeps their schedules.
    pub fn stop_this_run(
        &mut self,
        now: Now,
        names: &[InstanceId],
    ) -> Result<Targets, CommandError> {
        self.plan_and_apply(now, plan::Request::StopThisRun(names))
    }

    /// Stops everything, and forgets the inherited environments. A task run is cancelled.
    pub fn down(&mut self, now: Now) -> Targets {
        self.plan_and_apply(now, plan::Request::Down).unwrap_or_default()
    }

    /// Stops everything in order, and leaves it wanted.
    pub fn halt(&mut self, now: Now) -> Targets {
        if self.state().is_active() && !self.state().halted {
            self.ledger.record(now, None, EventData::HaltRequested {});
        }
        self.conclude(now, Targets { stopping: self.live(), ..Targets::default() })
    }

    /// Ends the grace of whatever is stopping.
    pub fn force_stop(&mut self, now: Now) -> Targets {
        let stopping = self.live();
        stopping.iter().for_each(|id| self.drive(now, id, Lifecycle::hurry));
        Targets { stopping, ..Targets::default() }
    }

    /// Records that a command has sent a signal to an instance's program.
    pub fn record_signal(&mut self, now: Now, id: &InstanceId, name: String) {
        self.ledger.record(now, Some(id), EventData::SignalSent { name });
    }

    /// Starts again what a halt stopped.
    pub fn resume(&mut self, now: Now) {
        if self.state().halted {
            self.ledger.record(now, None, EventData::HaltLifted {});
            self.mark_all_dirty();
        }
    }

    /// Drops those of the instances' nodes that are ad hoc and have been stopped.
    pub fn prune_nodes(&mut self, now: Now, ids: &[InstanceId]) {
        let state = self.state();
        let spent = ids.iter().filter(|id| state.instance(id).is_some() && state.is_prunable(id));
        let removed: Vec<NodeName> = spent.map(|id| id.node().clone()).collect();
        if let Some(project) = state.project.clone().filter(|_| !removed.is_empty()) {
            let fact =
                EventData::PlanApplied { project, nodes: Vec::new(), removed, in_place: [].into() };
            self.ledger.record(now, None, fact);
            self.mark_all_dirty();
        }
        let state = self.state();
        let is_pruned = |id: &&InstanceId| {
            state.stopped_services.contains_key(id.node()) && !state.nodes.contains_key(id.node())
        };
        let nodes = Vec::from_iter(ids.iter().filter(is_pruned).map(|id| id.node().clone()));
        if !nodes.is_empty() {
            self.ledger.record(now, None, EventData::NodesPruned { nodes });
        }
    }

    /// Takes the project down for the failure of a critical instance.
    pub(crate) fn take_down(&mut self, now: Now, critical: &InstanceId) {
        if let Some(fact) = plan::down_fact(self.state(), Some(critical.clone())) {
            self.ledger.record(now, None, fact);
        }
        self.conclude(now, Targets { stopping: self.live(), ..Targets::default() });
    }

    /// Wants all that these instances need, as far as that changes anything.
    pub(crate) fn want_needs(&mut self, now: Now, of: &[InstanceId], environment: Option<FileId>) {
        let nodes = needs::missing_needs(self.state(), of);
        if !nodes.is_empty() {
            let fact = EventData::StartRequested { nodes, replace: Vec::new(), environment };
            self.ledger.record(now, None, fact);
        }
    }

    pub(crate) fn live(&self) -> Vec<InstanceId> {
        let live = self.state().instances().filter(|(_, instance)| instance.current.is_some());
        live.map(|(id, _)| id.clone()).collect()
    }

    /// The last step of each command. One that is aimed at a stuck process tries it again.
    pub(crate) fn conclude(&mut self, now: Now, targets: Targets) -> Targets {
        for id in targets.stopping.iter().chain(&targets.starting) {
            if self.state().instance(id).is_some_and(|instance| instance.is_stuck()) {
                self.drive(now, id, Lifecycle::retry_stop);
            }
        }
        self.mark_all_dirty();
        targets
    }
}
