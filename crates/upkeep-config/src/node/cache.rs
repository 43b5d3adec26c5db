//! Reads a task's `inputs` and `outputs`. `Policy` says whether its result is cached, and `Spec`,
//! which is stored privately, holds the globs.

use upkeep_core::{CacheUse, Policy, Spec};

use super::globs;
use crate::keys;
use crate::outline::NodeOutline;

pub(super) fn read(outline: &NodeOutline<'_>, policy: &mut Policy, spec: &mut Spec) {
    let table = &outline.table;
    spec.inputs = table.read(keys::INPUTS, globs::read_for_task).unwrap_or_default();
    spec.outputs = table.read(keys::OUTPUTS, globs::read_for_task).unwrap_or_default();
    if table.get(keys::INPUTS).is_none() {
        let help = "list the files that the task reads, or remove this";
        table.reject_keys(&[keys::OUTPUTS], "`inputs`", help);
    }
    // A schedule asks for a run at each time, and a release's task for a run in each version.
    let must_always_run = table.get(keys::SCHEDULE).is_some() || outline.release.is_some();
    if !spec.inputs.is_empty() && !must_always_run {
        policy.cache = CacheUse::Reuse;
    }
}
