//! Turns the config's nodes into definitions, with their ports and endpoints, and compares each
//! with the stored node. A node's spec says how to launch it. Its peers are the nodes whose port or
//! URL it is given.

use std::collections::BTreeMap;

use upkeep_core::{
    Definition, Endpoint, FileId, Kind, Node, NodeName, NodeState, Order, Plan, RunState, Spec,
    StartMode, port_variable, url_variable,
};

use super::context::PlanContext;
use super::diff::{Comparison, Diff};
use super::selection::{Selection, is_live};
use super::{endpoints, ports};
use crate::Result;
use crate::config_graph::ConfigGraph;

pub(super) struct ProposedNode<'a> {
    pub node: &'a Node,
    /// Its `spec`, the id of a stored file, is a placeholder until the command's event is built.
    pub definition: Definition,
    /// How the config differs from the stored node. Empty for a new node.
    pub diff: Diff,
    /// False for a running node that the command must not restart. It gets only its new needs.
    pub is_applied: bool,
}

impl ProposedNode<'_> {
    /// The spec to store. A node that is in use, and that is neither edited nor started, keeps its
    /// stored `defaults` and `inherit_env`, so a newer upkeep does not change how it is relaunched.
    pub fn spec(&self, stored: Option<(&NodeState, &Spec)>, starts: bool) -> Spec {
        let mut spec = self.node.spec.clone();
        let keeps_running = !starts && self.diff.restart.is_empty() && self.node.kind != Kind::Mcp;
        if let Some((_, stored)) = stored.filter(|(node, _)| keeps_running && node.is_in_use()) {
            (spec.defaults, spec.inherit_env) = (stored.defaults, stored.inherit_env.clone());
        }
        spec
    }

    /// Whether the new definition can replace the old without starting or stopping anything. A task
    /// picks up a change the next time that it runs.
    pub fn fits_in_place(&self, old: &NodeState) -> bool {
        let kind = old.definition.kind;
        let has_nothing_to_restart = kind.is_task_or_gate() || !is_live(old);
        self.diff.restart.is_empty() || (kind == self.node.kind && has_nothing_to_restart)
    }
}

pub(super) fn propose_nodes<'a>(
    state: &'a RunState,
    plan: &'a Plan,
    graph: &ConfigGraph<'a>,
    mode: StartMode,
    selection: &Selection<'a>,
    context: &'a PlanContext,
) -> Result<BTreeMap<&'a NodeName, ProposedNode<'a>>> {
    let Selection { applied, left_running, .. } = selection;
    let assigned = ports::assign(&plan.nodes, state, context)?;
    let endpoints = endpoints::assign(&plan.nodes, &assigned, state, context)?;
    let stored = |name: &NodeName| state.nodes.get(name).map(|node| &node.definition);
    // A start-first service changes port with each replacement, so its peers get only its URL.
    let port_of = |peer: &NodeName| match applied.contains(peer) {
        true if graph.nodes[peer].policy.order == Order::StopFirst => assigned.get(peer).copied(),
        true => None,
        false => stored(peer).filter(|peer| peer.policy.order == Order::StopFirst)?.port,
    };
    let url_of = |peer: &NodeName| match applied.contains(peer) {
        true => endpoints.get(peer).map(Endpoint::url),
        false => stored(peer)?.url(),
    };

    let port_variables = assigned.keys().map(|name| (port_variable(name), name));
    let url_variables = endpoints.keys().map(|name| (url_variable(name), name));
    let variables = BTreeMap::from_iter(port_variables.chain(url_variables));
    let project_values = plan.env.iter().flat_map(|assignment| assignment.texts());
    let mentioned_by_all = mentions(project_values, &variables);
    let comparison = Comparison::new(state, &context.files, &plan.dir, &plan.env);
    let propose = |name: &&'a NodeName| {
        let node = graph.nodes[name];
        let mentioned = mentions(node.spec.texts(), &variables);
        let peers = node.needs.iter().chain(mentioned).chain(mentioned_by_all.iter().copied());
        let peers = peers.filter(|peer| peer != name);
        let definition = Definition {
            port: assigned.get(*name).copied(),
            endpoint: endpoints.get(*name).cloned().map(Box::new),
            peers: peers.clone().filter_map(|peer| Some((peer.clone(), port_of(peer)?))).collect(),
            peer_urls: peers.filter_map(|peer| Some((peer.clone(), url_of(peer)?))).collect(),
            ad_hoc: mode == StartMode::AdHoc,
            prunable: mode == StartMode::AdHoc
                && node.kind == Kind::Service
                && has_only_prunable_logs(state, name, context),
            ..Definition::from_node(node, FileId::default())
        };
        let is_applied = applied.contains(name);
        let diff = state.declared_node(name).map_or_else(Diff::default, |old| {
            // A node that is left running gets its new needs with no restart, so they must not
            // count as a difference.
            let needs = if is_applied { &definition.needs } else { &old.definition.needs }.clone();
            comparison.diff(old, &Definition { needs, ..definition.clone() }, &node.spec)
        });
        (*name, ProposedNode { node, definition, diff, is_applied })
    };
    Ok(applied.iter().chain(left_running).map(propose).collect())
}

/// Whether the logs of an ad-hoc service (from a command line) may be deleted once it has stopped.
/// They are kept if they also belong to a config's node, or to a service of an older upkeep.
fn has_only_prunable_logs(state: &RunState, name: &NodeName, context: &PlanContext) -> bool {
    match state.declared_node(name) {
        Some(old) => old.definition.prunable,
        None => state.stopped_services.contains_key(name) || !context.with_logs.contains(name),
    }
}

/// The nodes whose port or URL variable appears in any of the texts.
fn mentions<'t, 'n>(
    texts: impl IntoIterator<Item = &'t str>,
    variables: &BTreeMap<String, &'n NodeName>,
) -> Vec<&'n NodeName> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let words = texts.into_iter().flat_map(|text| text.split(is_separator));
    words.filter_map(|word| variables.get(word).copied()).collect()
}
