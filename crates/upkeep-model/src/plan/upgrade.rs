//! `upgrade` and `rollback`: what they set out to do. The steps are taken in [`crate::upgrade`].

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Change, ChangeAction, ChangeSet, Definition, Difference, Environment, EnvironmentUpdate,
    EventData, FileId, InstanceId, Kind, Node, NodeName, Plan, ReleaseState, RunState, StartMode,
    StoredSpecs,
    alert::NODE_VARIABLES,
    upgrade::{
        Method, ReleaseInfo, ReleaseSpec, UpgradePlan, UpgradeRecord, UpgradeRequest,
        UpgradeTarget, UpgradeTask, Version, VersionOrigin,
    },
};

use super::{
    PlanBuilder, PlanContext, changes,
    environment::Environments,
    start::{self, StartArgs},
    upgrade_tasks,
};
use crate::{CommandError, Targets, needs::missing_needs, upgrade as machine};

pub(super) fn plan(
    draft: &mut PlanBuilder,
    state: &RunState,
    request: &UpgradeRequest,
    context: &PlanContext,
) -> Result<Targets, CommandError> {
    let UpgradeRequest { plan, release: name, goal, environment, update } = request;
    let release = plan.releases.iter().find(|release| release.name == *name);
    let release = release.ok_or_else(|| refusal(format!("the config has no release `{name}`")))?;
    let nodes = Vec::from_iter(plan.nodes.iter().filter(|it| it.release.as_ref() == Some(name)));

    let before = state;
    // The release's nodes become known. Those that run keep their settings.
    let offer = StartArgs {
        mode: StartMode::Offer,
        names: &Vec::from_iter(nodes.iter().map(|node| node.name.clone().into())),
        plan: Some(plan),
        environment,
        update: EnvironmentUpdate::Nothing,
        borrower: None,
    };
    let mut planned = start::plan(draft, state, &offer, context)?.planned;
    let members = BTreeSet::from_iter(nodes.iter().map(|node| &node.name));
    planned.outdated.retain(|outdated| members.contains(&outdated.node));
    let (state, files) = (&draft.state.clone(), &draft.files.clone());
    let known = check(state, release, &nodes)?;
    let (target, method) = match goal {
        UpgradeTarget::Upgrade { version, .. } if known.is_packaged => {
            (version.clone(), Method::Install)
        }
        UpgradeTarget::Upgrade { version, .. } => (version.clone(), Method::Source),
        UpgradeTarget::Rollback(to) => {
            (kept_version(name, known, to.as_ref(), context)?, Method::Rollback)
        }
    };

    // A version must suit the specs that its nodes will be started by.
    let as_stored = |node: &&Node| {
        let stored = state.nodes.get(&node.name).and_then(|known| files.spec(known));
        Node { spec: stored.map_or(&node.spec, |(_, spec)| spec).clone(), ..(*node).clone() }
    };
    let in_force = Vec::from_iter(nodes.iter().map(as_stored));
    let environments = Environments::new(state, files, Some(plan), environment, *update);
    let services = || nodes.iter().filter(|node| node.kind == Kind::Service);
    let has_autostart = services().any(|it| it.autostart);
    let is_chosen = |node: &&&Node| node.autostart || !has_autostart;
    let mut mission = UpgradePlan {
        release: name.clone(),
        origin: origin(goal),
        settle: release.settle,
        keep: release.keep,
        // Old code may refuse a database that is ahead of it, so a rollback runs no migration.
        before_swap: if method == Method::Rollback {
            Vec::new()
        } else {
            release.before_swap.clone()
        },
        services: services().filter(is_chosen).map(|node| node.name.clone()).collect(),
        schedules: schedules_to_arm(before, name, known, &nodes),
        tasks: define_chores(draft, request, release, &target, &in_force, context)?,
        target,
        environment: draft.store_environment(&environments.base),
        environments: BTreeMap::new(),
        changes_variables: false,
        planned: ChangeSet::default(),
    };

    planned.changes = steps(state, &mission, method);
    let started = planned.changes.iter().map(|change| change.node.node());
    let concerned = nodes.iter().map(|node| &node.name).chain(started).cloned();
    let (mut kept, mut variables) = (BTreeSet::new(), BTreeMap::new());
    for node in BTreeSet::from_iter(concerned).iter().filter_map(|name| state.nodes.get(name)) {
        let name = &node.definition.name;
        let inherited = environments.of(name, None, true);
        let otherwise = files.environment(node.environment).filter(|_| node.pinned);
        if otherwise.unwrap_or(&environments.base) != &*inherited.environment {
            mission
                .environments
                .insert(name.clone(), draft.store_environment(&inherited.environment));
        }
        kept.extend(inherited.kept.into_iter().map(String::from));
        mission.changes_variables |=
            inherited.change.is_some() && node.definition.kind == Kind::Service;
        variables.extend(inherited.change.map(|change| (name.clone(), change)));
    }
    planned.kept_variables = Vec::from_iter(kept);
    for change in &mut planned.changes {
        change.reasons.extend(variables.get(change.node.node()).cloned());
    }
    if machine::is_already_current(state, &mission) {
        planned.changes.clear();
    }

    let turned_on =
        |task: &NodeName| Difference::new(task.clone(), vec!["its schedule is turned on".into()]);
    planned.updated.extend(mission.schedules.iter().map(turned_on));

    mission.planned = planned.clone();
    let record = UpgradeRecord::begin(
        method,
        Some(mission.target.clone()),
        known.current.clone(),
        draft.now,
    );
    draft.record(EventData::UpgradeRequested { plan: Box::new(mission), record });
    Ok(Targets { planned, ..Targets::default() })
}

/// The release's scheduled tasks that an upgrade turns on: all if it is the first or brings the
/// release up from `down`, and otherwise those that are new. What `stop` has ended stays off.
fn schedules_to_arm(
    state: &RunState,
    release: &NodeName,
    known: &ReleaseState,
    nodes: &[&Node],
) -> Vec<NodeName> {
    let is_first = known.current.is_none() && known.proved.is_empty();
    let is_down = state.services_of(release).next().is_some()
        && state.services_of(release).all(|(_, instance)| !instance.wanted);
    let is_due = |node: &&&Node| match state.nodes.get(&node.name) {
        Some(task) if task.declared_instances().any(|(_, it)| it.schedule.is_some()) => false,
        Some(task) if task.definition.schedule.is_some() => {
            is_first || is_down && task.environment.is_none()
        }
        _ => true,
    };
    let scheduled = nodes.iter().filter(|node| node.schedule.is_some());
    scheduled.filter(is_due).map(|node| node.name.clone()).collect()
}

/// Takes over a config's releases. One that is being upgraded stays as it is.
pub(super) fn register_releases(draft: &mut PlanBuilder, plan: &Plan, context: &PlanContext) {
    let as_known = |(name, it): (&NodeName, &ReleaseState)| {
        let (dir, current) = (it.dir.clone(), it.current.clone());
        (
            name.clone(),
            ReleaseInfo { name: name.clone(), dir, is_packaged: it.is_packaged, current },
        )
    };
    let known = &draft.state.releases;
    let before: BTreeMap<NodeName, ReleaseInfo> = known.iter().map(as_known).collect();
    let as_declared = |ReleaseSpec { name, dir, install, .. }: &ReleaseSpec| {
        // Which package is installed is known only from the journal.
        let current = match install {
            Some(_) => {
                before.get(name).filter(|it| it.is_packaged && it.dir == *dir).map(|it| &it.current)
            }
            None => context.releases.get(name).map(|folder| &folder.current),
        };
        let (is_packaged, current) = (install.is_some(), current.cloned().flatten());
        (name.clone(), ReleaseInfo { name: name.clone(), dir: dir.clone(), is_packaged, current })
    };
    let mut after: BTreeMap<NodeName, ReleaseInfo> =
        plan.releases.iter().map(as_declared).collect();
    after.extend(known.iter().filter(|(_, it)| it.upgrade.is_some()).map(as_known));
    if after != before {
        draft.record(EventData::ReleasesApplied { releases: after.into_values().collect() });
    }
}

/// What an upgrade that succeeds runs and starts, in order.
fn steps(state: &RunState, mission: &UpgradePlan, method: Method) -> Vec<Change> {
    let release = &mission.release;
    let chore = |chore: &UpgradeTask| {
        let reason = format!("a step in changing the version of {release}");
        let name = mission.tasks.get(chore)?.name.clone();
        Some(Change::new(name.into(), ChangeAction::Run, vec![reason]))
    };
    let mut changes =
        Vec::from_iter([UpgradeTask::Fetch, UpgradeTask::Install].iter().filter_map(chore));

    let wanted = state.services_of(release).filter(|(_, instance)| instance.wanted);
    let mut services = Vec::from_iter(wanted.map(|(id, _)| id.clone()));
    if services.is_empty() {
        let chosen =
            state.services_of(release).filter(|(id, _)| mission.services.contains(id.node()));
        services.extend(chosen.map(|(id, _)| id.clone()));
    }
    let migrations = mission.before_swap.iter().map(|task| {
        (vec![InstanceId::from(task.clone())], format!("it is in before_swap of {release}"))
    });
    let mut listed = BTreeSet::new();
    for (ids, reason) in migrations.chain([(services, format!("the version of {release} changes"))])
    {
        let own = BTreeSet::from_iter(&ids);
        let needs = missing_needs(state, &ids).into_iter();
        let needs = needs.chain(machine::tasks_to_repeat(state, mission, method, &ids));
        let needs = needs
            .filter(|id| !own.contains(id))
            .map(|id| (id, format!("needed to change the version of {release}")));
        for (id, reason) in needs.chain(ids.iter().map(|id| (id.clone(), reason.clone()))) {
            if listed.insert(id.clone()) {
                changes.push(Change::new(id.clone(), changes::action(state, &id), vec![reason]));
            }
        }
    }
    changes.extend(chore(&UpgradeTask::Version));
    changes
}

fn define_chores(
    draft: &mut PlanBuilder,
    UpgradeRequest { plan, goal, .. }: &UpgradeRequest,
    release: &ReleaseSpec,
    target: &Version,
    nodes: &[Node],
    context: &PlanContext,
) -> Result<BTreeMap<UpgradeTask, Definition>, CommandError> {
    let file: FileId = draft.next_file();
    // The project's variables may use these, since every node has them.
    let fallback: Environment = NODE_VARIABLES.iter().map(|name| (name, "")).collect();
    let mut recipes = StoredSpecs {
        dir: plan.dir.clone(),
        env: plan.env.clone(),
        fallback,
        ..StoredSpecs::default()
    };
    let mut chores = BTreeMap::new();
    for (chore, spec) in upgrade_tasks::specs(release, goal, target, nodes, &context.program)? {
        if let Some(name) = chore.name(&release.name) {
            recipes.nodes.insert(name.clone(), spec);
            chores.insert(chore, upgrade_tasks::define(chore, name, file));
        }
    }
    draft.store_recipes(recipes);
    Ok(chores)
}

/// The release's state, if an upgrade can begin on it now.
fn check<'a>(
    state: &'a RunState,
    ReleaseSpec { name, .. }: &ReleaseSpec,
    nodes: &[&Node],
) -> Result<&'a ReleaseState, CommandError> {
    let known = state.releases.get(name);
    let known = known.ok_or_else(|| refusal(format!("there is no release named `{name}`")))?;
    if let Some(upgrade) = &known.upgrade {
        return Err(refusal(format!(
            "{name} is being moved to {} already\nhelp: `upkeep upgrade {name} --status` shows \
             how far that is",
            upgrade.plan.target
        )));
    }
    // A node that runs as it was declared earlier, outside the release, would not be moved or judged.
    let mut stored = nodes.iter().filter_map(|node| state.nodes.get(&node.name));
    if let Some(node) = stored.find(|node| node.definition.release.as_ref() != Some(name)) {
        return Err(refusal(format!(
            "{0} was started before it was part of {name}\nhelp: `upkeep stop {0}` first; the \
             upgrade starts it again",
            node.definition.name
        )));
    }
    // If the folder was moved or deleted under a service, a failure would leave that down.
    let is_lost = !known.is_packaged && known.current.is_none();
    if let Some((id, _)) = state.services_of(name).find(|(_, it)| is_lost && it.is_ready()) {
        return Err(refusal(format!(
            "{0} runs, but there is no {1} to go back to\nhelp: put that back, or `upkeep stop \
             {0}` first; the upgrade starts it again",
            id.node(),
            ReleaseInfo::current_link(&known.dir).display()
        )));
    }
    Ok(known)
}

fn kept_version(
    name: &NodeName,
    known: &ReleaseState,
    to: Option<&Version>,
    context: &PlanContext,
) -> Result<Version, CommandError> {
    let on_disk = context.releases.get(name).map_or(&[][..], |folder| &folder.versions);
    let is_kept = |version: &&Version| known.is_packaged || on_disk.contains(version);
    if let Some(version) = to.or(known.fallback()).filter(is_kept) {
        return Ok(version.clone());
    }
    let problem = match to {
        Some(version) => format!("{name} has not kept a version {version}"),
        None => format!("{name} has no earlier version that is known to be good"),
    };
    let others = on_disk.iter().filter(|version| known.current.as_ref() != Some(version));
    let kept: Vec<&str> = others.map(Version::as_str).collect();
    Err(refusal(match kept.is_empty() {
        true => format!("{problem}\nhelp: `upkeep upgrade {name}` installs a version"),
        false => format!("{problem}\nhelp: `--to` takes one of {}", kept.join(", ")),
    }))
}

/// A URL with a password or a query may be a secret, and is not journalled.
fn origin(goal: &UpgradeTarget) -> Option<VersionOrigin> {
    let UpgradeTarget::Upgrade { source: Some(source), sha256, .. } = goal.clone() else {
        return None;
    };
    let is_secret = source.contains("://") && source.contains(['@', '?', '#']);
    (!is_secret && !source.contains(['`', '\n'])).then_some(VersionOrigin { source, sha256 })
}

fn refusal(message: String) -> CommandError {
    CommandError::Other(message)
}
