//! Tracks the instances that must stop, so that each stops before the nodes that it needs.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{DependencyGraph, InstanceId, NodeName, NodeState, RunState};

#[derive(Debug, Default)]
pub(super) struct StopOrder {
    stopping: BTreeMap<InstanceId, StopKind>,
    vacating_count: usize,
    /// A cache of the nodes that have no stopping dependents. Without it, stopping a chain of nodes
    /// would take quadratic time.
    unblocked: BTreeSet<NodeName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum StopKind {
    Ordinary,
    /// The instance was removed, or has given up its port. Another node may be taking its place, so
    /// requested starts wait until it is gone.
    Vacating,
}

impl StopOrder {
    pub fn is_stopping(&self, id: &InstanceId) -> bool {
        self.stopping.contains_key(id)
    }

    pub fn is_any_stopping(&self, node: &NodeState) -> bool {
        node.instances.keys().any(|id| self.is_stopping(id))
    }

    pub fn is_any_vacating(&self) -> bool {
        self.vacating_count > 0
    }

    pub fn update(&mut self, state: &RunState, id: &InstanceId) {
        // A process that cannot be killed must not block the others.
        let instance = state.instance(id).filter(|instance| !instance.is_stuck());
        let kind = instance.filter(|instance| state.should_stop(instance)).map(|instance| {
            let next_port = state.nodes.get(id.node()).and_then(|node| node.definition.port);
            let port = state.definition(id).and_then(|definition| definition.port);
            let changes_port = port.is_some() && port != next_port;
            let vacates = (instance.removed || changes_port) && state.task_run.is_none();
            if vacates { StopKind::Vacating } else { StopKind::Ordinary }
        });
        let old_kind = match kind {
            Some(kind) => self.stopping.insert(id.clone(), kind),
            None => self.stopping.remove(id),
        };
        if old_kind.is_none() && kind.is_some() {
            self.unblocked.clear();
        }
        self.vacating_count += usize::from(kind == Some(StopKind::Vacating));
        self.vacating_count -= usize::from(old_kind == Some(StopKind::Vacating));
    }

    pub fn has_stopping_dependents(
        &mut self,
        state: &RunState,
        graph: &DependencyGraph,
        name: &NodeName,
    ) -> bool {
        if self.stopping.is_empty() || self.unblocked.contains(name) {
            return false;
        }
        let mut visited = vec![name.clone()];
        let is_uncached = |node: &NodeState| !self.unblocked.contains(&node.definition.name);
        for node in graph.walk_dependents(state, name, is_uncached) {
            if self.is_any_stopping(node) {
                return true;
            }
            visited.push(node.definition.name.clone());
        }
        self.unblocked.extend(visited);
        false
    }
}
