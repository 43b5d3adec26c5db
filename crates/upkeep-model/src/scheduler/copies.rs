//! One copy of a scheduled task at a time, across all the runs of a project.
//!
//! A scheduled task is running while it has a process, or a task that it waits for has one. The
//! daemon tells each run which are running in the others. A run waits only for processes, and never
//! for another run that waits, so there is no deadlock.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    DependencyGraph, EventData, Instance, InstanceId, NodeName, NodeState, RunId, RunState,
};

use crate::{Now, Run};

/// A scheduled task that is running in another run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunningCopy {
    /// That run.
    pub run: RunId,
    /// False while only the journal says so, and the keepers have yet to answer a new daemon.
    pub is_confirmed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Copies {
    /// Each scheduled task of this run, with itself and the tasks that it needs.
    members: BTreeMap<NodeName, BTreeSet<NodeName>>,
    elsewhere: BTreeMap<NodeName, RunningCopy>,
}

impl Copies {
    pub fn update(&mut self, state: &RunState) {
        let is_task = |node: &NodeState| node.definition.kind.settles();
        let members = |task: &NodeState| {
            let needs = DependencyGraph::walk_needs(state, &task.definition.needs, is_task);
            let all = needs.filter(|it| is_task(it)).chain([task]);
            all.map(|node| node.definition.name.clone()).collect()
        };
        let scheduled = state.nodes.iter().filter(|(_, it)| it.definition.schedule.is_some());
        self.members = scheduled.map(|(name, task)| (name.clone(), members(task))).collect();
    }

    pub fn elsewhere(&self, task: &NodeName) -> Option<&RunningCopy> {
        self.elsewhere.get(task)
    }
}

impl Run {
    /// The scheduled tasks that are running in this run.
    pub fn running_scheduled_tasks(&self) -> BTreeSet<NodeName> {
        let has_process = |name: &NodeName| {
            let node = self.state().nodes.get(name);
            node.is_some_and(|node| node.instances.values().any(|it| it.current.is_some()))
        };
        let running = self.copies.members.iter().filter(|(task, members)| {
            has_process(task) || self.is_open(task) && members.iter().any(has_process)
        });
        running.map(|(task, _)| task.clone()).collect()
    }

    /// Sets the scheduled tasks that are running in the project's other runs.
    pub fn set_running_copies(&mut self, mut copies: BTreeMap<NodeName, RunningCopy>) {
        copies.retain(|task, _| self.copies.members.contains_key(task));
        if self.copies.elsewhere != copies {
            self.copies.elsewhere = copies;
            self.mark_all_dirty();
        }
    }

    /// Whether a task that could start must wait for a copy in another run. If so, that is recorded.
    pub(crate) fn wait_for_copy(&mut self, now: Now, id: &InstanceId) -> bool {
        let Copies { members, elsewhere } = &self.copies;
        let copy = elsewhere.iter().find(|(task, _)| {
            self.is_open(task) && members.get(*task).is_some_and(|it| it.contains(id.node()))
        });
        let Some(run) = copy.map(|(_, copy)| copy.run.clone()) else { return false };
        if self.state().instance(id).is_some_and(|it| it.waits_for.as_ref() != Some(&run)) {
            self.ledger.record(now, Some(id), EventData::NodeWaiting { run });
        }
        true
    }

    fn is_open(&self, task: &NodeName) -> bool {
        self.state().task_instance(task).is_some_and(Instance::is_in_progress)
    }
}
