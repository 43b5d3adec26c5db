//! `tunnel.json`: what `upkeep tunnel login` was told, and the values that the hub has sent since.
//!
//! Nothing here shows its contents with `Debug`, so that no secret reaches a log.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use upkeep_core::{Environment, NodeName, RunId};
use upkeep_store::{FileError, Home, json};

const VERSION: u32 = 1;

/// Which hub to dial, as whom, and what it may have.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    /// The hub's address, as it was given.
    pub url: String,
    /// The bearer token.
    pub token: String,
    /// This device's id.
    pub device: String,
    /// The certificates to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// This machine's own servers that the hub may use, and the run of each.
    pub offers: BTreeMap<NodeName, RunId>,
    /// What the hub's own commands inherit. Without this it may name none.
    pub trust: Option<Environment>,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("device", &self.device).finish_non_exhaustive()
    }
}

/// What a hub has sent for one server.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HubValues {
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// What stands in its arguments in place of each key.
    pub templated_args: BTreeMap<String, String>,
}

impl fmt::Debug for HubValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.env.keys().chain(self.templated_args.keys())).finish()
    }
}

/// All of the file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// The last `login`.
    pub login: Login,
    /// By the id of the server.
    pub values: BTreeMap<String, HubValues>,
}

/// `None` if this home is not logged in.
pub fn read(home: &Home) -> Result<Option<Settings>, FileError> {
    json::optional(json::read(&home.tunnel(), VERSION))
}

/// Replaces it. Only the gateway does.
pub fn write(home: &Home, tunnel: &Settings) -> Result<(), FileError> {
    json::write_versioned(&home.tunnel(), VERSION, tunnel)
}
