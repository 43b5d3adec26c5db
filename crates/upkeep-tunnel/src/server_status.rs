//! The status of one server, as both `upkeep tunnel status` and `upkeep hub status` report it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServerStatus {
    pub name: String,
    pub state: ServerState,
    /// Only the device knows this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Why the server failed or exited.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    /// The server's device is not connected to the hub.
    Unknown,
    Disabled,
    Starting,
    Running,
    Stopping,
    /// The process has exited.
    Offline,
    /// The process could not be started.
    Failed,
}
