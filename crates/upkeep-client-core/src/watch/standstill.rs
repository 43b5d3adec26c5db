//! Whether a run can go any further by itself.

use upkeep_core::{Driver, Instance, InstanceId, NodeStatus, Progress, RunState, State};

use super::frame::{Failed, Standstill};

pub(super) fn of(state: &RunState, driver: Option<Driver>) -> Option<Standstill> {
    let own = match state.progress() {
        Some(Progress::Failed) => Some(Standstill::Failed),
        Some(Progress::Stopped) => Some(Standstill::Stopped),
        Some(Progress::Done) if state.nodes.is_empty() => Some(Standstill::Stopped),
        _ if state.halted && !state.is_active() => Some(Standstill::Stopped),
        None if !can_progress(state) && failed(state).is_empty() => Some(Standstill::Stopped),
        None if !can_progress(state) => Some(Standstill::Failed),
        _ => None,
    };
    own.or(match driver {
        Some(Driver::Absent) => Some(Standstill::DaemonAbsent),
        Some(Driver::Silent) => Some(Standstill::DaemonSilent),
        _ => None,
    })
}

/// The nodes that did not work out, but for those that are skipped or blocked because of them.
pub(super) fn failed(state: &RunState) -> Vec<Failed> {
    let counts = |id: &InstanceId, it: &Instance| {
        it.wanted || state.task_run.is_some() || state.stopped_by.as_ref() == Some(id)
    };
    let failure = |(id, instance): (&InstanceId, &Instance)| {
        let node = NodeStatus::of(state, id, crate::now()).filter(|_| counts(id, instance))?;
        // The instance that took the project down reads as stopped, like the rest.
        let state = if node.state == State::Stopped { State::Failed } else { node.state };
        let is_failed = matches!(state, State::Failed | State::Crashed | State::Cancelled);
        is_failed.then_some(Failed {
            node: node.name,
            state,
            exit: node.last_exit,
            reason: node.reason,
        })
    };
    state.instances().filter_map(failure).collect()
}

/// Whether a standing run has anything that runs, waits for a person or a time, or is free to start.
fn can_progress(state: &RunState) -> bool {
    let is_busy = |it: &Instance| it.current.is_some() || it.schedule.is_some();
    if state.inbox.awaits_decision()
        || state.upgrades().next().is_some()
        || state.instances().any(|(_, it)| is_busy(it))
    {
        return true;
    }
    let blockers = state.blockers();
    state.instances().any(|(id, it)| it.is_start_pending() && !blockers.contains_key(id.node()))
}
