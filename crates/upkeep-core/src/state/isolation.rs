//! The state of an isolated run, which is one `upkeep run --isolated`. Beside its tasks it has
//! *copies* of the services that they need. A copy is *wanted* until the last task has ended.

use super::{Instance, RunState};
use crate::{InstanceId, NodeName};

impl RunState {
    pub fn is_isolated(&self) -> bool {
        self.task_run.as_ref().is_some_and(|run| run.isolated)
    }

    /// Whether `name` is an isolated run's copy of a service.
    pub fn is_service_copy(&self, name: &NodeName) -> bool {
        self.is_isolated() && self.nodes.get(name).is_some_and(|node| !node.is_task_or_gate())
    }

    /// The instances of the copies, including removed ones that still have a process.
    pub fn service_copies(&self) -> impl Iterator<Item = (&InstanceId, &Instance)> {
        let nodes = self.is_isolated().then_some(&self.nodes).into_iter().flatten();
        nodes.filter(|(_, node)| !node.is_task_or_gate()).flat_map(|(_, node)| &node.instances)
    }

    /// Whether this isolated run is stopping its copies or has ended. It then starts nothing more.
    pub fn is_isolation_over(&self) -> bool {
        let has_ended = self.is_isolated() && self.is_down();
        has_ended || self.service_copies().any(|(_, copy)| !copy.wanted && !copy.removed)
    }
}
