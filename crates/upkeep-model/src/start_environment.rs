//! The environment of a start that brings no config, as from `top` or the HTTP API.
//!
//! Such a caller may be far from the shell that the project needs, so the start reuses an
//! environment that the run has stored.

use upkeep_core::{FileId, InstanceId, RunState};

/// The stored environment to start `names` with. `None` means the caller's own.
pub fn choose(state: &RunState, names: &[InstanceId]) -> Option<FileId> {
    let named = || names.iter().filter_map(|name| state.nodes.get(name.node()));
    // A pinned node (one that has been ready or done) ignores what is sent, so prefer the others.
    let unpinned = named().filter(|node| !node.pinned);
    unpinned.chain(named()).chain(state.nodes.values()).find_map(|node| node.environment)
}
