//! Alarms that arise outside the daemon, and concern a whole home.

use serde::{Deserialize, Serialize};

use crate::{EventData, RunId, upgrade::UpgradeRecord};

/// An alarm for every project that is up. It is stored while no daemon runs, so it is a format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HomeAlarm {
    /// The hub has refused the tunnel's token.
    TunnelRevoked {
        /// How it said so.
        reason: String,
        /// The runs of the servers that were offered. They get the alarm even with nothing up.
        runs: Vec<RunId>,
    },
    /// An upgrade of upkeep itself has ended in anything but success.
    DaemonUpgradeFailed(UpgradeRecord),
}

impl HomeAlarm {
    /// What is recorded of it.
    pub fn event_data(&self) -> EventData {
        match self.clone() {
            Self::TunnelRevoked { reason, .. } => EventData::TunnelRevoked { reason },
            Self::DaemonUpgradeFailed(record) => EventData::DaemonUpgradeFailed(record),
        }
    }

    /// The runs that get it whether or not they are up.
    pub fn runs(&self) -> &[RunId] {
        match self {
            Self::TunnelRevoked { runs, .. } => runs,
            Self::DaemonUpgradeFailed(_) => &[],
        }
    }
}
