//! Lists for the user what a start does and why, by comparing the states before and after it.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Change, ChangeAction, DependencyGraph, Instance, InstanceId, Kind, NextAction, NodeName,
    RunState, StopReason,
};

pub(super) const REMOVED: &str = "it was removed from the config";
pub(super) const SCHEDULE_ON: &str = "its schedule is turned on";

/// What the planner knows about why each instance starts or stops.
pub(super) struct Reasons<'a> {
    /// How each node differs from the config.
    pub differences: &'a BTreeMap<NodeName, Vec<String>>,
    pub named: &'a BTreeSet<InstanceId>,
    /// The instances to start. A task that runs again has the node that needs it.
    pub starts: &'a BTreeMap<InstanceId, Option<NodeName>>,
}

/// Stops come first. `awaited` are the instances that the command waits for.
pub(super) fn between(
    before: &RunState,
    after: &RunState,
    awaited: &BTreeSet<InstanceId>,
    reasons: &Reasons<'_>,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for (id, old) in before
        .instances()
        .filter(|(_, old)| old.wanted && (old.is_in_progress() || old.schedule.is_some()))
    {
        if after.instance(id).is_none_or(|new| !new.wanted) {
            let reasons = reasons.of_stop(id, old, after);
            changes.push(Change::new(id.clone(), ChangeAction::Stop, reasons));
        }
    }

    let was_starting = |id: &InstanceId| {
        !before.halted && before.instance(id).is_some_and(|old| old.next == NextAction::Start)
    };
    let is_new_start = |id: &InstanceId, instance: &Instance| {
        instance.next == NextAction::Start && !was_starting(id)
            || before.halted
            || reasons.starts.contains_key(id)
    };
    let starting = || after.instances().filter(|(_, instance)| will_start(instance, before.halted));
    let direct: BTreeSet<&InstanceId> = starting()
        .filter(|(id, instance)| {
            is_new_start(id, instance) || awaited.contains(id) && instance.dormant.is_none()
        })
        .map(|(id, _)| id)
        .collect();
    let unblocked = waiters(after, direct.iter().map(|id| id.node()));

    for (id, instance) in starting() {
        let reasons = match unblocked.get(id.node()) {
            _ if direct.contains(id) => reasons.of_start(id, before, after),
            Some(need) if instance.dormant.is_none() => vec![format!("it waits for {need}")],
            _ => continue,
        };
        changes.push(Change::new(id.clone(), action(after, id), reasons));
    }
    changes
}

/// The action that gives an instance a new process.
pub(super) fn action(state: &RunState, id: &InstanceId) -> ChangeAction {
    match state.nodes.get(id.node()) {
        _ if state.current(id).is_some() => ChangeAction::Restart,
        Some(node) if !node.definition.kind.settles() => ChangeAction::Start,
        _ => ChangeAction::Run,
    }
}

pub(super) fn restarted(changes: &[Change]) -> impl Iterator<Item = InstanceId> {
    changes
        .iter()
        .filter(|change| change.action == ChangeAction::Restart)
        .map(|change| change.node.clone())
}

/// An instance that a halt has begun to stop starts again after it has exited.
fn will_start(instance: &Instance, was_halted: bool) -> bool {
    let stopping = instance.current.as_ref().and_then(|current| current.stopping);
    instance.is_start_pending()
        || was_halted && instance.wanted && stopping == Some(StopReason::Requested)
}

/// Maps each direct or indirect dependent of `needs` to one of the `needs` that it waits for.
fn waiters<'a>(
    state: &RunState,
    needs: impl Iterator<Item = &'a NodeName>,
) -> BTreeMap<NodeName, &'a NodeName> {
    let (graph, mut waiters) = (DependencyGraph::new(state), BTreeMap::new());
    for need in needs {
        let mut pending = Vec::from_iter(graph.dependents(need));
        while let Some(name) = pending.pop() {
            if !waiters.contains_key(name) {
                waiters.insert(name.clone(), need);
                pending.extend(graph.dependents(name));
            }
        }
    }
    waiters
}

impl Reasons<'_> {
    fn of_stop(&self, id: &InstanceId, old: &Instance, after: &RunState) -> Vec<String> {
        let reason = match self.differences.get(id.node()) {
            _ if after.declared_node(id.node()).is_none() => REMOVED,
            _ if after.instance(id).is_none_or(|new| new.removed && !old.removed) => {
                "replicas changed"
            }
            Some(differences) => return differences.clone(),
            None => "requested",
        };
        vec![reason.into()]
    }

    fn of_start(&self, id: &InstanceId, before: &RunState, after: &RunState) -> Vec<String> {
        let mut reasons = self.differences.get(id.node()).cloned().unwrap_or_default();
        if let Some(Some(starter)) = self.starts.get(id) {
            reasons.insert(0, format!("needed by {starter}"));
        }
        if reasons.is_empty() {
            let reason = match before.instance(id) {
                _ if self.named.contains(id) => "requested",
                Some(old) if old.current.is_some() => "it is being stopped",
                Some(old) if old.wanted && old.last.is_some() => "it has exited",
                _ => match after.definition(id).map(|node| node.kind) {
                    Some(Kind::Gate) => "the gate is closed",
                    Some(Kind::Task) => "it has not succeeded yet",
                    _ => "it is not running",
                },
            };
            reasons.push(reason.into());
        }
        reasons
    }
}
