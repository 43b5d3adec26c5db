//! The state of MCP server instances. Each is wanted only for the life of one process.

use super::{Instance, RunState};
use crate::{FileId, InstanceId, Kind};

impl RunState {
    pub fn is_mcp_server(&self, id: &InstanceId) -> bool {
        self.nodes.get(id.node()).is_some_and(|node| node.definition.kind == Kind::Mcp)
    }

    /// Numbered instances are created as clients connect, and reused once they are free.
    pub(super) fn request_child(&mut self, id: &InstanceId, environment: Option<FileId>) {
        if let Some(node) = self.nodes.get_mut(id.node()) {
            let instance: &mut Instance = node.instances.entry(id.clone()).or_default();
            (instance.wanted, instance.environment) = (true, environment);
            instance.queue_start();
        }
    }
}
