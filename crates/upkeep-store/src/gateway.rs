//! `gateway.json`: the address and tokens of `upkeep serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{FileError, Home, json};

const VERSION: u32 = 1;

/// The settings of the last `upkeep serve`. There is no `Debug`, so that no token reaches a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// Whether to listen. If not, the other settings are kept for the next `upkeep serve`.
    #[serde(rename = "on")]
    pub is_on: bool,
    pub listen: SocketAddr,
    /// Whether MCP requests need no token.
    pub no_auth: bool,
    pub token: String,
    /// Absent in files of earlier releases.
    #[serde(default)]
    pub read_only_token: Option<String>,
    /// The folder of the fleet to show, if `upkeep serve` was given one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<PathBuf>,
}

pub fn read(home: &Home) -> Result<Option<Settings>, FileError> {
    json::optional(json::read(&home.gateway_settings(), VERSION))
}

pub fn write(home: &Home, settings: &Settings) -> Result<(), FileError> {
    json::write_versioned(&home.gateway_settings(), VERSION, settings)
}
