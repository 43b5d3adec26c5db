//! Plans `upgrade` and `rollback`. The state machine in `crate::upgrade` carries out the plan.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::upgrade::{
    Method, ReleaseInfo, UpgradePlan, UpgradeRecord, UpgradeRequest, UpgradeTarget, UpgradeTask,
    Version, VersionOrigin,
};
use upkeep_core::{
    Change, ChangeAction, ChangeSet, Difference, EnvironmentUpdate, EventData, InstanceId, Kind,
    Node, NodeName, ReleaseState, RunState, StartMode,
};

use super::builder::{PlanBuilder, Targets};
use super::context::PlanContext;
use super::environment::Environments;
use super::planner::StartArgs;
use super::{changes, start, upgrade_tasks};
use crate::needs::missing_needs;
use crate::upgrade::{is_already_current, tasks_to_repeat};
use crate::{CommandError, Result};

pub(super) fn plan(
    builder: &mut PlanBuilder,
    before: &RunState,
    request: &UpgradeRequest,
    context: &PlanContext,
) -> Result<Targets> {
    let UpgradeRequest { plan: config, release: name, goal, environment, update } = request;
    let Some(spec) = config.releases.iter().find(|release| release.name == *name) else {
        return Err(CommandError::Other(format!("the config has no release `{name}`")));
    };
    let nodes =
        Vec::from_iter(config.nodes.iter().filter(|node| node.release.as_ref() == Some(name)));

    // Define the release's nodes without starting them. Running nodes keep their settings.
    let define = StartArgs {
        mode: StartMode::Offer,
        names: &Vec::from_iter(nodes.iter().map(|node| node.name.clone().into())),
        plan: Some(config),
        environment,
        update: EnvironmentUpdate::Nothing,
        task_run: None,
    };
    let mut planned = start::plan(builder, before, define, context)?.planned;
    planned.outdated.retain(|outdated| nodes.iter().any(|node| node.name == outdated.node));
    let (state, files) = (&builder.state.clone(), &builder.files.clone());
    let release = check_can_upgrade(state, name, &nodes)?;
    let (target, method) = match goal {
        UpgradeTarget::Upgrade { version, .. } if release.is_packaged => {
            (version.clone(), Method::Install)
        }
        UpgradeTarget::Upgrade { version, .. } => (version.clone(), Method::Source),
        UpgradeTarget::Rollback(to) => {
            (rollback_target(name, release, to.as_ref(), context)?, Method::Rollback)
        }
    };

    // The new version is checked against the specs that its nodes will be started with.
    let with_stored_spec = |node: &&Node| {
        let stored = state.nodes.get(&node.name).and_then(|known| files.spec(known));
        Node { spec: stored.map_or(&node.spec, |(_, spec)| spec).clone(), ..(*node).clone() }
    };
    let effective = Vec::from_iter(nodes.iter().map(with_stored_spec));
    let environments = Environments::new(state, files, Some(config), environment, *update);
    let mut services = Vec::from_iter(nodes.iter().filter(|node| node.kind == Kind::Service));
    if services.iter().any(|service| service.autostart) {
        services.retain(|service| service.autostart);
    }
    let mut upgrade = UpgradePlan {
        release: name.clone(),
        origin: origin(goal),
        settle: spec.settle,
        keep: spec.keep,
        // Old code may reject a newer database, so a rollback runs no migration.
        before_swap: if method == Method::Rollback { Vec::new() } else { spec.before_swap.clone() },
        services: services.iter().map(|service| service.name.clone()).collect(),
        schedules: schedules_to_turn_on(before, name, release, &nodes),
        tasks: upgrade_tasks::define(
            builder,
            request,
            spec,
            &target,
            &effective,
            &context.program,
        )?,
        target,
        environment: builder.store_environment(&environments.base),
        environments: BTreeMap::new(),
        changes_variables: false,
        planned: ChangeSet::default(),
    };

    planned.changes = list_changes(state, &upgrade, method);
    add_environments(builder, &environments, &nodes, &mut upgrade, &mut planned);
    if is_already_current(state, &upgrade) {
        planned.changes.clear();
    }
    let turned_on =
        |task: &NodeName| Difference::new(task.clone(), vec![changes::SCHEDULE_ON.into()]);
    planned.updated.extend(upgrade.schedules.iter().map(turned_on));

    upgrade.planned = planned.clone();
    let (target, current) = (upgrade.target.clone(), release.current.clone());
    let record = UpgradeRecord::begin(method, Some(target), current, builder.now);
    builder.record(EventData::UpgradeRequested { plan: Box::new(upgrade), record });
    Ok(Targets { planned, ..Targets::default() })
}

/// Stores the new environment of each node that the upgrade starts, and lists what changes in it.
fn add_environments(
    builder: &mut PlanBuilder,
    environments: &Environments<'_>,
    nodes: &[&Node],
    upgrade: &mut UpgradePlan,
    planned: &mut ChangeSet,
) {
    let started = planned.changes.iter().map(|change| change.node.node());
    let names: BTreeSet<NodeName> =
        nodes.iter().map(|node| &node.name).chain(started).cloned().collect();
    let (mut kept, mut variable_changes) = (BTreeSet::new(), BTreeMap::new());
    for name in &names {
        let Some(node) = builder.state.nodes.get(name) else { continue };
        let inherited = environments.of(name, None, true);
        upgrade.changes_variables |=
            inherited.change.is_some() && node.definition.kind == Kind::Service;
        let pinned = builder.files.environment(node.environment).filter(|_| node.pinned);
        if pinned.unwrap_or(&environments.base) != &*inherited.environment {
            upgrade
                .environments
                .insert(name.clone(), builder.store_environment(&inherited.environment));
        }
        kept.extend(inherited.kept.into_iter().map(String::from));
        variable_changes.extend(inherited.change.map(|change| (name, change)));
    }
    planned.kept_variables = Vec::from_iter(kept);
    for change in &mut planned.changes {
        change.reasons.extend(variable_changes.get(change.node.node()).cloned());
    }
}

/// A first upgrade, or one that brings the release up after `down`, turns on all of the release's
/// schedules. Any other turns on only new ones, so a schedule that `stop` has ended stays off.
fn schedules_to_turn_on(
    state: &RunState,
    name: &NodeName,
    release: &ReleaseState,
    nodes: &[&Node],
) -> Vec<NodeName> {
    let is_first = release.current.is_none() && release.proved.is_empty();
    let is_down = state.services_of(name).next().is_some()
        && state.services_of(name).all(|(_, service)| !service.wanted);
    let is_due = |name: &NodeName| match state.nodes.get(name) {
        Some(task) if task.declared_instances().any(|(_, task)| task.schedule.is_some()) => false,
        Some(task) if task.definition.schedule.is_some() => {
            is_first || is_down && task.environment.is_none()
        }
        _ => true,
    };
    let scheduled = nodes.iter().filter(|node| node.schedule.is_some());
    scheduled.map(|node| node.name.clone()).filter(is_due).collect()
}

/// What a successful upgrade runs and starts, in order.
fn list_changes(state: &RunState, upgrade: &UpgradePlan, method: Method) -> Vec<Change> {
    let release = &upgrade.release;
    let run_task = |task: UpgradeTask| {
        let reason = format!("a step in upgrading {release}");
        let name = upgrade.tasks.get(&task)?.name.clone();
        Some(Change::new(name.into(), ChangeAction::Run, vec![reason]))
    };
    let mut changes = Vec::from_iter(run_task(UpgradeTask::Fetch));
    changes.extend(run_task(UpgradeTask::Install));

    let is_any_wanted = state.services_of(release).any(|(_, service)| service.wanted);
    let services = state.services_of(release).filter(|(id, service)| {
        if is_any_wanted { service.wanted } else { upgrade.services.contains(id.node()) }
    });
    let swap =
        (services.map(|(id, _)| id.clone()).collect(), format!("the version of {release} changes"));
    let migrations = upgrade.before_swap.iter().map(|task| {
        (vec![InstanceId::from(task.clone())], format!("it is in before_swap of {release}"))
    });
    let mut listed = BTreeSet::new();
    for (ids, reason) in migrations.chain([swap]) {
        let own = BTreeSet::from_iter(&ids);
        let needs = (missing_needs(state, &ids).into_iter())
            .chain(tasks_to_repeat(state, upgrade, method, &ids))
            .filter(|id| !own.contains(id))
            .map(|id| (id, format!("needed to upgrade {release}")));
        for (id, reason) in needs.chain(ids.iter().map(|id| (id.clone(), reason.clone()))) {
            if listed.insert(id.clone()) {
                changes.push(Change::new(id.clone(), changes::action(state, &id), vec![reason]));
            }
        }
    }
    changes.extend(run_task(UpgradeTask::Version));
    changes
}

/// Returns the release's state, if an upgrade can begin now.
fn check_can_upgrade<'a>(
    state: &'a RunState,
    name: &NodeName,
    nodes: &[&Node],
) -> Result<&'a ReleaseState> {
    let Some(release) = state.releases.get(name) else {
        return Err(CommandError::Other(format!("there is no release named `{name}`")));
    };
    if let Some(upgrade) = &release.upgrade {
        return Err(CommandError::Other(format!(
            "{name} is already being upgraded to version {}\n\
             help: `upkeep upgrade {name} --status` shows its progress",
            upgrade.plan.target
        )));
    }
    // A node that still runs with settings from outside the release would not be moved or checked.
    let mut stored = nodes.iter().filter_map(|node| state.nodes.get(&node.name));
    if let Some(node) = stored.find(|node| node.definition.release.as_ref() != Some(name)) {
        return Err(CommandError::Other(format!(
            "{0} was started before it was part of {name}\nhelp: `upkeep stop {0}` first; the \
             upgrade starts it again",
            node.definition.name
        )));
    }
    // If a running service's folder was moved or deleted, a failed upgrade could not roll back.
    let is_lost = !release.is_packaged && release.current.is_none();
    if let Some((id, _)) =
        state.services_of(name).find(|(_, service)| is_lost && service.is_ready())
    {
        return Err(CommandError::Other(format!(
            "{0} is running, but there is no {1} to roll back to\n\
             help: restore that, or `upkeep stop {0}` first; the upgrade starts it again",
            id.node(),
            ReleaseInfo::current_link(&release.dir).display()
        )));
    }
    Ok(release)
}

fn rollback_target(
    name: &NodeName,
    release: &ReleaseState,
    to: Option<&Version>,
    context: &PlanContext,
) -> Result<Version> {
    let on_disk = context.releases.get(name).map_or(&[][..], |folder| &folder.versions);
    let is_available = |version: &&Version| release.is_packaged || on_disk.contains(version);
    if let Some(version) = to.or(release.fallback()).filter(is_available) {
        return Ok(version.clone());
    }
    let problem = match to {
        Some(version) => format!("{name} no longer has version {version}"),
        None => format!("{name} has no earlier version that is known to work"),
    };
    let others = on_disk.iter().filter(|version| release.current.as_ref() != Some(version));
    let others: Vec<&str> = others.map(Version::as_str).collect();
    Err(CommandError::Other(match others.is_empty() {
        true => format!("{problem}\nhelp: `upkeep upgrade {name}` installs a version"),
        false => format!(
            "{problem}\nhelp: name one of these versions with `--to`: {}",
            others.join(", ")
        ),
    }))
}

/// A URL with a password or a query may hold a secret, and is not journalled.
fn origin(target: &UpgradeTarget) -> Option<VersionOrigin> {
    let UpgradeTarget::Upgrade { source: Some(source), sha256, .. } = target.clone() else {
        return None;
    };
    let is_secret = source.contains("://") && source.contains(['@', '?', '#']);
    (!is_secret && !source.contains(['`', '\n'])).then_some(VersionOrigin { source, sha256 })
}
