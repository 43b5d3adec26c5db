//! The instances that are due to stop, and who must wait for them.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{DependencyGraph, InstanceId, NodeName, NodeState, RunState};

#[derive(Debug, Default)]
pub(crate) struct StopOrder {
    leaving: BTreeMap<InstanceId, Leaving>,
    /// How many of them are `Vacating`.
    vacating: usize,
    /// Nodes that nothing which is leaving needs, however indirectly. Without this, each link of
    /// a chain would look again through all those that stopped before it.
    cleared: BTreeSet<NodeName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Leaving {
    /// What it needs must outlast it.
    InOrder,
    /// It was also removed, or gave up its port. Its place may be going to another name, so no
    /// requested start happens until it is gone.
    Vacating,
}

impl StopOrder {
    pub fn has(&self, id: &InstanceId) -> bool {
        self.leaving.contains_key(id)
    }

    pub fn has_any_of(&self, node: &NodeState) -> bool {
        node.instances.keys().any(|id| self.has(id))
    }

    pub fn is_any_vacating(&self) -> bool {
        self.vacating > 0
    }

    /// Takes note of whether an instance is leaving now.
    pub fn update(&mut self, state: &RunState, id: &InstanceId) {
        // What cannot be ended holds nothing else up.
        let instance = state.instance(id).filter(|it| state.should_stop(it) && !it.is_stuck());
        let leaving = instance.map(|instance| {
            let next_port = state.nodes.get(id.node()).and_then(|node| node.definition.port);
            let port = state.definition(id).and_then(|definition| definition.port);
            let moves = port.is_some() && port != next_port;
            let vacates = (instance.removed || moves) && state.task_run.is_none();
            if vacates { Leaving::Vacating } else { Leaving::InOrder }
        });
        let before = match leaving {
            Some(leaving) => self.leaving.insert(id.clone(), leaving),
            None => self.leaving.remove(id),
        };
        if before.is_none() && leaving.is_some() {
            self.cleared.clear();
        }
        self.vacating += usize::from(leaving == Some(Leaving::Vacating));
        self.vacating -= usize::from(before == Some(Leaving::Vacating));
    }

    /// Whether anything that needs this node, however indirectly, has yet to stop.
    pub fn hold_up(&mut self, state: &RunState, graph: &DependencyGraph, name: &NodeName) -> bool {
        if self.leaving.is_empty() || self.cleared.contains(name) {
            return false;
        }
        let mut passed = vec![name.clone()];
        for node in
            graph.walk_dependents(state, name, |node| !self.cleared.contains(&node.definition.name))
        {
            if self.has_any_of(node) {
                return true;
            }
            passed.push(node.definition.name.clone());
        }
        self.cleared.extend(passed);
        false
    }
}
