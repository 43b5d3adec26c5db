//! The instances of MCP servers, each of which is wanted for one process and no longer.

use super::{Instance, RunState};
use crate::{FileId, InstanceId, Kind};

impl RunState {
    /// Whether an instance is one of an MCP server.
    pub fn is_mcp_server(&self, id: &InstanceId) -> bool {
        self.nodes.get(id.node()).is_some_and(|node| node.definition.kind == Kind::Mcp)
    }

    /// Numbered instances are made as clients come, and are used again once they are free.
    pub(super) fn request_child(&mut self, id: &InstanceId, environment: Option<FileId>) {
        if let Some(node) = self.nodes.get_mut(id.node()) {
            let instance: &mut Instance = node.instances.entry(id.clone()).or_default();
            (instance.wanted, instance.environment) = (true, environment);
            instance.queue_start();
        }
    }
}
