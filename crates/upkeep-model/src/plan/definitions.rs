//! Chooses the nodes whose settings a command takes from the config, and builds the `plan-applied`
//! event that records them.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Definition, Endpoint, EventData, FileId, InstanceId, Kind, Node, NodeName, NodeState, Plan,
    RunState, SideFileCache, Spec, StartMode, StoredSpecs, port_variable, url_variable,
};

use super::context::PlanContext;
use super::diff::{Comparison, Diff};
use super::{endpoints, ports, restored};
use crate::Result;
use crate::config_graph::ConfigGraph;

/// The part of a config that one command reaches.
pub(super) struct Definitions<'a> {
    pub plan: &'a Plan,
    pub nodes: BTreeMap<&'a NodeName, ProposedNode<'a>>,
    /// The nodes of releases that the command leaves with their stored settings, or undefined.
    pub withheld: BTreeSet<&'a NodeName>,
    /// The releases that have restored settings, each with whether the command keeps those.
    pub restored: BTreeMap<&'a NodeName, bool>,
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
        let (mut applied, mut left_running) = select(&graph, state, mode, names);
        let mut restored = restored::releases(state, plan, &context.files);
        restored.retain(|_, _| mode != StartMode::AdHoc);
        let mut withheld = BTreeSet::new();
        for (release, known) in &state.releases {
            let members = || members(state, plan, release);
            let is_named = || names.iter().any(|id| members().any(|name| name == id.node()));
            let is_deployed = known.current.is_some()
                || state.services_of(release).any(|(_, service)| service.is_in_use());
            // An upgrade applies the config to its release itself, and only once it swaps.
            let is_upgrade = mode == StartMode::Offer && is_deployed && is_named();
            if is_upgrade || restored.get(release) == Some(&true) {
                withheld.extend(members());
            } else if known.upgrade.is_some() {
                let (stay, rest): (Vec<_>, Vec<_>) = members().partition(|name| {
                    state.declared_node(name).is_some() && graph.nodes.contains_key(name)
                });
                left_running.extend(stay.into_iter().filter(|name| applied.remove(name)));
                withheld.extend(rest);
            }
        }
        applied.retain(|name| !withheld.contains(name));
        left_running.retain(|name| !withheld.contains(name));
        let is_whole_config = names.is_empty() && mode != StartMode::Offer;
        let proposed = Self::propose(state, plan, graph, mode, (applied, left_running), context)?;
        Ok(Self { withheld, restored, is_whole_config, ..proposed })
    }

    /// All the nodes that the config has for a release, whether they are running or not.
    pub fn of_release(
        state: &'a RunState,
        plan: &'a Plan,
        release: &NodeName,
        context: &'a PlanContext,
    ) -> Result<Self> {
        let nodes = plan.nodes.iter().filter(|node| node.release.as_ref() == Some(release));
        let selection = (nodes.map(|node| &node.name).collect(), BTreeSet::new());
        Self::propose(state, plan, ConfigGraph::new(plan), StartMode::Up, selection, context)
    }

    fn propose(
        state: &'a RunState,
        plan: &'a Plan,
        graph: ConfigGraph<'a>,
        mode: StartMode,
        (applied, left_running): Selection<'a>,
        context: &'a PlanContext,
    ) -> Result<Self> {
        let assigned = ports::assign(&plan.nodes, state, context)?;
        let endpoints = endpoints::assign(&plan.nodes, &assigned, state, context)?;
        let stored = |name: &NodeName| state.nodes.get(name).map(|node| &node.definition);
        let port_of = |peer: &NodeName| match applied.contains(peer) {
            true => assigned.get(peer).copied(),
            false => stored(peer)?.port,
        };
        let url_of = |peer: &NodeName| match applied.contains(peer) {
            true => endpoints.get(peer).map(Endpoint::url),
            false => stored(peer)?.url(),
        };

        let port_variables = assigned.keys().map(|name| (port_variable(name), name));
        let url_variables = endpoints.keys().map(|name| (url_variable(name), name));
        let variables = BTreeMap::from_iter(port_variables.chain(url_variables));
        let project_values = plan.env.iter().map(|assignment| assignment.value.as_str());
        let mentioned_by_all = mentions(project_values, &variables);
        let comparison = Comparison::new(state, &context.files, plan);
        let propose = |name: &&'a NodeName| {
            let node = graph.nodes[name];
            let mentioned = mentions(node.spec.texts(), &variables);
            let peers = node.needs.iter().chain(mentioned).chain(mentioned_by_all.iter().copied());
            let peers = peers.filter(|peer| peer != name);
            let definition = Definition {
                port: assigned.get(*name).copied(),
                endpoint: endpoints.get(*name).cloned().map(Box::new),
                peers: peers
                    .clone()
                    .filter_map(|peer| Some((peer.clone(), port_of(peer)?)))
                    .collect(),
                peer_urls: peers.filter_map(|peer| Some((peer.clone(), url_of(peer)?))).collect(),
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
        let (files, (withheld, restored, is_whole_config)) = (&context.files, Default::default());
        Ok(Self { plan, nodes, withheld, restored, graph, state, files, mode, is_whole_config })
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
            let stays = self.graph.nodes.contains_key(name)
                || self.withheld.contains(name)
                || node.definition.ad_hoc && node.is_in_use();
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

/// The nodes whose config a command applies, and those that it reaches but leaves running.
type Selection<'a> = (BTreeSet<&'a NodeName>, BTreeSet<&'a NodeName>);

/// The nodes that the run has in a release, and the new nodes that the config adds to it.
fn members<'a>(
    state: &'a RunState,
    plan: &'a Plan,
    release: &'a NodeName,
) -> impl Iterator<Item = &'a NodeName> {
    let stored = state.nodes.values().map(|node| (&node.definition.name, &node.definition.release));
    let new = plan.nodes.iter().filter(|node| !state.nodes.contains_key(&node.name));
    let all = stored.chain(new.map(|node| (&node.name, &node.release)));
    all.filter(move |(_, of)| of.as_ref() == Some(release)).map(|(name, _)| name)
}

fn select<'a>(
    graph: &ConfigGraph<'a>,
    state: &RunState,
    mode: StartMode,
    names: &[InstanceId],
) -> Selection<'a> {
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

/// The nodes whose port or URL variable appears in any of the texts.
fn mentions<'t, 'n>(
    texts: impl IntoIterator<Item = &'t str>,
    variables: &BTreeMap<String, &'n NodeName>,
) -> Vec<&'n NodeName> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let words = texts.into_iter().flat_map(|text| text.split(is_separator));
    words.filter_map(|word| variables.get(word).copied()).collect()
}
