//! Reads the keys that only an MCP server has, and supplies its policy.

use std::time::Duration;

use upkeep_core::{Policy, Readiness, Restart};

use crate::document::Table;
use crate::keys;

const IDLE_STOP: Duration = Duration::from_secs(10 * 60);

/// An MCP server counts as ready as soon as it runs, and is never restarted automatically. Only its
/// client can tell that it works, or that it is needed again.
pub(crate) fn policy(rest: Policy) -> Policy {
    let ready = Readiness::After(Duration::ZERO);
    Policy { ready, restart: Restart::Never, idle_stop: Some(IDLE_STOP), ..rest }
}

pub(super) fn read(node: &Table<'_>, rest: Policy) -> Policy {
    let default = policy(rest);
    Policy {
        share: node.parse(keys::SHARE).unwrap_or_default(),
        idle_stop: node.parse(keys::MCP_IDLE_STOP).or(default.idle_stop),
        ..default
    }
}
