//! How long a project keeps its finished task runs and its stopped ad-hoc services.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::duration::millis;

const HOUR: Duration = Duration::from_secs(60 * 60);

/// The `prune` table of a config. It is stored, so its fields are a format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrunePolicy {
    /// Whether anything is pruned by itself.
    pub enabled: bool,
    /// Nothing younger goes, however many there are, so that a script can collect a burst of runs.
    #[serde(with = "millis", rename = "min_age_ms")]
    pub min_age: Duration,
    /// For those that did not fail.
    pub succeeded: PruneLimits,
    /// For those that did.
    pub failed: PruneLimits,
}

/// What is past either limit goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PruneLimits {
    /// How long after its end one is kept.
    #[serde(with = "millis", rename = "max_age_ms")]
    pub max_age: Duration,
    /// How many of the newest are kept.
    pub keep: u32,
}

impl Default for PrunePolicy {
    fn default() -> Self {
        Self {
            enabled: true,
            min_age: HOUR,
            succeeded: PruneLimits { max_age: HOUR * 24 * 7, keep: 100 },
            failed: PruneLimits { max_age: HOUR * 24 * 30, keep: 200 },
        }
    }
}
