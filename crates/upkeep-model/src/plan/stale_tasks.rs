//! Finds the finished tasks that a start must repeat because files have changed. The client compares
//! the files, and names the tasks whose cached result no longer holds in `Plan::stale_tasks`.

use std::collections::BTreeMap;

use upkeep_core::{DependencyGraph, Kind, NodeName, NodeState, RunState};

use super::planner::Planner;

/// The stale tasks and the tasks that are built on them, each with the reason that users see.
/// `defined` is the state with the new definitions applied.
pub(super) fn find(planner: &Planner<'_>, defined: &RunState) -> BTreeMap<NodeName, String> {
    let may_repeat = |node: &NodeState| {
        let task = &node.definition;
        task.kind == Kind::Task
            && task.schedule.is_none()
            && task.release.is_none()
            && node.declared_instances().any(|(_, instance)| instance.is_finished())
    };
    let mut stale = planner.args.plan.map(|plan| plan.stale_tasks.clone()).unwrap_or_default();
    stale.retain(|name, _| defined.nodes.get(name).is_some_and(may_repeat));
    if stale.is_empty() {
        return stale;
    }
    let (graph, mut all) = (DependencyGraph::new(defined), stale.clone());
    for name in stale.keys() {
        for node in graph.walk_dependents(defined, name, may_repeat).filter(|node| may_repeat(node))
        {
            let reason = || format!("it needs {name}, which runs again");
            all.entry(node.definition.name.clone()).or_insert_with(reason);
        }
    }
    all
}
