//! Which instances' logs a list of node names selects. An empty list selects every instance.

use std::collections::BTreeSet;
use std::fs;

use upkeep_core::{InstanceId, RunState};
use upkeep_store::RunDir;

pub(super) fn select(
    state: &RunState,
    on_disk: &BTreeSet<InstanceId>,
    names: &[InstanceId],
) -> BTreeSet<InstanceId> {
    // A node that has left the config can still be asked for by name. A replica alternates between
    // `web` and `web@b`, each the other's counterpart. Both logs show if the state has either id.
    let is_shown =
        |id: &&InstanceId| !names.is_empty() || state.instance(&id.counterpart()).is_some();
    let former = on_disk.iter().filter(is_shown);
    let all = state.instances().map(|(id, _)| id).chain(former);
    all.filter(|id| is_selected(names, id)).cloned().collect()
}

/// The copies of services that `upkeep run --isolated` has started in this run. A project's logs
/// leave those out, because a service's name there means the project's own service.
pub(super) fn service_copies(state: &RunState) -> BTreeSet<InstanceId> {
    state.service_copies().map(|(id, _)| id.clone()).collect()
}

pub(super) fn is_selected(names: &[InstanceId], id: &InstanceId) -> bool {
    names.is_empty() || names.iter().any(|name| name.selects(id))
}

pub(super) fn instances_on_disk(dir: &RunDir) -> BTreeSet<InstanceId> {
    let entries = fs::read_dir(dir.instances_dir()).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
