//! The instances that must be reconciled again, like the work queue of a Kubernetes controller.
//!
//! A change to one instance queues only the neighbours that it may unblock, so the cost of an input
//! does not grow with the size of the run. A command rebuilds the queue with every instance. The
//! queue also tracks which instances must stop, so that each stops before the nodes that it needs.

use std::collections::BTreeSet;

use upkeep_core::{DependencyGraph, Instance, InstanceId, NodeName, NodeState, Order, RunState};

use crate::priority::PriorityOrder;

#[derive(Debug, Default)]
pub(crate) struct WorkQueue {
    dirty: BTreeSet<InstanceId>,
    pub graph: DependencyGraph,
    /// The nodes that a dependent needs only to have started or ended, and not to be ready.
    awaited_unready: BTreeSet<NodeName>,
    pub priorities: PriorityOrder,
    stopping: BTreeSet<InstanceId>,
    /// The stopping instances that were removed, or have given up their port. Another node may be
    /// taking their place, so requested starts wait until they are gone.
    vacating: BTreeSet<InstanceId>,
    /// Caches the nodes with no stopping dependents, so that stopping a chain is not quadratic.
    free_to_stop: BTreeSet<NodeName>,
    /// Set to make the run rebuild the queue before it reconciles anything else.
    pub needs_rebuild: bool,
}

impl WorkQueue {
    /// Queues every instance that the state mentions, and also the `tracked` ones, which may have
    /// left the state while the daemon still holds a keeper or a timer for them.
    pub fn new<'a>(state: &'a RunState, tracked: impl Iterator<Item = &'a InstanceId>) -> Self {
        let gates = state.inbox.gates.values().map(|gate| &gate.node);
        let askers = state.inbox.questions.values().map(|question| &question.surface.node);
        let known = state.instances().map(|(id, _)| id).chain(gates).chain(askers);
        let dirty: BTreeSet<InstanceId> = known.chain(tracked).cloned().collect();
        let (graph, priorities) = (DependencyGraph::new(state), PriorityOrder::new(state));
        let policies = state.nodes.values().map(|node| &node.definition.policy);
        let awaited_unready =
            policies.flat_map(|policy| policy.need_conditions.keys()).cloned().collect();
        let mut queue = Self { graph, awaited_unready, priorities, ..Self::default() };
        dirty.iter().for_each(|id| queue.update_stopping(state, id));
        Self { dirty, ..queue }
    }

    pub fn pop(&mut self) -> Option<InstanceId> {
        self.dirty.pop_first()
    }

    pub fn mark_dirty(&mut self, id: &InstanceId) {
        self.dirty.insert(id.clone());
    }

    /// The needs that may be waiting for this instance to stop. Read them before the instance
    /// changes, because a removed node leaves the state as soon as its process exits.
    pub fn waiting_needs(&self, state: &RunState, id: &InstanceId) -> Vec<NodeName> {
        let node = state.nodes.get(id.node()).filter(|_| self.stopping.contains(id));
        node.map(|node| node.definition.needs.clone()).unwrap_or_default()
    }

    /// Queues an instance that has changed, the needs that may stop now, and the dependents that
    /// may start now.
    pub fn mark_changed(&mut self, state: &RunState, id: &InstanceId, waiting_needs: &[NodeName]) {
        let was_vacating = self.is_any_vacating();
        self.update_stopping(state, id);
        // Under `--fail-fast`, a failure changes what is wanted of every other task.
        if (was_vacating && !self.is_any_vacating()) || state.has_failed_fast(id) {
            self.needs_rebuild = true;
            return;
        }
        let mut affected: Vec<&NodeState> = Vec::new();
        if !self.stopping.contains(id) {
            let through = |node: &NodeState| !self.is_any_stopping(node);
            affected.extend(DependencyGraph::walk_needs(state, waiting_needs, through));
        }
        if let Some(instance) = state.instance(id)
            && (instance.is_available() || instance.is_done() || instance.has_completed())
        {
            // A service that is up may also unblock the nodes behind tasks and gates (approvals).
            let through = |node: &NodeState| !instance.is_done() && node.is_task_or_gate();
            affected.extend(self.graph.walk_dependents(state, id.node(), through));
        } else if !self.awaited_unready.is_empty()
            && state.instance(id).is_some_and(Instance::is_finished)
        {
            // A dependent that this end blocks counts as ended, and other nodes may wait for that.
            affected.extend(self.graph.walk_dependents(state, id.node(), |_| true));
        } else if self.awaited_unready.contains(id.node()) {
            affected.extend(self.graph.walk_dependents(
                state,
                id.node(),
                NodeState::is_task_or_gate,
            ));
        }
        self.dirty.extend(affected.iter().flat_map(|node| node.instances.keys()).cloned());
        self.mark_dirty(id);
    }

    /// Whether an instance that was removed, or has given up its port, has yet to stop.
    pub fn is_any_vacating(&self) -> bool {
        !self.vacating.is_empty()
    }

    /// Whether a direct or indirect dependent of the node has yet to stop.
    pub fn has_stopping_dependents(&mut self, state: &RunState, name: &NodeName) -> bool {
        if self.stopping.is_empty() || self.free_to_stop.contains(name) {
            return false;
        }
        let mut visited = vec![name.clone()];
        let is_uncached = |node: &NodeState| !self.free_to_stop.contains(&node.definition.name);
        for node in self.graph.walk_dependents(state, name, is_uncached) {
            if self.is_any_stopping(node) {
                return true;
            }
            visited.push(node.definition.name.clone());
        }
        self.free_to_stop.extend(visited);
        false
    }

    fn is_any_stopping(&self, node: &NodeState) -> bool {
        node.instances.keys().any(|id| self.stopping.contains(id))
    }

    fn update_stopping(&mut self, state: &RunState, id: &InstanceId) {
        self.vacating.remove(id);
        // A process that cannot be killed must not block the others.
        let instance = state.instance(id).filter(|instance| !instance.is_stuck());
        let Some(instance) = instance.filter(|instance| state.should_stop(instance)) else {
            self.stopping.remove(id);
            return;
        };
        if self.stopping.insert(id.clone()) {
            self.free_to_stop.clear();
        }
        let next = state.nodes.get(id.node()).map(|node| &node.definition);
        let Some((old, next)) = state.definition(id).zip(next) else { return };
        let changes_port =
            old.port_uses(id).any(|held| next.port_uses(id).all(|port| port != held));
        // With start-first and a port that upkeep chose, the replacement runs beside this process.
        let may_overlap = state.is_superseded(id)
            && next.policy.order == Order::StartFirst
            && !old.has_fixed_port;
        if (instance.removed || changes_port) && state.task_run.is_none() && !may_overlap {
            self.vacating.insert(id.clone());
        }
    }
}
