//! Which nodes a command takes from the config, and the event that records that.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Definition, EventData, FileId, InstanceId, Kind, Node, NodeName, NodeState, Plan, RunState,
    SideFileCache, Spec, StartMode, StoredSpecs, port_variable,
};

use super::{
    PlanContext,
    diff::{Comparison, Diff},
    ports,
};
use crate::CommandError;

/// The part of a config that one command may apply.
pub(super) struct Definitions<'a> {
    pub plan: &'a Plan,
    pub nodes: BTreeMap<&'a NodeName, ProposedNode<'a>>,
    declared: ConfigGraph<'a>,
    state: &'a RunState,
    files: &'a SideFileCache,
    mode: StartMode,
    /// Whether the command is for the whole config, and so removes what has left it.
    is_whole: bool,
}

/// One node, as the config has it.
pub(super) struct ProposedNode<'a> {
    pub node: &'a Node,
    /// Its `spec` is chosen only when it is recorded.
    pub definition: Definition,
    /// How it differs from what is stored. For a new node that is nothing.
    pub diff: Diff,
    /// False for one that runs, and that the command must not disturb. It takes only its new needs.
    pub is_applied: bool,
}

impl<'a> Definitions<'a> {
    /// Each node that is reached from `names` gets its new needs, even where it goes on running as
    /// it was. Those needs are all reached too, so old and new definitions cannot form a cycle.
    pub fn new(
        state: &'a RunState,
        plan: &'a Plan,
        mode: StartMode,
        names: &[InstanceId],
        context: &'a PlanContext,
    ) -> Result<Self, CommandError> {
        let declared = ConfigGraph(plan.nodes.iter().map(|node| (&node.name, node)).collect());
        let (taken, undisturbed) = declared.select(state, mode, names);
        let assigned = ports::assign(&plan.nodes, state, context)?;
        let mut ports: BTreeMap<&NodeName, Option<u16>> =
            state.ports().map(|(name, port)| (name, Some(port))).collect();
        ports.extend(taken.iter().map(|name| (*name, assigned.get(*name).copied())));

        let variables: BTreeMap<String, &NodeName> =
            assigned.keys().map(|name| (port_variable(name), name)).collect();
        let mentioned_by_all = mentions(plan.env.iter().map(|it| it.value.as_str()), &variables);
        let comparison = Comparison::new(state, &context.files, plan);
        let propose = |name: &&'a NodeName| {
            let node = declared.0[name];
            let mentioned = mentions(node.spec.texts(), &variables);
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
            let is_taken = taken.contains(name);
            let diff = existing(state, name).map(|old| {
                // Even a node that is left as it runs gets its new needs, so they never stay different.
                let needs =
                    if is_taken { &definition.needs } else { &old.definition.needs }.clone();
                comparison.diff(old, &Definition { needs, ..definition.clone() }, &node.spec)
            });
            (
                *name,
                ProposedNode {
                    node,
                    definition,
                    diff: diff.unwrap_or_default(),
                    is_applied: is_taken,
                },
            )
        };
        let nodes = taken.iter().chain(&undisturbed).map(propose).collect();
        let is_whole = names.is_empty() && mode != StartMode::Offer;
        Ok(Self { plan, nodes, declared, state, files: &context.files, mode, is_whole })
    }

    /// The config of a node that the command takes from it.
    pub fn applied(&self, name: &NodeName) -> Option<&'a Node> {
        self.nodes.get(name).filter(|it| it.is_applied).map(|it| it.node)
    }

    /// The nodes that scheduled tasks need, however indirectly, and those tasks.
    pub fn needed_by_schedules(&self) -> BTreeSet<&'a NodeName> {
        self.declared.reach(self.declared.scheduled())
    }

    /// The fact that records what differs, if anything does, and the specs to store as `file`.
    /// `starting` are the nodes that the command gives a process.
    pub fn fact(
        &self,
        file: FileId,
        starting: &BTreeSet<NodeName>,
    ) -> (Option<EventData>, StoredSpecs) {
        let Self { plan, state, .. } = *self;
        let mut recipes =
            StoredSpecs { dir: plan.dir.clone(), env: plan.env.clone(), ..StoredSpecs::default() };
        let is_current = |it: &StoredSpecs| {
            (&it.dir, &it.env, &it.fallback) == (&recipes.dir, &recipes.env, &recipes.fallback)
        };
        let current_files = self.files.specs.iter().filter(|(_, it)| is_current(it));
        let current_files: BTreeSet<FileId> = current_files.map(|(id, _)| *id).collect();

        let (mut nodes, mut in_place) = (Vec::new(), BTreeSet::new());
        for (name, proposed) in &self.nodes {
            let old = existing(state, name);
            let mut new = proposed.definition.clone();
            if let Some(old) = old.filter(|_| !proposed.is_applied) {
                new = Definition { needs: new.needs, ..old.definition.clone() };
            } else {
                let stored = old.and_then(|old| Some((old, self.files.spec(old)?.1)));
                let spec = proposed.spec(stored, starting.contains(*name));
                let unchanged = stored.filter(|(_, stored)| **stored == spec);
                let unchanged = unchanged.map(|(old, _)| old.definition.spec);
                new.spec = unchanged.filter(|it| current_files.contains(it)).unwrap_or(file);
                if new.spec == file {
                    recipes.nodes.insert((*name).clone(), spec);
                }
            }
            if old.is_some_and(|old| {
                !new.launches_same_process(&old.definition) && proposed.fits_in_place(old)
            }) {
                in_place.insert((*name).clone());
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
        (
            is_changed.then_some(EventData::PlanApplied { project, nodes, removed, in_place }),
            recipes,
        )
    }

    /// The nodes that have left the config, and ad-hoc ones that are of no more use.
    pub fn removed(&self) -> impl Iterator<Item = &'a NodeName> {
        let is_gone = |(name, node): &(&NodeName, &NodeState)| {
            let stays = node.definition.ad_hoc && node.is_in_use();
            let is_declared = self.declared.0.contains_key(name);
            self.is_whole && !stays && !is_declared && node.declared_instances().next().is_some()
        };
        self.state.nodes.iter().filter(is_gone).map(|(name, _)| name)
    }
}

impl ProposedNode<'_> {
    /// The spec to store. A node that is in use, and that the command neither starts nor finds
    /// edited, stays with the defaults that it was started under.
    fn spec(&self, stored: Option<(&NodeState, &Spec)>, starts: bool) -> Spec {
        let mut spec = self.node.spec.clone();
        let goes_on = !starts && self.diff.restart.is_empty() && self.node.kind != Kind::Mcp;
        if let Some((_, stored)) = stored.filter(|(node, _)| goes_on && node.is_in_use()) {
            (spec.defaults, spec.inherit_env) = (stored.defaults, stored.inherit_env.clone());
        }
        spec
    }

    /// Whether the new definition can replace the old without starting or stopping anything. A task
    /// takes up a change the next time that it runs.
    fn fits_in_place(&self, old: &NodeState) -> bool {
        let kind = old.definition.kind;
        self.diff.restart.is_empty() || kind == self.node.kind && (kind.settles() || !is_live(old))
    }
}

/// A config's nodes by name. Their needs are all among them, and form no cycle.
struct ConfigGraph<'a>(BTreeMap<&'a NodeName, &'a Node>);

impl<'a> ConfigGraph<'a> {
    /// The nodes that the command takes, and those that it reaches and leaves running as they are.
    fn select(
        &self,
        state: &RunState,
        mode: StartMode,
        names: &[InstanceId],
    ) -> (BTreeSet<&'a NodeName>, BTreeSet<&'a NodeName>) {
        let named: BTreeSet<&NodeName> = names.iter().map(InstanceId::node).collect();
        let services = self.0.values().filter(|it| !it.kind.settles()).map(|it| &it.name);
        let standing = self.reach(services.chain(self.scheduled()));
        let reached = self.reach(named.iter().copied());

        let (mut taken, mut undisturbed) = (BTreeSet::new(), BTreeSet::new());
        for (name, node) in &self.0 {
            let disturbs = match mode {
                StartMode::Up => true,
                StartMode::Restart => named.contains(name),
                StartMode::Offer => named.contains(name) && node.kind == Kind::Mcp,
                StartMode::Start | StartMode::AdHoc => false,
            };
            match existing(state, name) {
                None if reached.contains(name) || standing.contains(name) => taken.insert(*name),
                None => false,
                Some(_) if !names.is_empty() && !reached.contains(name) => false,
                Some(old) if is_live(old) && !disturbs => undisturbed.insert(*name),
                Some(_) => taken.insert(*name),
            };
        }
        // A task that was once named may have gained needs that no service has.
        let needed = self.reach(taken.iter().copied());
        taken.extend(needed.into_iter().filter(|name| existing(state, name).is_none()));
        (taken, undisturbed)
    }

    fn scheduled(&self) -> impl Iterator<Item = &'a NodeName> {
        self.0.values().filter(|node| node.schedule.is_some()).map(|node| &node.name)
    }

    /// These nodes and all that they need, as far as the config has them.
    fn reach<'n>(&self, from: impl IntoIterator<Item = &'n NodeName>) -> BTreeSet<&'a NodeName> {
        let mut pending = Vec::from_iter(from.into_iter().filter_map(|it| self.0.get(it).copied()));
        let mut reached = BTreeSet::new();
        while let Some(node) = pending.pop() {
            if reached.insert(&node.name) {
                pending.extend(node.needs.iter().filter_map(|need| self.0.get(need)));
            }
        }
        reached
    }
}

/// A node that the run has, and has not removed.
pub(super) fn existing<'s>(state: &'s RunState, name: &NodeName) -> Option<&'s NodeState> {
    state.nodes.get(name).filter(|node| node.declared_instances().next().is_some())
}

/// False for a name whose logs are also those of a config's node, or of an earlier release's service.
fn has_only_prunable_logs(state: &RunState, name: &NodeName, context: &PlanContext) -> bool {
    match existing(state, name) {
        Some(old) => old.definition.prunable,
        None => state.stopped_services.contains_key(name) || !context.with_logs.contains(name),
    }
}

/// Whether a node has a process, or holds a socket for one.
pub(super) fn is_live(node: &NodeState) -> bool {
    node.instances.values().any(|it| it.current.is_some() || it.dormant.is_some())
}

/// The nodes whose port variable stands in any of the texts.
fn mentions<'t, 'n>(
    texts: impl IntoIterator<Item = &'t str>,
    variables: &BTreeMap<String, &'n NodeName>,
) -> Vec<&'n NodeName> {
    let words =
        texts.into_iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.filter_map(|word| variables.get(word).copied()).collect()
}
