//! Decides which parts of a run can be pruned. The client uses this to choose, and the daemon
//! checks again before it deletes anything.

use super::{NodeState, RunState};
use crate::InstanceId;

impl RunState {
    /// Whether the instance has left the plan and ended, or is a stopped ad-hoc service. The
    /// instances of a task run are its record, and are never prunable on their own.
    pub fn is_prunable(&self, id: &InstanceId) -> bool {
        let is_over = |node: &NodeState| node.definition.ad_hoc && !node.is_in_use();
        self.task_run.is_none()
            && (self.instance(id).is_none() || self.nodes.get(id.node()).is_some_and(is_over))
    }

    /// Whether nothing in the run is wanted, borrowed or in progress.
    pub fn is_down(&self) -> bool {
        match &self.task_run {
            Some(run) => run.ended.is_some(),
            None => {
                self.borrowers.is_empty()
                    && !self.is_active()
                    && !self.nodes.values().any(NodeState::is_in_use)
            }
        }
    }
}
