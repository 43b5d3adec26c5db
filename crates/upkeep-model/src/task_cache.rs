//! The decisions about the cache of tasks' results: whether a task may reuse its last success, and
//! which of its needs that success depends on. The daemon compares the files.
//!
//! The standing run holds a project's services, and a task run (one `upkeep run`) leases them.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    CacheUse, Definition, DependencyGraph, Instance, InstanceId, Kind, NeedCondition, Node,
    NodeName, NodeState, Plan, RunId, RunState, Timestamp,
};

use crate::config_graph::ConfigGraph;

/// What tells one execution of a needed node from another. A task's result holds only while each of
/// its direct and indirect needs has the same version.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum NeedVersion {
    /// The number and a time of each instance's latest process. Empty for a gate, which has none.
    Processes(Vec<(u64, Timestamp)>),
    /// The same, for a task of the standing run that has no cache. A task run can repeat such a task
    /// without the standing run's knowledge, so the cache must check for that as well.
    StandingTask(Vec<(u64, Timestamp)>),
    /// A task with a cache of its own, which knows when the task last ran in any run.
    CachedResult,
    /// A leased node of which nothing is known. It matches no version.
    Unknown,
}

pub type NeedVersions = BTreeSet<(NodeName, NeedVersion)>;

/// For each node that a task run leases: its version, and those of its needs.
pub(crate) type LeasedVersions = BTreeMap<NodeName, NeedVersions>;

/// The tasks with `inputs` among the named nodes and their needs. No names means the whole config.
pub fn tasks_with_inputs<'a>(plan: &'a Plan, names: &[NodeName]) -> Vec<&'a Node> {
    let mut tasks = Vec::from_iter(plan.nodes.iter().filter(|node| !node.spec.inputs.is_empty()));
    if !tasks.is_empty() && !names.is_empty() {
        let reached = ConfigGraph::new(plan).with_needs(names);
        tasks.retain(|task| reached.contains(&task.name));
    }
    tasks
}

/// Whether a launch of this instance bypasses the cache, and so outdates what the cache knows of it.
pub fn is_uncached_task(state: &RunState, id: &InstanceId) -> bool {
    let has_no_cache =
        |node: &Definition| node.kind == Kind::Task && node.policy.cache == CacheUse::Never;
    !state.is_isolated() && state.definition(id).is_some_and(has_no_cache)
}

/// Whether the launch of a task may be replaced by the task's last success. It may not under
/// `--force`, or when it prepares for a scheduled task or for a task of an upgrade.
pub(crate) fn may_reuse(state: &RunState, id: &InstanceId) -> bool {
    let awaits_task = |node: &NodeState| {
        let is_unattended = node.declared_instances().any(|(id, instance)| {
            instance.is_start_pending()
                && (instance.schedule.is_some() || state.is_upgrade_task(id))
        });
        is_unattended
            && DependencyGraph::walk_needs(
                state,
                &node.definition.needs,
                NodeState::is_task_or_gate,
            )
            .any(|need| need.definition.name == *id.node())
    };
    let is_allowed = state.definition(id).is_some_and(|task| task.policy.cache == CacheUse::Reuse);
    is_allowed && (state.task_run.is_some() || !state.nodes.values().any(awaits_task))
}

/// The tasks behind a `leased` node that `task_run` must wait for, although that node is ready. A
/// lease repeats a task whose inputs have changed, and the tasks after it, while services run on.
pub(crate) fn unmet_tasks_behind<'a>(
    standing: &'a RunState,
    leased: &'a NodeState,
    task_run: &RunId,
) -> Vec<&'a NodeState> {
    let behind = || DependencyGraph::walk_needs(standing, &leased.definition.needs, |_| true);
    let has_cache = |node: &NodeState| node.definition.policy.cache != CacheUse::Never;
    let Some(granted) = standing.granted_leases.get(task_run).filter(|_| behind().any(has_cache))
    else {
        return Vec::new();
    };
    // A lease leaves out a task that failed earlier and is not repeated.
    let is_leased_task = |need: &NodeState| {
        need.definition.kind == Kind::Task
            && need.definition.schedule.is_none()
            && need.declared_instances().any(|(id, _)| granted.contains(id))
    };
    let mut unmet = Vec::new();
    for Definition { needs, policy, .. } in behind().chain([leased]).map(|node| &node.definition) {
        let needs = needs.iter().filter_map(|name| standing.nodes.get(name));
        unmet.extend(needs.filter(|need| {
            let condition = policy.need_condition(&need.definition.name);
            let will_never_run =
                || condition == NeedCondition::Ended && standing.is_blocked_for_good(need);
            is_leased_task(need) && !need.meets(condition) && !will_never_run()
        }));
    }
    unmet
}

pub(crate) fn leased_versions(task_run: &RunState, standing: &RunState) -> LeasedVersions {
    let leased = task_run.task_run.iter().flat_map(|run| run.leases.keys());
    let with_versions = |name: &NodeName| {
        let nodes = DependencyGraph::walk_needs(standing, std::slice::from_ref(name), |_| true);
        (name.clone(), NeedVersions::from_iter(nodes.map(|node| version(standing, node))))
    };
    leased.map(with_versions).collect()
}

/// The versions of all direct and indirect needs of a task.
pub(crate) fn need_versions(
    state: &RunState,
    id: &InstanceId,
    leased: &LeasedVersions,
) -> NeedVersions {
    let Some(task) = state.definition(id) else { return NeedVersions::new() };
    let own = Vec::from_iter(DependencyGraph::walk_needs(state, &task.needs, |_| true));
    let mut versions = NeedVersions::from_iter(own.iter().map(|node| version(state, node)));
    let needs = own.iter().flat_map(|node| &node.definition.needs).chain(&task.needs);
    for name in needs.filter(|name| !state.nodes.contains_key(*name)) {
        match leased.get(name) {
            Some(known) => versions.extend(known.iter().cloned()),
            None => drop(versions.insert((name.clone(), NeedVersion::Unknown))),
        }
    }
    versions
}

fn version(state: &RunState, node: &NodeState) -> (NodeName, NeedVersion) {
    // The number alone is not enough, because each run counts its processes from 1.
    let latest_process = |instance: &Instance| match &instance.current {
        Some(current) => Some((current.number, current.since)),
        None => {
            let last = instance.last.as_ref().filter(|last| last.details.had_process())?;
            Some((last.details.incarnation, last.at))
        }
    };
    let version = match node.definition.policy.cache {
        CacheUse::Reuse | CacheUse::Refresh => NeedVersion::CachedResult,
        CacheUse::Never => {
            let instances = node.declared_instances().map(|(_, instance)| instance);
            let processes = instances.filter_map(latest_process).collect();
            if node.definition.kind == Kind::Task && state.task_run.is_none() {
                NeedVersion::StandingTask(processes)
            } else {
                NeedVersion::Processes(processes)
            }
        }
    };
    (node.definition.name.clone(), version)
}
