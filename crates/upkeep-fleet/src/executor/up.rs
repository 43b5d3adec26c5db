//! What `up` is asked for when an order applies a project's config.
//!
//! A release is an application whose versions upkeep deploys. One that has no version to run on this
//! host is *left out*, with whatever needs it, and the rest of the config is applied in full.

use std::collections::BTreeSet;

use upkeep_client_core::{Run, RunExt};
use upkeep_core::{Node, NodeName, Plan};
use upkeep_fleet_model::host::Scope;
use upkeep_store::release_dir::ReleaseDir;

use super::project::Loaded;
use crate::Result;

pub(super) struct Up {
    /// No names mean the whole project.
    pub names: BTreeSet<NodeName>,
    /// The nodes to give to [`leave_out`].
    pub left_out: BTreeSet<NodeName>,
}

impl Up {
    /// `without` are further releases to leave out. `None` if `up` would have nothing to do.
    pub fn new(
        loaded: &Loaded,
        scope: &Scope,
        without: &BTreeSet<NodeName>,
    ) -> Result<Option<Self>> {
        let releases = &releases_without_version(loaded)? | without;
        let left_out = nodes_that_need(&releases, &loaded.plan);
        let Scope::Services(asked) = scope else {
            return Ok(Some(Self { names: BTreeSet::new(), left_out }));
        };
        let mut names = asked - &left_out;
        names.retain(|name| loaded.plan.nodes.iter().any(|node| node.name == *name));
        Ok((!names.is_empty()).then_some(Self { names, left_out: BTreeSet::new() }))
    }
}

/// Changes `plan` so that an `up` of the whole project neither starts nor schedules `nodes`. Naming
/// the other nodes would not do: such an `up` stops no removed service, and turns on no schedule.
pub fn leave_out(plan: &mut Plan, nodes: &BTreeSet<NodeName>) {
    for node in plan.nodes.iter_mut().filter(|node| nodes.contains(&node.name)) {
        (node.autostart, node.schedule) = (false, None);
    }
}

fn releases_without_version(Loaded { plan, run }: &Loaded) -> Result<BTreeSet<NodeName>> {
    let state = run.as_ref().map(Run::state).transpose()?.unwrap_or_default();
    let unversioned = plan.releases.iter().filter(|release| {
        let has_version = state.releases.get(&release.name).is_some_and(|it| it.current.is_some())
            || ReleaseDir(&release.dir).current().is_ok_and(|current| current.is_some());
        !has_version && !state.services_of(&release.name).any(|(_, service)| service.wanted)
    });
    Ok(unversioned.map(|release| release.name.clone()).collect())
}

/// The nodes of `releases`, and the nodes that need those.
fn nodes_that_need(releases: &BTreeSet<NodeName>, plan: &Plan) -> BTreeSet<NodeName> {
    let mut known = BTreeSet::<NodeName>::new();
    loop {
        let needs_release = |node: &&Node| {
            node.release.as_ref().is_some_and(|release| releases.contains(release))
                || node.needs.iter().any(|need| known.contains(need))
        };
        let found = plan.nodes.iter().filter(needs_release).map(|node| node.name.clone());
        let found = BTreeSet::<NodeName>::from_iter(found);
        if found.len() == known.len() {
            return known;
        }
        known = found;
    }
}
