//! What `mcp connect` and the gateway send each other besides MCP messages.

use serde::{Deserialize, Serialize};
use upkeep_client::{InstanceId, NodeName, RunId};
use upkeep_core::Environment;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConnectRequest {
    pub run: RunId,
    pub node: NodeName,
    /// What a child of its own inherits.
    pub environment: Environment,
    /// Its child under an earlier connection, which must be gone before the next starts.
    pub replaces: Option<InstanceId>,
    /// Whether there was an earlier connection.
    pub is_resumed: bool,
}

/// A word for `mcp connect` itself. Its line starts with `#`, so no child's message can pass for one.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ControlLine {
    /// This is the client's own child now.
    Seated(InstanceId),
    /// The daemon has gone, or has forgotten the server. Only a command can start the one, or read
    /// the config for the other. It is to answer with [`Gateway::offered`](super::Gateway::offered).
    Offer,
}

impl ControlLine {
    pub fn line(&self) -> String {
        format!("#{}\n", serde_json::to_string(self).unwrap_or_default())
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line.strip_prefix(b"#")?).ok()
    }
}
