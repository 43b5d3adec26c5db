//! The messages on the local socket of the *gateway*, which serves HTTP and MCP: a client sends one
//! JSON line, and gets one back. After a [`Request::Connect`], the socket carries MCP messages.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_client::{NodeName, RunId};
use upkeep_ipc::Versioned;
use upkeep_mcp::connect::ConnectRequest;
use upkeep_tunnel::device::{self, Login};

/// The protocol version. A gateway serves all earlier versions too, because `mcp connect` may run
/// for weeks. A client replaces a gateway that is too old to understand its request.
pub const VERSION: u32 = 1;

/// The longest line, in bytes. A request may hold an environment, which every OS limits to less.
pub const MAX_LINE: usize = 16 << 20;

pub fn envelope<T>(body: T) -> Versioned<T> {
    Versioned { v: VERSION, body }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Attach this connection to an MCP server.
    Connect(ConnectRequest),
    /// The client has tried to register its MCP server with the daemon again, as it was asked to.
    Offered {
        run: RunId,
        node: NodeName,
    },
    /// Open the HTTP listener, at `listen` or else at its last address.
    Serve {
        listen: Option<SocketAddr>,
        no_auth: bool,
    },
    /// As `Serve`, and show the fleet in this folder. An older gateway does not understand this,
    /// and so is replaced, whereas it would ignore a new field.
    ServeFleet {
        listen: Option<SocketAddr>,
        no_auth: bool,
        fleet: PathBuf,
    },
    /// Close the HTTP listener.
    Unserve,
    /// Keep a tunnel open with this login, replacing any earlier tunnel.
    Login(Login),
    /// Close the tunnel, and delete its stored login.
    Logout,
    TunnelStatus,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Done,
    /// There was no listener to close, or no tunnel.
    NothingToDo,
    Serving(ListenerInfo),
    Tunnel(device::TunnelStatus),
    Failed {
        message: String,
    },
    /// This gateway must be replaced: the request is from a later version, or the home has moved.
    NotUnderstood,
}

/// How to reach the HTTP listener. There is no `Debug`, so that the tokens cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListenerInfo {
    /// The base URL, with no path.
    pub url: String,
    pub token: String,
    pub read_only_token: String,
}
