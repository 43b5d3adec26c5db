//! What `upkeep hub status` reports: each device and client in the hub's config.

use serde::{Deserialize, Serialize};

use crate::server_status::ServerStatus;

#[derive(Debug, Serialize, Deserialize)]
pub struct HubStatus {
    pub url: String,
    pub devices: Vec<DeviceStatus>,
    pub clients: Vec<ClientStatus>,
}

/// `hostname`, `os` and `version` are what a connected device has reported about itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceStatus {
    pub name: String,
    pub has_token: bool,
    pub connected: bool,
    pub hostname: Option<String>,
    pub os: Option<String>,
    pub version: Option<String>,
    pub servers: Vec<ServerStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClientStatus {
    pub name: String,
    pub has_token: bool,
}
