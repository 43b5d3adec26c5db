//! The dependency graph of a config, before any of it is part of a run.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{Node, NodeName, Plan};

/// A config's nodes by name. The config has been checked, so its needs exist and form no cycle.
pub(crate) struct ConfigGraph<'a> {
    pub nodes: BTreeMap<&'a NodeName, &'a Node>,
}

impl<'a> ConfigGraph<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { nodes: plan.nodes.iter().map(|node| (&node.name, node)).collect() }
    }

    /// The `roots` that are in the config, with their direct and indirect needs.
    pub fn with_needs<'n>(
        &self,
        roots: impl IntoIterator<Item = &'n NodeName>,
    ) -> BTreeSet<&'a NodeName> {
        self.walk(roots, |_| true)
    }

    /// Like [`Self::with_needs`], but follows only the needs of nodes for which `through` holds.
    pub fn walk<'n>(
        &self,
        roots: impl IntoIterator<Item = &'n NodeName>,
        through: impl Fn(&Node) -> bool,
    ) -> BTreeSet<&'a NodeName> {
        let mut pending: Vec<&Node> =
            roots.into_iter().filter_map(|name| self.nodes.get(name).copied()).collect();
        let mut reached = BTreeSet::new();
        while let Some(node) = pending.pop() {
            if reached.insert(&node.name) && through(node) {
                pending.extend(node.needs.iter().filter_map(|need| self.nodes.get(need)));
            }
        }
        reached
    }
}
