//! `stop` and `down`.

use upkeep_protocol::{
    Change, ChangeAction, ChangeSet, Closing, Fact, InstanceId, Progress, RunState,
};

use super::Draft;
use crate::{Refusal, Targets};

/// Stops the named instances, and nothing that needs them.
pub(super) fn stop(
    draft: &mut Draft,
    state: &RunState,
    names: &[InstanceId],
) -> Result<Targets, Refusal> {
    let stopping = state.resolve(names)?;
    let is_wanted = |id: &&InstanceId| state.instance(id).is_some_and(|it| it.wanted);
    let nodes = Vec::from_iter(stopping.iter().filter(is_wanted).cloned());
    if !nodes.is_empty() {
        draft.record(Fact::StopRequested { nodes, down: false, critical: None });
    }
    let planned = stops(state, &stopping, "asked for by name");
    Ok(Targets { stopping, planned, ..Targets::default() })
}

/// Stops everything, and forgets the inherited environments. A task run is cancelled, unless it is
/// done or stopped already.
pub(super) fn down(draft: &mut Draft, state: &RunState) -> Targets {
    let (fact, reason) = match &state.task_run {
        None => (down_fact(state, None), "the project goes down"),
        Some(run) => {
            let is_over = matches!(run.progress, Progress::Done | Progress::Stopped);
            let is_needed = !is_over && run.closing != Some(Closing::Cancelled);
            (is_needed.then_some(Fact::CancellationRequested {}), "its task run is cancelled")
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
pub(crate) fn down_fact(state: &RunState, critical: Option<InstanceId>) -> Option<Fact> {
    let wanted = state.instances().filter(|(_, instance)| instance.wanted);
    let nodes = Vec::from_iter(wanted.map(|(id, _)| id.clone()));
    let is_up = !nodes.is_empty() || state.nodes.values().any(|node| node.environment.is_some());
    is_up.then_some(Fact::StopRequested { nodes, down: true, critical })
}

/// A stop for each of `ids` that runs, or would without being asked again.
fn stops(state: &RunState, ids: &[InstanceId], reason: &str) -> ChangeSet {
    let is_active = |id: &&InstanceId| {
        state.instance(id).is_some_and(|it| it.is_open() || it.timetable.is_some())
    };
    let stop = |id: &InstanceId| Change::new(id.clone(), ChangeAction::Stop, vec![reason.into()]);
    let mut planned = ChangeSet::default();
    planned.changes = ids.iter().filter(is_active).map(stop).collect();
    planned
}
