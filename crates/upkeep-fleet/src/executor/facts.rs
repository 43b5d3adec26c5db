//! Reads what is true of a project now, from its folder and from the journal of its run.

use std::cell::LazyCell;

use upkeep_client_core::{ErrorKind, Run, RunExt};
use upkeep_core::{Driver, Kind, NodeName, NodeState, ReleaseState, RunId, RunState};
use upkeep_fleet_model::host::{Facts, ReleaseFacts, ServiceFacts};

use super::command::mask;
use super::project::Project;
use super::self_upgrade;
use crate::{Error, ErrorExt, Result};

/// The facts, and the project's run. It fails while they could be out of date.
pub(super) fn read(project: &Project) -> Result<(Facts, Option<RunId>)> {
    // A daemon that is frozen or being replaced may yet record a request that it has received.
    if project.client.daemon()?.driver != Driver::Active {
        return Err(Error::failed("the host's daemon is not responding"));
    }
    if project.is_daemon() {
        let daemon_upgrade = self_upgrade::last_record(project)?;
        return Ok((Facts { daemon_upgrade, ..Facts::default() }, None));
    }
    // A project that no order may touch looks new. Its first step is then refused, with the cause.
    let run = match project.run() {
        Err(error) if error.kind() == ErrorKind::Refused => None,
        run => run?,
    };
    let state = run.as_ref().map(Run::state).transpose()?.unwrap_or_default();
    let releases = run.iter().flat_map(|run| {
        state.releases.iter().map(|(name, it)| (name.clone(), release_facts(name, it, &state, run)))
    });
    let launches =
        state.nodes.iter().filter_map(|(name, it)| Some((name.clone(), last_launch(it)?)));
    let facts = Facts {
        config: project.read_config().unwrap_or_default(),
        services: services(project, &state).collect(),
        has_schedules: state.instances().any(|(_, task)| task.schedule.is_some()),
        releases: releases.collect(),
        launches: launches.collect(),
        daemon_upgrade: None,
    };
    Ok((facts, run.map(|run| run.id().clone())))
}

fn services(project: &Project, state: &RunState) -> impl Iterator<Item = (NodeName, ServiceFacts)> {
    // Only the config says which services `up` starts, and it is loaded only if one is stopped.
    let plan = LazyCell::new(|| project.load_stored().ok().map(|loaded| loaded.plan));
    let autostarts = move |name: &NodeName| {
        let mut nodes = plan.iter().flat_map(|plan| &plan.nodes);
        plan.is_none() || nodes.any(|node| node.name == *name && node.autostart)
    };
    let has_version =
        move |name: &NodeName| state.releases.get(name).is_some_and(|it| it.current.is_some());
    state.nodes.iter().filter_map(move |(name, node)| {
        let definition = &node.definition;
        let is_wanted = node.declared_instances().any(|(_, instance)| instance.wanted);
        let is_service =
            definition.kind == Kind::Service && !definition.ad_hoc && node.is_declared();
        let could_run = || definition.release.as_ref().is_none_or(has_version) && autostarts(name);
        let facts = ServiceFacts { release: definition.release.clone(), is_wanted };
        (is_service && (is_wanted || could_run())).then(|| (name.clone(), facts))
    })
}

fn release_facts(
    name: &NodeName,
    release: &ReleaseState,
    state: &RunState,
    run: &Run,
) -> ReleaseFacts {
    let scheduled = state.nodes.iter().filter(|(_, node)| {
        node.definition.release.as_ref() == Some(name)
            && node.declared_instances().any(|(_, task)| task.schedule.is_some())
    });
    let mut last_upgrade = release.record.clone();
    // Once something has gone wrong, the detail may quote a process.
    if let Some(record) = last_upgrade.as_mut().filter(|record| record.reason.is_some()) {
        record.detail = record.detail.as_deref().map(|detail| mask(detail, run));
    }
    ReleaseFacts {
        current: release.current.clone(),
        is_packaged: release.is_packaged,
        kept: release.proved.iter().map(|(version, _)| version.clone()).collect(),
        scheduled: scheduled.map(|(name, _)| name.clone()).collect(),
        last_upgrade,
    }
}

fn last_launch(node: &NodeState) -> Option<u64> {
    let numbers = node.instances.values().filter_map(|instance| {
        let last = instance.last.as_ref().map(|exit| exit.details.incarnation);
        instance.current.as_ref().map(|current| current.number).max(last)
    });
    numbers.max()
}
