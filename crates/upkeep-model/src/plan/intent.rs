//! Chooses which instances `up`, `start` and `restart` start, replace and wait for. "Wanted" means
//! started and not stopped since. A dormant service has no process until a connection comes. A
//! replica is left behind if a rollout halted before it. An `Offer` defines nodes, and starts none.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Instance, InstanceId, Kind, NextAction, NodeName, NodeState, RunState, StartMode,
};

use super::planner::{Differences, Planner, StartArgs, is_left_behind};
use super::stale_tasks;
use crate::{Result, needs};

#[derive(Default)]
pub(super) struct Intent {
    /// The instances that the user named. Empty if the start is on behalf of a task run.
    pub named: BTreeSet<InstanceId>,
    /// The instances to start. A task that runs again maps to the node that needs it.
    pub starts: BTreeMap<InstanceId, Option<NodeName>>,
    /// The instances in `starts` whose running process is replaced.
    pub replace: Vec<InstanceId>,
    /// The instances that must be ready or done for the command to succeed.
    pub awaited: BTreeSet<InstanceId>,
    /// The MCP server processes to stop. Only a client can start their replacements.
    pub stopped_servers: Vec<InstanceId>,
    /// The finished tasks whose results are out of date, each with the reason.
    pub stale: BTreeMap<NodeName, String>,
}

impl Intent {
    /// `defined` is the state with the new definitions applied.
    pub fn new(
        planner: &Planner<'_>,
        defined: &RunState,
        differences: &Differences,
    ) -> Result<Self> {
        let StartArgs { mode, names, task_run, .. } = planner.args;
        if mode == StartMode::Offer {
            return Ok(Self::default());
        }
        let asked =
            if names.is_empty() { default_names(planner, differences) } else { names.to_vec() };
        let (servers, asked): (Vec<_>, Vec<_>) =
            asked.into_iter().partition(|name| defined.is_mcp_server(name));
        // The roots are what must come up. Their needs are added below.
        let mut roots: BTreeSet<_> = asked.iter().flat_map(|name| defined.select(name)).collect();
        roots.retain(|id| defined.instance(id).is_some_and(|instance| !instance.removed));
        let named =
            if names.is_empty() || task_run.is_some() { BTreeSet::new() } else { roots.clone() };

        let may_restart = |name: &NodeName| match mode {
            StartMode::Up => planner.may_change(name),
            _ => mode == StartMode::Restart && planner.is_named(name),
        };
        let is_running = |id: &InstanceId| defined.current(id).is_some();
        let is_changed_task = |id: &InstanceId| {
            let (name, proposed) = (id.node(), planner.proposed(id.node()));
            let launches_differently = differences.with_new_variables.contains(name)
                || proposed.is_some_and(|proposed| !proposed.diff.restart.is_empty());
            is_task_or_gate(defined, id) && launches_differently && planner.may_change(name)
        };

        // These get a new process even if they are running or done.
        let mut forced = named.clone();
        forced.retain(|id| match is_running(id) {
            _ if mode == StartMode::Restart => true,
            true => is_changed_task(id) && may_restart(id.node()),
            false => is_task_or_gate(defined, id),
        });
        let mut stopped_servers = defined.resolve(&servers)?;
        stopped_servers.retain(|id| mode == StartMode::Restart && is_running(id));
        let outdated = differences.with_new_variables.iter().filter(|name| may_restart(name));
        for node in outdated.filter_map(|name| defined.nodes.get(name)) {
            for (id, instance) in node.declared_instances().filter(|(_, instance)| instance.wanted)
            {
                match (node.definition.kind, &instance.current) {
                    // This replica has the new settings already.
                    _ if differences.reverted.contains(id) => {}
                    (Kind::Service, Some(_)) => drop(forced.insert(id)),
                    (Kind::Mcp, Some(current)) if !current.has_client_environment => {
                        stopped_servers.push(id.clone());
                    }
                    _ => {}
                }
            }
        }
        let may_catch_up = |id: &InstanceId| {
            mode == StartMode::Up
                && may_restart(id.node())
                && differences.reasons.contains_key(id.node())
                && !defined.is_managed_by_upgrade(id)
        };
        // `up` resumes a halted rollout, and replaces the replica that failed to start as well.
        let is_behind = |node: &&NodeState| node.instances.values().any(is_left_behind);
        let behind =
            defined.nodes.values().filter(is_behind).flat_map(NodeState::declared_instances);
        let behind = behind.filter(|(id, instance)| {
            let is_starting = instance.current.is_some() && !instance.is_past_startup();
            instance.wanted && (is_left_behind(instance) || is_starting) && may_catch_up(id)
        });
        forced.extend(behind.map(|(id, _)| id));
        // A new definition restarts each wanted replica, even one that the command does not name.
        let was_pending = |id: &InstanceId| {
            planner.state.instance(id).is_some_and(|instance| instance.next == NextAction::Start)
        };
        let redefined = defined.instances().filter(|(id, instance)| {
            instance.next == NextAction::Start && instance.dormant.is_none() && !was_pending(id)
        });
        roots.extend(redefined.map(|(id, _)| id).chain(forced.iter().copied()));

        // `up` and a task run repeat a stale task even if what needs the task is running already.
        let stale = stale_tasks::find(planner, defined);
        if !stale.is_empty() && (mode == StartMode::Up || task_run.is_some()) {
            let needed = needs::with_needs(defined, roots.clone()).into_iter();
            forced.extend(needed.filter(|id| stale.contains_key(id.node())));
        }

        // A start that was already pending repeats no task, so racing commands migrate only once.
        let repeats = |dependent: &InstanceId, task: &InstanceId| {
            let is_dormant = defined.instance(dependent).is_some_and(|node| node.dormant.is_some());
            let is_fresh_up = mode == StartMode::Up && !was_pending(dependent) && !is_running(task);
            !is_dormant && (is_changed_task(task) || is_fresh_up || stale.contains_key(task.node()))
        };
        let starts = needs::starts(defined, &roots, &forced, repeats);
        let replaced = starts.iter().filter(|(id, needed_by)| {
            let is_left_behind = defined.instance(id).is_some_and(is_left_behind);
            let is_forced = forced.contains(*id);
            let has_stale_process = is_running(id) && (is_forced || needed_by.is_some());
            has_stale_process || is_forced && (mode == StartMode::Restart || is_left_behind)
        });
        Ok(Self {
            named: named.into_iter().cloned().collect(),
            replace: replaced.map(|(id, _)| (*id).clone()).collect(),
            awaited: awaited(defined, roots, &starts),
            starts: starts.into_iter().map(|(id, by)| (id.clone(), by.cloned())).collect(),
            stopped_servers,
            stale,
        })
    }
}

/// The roots and their needs, except those whose present failure is not this command's concern.
fn awaited<'a>(
    state: &'a RunState,
    roots: BTreeSet<&'a InstanceId>,
    starts: &needs::Starts<'a>,
) -> BTreeSet<InstanceId> {
    let is_for_tasks = roots.iter().all(|id| is_task_or_gate(state, id));
    let is_ignored = |id: &InstanceId, instance: &Instance| {
        let is_old_failure =
            is_task_or_gate(state, id) && instance.is_finished() && !instance.is_done();
        // Tasks still run if a need misses only a health check that its config did not ask for.
        let misses_implied_check = instance.is_silent()
            && instance.current.as_ref().is_some_and(|current| !current.is_silent_by_config());
        !starts.contains_key(id) && (is_old_failure || is_for_tasks && misses_implied_check)
    };
    let mut all = needs::with_needs(state, roots);
    all.retain(|id| !state.instance(id).is_some_and(|instance| is_ignored(id, instance)));
    all.into_iter().cloned().collect()
}

/// The services that a command with no names is about: those with `autostart`, those that a
/// scheduled task needs, and those that were started by name and are still active or have changed.
fn default_names(planner: &Planner<'_>, differences: &Differences) -> Vec<InstanceId> {
    let Some(config) = &planner.config else { return Vec::new() };
    let is_active = |name: &NodeName| {
        let has_changed = differences.reasons.contains_key(name);
        let mut instances =
            planner.state.nodes.get(name).into_iter().flat_map(|node| &node.instances);
        instances.any(|(_, instance)| {
            instance.wanted
                && !instance.is_leased
                && (has_changed || instance.is_running_or_pending())
        })
    };
    let scheduled = config.plan.nodes.iter().filter(|node| node.schedule.is_some());
    let needed = config.graph.with_needs(scheduled.map(|node| &node.name));
    // A rollback may have brought back services that the config no longer has.
    let restored = planner.withheld().filter(|name| {
        let node =
            planner.state.declared_node(name).filter(|_| planner.state.upgrade_of(name).is_none());
        node.is_some_and(|node| node.definition.kind == Kind::Service)
            && config.plan.nodes.iter().all(|node| node.name != **name)
    });
    (config.plan.nodes.iter())
        .filter(|node| node.kind == Kind::Service)
        .filter(|node| node.autostart || needed.contains(&node.name) || is_active(&node.name))
        .map(|node| &node.name)
        .chain(restored)
        .map(|name| name.clone().into())
        .collect()
}

fn is_task_or_gate(state: &RunState, id: &InstanceId) -> bool {
    state.nodes[id.node()].is_task_or_gate()
}
