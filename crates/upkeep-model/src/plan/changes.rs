//! Lists for the user what a start does and why, by comparing the states before and after it. A
//! halt stops everything for a shutdown, but leaves it wanted: due to run again. A dormant service
//! waits, with no process, for a connection.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Change, ChangeAction, DependencyGraph, Instance, InstanceId, Kind, NextAction, NodeName,
    RunState, StopReason,
};

use super::intent::Intent;

pub(super) const REMOVED: &str = "it was removed from the config";
pub(super) const SCHEDULE_ON: &str = "its schedule is turned on";

/// Lists the stops, then the starts. `differences` says how each node differs from the config.
/// `intent` has the instances that the command names, starts, and awaits (needs ready or done).
pub(super) fn between(
    before: &RunState,
    after: &RunState,
    intent: &Intent,
    differences: &BTreeMap<NodeName, Vec<String>>,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for (id, old) in before.instances() {
        let was_active = old.wanted && (old.is_running_or_pending() || old.schedule.is_some());
        if was_active && after.instance(&after.active_id(id)).is_none_or(|new| !new.wanted) {
            let reasons = match differences.get(id.node()) {
                _ if after.declared_node(id.node()).is_none() => vec![REMOVED.into()],
                _ if after.instance(id).is_none_or(|new| new.removed && !old.removed) => {
                    vec!["replicas changed".into()]
                }
                Some(differences) => differences.clone(),
                None => vec!["requested".into()],
            };
            changes.push(Change::new(id.clone(), ChangeAction::Stop, reasons));
        }
    }

    // After a halt for a shutdown nothing is running, so every start counts as new.
    let was_starting = |id: &InstanceId| {
        !before.halted_for_shutdown
            && before.instance(id).is_some_and(|old| old.next == NextAction::Start)
    };
    let is_new_start = |id: &InstanceId, instance: &Instance| {
        instance.next == NextAction::Start && !was_starting(id)
            || before.halted_for_shutdown
            || intent.starts.contains_key(id)
    };
    let starting = || {
        after.instances().filter(|(_, instance)| will_start(instance, before.halted_for_shutdown))
    };
    // What the command itself starts or awaits. Other starts are listed if they wait for these.
    // A dormant instance starts at its first connection, so it is listed only if its start is new.
    let is_awaited = |id: &InstanceId, instance: &Instance| {
        intent.awaited.contains(id) && instance.dormant.is_none()
    };
    let direct = starting().filter(|(id, each)| is_new_start(id, each) || is_awaited(id, each));
    let direct = BTreeSet::from_iter(direct.map(|(id, _)| id));
    let waits_for = waiters(after, direct.iter().map(|id| id.node()));

    for (id, instance) in starting() {
        let mut reasons = differences.get(id.node()).cloned().unwrap_or_default();
        reasons.extend(intent.stale.get(id.node()).cloned());
        match (waits_for.get(id.node()), intent.starts.get(id)) {
            (Some(need), _) if !direct.contains(id) && instance.dormant.is_none() => {
                reasons = vec![format!("it waits for {need}")]
            }
            _ if !direct.contains(id) => continue,
            (_, Some(Some(dependent))) => reasons.insert(0, format!("needed by {dependent}")),
            _ if reasons.is_empty() => reasons.push(start_reason(id, before, after, intent).into()),
            _ => {}
        }
        changes.push(Change::new(id.clone(), action(after, id), reasons));
    }
    changes
}

pub(super) fn action(state: &RunState, id: &InstanceId) -> ChangeAction {
    // Under start-first, the replica's process may have its other id: `web@b` for `web`.
    let has_process = state.current(id).or(state.current(&id.counterpart())).is_some();
    match state.nodes.get(id.node()) {
        _ if has_process => ChangeAction::Restart,
        Some(node) if !node.is_task_or_gate() => ChangeAction::Start,
        _ => ChangeAction::Run,
    }
}

pub(super) fn restarted(changes: &[Change]) -> impl Iterator<Item = InstanceId> {
    let restarts = changes.iter().filter(|change| change.action == ChangeAction::Restart);
    restarts.map(|change| change.node.clone())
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

/// Why an instance starts, if its settings have not changed.
fn start_reason(
    id: &InstanceId,
    before: &RunState,
    after: &RunState,
    intent: &Intent,
) -> &'static str {
    match before.instance(id) {
        _ if intent.named.contains(id) => "requested",
        Some(old) if old.current.is_some() => "it is being stopped",
        Some(old) if old.wanted && old.last.is_some() => "it has exited",
        _ => match after.definition(id).map(|node| node.kind) {
            Some(Kind::Gate) => "the gate is closed",
            Some(Kind::Task) => "it has not succeeded yet",
            _ => "it is not running",
        },
    }
}
