//! The instances that must be reconciled again, like the work queue of a Kubernetes controller.
//!
//! A change to one instance queues only the neighbours that it may unblock, so the cost of an input
//! does not grow with the size of the run. A command rebuilds the queue with every instance.

mod stop_order;

use std::collections::BTreeSet;

use upkeep_core::{DependencyGraph, InstanceId, NodeName, NodeState, RunState};

use self::stop_order::StopOrder;

#[derive(Debug, Default)]
pub(crate) struct WorkQueue {
    dirty: BTreeSet<InstanceId>,
    graph: DependencyGraph,
    stop_order: StopOrder,
    needs_rebuild: bool,
}

impl WorkQueue {
    /// Queues every instance that the state mentions, and also the `tracked` ones, which may have
    /// left the state while the daemon still holds a keeper or a timer for them.
    pub fn new<'a>(state: &'a RunState, tracked: impl Iterator<Item = &'a InstanceId>) -> Self {
        let gates = state.inbox.gates.values().map(|gate| &gate.node);
        let askers = state.inbox.questions.values().map(|question| &question.surface.node);
        let known = state.instances().map(|(id, _)| id).chain(gates).chain(askers);
        let dirty: BTreeSet<InstanceId> = known.chain(tracked).cloned().collect();
        let mut stop_order = StopOrder::default();
        dirty.iter().for_each(|id| stop_order.update(state, id));
        Self { dirty, graph: DependencyGraph::new(state), stop_order, needs_rebuild: false }
    }

    pub fn graph(&self) -> &DependencyGraph {
        &self.graph
    }

    pub fn pop(&mut self) -> Option<InstanceId> {
        self.dirty.pop_first()
    }

    pub fn mark_dirty(&mut self, id: &InstanceId) {
        self.dirty.insert(id.clone());
    }

    /// Asks the run to rebuild the queue before it reconciles anything else.
    pub fn request_rebuild(&mut self) {
        self.needs_rebuild = true;
    }

    pub fn needs_rebuild(&self) -> bool {
        self.needs_rebuild
    }

    /// The needs that may be waiting for this instance to stop. Read them before the instance
    /// changes, because a removed node leaves the state as soon as its process exits.
    pub fn waiting_needs(&self, state: &RunState, id: &InstanceId) -> Vec<NodeName> {
        let node = state.nodes.get(id.node()).filter(|_| self.stop_order.is_stopping(id));
        node.map(|node| node.definition.needs.clone()).unwrap_or_default()
    }

    /// Queues an instance that has changed, the needs that may stop now, and the dependents that
    /// may start now.
    pub fn mark_changed(&mut self, state: &RunState, id: &InstanceId, waiting_needs: &[NodeName]) {
        let was_vacating = self.is_any_vacating();
        self.stop_order.update(state, id);
        if was_vacating && !self.is_any_vacating() {
            return self.request_rebuild();
        }
        let mut affected: Vec<&NodeState> = Vec::new();
        if !self.stop_order.is_stopping(id) {
            let through = |node: &NodeState| !self.stop_order.is_any_stopping(node);
            affected.extend(DependencyGraph::walk_needs(state, waiting_needs, through));
        }
        if let Some(instance) = state.instance(id)
            && (instance.is_available() || instance.is_done())
        {
            let through =
                |node: &NodeState| instance.is_available() && node.definition.kind.settles();
            affected.extend(self.graph.walk_dependents(state, id.node(), through));
        }
        self.dirty.extend(affected.iter().flat_map(|node| node.instances.keys()).cloned());
        self.mark_dirty(id);
    }

    /// Whether an instance that was removed, or has given up its port, has yet to stop.
    pub fn is_any_vacating(&self) -> bool {
        self.stop_order.is_any_vacating()
    }

    /// Whether a direct or indirect dependent of the node has yet to stop.
    pub fn has_stopping_dependents(&mut self, state: &RunState, name: &NodeName) -> bool {
        self.stop_order.has_stopping_dependents(state, &self.graph, name)
    }
}
