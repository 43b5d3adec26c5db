//! The operator's record of a host that has been invited to the fleet.

use serde::{Deserialize, Serialize};
use upkeep_core::Timestamp;

use crate::{HostName, Labels, Signable};

pub const MAX_HOSTS: usize = 10_000;
pub const MAX_LABELS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: HostName,
    pub labels: Labels,
    /// The public key of the host's NATS user. Each invite has its own, so it identifies the invite.
    pub user_key: String,
    pub invited_at: Timestamp,
    /// The id of the `UPKEEP_HOME` that used the invite, once an operator has seen its report.
    pub home: Option<String>,
    pub revoked_at: Option<Timestamp>,
    /// The user keys of earlier invites under this name, which stay revoked.
    pub former_keys: Vec<String>,
}

impl Signable for Member {
    const KIND: &'static str = "member";
}
