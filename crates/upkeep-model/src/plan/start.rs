//! Plans `up`, `start` and `restart`: applies the config, and requests the nodes with their needs.
//! An `Offer` start defines nodes but starts none. A task run leases the services that it needs, so
//! they run only while it does. A node is pinned once it has been ready or done. A rollout replaces
//! a node's processes in turn, and a standby is an old process kept until its successor is healthy.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    ChangeSet, Difference, Environment, EnvironmentUpdate, EventData, InstanceId, Kind, NextAction,
    NodeName, NodeState, Order, Plan, RunState, StartMode,
};

use super::builder::{PlanBuilder, Targets};
use super::context::PlanContext;
use super::intent::Intent;
use super::planner::{Planner, StartArgs};
use super::{changes, checks, endpoints, releases, restored_env, reverted, taken_ports};
use crate::{Result, rollout};

pub(super) fn plan(
    builder: &mut PlanBuilder,
    state: &RunState,
    args: StartArgs<'_>,
    context: &PlanContext,
) -> Result<Targets> {
    // Rereading env files may change the state, and the rest is then planned from the new state.
    let reread = restored_env::apply_edited_env_files(builder, args, context)?;
    let after_reread = reread.is_some().then(|| {
        (builder.state.clone(), PlanContext { files: builder.files.clone(), ..context.clone() })
    });
    let (state, context) =
        after_reread.as_ref().map_or((state, context), |(state, context)| (state, context));
    let planner = Planner::new(state, args, context)?;
    checks::check_start(state, args.mode, args.names, planner.config.as_ref())?;
    let mut differences = planner.differences();
    planner.add_halted_rollouts(&mut differences);
    for (name, reasons) in reread.into_iter().flatten() {
        differences.reasons.entry(name).and_modify(|known| *known = reasons);
    }

    if state.halted_for_shutdown {
        builder.record(EventData::HaltLifted {});
    }
    let mut restored_releases = Vec::new();
    // `restored` has the releases whose settings a rollback restored, in place of the config's.
    for (&release, is_kept) in planner.config.iter().flat_map(|config| &config.restored) {
        match is_kept {
            true => restored_releases.push(release.clone()),
            false => builder.record(EventData::ReleaseConfigChanged { release: release.clone() }),
        }
    }
    // What starts depends on the new definitions, and their defaults depend on what starts. So the
    // definitions are first applied to a copy.
    let (mut defined, mut files) = (builder.state.clone(), builder.files.clone());
    if let Some(config) = &planner.config
        && let (Some(event), specs) = config.event(builder.next_file, &BTreeSet::new())
    {
        defined.apply_data(None, event, builder.now);
        files.specs.insert(builder.next_file, specs.into());
    }
    // A replica that already has the new settings keeps its process, unless it is to be restarted.
    differences.reverted = reverted::replicas(&planner, &defined, &files);
    let mut unchanged = Vec::from_iter(differences.reverted.iter().cloned());
    let event = EventData::ReplacementsWithdrawn { nodes: unchanged.clone() };
    defined.apply_data(None, event, builder.now);
    let intent = Intent::new(&planner, &defined, &differences)?;
    if let Some(config) = &planner.config {
        let starting = intent.starts.keys().map(|id| id.node().clone()).collect();
        let (event, specs) = config.event(builder.next_file, &starting);
        if !specs.nodes.is_empty() {
            builder.store_specs(specs);
        }
        event.into_iter().for_each(|event| builder.record(event));
    }
    let kept_variables = record_intent(builder, &planner, &intent);
    unchanged.retain(|id| !intent.replace.contains(id));
    if !unchanged.is_empty() {
        builder.record(EventData::ReplacementsWithdrawn { nodes: unchanged });
    }
    if let Some(plan) = args.plan.filter(|_| args.mode != StartMode::AdHoc) {
        releases::register(builder, plan, context);
    }

    let mut planned = list_changes(&planner, &builder.state, &intent, differences.reasons);
    planned.kept_variables = kept_variables;
    planned.restored_releases = restored_releases;
    let changed = Vec::from_iter(planned.changes.iter().map(|change| change.node.clone()));
    let started = intent.starts.keys().filter_map(|id| builder.state.nodes.get(id.node()));
    endpoints::check(started.map(|node| &node.definition), context)?;
    let changed_nodes = BTreeSet::from_iter(changed.iter().map(InstanceId::node));
    let new = changed_nodes.iter().filter_map(|name| builder.state.declared_node(name));
    let is_leaving = |id: &InstanceId| {
        builder
            .state
            .instance(id)
            .is_none_or(|old| !old.wanted || old.next == NextAction::Start || old.awaits_turn())
    };
    taken_ports::check(state, new.map(|node| &node.definition), is_leaving, context)?;
    if let Some(event) = rollout::start_event(&builder.state, &changed) {
        builder.record(event);
    }
    let resumed = halted_standbys(&planner, &builder.state);
    if !resumed.is_empty() {
        builder.record(EventData::RolloutStarted { nodes: resumed.clone() });
    }
    // The command waits for removed instances to stop, but not for those that a successor replaces.
    let mut stopping =
        builder.state.ids_where(|instance| instance.removed && instance.standby.is_none());
    stopping.retain(|id| !builder.state.is_superseded(id));
    // Under stop-first, the command also waits for the dropped replicas that stop last.
    let changed_nodes = changed_nodes.iter().filter_map(|name| builder.state.nodes.get(*name));
    for node in changed_nodes.filter(|node| node.definition.policy.order == Order::StopFirst) {
        stopping.extend(node.dropped_standbys().cloned());
    }
    stopping.retain(|id| !resumed.contains(id));
    stopping.extend(resumed);
    stopping.extend(intent.stopped_servers);
    let mut starting = intent.awaited;
    starting.extend(changes::restarted(&planned.changes));
    planned.changes.iter_mut().for_each(|change| change.node = change.node.primary());
    Ok(Targets { starting: Vec::from_iter(starting), stopping, planned })
}

/// The old processes that a failed `before_stop` left running, and that `up` tries again to stop.
fn halted_standbys(planner: &Planner<'_>, state: &RunState) -> Vec<InstanceId> {
    let in_scope = planner.nodes_in_scope();
    let halted = state.instances().filter(|(id, old)| {
        planner.args.mode == StartMode::Up
            && old.standby_error().is_some()
            && in_scope.contains(id.node())
    });
    halted.map(|(id, _)| id.clone()).collect()
}

/// How the nodes in use differ from a config, with removed nodes and new services. `up` acts on it.
pub fn differences(
    state: &RunState,
    plan: &Plan,
    environment: &Environment,
    context: &PlanContext,
) -> Result<BTreeMap<NodeName, Vec<String>>> {
    let (mode, update) = (StartMode::Up, EnvironmentUpdate::Named);
    let args =
        StartArgs { mode, names: &[], plan: Some(plan), environment, update, task_run: None };
    // Restored settings differ from the config too, although `up` keeps them.
    let mut state = Cow::Borrowed(state);
    if state.releases.values().any(|release| release.unapplied_config.is_some()) {
        state.to_mut().releases.values_mut().for_each(|release| release.unapplied_config = None);
    }
    let planner = Planner::new(&state, args, context)?;
    let removed = (planner.config.iter().flat_map(|config| config.removed()))
        .filter(|name| state.nodes[*name].is_in_use())
        .map(|name| (name.clone(), vec![changes::REMOVED.into()]));
    let added = (plan.nodes.iter())
        .filter(|node| node.kind == Kind::Service && !state.nodes.contains_key(&node.name))
        .map(|node| (node.name.clone(), vec!["it is new in the config".into()]));
    Ok(removed.chain(added).chain(planner.differences().reasons).collect())
}

/// Records what is wanted and what each node inherits. Returns the variables that keep their stored
/// value because the caller has not set them.
fn record_intent(builder: &mut PlanBuilder, planner: &Planner<'_>, intent: &Intent) -> Vec<String> {
    let mut servers = servers_to_offer(planner, &builder.state);
    let schedules = schedules_to_turn_on(planner, &builder.state, intent);
    let started: BTreeSet<&NodeName> =
        intent.starts.keys().chain(&servers).chain(&schedules).map(InstanceId::node).collect();
    let (mut inherited, mut kept) = (BTreeMap::new(), BTreeSet::new());
    for &name in planner.nodes_in_scope().union(&started) {
        let is_up = planner.state.nodes.get(name).is_some_and(|node| !node.is_down());
        let starts = started.contains(name);
        let is_affected = if is_up { planner.may_change(name) } else { starts };
        if is_affected {
            let applied = planner.proposed(name).filter(|proposed| proposed.is_applied);
            let node = planner.environments.of(name, applied.map(|proposed| proposed.node), starts);
            kept.extend(node.kept.into_iter().map(String::from));
            inherited.insert(name.clone(), node.environment);
        }
    }
    servers.retain(|id| {
        inherited.get(id.node()).is_some_and(|new| !has_environment(builder, id.node(), new))
    });
    let needs_base = intent.starts.keys().map(InstanceId::node).any(|name| {
        builder.state.nodes.get(name).is_some_and(|node| !node.pinned)
            && inherited.contains_key(name)
    });

    let base = &planner.environments.base;
    if !servers.is_empty() {
        let environment = builder.store_environment(base);
        builder.record(EventData::ServersOffered { nodes: servers, environment });
    }
    for id in &intent.stopped_servers {
        if builder.state.instance(id).is_some_and(|instance| instance.wanted) {
            builder.record_about(Some(id.clone()), EventData::ChildDismissed {});
        }
    }
    record_leases(builder, planner, intent);
    if !intent.starts.is_empty() {
        let (nodes, replace) = (intent.starts.keys().cloned().collect(), intent.replace.clone());
        let environment = needs_base.then(|| builder.store_environment(base));
        builder.record(EventData::StartRequested { nodes, replace, environment, automatic: false });
    }
    if !schedules.is_empty() {
        let environment = builder.store_environment(base);
        builder.record(EventData::SchedulesArmed { nodes: schedules, environment });
    }
    // The events above give the base environment only to nodes that have never been ready or done.
    inherited.retain(|name, new| {
        builder.state.nodes.contains_key(name) && !has_environment(builder, name, new)
    });
    if !inherited.is_empty() {
        let files =
            inherited.into_iter().map(|(name, new)| (name, builder.store_environment(&new)));
        let nodes = files.collect();
        builder.record(EventData::EnvironmentsApplied { nodes });
    }
    Vec::from_iter(kept)
}

fn has_environment(builder: &PlanBuilder, name: &NodeName, environment: &Environment) -> bool {
    let file = builder.state.nodes.get(name).and_then(|node| node.environment);
    builder.files.environment(file) == Some(environment)
}

/// The MCP servers that the command makes available to clients, and that have not run yet.
fn servers_to_offer(planner: &Planner<'_>, state: &RunState) -> Vec<InstanceId> {
    (planner.nodes_in_scope().into_iter())
        .filter(|name| planner.args.names.is_empty() || planner.is_named(name))
        .filter(|name| state.nodes.get(*name).is_some_and(|node| !node.pinned))
        .map(|name| InstanceId::from(name.clone()))
        .filter(|id| state.is_mcp_server(id))
        .collect()
}

fn schedules_to_turn_on(
    planner: &Planner<'_>,
    state: &RunState,
    intent: &Intent,
) -> Vec<InstanceId> {
    let StartArgs { mode, names, task_run, .. } = planner.args;
    let may_turn_on = task_run.is_none() && mode != StartMode::Offer;
    (state.nodes.values())
        .filter(|node| may_turn_on && node.definition.schedule.is_some())
        .flat_map(NodeState::declared_instances)
        .filter(|(id, task)| {
            task.schedule.is_none() && (names.is_empty() || intent.awaited.contains(id))
        })
        .map(|(id, _)| id.clone())
        .collect()
}

/// A task run leases the nodes that it starts. A user's own start makes leased nodes permanent.
fn record_leases(builder: &mut PlanBuilder, planner: &Planner<'_>, intent: &Intent) {
    let mut nodes = Vec::from_iter(intent.awaited.iter().cloned());
    if let Some(task_run) = planner.args.task_run {
        return builder.record(EventData::ServicesLeased { to: task_run.clone(), nodes });
    }
    nodes.retain(|id| builder.state.instance(id).is_some_and(|instance| instance.is_leased));
    if !nodes.is_empty() {
        builder.record(EventData::ServicesKept { nodes });
    }
}

fn list_changes(
    planner: &Planner<'_>,
    after: &RunState,
    intent: &Intent,
    mut differences: BTreeMap<NodeName, Vec<String>>,
) -> ChangeSet {
    let mut planned = ChangeSet::default();
    planned.changes = changes::between(planner.state, after, intent, &differences);
    for (id, _) in after.instances().filter(|(_, task)| task.schedule.is_some()) {
        if planner.state.instance(id).is_none_or(|old| old.schedule.is_none()) {
            differences.entry(id.node().clone()).or_default().push(changes::SCHEDULE_ON.into());
        }
    }
    for change in &planned.changes {
        differences.remove(change.node.node());
    }
    for (name, reasons) in differences {
        let list =
            if planner.may_change(&name) { &mut planned.updated } else { &mut planned.outdated };
        list.push(Difference::new(name, reasons));
    }
    planned
}
