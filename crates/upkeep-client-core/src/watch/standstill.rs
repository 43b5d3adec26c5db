//! Whether a run is at a standstill: it can go no further without a person, so a watch of it ends.
//! Only a task run has a `progress`. The run of a project's services is judged by its nodes.

use upkeep_core::{Driver, Instance, InstanceId, NodeStatus, Progress, RunState, State};

use super::frame::{Failed, Standstill};

/// `driver` is whether the daemon is active, silent or absent, if that is known.
pub(super) fn of(state: &RunState, driver: Option<Driver>) -> Option<Standstill> {
    let from_state = match state.progress() {
        Some(Progress::Failed) => Some(Standstill::Failed),
        Some(Progress::Stopped) => Some(Standstill::Stopped),
        Some(Progress::Done) if state.nodes.is_empty() => Some(Standstill::Stopped),
        _ if state.halted_for_shutdown && !state.is_active() => Some(Standstill::Stopped),
        None if !can_progress(state) && failed(state).is_empty() => Some(Standstill::Stopped),
        None if !can_progress(state) => Some(Standstill::Failed),
        _ => None,
    };
    from_state.or(match driver {
        Some(Driver::Absent) => Some(Standstill::DaemonAbsent),
        Some(Driver::Silent) => Some(Standstill::DaemonSilent),
        _ => None,
    })
}

/// The nodes that failed, without the nodes that are skipped or blocked because of them.
pub(super) fn failed(state: &RunState) -> Vec<Failed> {
    let is_relevant = |id: &InstanceId, instance: &Instance| {
        let is_task_of_run = state.task_run.is_some() && !state.is_service_copy(id.node());
        instance.wanted || is_task_of_run || state.stopped_by.as_ref() == Some(id)
    };
    let failure = |(id, instance): (&InstanceId, &Instance)| {
        let node = state.node_status(id, crate::now()).filter(|_| is_relevant(id, instance))?;
        // The instance that took the project down reads as stopped, like the rest.
        let state = if node.state == State::Stopped { State::Failed } else { node.state };
        let is_failed = matches!(state, State::Failed | State::Crashed | State::Cancelled);
        let NodeStatus { name, last_exit, reason, .. } = node;
        is_failed.then_some(Failed { node: name, state, exit: last_exit, reason })
    };
    state.instances().filter_map(failure).collect()
}

/// Whether any node is running, waiting for a person or a time, or free to start.
fn can_progress(state: &RunState) -> bool {
    let is_busy = |instance: &Instance| instance.current.is_some() || instance.schedule.is_some();
    let is_waiting = state.inbox.awaits_decision() || state.upgrades().next().is_some();
    let will_restart = state.nodes.values().any(|node| node.awaits_scheduled_restart());
    if is_waiting || will_restart || state.instances().any(|(_, instance)| is_busy(instance)) {
        return true;
    }
    let blockers = state.blockers();
    let mut due = state.instances().filter(|(_, instance)| instance.is_start_pending());
    due.any(|(id, _)| !blockers.contains_key(id.node()))
}
