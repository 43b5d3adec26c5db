//! What commands and the gateway say on its socket: one JSON line each way.
//!
//! After a [`Request::Connect`] the socket carries MCP, and the gateway's [`Aside`]s.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use upkeep_client::{InstanceId, NodeName, RunId};
use upkeep_core::Environment;
use upkeep_store::tunnel::Login;

use crate::tunnel;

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
    Connect(Connect),
    /// An [`Aside::Offer`] has been acted on, for better or worse.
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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Connect {
    pub run: RunId,
    pub node: NodeName,
    /// What a child of its own inherits.
    pub environment: Environment,
    /// Its child under an earlier connection, which must be gone before the next starts.
    pub replaces: Option<InstanceId>,
    /// Whether there was an earlier connection.
    pub is_resumed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Done,
    /// There was no listener to close, or no tunnel to end.
    NothingToDo,
    Serving(Serving),
    Tunnel(tunnel::Status),
    Failed {
        message: String,
    },
    /// This gateway must be replaced: the request is of a later release, or the home has been moved.
    NotUnderstood,
}

/// How to reach the HTTP listener.
#[derive(Clone, Serialize, Deserialize)]
pub struct Serving {
    /// Its address, with no path.
    pub url: String,
    /// The bearer token.
    pub token: String,
    /// The bearer token that can only read.
    pub read_only_token: String,
}

impl std::fmt::Debug for Serving {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Serving").field("url", &self.url).finish_non_exhaustive()
    }
}

/// A word for `mcp connect` itself. Its line starts with `#`, so no child's message can pass for one.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Aside {
    /// This is the client's own child now.
    Seated(InstanceId),
    /// The daemon has gone, or has forgotten the server. Only a command can start the one, or read
    /// the config for the other. It is to answer with [`Request::Offered`].
    Offer,
}

impl Aside {
    pub fn line(&self) -> String {
        format!("#{}\n", serde_json::to_string(self).unwrap_or_default())
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line.strip_prefix(b"#")?).ok()
    }
}
