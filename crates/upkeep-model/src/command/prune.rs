//! Removes stopped ad-hoc services from a run's state. [`crate::prune`] decides when.

use upkeep_core::{EventData, InstanceId};

use crate::recorder::StateRecorder;

/// Ignores any of `ids` that is not a stopped ad-hoc service.
pub(crate) fn record(recorder: &mut StateRecorder, ids: &[InstanceId]) {
    let state = recorder.state();
    let prunable = ids.iter().filter(|id| state.instance(id).is_some() && state.is_prunable(id));
    let removed = Vec::from_iter(prunable.map(|id| id.node().clone()));
    if let Some(project) = state.project.clone().filter(|_| !removed.is_empty()) {
        let (nodes, in_place) = Default::default();
        recorder.record(None, EventData::PlanApplied { project, nodes, removed, in_place });
    }

    let state = recorder.state();
    let mut nodes = Vec::from_iter(ids.iter().map(|id| id.node().clone()));
    nodes.retain(|name| {
        state.stopped_services.contains_key(name) && !state.nodes.contains_key(name)
    });
    if !nodes.is_empty() {
        recorder.record(None, EventData::NodesPruned { nodes });
    }
}
