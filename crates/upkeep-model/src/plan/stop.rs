//! `stop` and `down`.

use std::collections::BTreeSet;

use upkeep_core::{
    Change, ChangeAction, ChangeSet, ClosingReason, DependencyGraph, EventData, InstanceId,
    Progress, RunState,
};

use super::PlanBuilder;
use crate::{CommandError, Targets, scheduler};

/// Stops the named instances, and nothing that needs them.
pub(super) fn stop(
    draft: &mut PlanBuilder,
    state: &RunState,
    names: &[InstanceId],
) -> Result<Targets, CommandError> {
    let stopping = state.resolve(names)?;
    let is_wanted = |id: &&InstanceId| state.instance(id).is_some_and(|it| it.wanted);
    let nodes = Vec::from_iter(stopping.iter().filter(is_wanted).cloned());
    if !nodes.is_empty() {
        draft.record(EventData::StopRequested { nodes, down: false, critical: None });
    }
    let mut planned = stops(state, &stopping, "asked for by name");
    let is_armed = |id: &&InstanceId| state.instance(id).is_some_and(|it| it.schedule.is_some());
    planned.schedules_ended = stopping.iter().filter(is_armed).cloned().collect();
    Ok(Targets { stopping, planned, ..Targets::default() })
}

/// Stops the present run of scheduled tasks, with the needs that run for them alone.
pub(super) fn stop_this_run(
    draft: &mut PlanBuilder,
    state: &RunState,
    names: &[InstanceId],
) -> Result<Targets, CommandError> {
    let named = state.resolve(names)?;
    let is_scheduled = |id: &InstanceId| {
        state.nodes.get(id.node()).is_some_and(|it| it.definition.schedule.is_some())
    };
    if let Some(id) = named.iter().find(|id| !is_scheduled(id)) {
        return Err(CommandError::Other(format!(
            "`--this-run` is for scheduled tasks, and `{id}` has no schedule\n\
             help: `upkeep stop {id}` stops it"
        )));
    }
    let is_open = |id: &&InstanceId| state.instance(id).is_some_and(|it| it.is_in_progress());
    let rounds = named.iter().filter(is_open).flat_map(|id| scheduler::round(state, id.node()));
    let mut open: BTreeSet<&InstanceId> = rounds.map(|(id, _)| id).filter(is_open).collect();
    let others = state.instances().filter(|(id, it)| it.is_start_pending() && !open.contains(id));
    let needs = others.filter_map(|(id, _)| state.definition(id)).flat_map(|it| it.needs.clone());
    let needs = Vec::from_iter(needs);
    for (id, _) in DependencyGraph::walk_needs(state, &needs, |_| true)
        .flat_map(|node| node.declared_instances())
    {
        if !named.contains(id) {
            open.remove(id);
        }
    }

    let nodes = Vec::from_iter(open.into_iter().cloned());
    let planned = stops(state, &nodes, "this run was asked to stop, and the schedule goes on");
    let stopping = Vec::from_iter(BTreeSet::from_iter(named.iter().chain(&nodes).cloned()));
    if !nodes.is_empty() {
        draft.record(EventData::ScheduledRunStopped { nodes });
    }
    Ok(Targets { stopping, planned, ..Targets::default() })
}

/// Stops everything, and forgets the inherited environments. A task run is cancelled, unless it is
/// done or stopped already.
pub(super) fn down(draft: &mut PlanBuilder, state: &RunState) -> Targets {
    let (fact, reason) = match &state.task_run {
        None => (down_fact(state, None), "the project goes down"),
        Some(run) => {
            let is_over = matches!(run.progress, Progress::Done | Progress::Stopped);
            let is_needed = !is_over && run.closing != Some(ClosingReason::Cancelled);
            (is_needed.then_some(EventData::CancellationRequested {}), "its task run is cancelled")
        }
    };
    fact.into_iter().for_each(|fact| draft.record(fact));
    let mut all = Vec::from_iter(state.instances().map(|(id, _)| id.clone()));
    let planned = stops(state, &all, reason);
    all.retain(|id| state.current(id).is_some());
    Targets { stopping: all, planned, ..Targets::default() }
}

/// The fact that takes a standing run down, unless it is. `critical` is the instance whose failure
/// is the cause.
pub(crate) fn down_fact(state: &RunState, critical: Option<InstanceId>) -> Option<EventData> {
    let wanted = state.instances().filter(|(_, instance)| instance.wanted);
    let nodes = Vec::from_iter(wanted.map(|(id, _)| id.clone()));
    let is_up = !nodes.is_empty() || state.nodes.values().any(|node| node.environment.is_some());
    is_up.then_some(EventData::StopRequested { nodes, down: true, critical })
}

/// A stop for each of `ids` that runs, or would without being asked again.
fn stops(state: &RunState, ids: &[InstanceId], reason: &str) -> ChangeSet {
    let is_active = |id: &&InstanceId| {
        state.instance(id).is_some_and(|it| it.is_in_progress() || it.schedule.is_some())
    };
    let stop = |id: &InstanceId| Change::new(id.clone(), ChangeAction::Stop, vec![reason.into()]);
    let mut planned = ChangeSet::default();
    planned.changes = ids.iter().filter(is_active).map(stop).collect();
    planned
}
