//! What a fleet's operators and hosts all know about it. None of it is secret.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use upkeep_fleet_model::FleetId;

use crate::signing::Verifier;

pub const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub id: FleetId,
    pub name: String,
    /// The NATS servers, as `HOST:PORT`.
    pub servers: Vec<String>,
    pub tls: bool,
    /// The certificates in PEM that the servers' must chain to. `None` means the system's.
    pub ca: Option<String>,
    /// The public half of the operator's Ed25519 key, in Base64.
    pub operator_key: String,
    /// How many servers keep a copy of each stream.
    pub replicas: usize,
    /// How often a host reports when nothing changes.
    pub heartbeat_ms: u64,
}

impl Settings {
    pub fn heartbeat(&self) -> Duration {
        Duration::from_millis(self.heartbeat_ms)
    }

    pub fn verifier(&self) -> Verifier {
        Verifier::new(self.id, &self.operator_key)
    }
}
