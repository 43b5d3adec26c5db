//! Chooses which of a config's nodes `upkeep run` puts in a task run, and which it leases. To lease
//! a node is to have the standing run, which holds the project's services, keep it up.

use std::collections::BTreeSet;

use upkeep_core::{InstanceId, Kind, Node, NodeName, Plan, RunRequest, UnknownNode};

use super::target;
use crate::config_graph::ConfigGraph;
use crate::{CommandError, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct TaskSelection {
    /// The task run's own tasks and gates, in the order of the config.
    pub nodes: Vec<Node>,
    /// The nodes that it leases from the standing run.
    pub leases: Vec<InstanceId>,
}

impl TaskSelection {
    /// Selects a request's nodes, and gives its arguments and terminal to the task that it names.
    pub fn for_request(request: &RunRequest) -> Result<Self> {
        let select = if request.isolated { Self::isolated } else { Self::of };
        let mut selection = select(&request.plan, &request.names)?;
        target::prepare(&mut selection.nodes, request)?;
        Ok(selection)
    }

    /// As [`Self::of`], for an isolated run. That leases nothing, so its nodes include the services.
    pub fn isolated(plan: &Plan, names: &[NodeName]) -> Result<Self> {
        let Self { nodes, .. } = Self::of(plan, names)?;
        let reached = ConfigGraph::new(plan).with_needs(nodes.iter().map(|node| &node.name));
        let nodes = plan.nodes.iter().filter(|node| reached.contains(&node.name));
        Ok(Self { nodes: nodes.cloned().collect(), leases: Vec::new() })
    }

    /// Selects the named tasks and gates with their needs. With no names, selects all of them.
    /// A task that a leased service needs belongs to the standing run, so it is leased too. If that
    /// task is also named, it runs in the task run after the service is ready, and so never beside
    /// the standing run's copy.
    pub fn of(plan: &Plan, names: &[NodeName]) -> Result<Self> {
        let graph = ConfigGraph::new(plan);
        let tasks =
            || plan.nodes.iter().filter(|node| node.kind.is_task_or_gate()).map(|node| &node.name);
        for name in names {
            match graph.nodes.get(name) {
                Some(node) if node.kind.is_task_or_gate() => {}
                Some(_) => return Err(CommandError::NotATask(name.clone())),
                None => {
                    let known = tasks().map(|name| name.clone().into());
                    return Err(UnknownNode::new(&name.clone().into(), known).into());
                }
            }
        }
        let named: BTreeSet<&NodeName> = names.iter().collect();
        let roots = if names.is_empty() { tasks().collect() } else { named.clone() };
        // The walk stops at each service, so it finds the services that tasks need directly.
        let mut services = graph.walk(roots.iter().copied(), |node| node.kind.is_task_or_gate());
        services.retain(|name| graph.nodes[name].kind == Kind::Service);
        let standing = graph.with_needs(services.iter().copied());
        let is_own = |node: &Node| named.contains(&node.name) || !standing.contains(&node.name);
        let reached =
            graph.walk(roots.into_iter().filter(|name| is_own(graph.nodes[name])), is_own);

        let own = plan.nodes.iter().filter(|node| reached.contains(&node.name) && is_own(node));
        let mut nodes = Vec::from_iter(own.cloned());
        for task in nodes.iter_mut().filter(|task| standing.contains(&task.name)) {
            let needs_task =
                |service: &&NodeName| graph.with_needs([*service]).contains(&task.name);
            task.needs.extend(services.iter().copied().filter(needs_task).cloned());
        }
        if nodes.is_empty() {
            return Err(CommandError::Other("the config has no task to run".into()));
        }
        let mut leased: BTreeSet<_> = nodes.iter().flat_map(|node| &node.needs).collect();
        leased.retain(|need| graph.nodes.get(need).is_some_and(|node| !is_own(node)));
        Ok(Self { leases: leased.into_iter().map(|name| name.clone().into()).collect(), nodes })
    }
}
