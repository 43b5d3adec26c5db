//! The settings that a command takes from the config, and the `plan-applied` event that records
//! them. A node's spec, stored beside the journal, says how to launch it. After a rollback, a
//! release keeps its restored settings in place of the config's. The mode `Offer` makes MCP servers
//! available and starts nothing. `AdHoc` starts one service from a command line, with no config.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Definition, EventData, FileId, InstanceId, NodeName, NodeState, Plan, Project, RunState,
    SideFileCache, StartMode, StoredSpecs,
};

use super::context::PlanContext;
use super::proposed_node::{ProposedNode, propose_nodes};
use super::restored;
use super::selection::{Selection, Selector, is_live};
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
    pub graph: ConfigGraph<'a>,
    /// Whether a task run is borrowing the nodes. Its override files are for that run alone.
    pub is_lease: bool,
    state: &'a RunState,
    files: &'a SideFileCache,
    mode: StartMode,
    /// Whether the command is for the whole config, and so removes the nodes that have left it.
    is_whole_config: bool,
}

impl<'a> Definitions<'a> {
    /// The nodes in `names`, and all that they need, get their new `needs` even if they keep their
    /// other settings. So a mix of old and new definitions cannot form a cycle.
    pub fn new(
        state: &'a RunState,
        plan: &'a Plan,
        mode: StartMode,
        names: &[InstanceId],
        context: &'a PlanContext,
    ) -> Result<Self> {
        let graph = ConfigGraph::new(plan);
        let mut restored = restored::releases(state, plan, &context.files);
        restored.retain(|_, _| mode != StartMode::AdHoc);
        // An upgrade that fails early must leave the restored settings in force.
        restored.values_mut().for_each(|is_kept| *is_kept |= mode == StartMode::Offer);
        let selection = Selector { state, plan, graph: &graph, mode, names }.select(&restored);
        let is_whole_config = names.is_empty() && mode != StartMode::Offer;
        let proposed = Self::from_selection(state, plan, graph, mode, selection, context)?;
        Ok(Self { restored, is_whole_config, ..proposed })
    }

    /// All the nodes that the config has for a release, whether they are running or not.
    pub fn of_release(
        state: &'a RunState,
        plan: &'a Plan,
        release: &NodeName,
        context: &'a PlanContext,
    ) -> Result<Self> {
        let nodes = plan.nodes.iter().filter(|node| node.release.as_ref() == Some(release));
        let selection =
            Selection { applied: nodes.map(|node| &node.name).collect(), ..Selection::default() };
        Self::from_selection(state, plan, ConfigGraph::new(plan), StartMode::Up, selection, context)
    }

    fn from_selection(
        state: &'a RunState,
        plan: &'a Plan,
        graph: ConfigGraph<'a>,
        mode: StartMode,
        selection: Selection<'a>,
        context: &'a PlanContext,
    ) -> Result<Self> {
        Ok(Self {
            plan,
            nodes: propose_nodes(state, plan, &graph, mode, &selection, context)?,
            withheld: selection.withheld,
            restored: BTreeMap::new(),
            graph,
            is_lease: false,
            state,
            files: &context.files,
            mode,
            is_whole_config: false,
        })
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
        let reusable = self.files.specs.iter().filter(|(_, old)| {
            (&old.dir, &old.env, &old.fallback) == (&specs.dir, &specs.env, &specs.fallback)
        });
        let reusable = BTreeSet::from_iter(reusable.map(|(id, _)| *id));

        let (mut nodes, mut in_place) = (Vec::new(), BTreeSet::new());
        for (&name, proposed) in &self.nodes {
            let old = state.declared_node(name);
            let mut new = proposed.definition.clone();
            // A running node that the command must not restart gets only its new `needs`.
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
            _ if self.is_lease => {
                Project { overrides: state.overrides().to_vec(), ..plan.project.clone() }
            }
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
