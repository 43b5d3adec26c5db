//! Restarts a service without a command, for `restart_on_change` and `restart_schedule`.

use std::time::Duration;

use upkeep_core::{EventData, Instance, NextAction, NodeName, NodeState, Timestamp};

use crate::recorder::StateRecorder;
use crate::rollout;

/// Restarts the node's instances that started before `time`, and records `cause` first. An instance
/// that has failed or exited gets another try, but one that the user stopped stays stopped.
pub(crate) fn restart_older(
    recorder: &mut StateRecorder,
    node: &NodeName,
    time: Timestamp,
    cause: EventData,
) {
    let state = recorder.state();
    // An upgrade starts its services itself, and would mistake this restart for a failure.
    if state.halted_for_shutdown || state.upgrade_of(node).is_some() {
        return;
    }
    let instances = state.nodes.get(node).into_iter().flat_map(NodeState::declared_instances);
    let stale = instances.filter(|(_, instance)| started_before(instance, time));
    let nodes = Vec::from_iter(stale.map(|(id, _)| id.clone()));
    if let Some(first) = nodes.first() {
        recorder.record(Some(first), cause);
        let request = EventData::StartRequested {
            nodes: nodes.clone(),
            replace: nodes.clone(),
            environment: None,
            automatic: true,
        };
        recorder.record(None, request);
        // `None` means that a plain stop and start will do, with no rollout.
        if let Some(event) = rollout::start_event(recorder.state(), &nodes) {
            recorder.record(None, event);
        }
    }
}

/// Whether the latest process began before `time`. False if the instance is stopped, or waits
/// for a start or a connection, because its next process will be newer.
fn started_before(instance: &Instance, time: Timestamp) -> bool {
    if !instance.wanted || instance.next == NextAction::Start || instance.dormant.is_some() {
        return false;
    }
    match (&instance.current, &instance.last) {
        (Some(current), _) => current.since < time,
        (None, Some(last)) => {
            let uptime = Duration::from_millis(last.details.uptime_ms);
            // The process began `uptime` before it ended at `last.at`.
            time > last.at || last.at.since(time) < uptime
        }
        (None, None) => false,
    }
}
