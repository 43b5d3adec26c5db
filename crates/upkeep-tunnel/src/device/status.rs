//! What `tunnel status` and `hub status` say.

use serde::{Deserialize, Serialize};
use upkeep_client::NodeName;

use super::settings::Login;

/// How a device's tunnel is doing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TunnelStatus {
    /// Its state.
    pub state: TunnelState,
    /// The hub's address.
    pub url: Option<String>,
    /// The id that it gives the hub.
    pub device: Option<String>,
    /// The servers that it offers.
    pub offers: Vec<NodeName>,
    /// Whether the hub may name commands.
    pub trust_hub: bool,
    /// Why it is not connected.
    pub error: Option<String>,
    /// The servers that the hub wants.
    pub servers: Vec<ServerStatus>,
}

impl TunnelStatus {
    /// That of a tunnel which no gateway runs.
    pub fn not_running(login: Option<&Login>) -> Self {
        Self {
            state: if login.is_some() { TunnelState::Stopped } else { TunnelState::LoggedOut },
            url: login.map(|it| it.url.clone()),
            device: login.map(|it| it.device.clone()),
            offers: login.iter().flat_map(|it| it.offers.keys().cloned()).collect(),
            trust_hub: login.is_some_and(|it| it.trust.is_some()),
            error: None,
            servers: Vec::new(),
        }
    }
}

/// The state of a device's tunnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TunnelState {
    /// There is no credential.
    LoggedOut,
    /// There is one, and no gateway runs.
    Stopped,
    /// Its first attempt is not over.
    Starting,
    /// The hub has said hello.
    Connected,
    /// It has lost a link or failed to get one, and goes on trying.
    Reconnecting,
    /// The hub has refused its credential.
    NeedsReauth,
    /// The hub does not speak this version of the protocol.
    NeedsUpgrade,
}

/// One server, as either end sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServerStatus {
    /// Its id.
    pub name: String,
    /// Its state.
    pub state: ServerState,
    /// Its process, which only the device knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Why it failed or ended.
    pub error: Option<String>,
}

/// The state of a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    /// Its device is not connected to the hub.
    Unknown,
    /// The hub does not want it to run.
    Disabled,
    /// A process has been asked for.
    Starting,
    /// It has a process.
    Running,
    /// Its process is being killed.
    Stopping,
    /// Its process has ended.
    Offline,
    /// Its process could not be started.
    Failed,
}
