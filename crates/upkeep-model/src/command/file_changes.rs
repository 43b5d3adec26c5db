//! `restart_on_change`: who is restarted when files have changed.

use std::time::Duration;

use upkeep_core::{EventData, Instance, InstanceId, NextAction, NodeName, NodeState, Timestamp};

use crate::{Now, Run};

/// One edit, of any number of files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileChange {
    /// One of the files.
    pub path: String,
    /// How many there are.
    pub count: usize,
    /// When the last was changed.
    pub at: Timestamp,
}

impl Run {
    /// Restarts those of a node's instances that began before a change, and so may not know of it.
    /// One that has failed or exited gets another try; one that was stopped stays so.
    pub fn files_changed(&mut self, now: Now, node: &NodeName, change: FileChange) {
        let state = self.state();
        // An upgrade starts its services itself, and must not take this for their failure.
        if state.halted || state.upgrade_of(node).is_some() {
            return;
        }
        let members = state.nodes.get(node).into_iter().flat_map(NodeState::declared_instances);
        let stale = members.filter(|(_, instance)| predates(instance, change.at));
        let nodes: Vec<InstanceId> = stale.map(|(id, _)| id.clone()).collect();
        if let Some(first) = nodes.first() {
            let FileChange { path, count, .. } = change;
            self.ledger.record(now, Some(first), EventData::FilesChanged { path, count });
            let replace = nodes.clone();
            self.ledger.record(
                now,
                None,
                EventData::StartRequested { nodes, replace, environment: None },
            );
            self.mark_all_dirty();
        }
    }

    /// Says that a node will miss some changes.
    pub fn files_unwatched(&mut self, now: Now, node: &NodeName, reason: String) {
        let first = self.state().nodes.get(node).and_then(|node| node.declared_instances().next());
        if let Some(id) = first.map(|(id, _)| id.clone()) {
            self.ledger.record(now, Some(&id), EventData::FilesUnwatched { reason });
        }
    }
}

fn predates(instance: &Instance, change: Timestamp) -> bool {
    if !instance.wanted || instance.next == NextAction::Start || instance.dormant.is_some() {
        return false;
    }
    match (&instance.current, &instance.last) {
        (Some(current), _) => current.since < change,
        (None, Some(last)) => {
            change > last.at
                || last.at.since(change) < Duration::from_millis(last.details.uptime_ms)
        }
        (None, None) => false,
    }
}
