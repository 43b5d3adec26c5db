//! Chooses the nodes whose settings a command takes from the config, and builds the `plan-applied`
//! event that records them.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Definition, EventData, FileId, InstanceId, Kind, Node, NodeName, NodeState, Plan, RunState,
    SideFileCache, Spec, StartMode, StoredSpecs, port_variable,
};

use super::context::PlanContext;
use super::diff::{Comparison, Diff};
use super::ports;
use crate::Result;
use crate::config_graph::ConfigGraph;

/// The part of a config that one command reaches.
pub(super) struct Definitions<'a> {
    pub plan: &'a Plan,
    pub nodes: BTreeMap<&'a NodeName, ProposedNode<'a>>,
    graph: ConfigGraph<'a>,
    state: &'a RunState,
    files: &'a SideFileCache,
    mode: StartMode,
    /// Whether the command is for the whole config, and so removes the nodes that have left it.
    is_whole_config: bool,
}

/// One node as the config has it.
pub(super) struct ProposedNode<'a> {
    pub node: &'a Node,
    /// Its `spec` file is filled in when the event is built.
    pub definition: Definition,
    /// How the config differs from the stored node. Empty for a new node.
    pub diff: Diff,
    /// False for a running node that the command must not restart. It gets only its new needs.
    pub is_applied: bool,
}

impl<'a> Definitions<'a> {
    /// Every node that is reached from `names` gets its new needs, even if it keeps running as it
    /// was. Those needs are reached too, so a mix of old and new definitions cannot form a cycle.
    pub fn new(
        state: &'a RunState,
        plan: &'a Plan,
        mode: StartMode,
        names: &[InstanceId],
        context: &'a PlanContext,
    ) -> Result<Self> {
        let graph = ConfigGraph::new(plan);
        let (applied, left_running) = select(&graph, state, mode, names);
        let assigned = ports::assign(&plan.nodes, state, context)?;
        let mut ports: BTreeMap<&NodeName, Option<u16>> =
            state.ports().map(|(name, port)| (name, Some(port))).collect();
        ports.extend(applied.iter().map(|name| (*name, assigned.get(*name).copied())));

        let port_variables: BTreeMap<String, &NodeName> =
            assigned.keys().map(|name| (port_variable(name), name)).collect();
        let project_values = plan.env.iter().map(|assignment| assignment.value.as_str());
        let mentioned_by_all = mentions(project_values, &port_variables);
        let comparison = Comparison::new(state, &context.files, plan);
        let propose = |name: &&'a NodeName| {
            let node = graph.nodes[name];
            let mentioned = mentions(node.spec.texts(), &port_variables);
            let peers = node.needs.iter().chain(mentioned).chain(mentioned_by_all.iter().copied());
            let with_port = |peer: &NodeName| Some((peer.clone(), (*ports.get(peer)?)?));
            let definition = Definition {
                port: assigned.get(*name).copied(),
                peers: peers.filter(|peer| peer != name).filter_map(with_port).collect(),
                ad_hoc: mode == StartMode::AdHoc,
                prunable: mode == StartMode::AdHoc
                    && node.kind == Kind::Service
                    && has_only_prunable_logs(state, name, context),
                ..Definition::from_node(node, FileId::default())
            };
            let is_applied = applied.contains(name);
            let diff = state.declared_node(name).map_or_else(Diff::default, |old| {
                // A node that is left running gets its new needs, so they are never out of date.
                let needs =
                    if is_applied { &definition.needs } else { &old.definition.needs }.clone();
                comparison.diff(old, &Definition { needs, ..definition.clone() }, &node.spec)
            });
            (*name, ProposedNode { node, definition, diff, is_applied })
        };
        let nodes = applied.iter().chain(&left_running).map(propose).collect();
        let is_whole_config = names.is_empty() && mode != StartMode::Offer;
        Ok(Self { plan, nodes, graph, state, files: &context.files, mode, is_whole_config })
    }

    /// The scheduled tasks, with their direct and indirect needs.
    pub fn needed_by_schedules(&self) -> BTreeSet<&'a NodeName> {
        let scheduled = self.plan.nodes.iter().filter(|node| node.schedule.is_some());
        self.graph.with_needs(scheduled.map(|node| &node.name))
    }

    /// The event that records the changed definitions, if there are any, and the specs to store as
    /// `file`. `starting` are the nodes to which the command gives a new process.
    pub fn event(
        &self,
        file: FileId,
        starting: &BTreeSet<NodeName>,
    ) -> (Option<EventData>, StoredSpecs) {
        let Self { plan, state, .. } = *self;
        let mut specs =
            StoredSpecs { dir: plan.dir.clone(), env: plan.env.clone(), ..StoredSpecs::default() };
        // A spec file can be reused only if its project-wide settings are still the same.
        let reusable: BTreeSet<FileId> = (self.files.specs.iter())
            .filter(|(_, old)| {
                (&old.dir, &old.env, &old.fallback) == (&specs.dir, &specs.env, &specs.fallback)
            })
            .map(|(id, _)| *id)
            .collect();

        let (mut nodes, mut in_place) = (Vec::new(), BTreeSet::new());
        for (&name, proposed) in &self.nodes {
            let old = state.declared_node(name);
            let mut new = proposed.definition.clone();
            if let Some(old) = old.filter(|_| !proposed.is_applied) {
                new = Definition { needs: new.needs, ..old.definition.clone() };
            } else {
                let stored = old.and_then(|old| Some((old, self.files.spec(old)?.1)));
                let spec = proposed.spec(stored, starting.contains(name));
                let unchanged = stored.filter(|(_, stored)| **stored == spec);
                let old_file = unchanged.map(|(old, _)| old.definition.spec);
                new.spec = old_file.filter(|id| reusable.contains(id)).unwrap_or(file);
                if new.spec == file {
                    specs.nodes.insert(name.clone(), spec);
                }
            }
            if let Some(old) = old
                && !new.launches_same_process(&old.definition)
                && proposed.fits_in_place(old)
            {
                in_place.insert(name.clone());
            }
            // Each `start -- COMMAND` is a first start, even of the same command.
            let is_changed = |old: &NodeState| {
                old.definition != new || self.mode == StartMode::AdHoc && !is_live(old)
            };
            if old.is_none_or(is_changed) {
                nodes.push(new);
            }
        }
        let removed = Vec::from_iter(self.removed().cloned());
        let project = match &state.project {
            Some(known) if self.mode == StartMode::AdHoc => known.clone(),
            _ => plan.project.clone(),
        };
        let is_changed =
            !nodes.is_empty() || !removed.is_empty() || state.project.as_ref() != Some(&project);
        (is_changed.then_some(EventData::PlanApplied { project, nodes, removed, in_place }), specs)
    }

    /// The nodes that have left the config, and the ad-hoc nodes that are no longer in use.
    pub fn removed(&self) -> impl Iterator<Item = &'a NodeName> {
        let is_removed = |(name, node): &(&NodeName, &NodeState)| {
            let stays =
                self.graph.nodes.contains_key(name) || node.definition.ad_hoc && node.is_in_use();
            self.is_whole_config && !stays && node.is_declared()
        };
        self.state.nodes.iter().filter(is_removed).map(|(name, _)| name)
    }
}

impl ProposedNode<'_> {
    /// The spec to store. A node that is in use, and that is neither edited nor started, keeps the
    /// defaults of the upkeep version that started it.
    fn spec(&self, stored: Option<(&NodeState, &Spec)>, starts: bool) -> Spec {
        let mut spec = self.node.spec.clone();
        let keeps_running = !starts && self.diff.restart.is_empty() && self.node.kind != Kind::Mcp;
        if let Some((_, stored)) = stored.filter(|(node, _)| keeps_running && node.is_in_use()) {
            (spec.defaults, spec.inherit_env) = (stored.defaults, stored.inherit_env.clone());
        }
        spec
    }

    /// Whether the new definition can replace the old without starting or stopping anything. A task
    /// picks up a change the next time that it runs.
    fn fits_in_place(&self, old: &NodeState) -> bool {
        let kind = old.definition.kind;
        self.diff.restart.is_empty() || kind == self.node.kind && (kind.settles() || !is_live(old))
    }
}

/// The nodes whose config the command applies, and those that it reaches but leaves running.
fn select<'a>(
    graph: &ConfigGraph<'a>,
    state: &RunState,
    mode: StartMode,
    names: &[InstanceId],
) -> (BTreeSet<&'a NodeName>, BTreeSet<&'a NodeName>) {
    let named: BTreeSet<&NodeName> = names.iter().map(InstanceId::node).collect();
    let long_lived =
        graph.nodes.values().filter(|node| !node.kind.settles() || node.schedule.is_some());
    let standing = graph.with_needs(long_lived.map(|node| &node.name));
    let reached = graph.with_needs(named.iter().copied());

    let (mut applied, mut left_running) = (BTreeSet::new(), BTreeSet::new());
    for (name, node) in &graph.nodes {
        let may_restart = match mode {
            StartMode::Up => true,
            StartMode::Restart => named.contains(name),
            StartMode::Offer => named.contains(name) && node.kind == Kind::Mcp,
            StartMode::Start | StartMode::AdHoc => false,
        };
        match state.declared_node(name) {
            None if reached.contains(name) || standing.contains(name) => applied.insert(*name),
            None => false,
            Some(_) if !names.is_empty() && !reached.contains(name) => false,
            Some(old) if is_live(old) && !may_restart => left_running.insert(*name),
            Some(_) => applied.insert(*name),
        };
    }
    // A task that was once started by name may have gained needs that no service has.
    let needed = graph.with_needs(applied.iter().copied());
    applied.extend(needed.into_iter().filter(|name| state.declared_node(name).is_none()));
    (applied, left_running)
}

/// False if the name's logs also belong to a config's node, or to a service of an older upkeep.
fn has_only_prunable_logs(state: &RunState, name: &NodeName, context: &PlanContext) -> bool {
    match state.declared_node(name) {
        Some(old) => old.definition.prunable,
        None => state.stopped_services.contains_key(name) || !context.with_logs.contains(name),
    }
}

/// Whether a node has a process, or is listening for a connection that would start one.
pub(super) fn is_live(node: &NodeState) -> bool {
    node.instances.values().any(|instance| instance.current.is_some() || instance.dormant.is_some())
}

/// The nodes whose port variable appears in any of the texts.
fn mentions<'t, 'n>(
    texts: impl IntoIterator<Item = &'t str>,
    port_variables: &BTreeMap<String, &'n NodeName>,
) -> Vec<&'n NodeName> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let words = texts.into_iter().flat_map(|text| text.split(is_separator));
    words.filter_map(|word| port_variables.get(word).copied()).collect()
}
