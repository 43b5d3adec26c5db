//! What a host says of itself: at each change, and at each heartbeat. NATS keeps the latest.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use upkeep_core::{Driver, RunId, Status, Timestamp};

use crate::Signed;
use crate::order::Generation;

/// The longest `detail`. A rollout's record repeats the details of all of its hosts.
pub const MAX_DETAIL_BYTES: usize = 2 << 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The signed `Member` from the host's invite. With it, a view can be rebuilt from hosts alone.
    pub member: Signed,
    /// The id of the host's `UPKEEP_HOME`.
    pub home: String,
    /// Identifies the machine's boot and the home's path. A cloned machine has the same `home` as
    /// its original, but another `writer`.
    pub writer: String,
    /// The version of upkeep that the agent runs.
    pub upkeep_version: String,
    /// The folder under which the host acts on orders.
    pub root: String,
    /// The state of the host's daemon.
    pub driver: Option<Driver>,
    pub runs: Vec<Status>,
    /// The runs that could not be read, or that did not fit in the report, each with the cause.
    pub unreadable: Vec<String>,
    /// The last order that the host accepted for each project.
    pub orders: BTreeMap<RunId, OrderStatus>,
    /// The last order that the host refused, until it accepts another.
    pub refused: Option<RefusedOrder>,
    /// Set in the last report of a host that ran `fleet leave`.
    pub has_left: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrderStatus {
    pub generation: Generation,
    /// The order's `proof`.
    pub proof: Signed,
    /// `None` while the host is working on the order.
    pub outcome: Option<Outcome>,
    /// For people: what is being done, or what happened and what to do about it.
    pub detail: String,
    /// The run that the project has on this host, if it has one. Its name may have a suffix.
    pub run: Option<RunId>,
}

/// How an order ended on one host. The later in this list, the worse.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[schemars(rename = "OrderOutcome")]
pub enum Outcome {
    /// The host did as ordered, or had nothing to do.
    Success,
    /// The host declined to catch up, because of a local stop or rollback, or an earlier failure.
    Held,
    /// The order failed. What ran before is untouched, unless the order was to restart it.
    Failed,
    /// The order failed, and what ran before is back and healthy.
    RolledBack,
    /// The order failed, and a person must undo it.
    RollbackNeeded,
    /// The order failed, and so did going back.
    RollbackCriticalFailed,
}

impl Outcome {
    /// The code that `upkeep upgrade` gives the same outcome.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Success | Self::Held => 0,
            Self::Failed => 1,
            Self::RolledBack => 4,
            Self::RollbackNeeded => 8,
            Self::RollbackCriticalFailed => 9,
        }
    }
}

/// An order that was unsigned, old, for another host, or of a kind that this upkeep does not know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedOrder {
    /// The project, if the order's signature was valid.
    pub project: Option<RunId>,
    /// The generation, if the order's signature was valid.
    pub generation: Option<Generation>,
    /// Why the host refused the order.
    pub cause: String,
    /// When it did, by the host's clock.
    pub at: Timestamp,
}
