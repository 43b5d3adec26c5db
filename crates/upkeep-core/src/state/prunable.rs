//! What a run no longer has a use for. The client asks this to choose what to prune, and the
//! daemon asks it again before anything goes.

use super::{NodeState, RunState};
use crate::InstanceId;

impl RunState {
    /// Whether an instance has left the plan and ended, or is ad hoc and has been stopped.
    /// What a task run has done is its record, and never is.
    pub fn is_prunable(&self, id: &InstanceId) -> bool {
        let is_over = |node: &NodeState| node.definition.ad_hoc && !node.is_in_use();
        self.task_run.is_none()
            && (self.instance(id).is_none() || self.nodes.get(id.node()).is_some_and(is_over))
    }

    /// Whether nothing of it is wanted, lent out or under way.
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
