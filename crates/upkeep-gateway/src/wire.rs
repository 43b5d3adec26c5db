//! What commands and the gateway say on its socket: one JSON line each way.
//!
//! After a [`Request::Connect`] the socket carries MCP, and the gateway's [control lines](upkeep_mcp::connect::Aside).

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use upkeep_client::{NodeName, RunId};
use upkeep_mcp::connect::ConnectRequest;
use upkeep_tunnel::device::{self, Login};

/// The version of these messages. A gateway serves every earlier one too, since `mcp connect` may
/// run for weeks. A command replaces a gateway that is too old to understand it.
pub const VERSION: u32 = 1;

/// The longest line, in bytes. Systems allow less than this for an environment.
pub const MAX_LINE: u64 = 16 << 20;

/// A request or a reply.
#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope<T> {
    pub v: u32,
    pub body: T,
}

/// The line for a request or a reply.
pub fn line(body: &impl Serialize) -> String {
    serde_json::to_string(&Envelope { v: VERSION, body }).unwrap_or_default() + "\n"
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Be this client's server.
    Connect(ConnectRequest),
    /// A request to offer a server again has been acted on, for better or worse.
    Offered { run: RunId, node: NodeName },
    /// Listen for HTTP: at this address, or else where it last did.
    Serve { listen: Option<SocketAddr>, no_auth: bool },
    /// No longer do so.
    Unserve,
    /// Keep a tunnel open, in place of any other.
    Login(Login),
    /// No longer do so, and forget its secrets.
    Logout,
    /// Say how it is doing.
    TunnelStatus,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Done,
    /// There was no listener to close, or no tunnel to end.
    NothingToDo,
    Serving(ListenerInfo),
    Tunnel(device::TunnelStatus),
    Failed {
        message: String,
    },
    /// This gateway must be replaced: the request is of a later release, or the home has been moved.
    NotUnderstood,
}

/// How to reach the HTTP listener.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListenerInfo {
    /// Its address, with no path.
    pub url: String,
    /// The bearer token.
    pub token: String,
    /// The bearer token that can only read.
    pub read_only_token: String,
}

impl std::fmt::Debug for ListenerInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ListenerInfo").field("url", &self.url).finish_non_exhaustive()
    }
}
