//! `gateway.json`: where `upkeep serve` listens, and its token.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::error::FileError;
use crate::home::Home;
use crate::json;

const VERSION: u32 = 1;

/// The last word of `upkeep serve`. It has no `Debug`, so that the token reaches no log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// Whether the listener is to be open. The rest is kept for the next time if not.
    #[serde(rename = "on")]
    pub is_on: bool,
    /// Its address.
    pub listen: SocketAddr,
    /// Whether MCP needs no token.
    pub no_auth: bool,
    /// The bearer token.
    pub token: String,
    /// The bearer token that can only read. A file of an earlier release has none.
    #[serde(default)]
    pub read_only_token: Option<String>,
}

/// `None` if nothing has ever been served.
pub fn read(home: &Home) -> Result<Option<Settings>, FileError> {
    json::optional(json::read(&home.gateway_settings(), VERSION))
}

/// Replaces them. Only the gateway does.
pub fn write(home: &Home, settings: &Settings) -> Result<(), FileError> {
    json::write_versioned(&home.gateway_settings(), VERSION, settings)
}
