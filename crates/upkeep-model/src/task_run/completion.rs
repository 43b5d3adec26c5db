//! How a task run (one `upkeep run`) ends: which tasks are skipped, when an isolated run stops its
//! own copies of services, and the run's final event.

use upkeep_core::{
    ClosingReason, DependencyGraph, EventData, ForcedOutcome, InstanceId, Kind, NeedCondition,
    NodeName, Outcome, RunState, State,
};

use crate::recorder::StateRecorder;

/// The waiting dependents of a node that has ended without success, each with its outcome.
pub(crate) fn dependents_to_skip(
    state: &RunState,
    graph: &DependencyGraph,
    id: &InstanceId,
) -> Vec<(InstanceId, ForcedOutcome)> {
    let need = state.task_instance(id.node());
    let Some(need) = need.filter(|need| !need.is_running_or_pending() && !need.is_done()) else {
        return Vec::new();
    };
    let message = Some(match need.state(Kind::Task) {
        State::Failed => format!("it needs {id}, which failed"),
        state => format!("it needs {id}, which was {state}"),
    });
    let skipped = ForcedOutcome { outcome: Outcome::Skipped, message };
    let is_waiting = |name: &&NodeName| {
        let task = state.task_instance(name);
        task.is_some_and(|task| task.is_start_pending() && task.current.is_none())
    };
    // Whether the dependent's condition on the node `id` can no longer be met.
    let is_left_waiting = |name: &&NodeName| {
        let policy = state.nodes.get(*name).map(|node| &node.definition.policy);
        match policy.map(|policy| policy.need_condition(id.node())).unwrap_or_default() {
            NeedCondition::Ready => true,
            NeedCondition::Started => !need.has_been_launched(),
            NeedCondition::Ended => !need.is_finished(),
        }
    };
    let waiting = graph.dependents(id.node()).iter().filter(is_waiting).filter(is_left_waiting);
    waiting.map(|name| (name.clone().into(), skipped.clone())).collect()
}

/// Records `completion-requested` once, after a `complete` edit, which lets running tasks finish.
pub(crate) fn announce_completion(recorder: &mut StateRecorder) {
    if let Some(ClosingReason::Completed { reason, announced: false }) = recorder.state().closing()
    {
        recorder.record(None, EventData::CompletionRequested { reason: reason.clone() });
    }
}

/// Stops an isolated run's services, once all tasks have ended. Returns whether any was still wanted.
pub(crate) fn stop_copies(recorder: &mut StateRecorder) -> bool {
    let wanted = recorder.state().service_copies().filter(|(_, copy)| copy.wanted);
    let nodes = Vec::from_iter(wanted.map(|(id, _)| id.clone()));
    let is_any_wanted = !nodes.is_empty();
    if is_any_wanted {
        recorder.record(None, EventData::StopRequested { nodes, down: false, critical: None });
    }
    is_any_wanted
}

pub(crate) fn record_end(recorder: &mut StateRecorder) {
    let state = recorder.state();
    let stopped = |reason: &str| EventData::RunStopped { reason: reason.into() };
    let event = match state.closing() {
        Some(ClosingReason::Cancelled) => stopped("cancelled"),
        Some(ClosingReason::Completed { .. }) => stopped("completed"),
        None if state.are_all_tasks_done() => EventData::RunFinished { outcome: Outcome::Done },
        None => EventData::RunFinished { outcome: Outcome::Failed },
    };
    recorder.record(None, event);
}
