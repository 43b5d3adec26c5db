//! What `mcp connect` and the gateway send each other besides MCP messages.

use serde::{Deserialize, Serialize};
use upkeep_core::{Environment, InstanceId, NodeName, RunId};

/// Asks the gateway to serve an MCP server on this connection.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConnectRequest {
    pub run: RunId,
    pub node: NodeName,
    /// What a dedicated child inherits.
    pub environment: Environment,
    /// The client's child from an earlier connection, which must be gone before the next starts.
    pub replaces: Option<InstanceId>,
    pub is_resumed: bool,
}

/// A message from the gateway to `mcp connect` itself. Its line starts with `#`, so no server's
/// message can be mistaken for it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ControlLine {
    /// This instance is now the client's dedicated child.
    #[serde(rename = "seated")]
    Spawned(InstanceId),
    /// Make the server known to the daemon again, and then tell the gateway.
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
