//! The ports and URLs at which the nodes of a [`RunState`] reach each other. A task run (one
//! `upkeep run`) has no services of its own, and uses the addresses of those that it leases.

use std::collections::BTreeMap;

use super::{NodeState, RunState};
use crate::upgrade::UpgradeStep;
use crate::{Environment, NodeName, url_variable};

impl RunState {
    /// The port of the first replica of each node that has one.
    pub fn ports(&self) -> impl Iterator<Item = (&NodeName, u16)> {
        let own = self.task_run.is_none().then_some(&self.nodes).into_iter().flatten();
        let leased =
            self.task_run.iter().flat_map(|run| &run.ports).map(|(name, port)| (name, *port));
        own.filter_map(|(name, node)| Some((name, node.first_port()?))).chain(leased)
    }

    /// The public URL of each exposed node.
    pub fn urls(&self) -> BTreeMap<NodeName, String> {
        let nodes = self.nodes.iter();
        let own = nodes.filter_map(|(name, node)| Some((name.clone(), node.definition.url()?)));
        own.chain(self.task_run.iter().flat_map(|run| run.urls.clone())).collect()
    }

    /// The `UPKEEP_URL_` variables for a process of `reader`. A `verify` task must test the new
    /// version, which may have no traffic yet, so it reaches its release's services directly.
    pub fn url_variables(&self, reader: &NodeName) -> Environment {
        let mut urls = self.urls();
        let verified = self.upgrade_of(reader).filter(|upgrade| {
            upgrade.step == UpgradeStep::Verifying && upgrade.plan.verify.contains(reader)
        });
        for (name, url) in &mut urls {
            if let Some((upgrade, node)) = verified.zip(self.nodes.get(name))
                && node.definition.release.as_ref() == Some(&upgrade.plan.release)
            {
                *url = node.direct_url().unwrap_or_default();
            }
        }
        urls.into_iter().map(|(name, url)| (url_variable(&name), url)).collect()
    }
}

impl NodeState {
    /// The first replica's port, which may differ while it runs as its alternate instance, `web@b`.
    fn first_port(&self) -> Option<u16> {
        let first = self.declared_instances().next().filter(|(id, _)| id.is_alternate());
        first.map_or(self.definition.port, |(id, _)| self.definition.port_of(id))
    }

    /// The URL of the first replica's own port.
    fn direct_url(&self) -> Option<String> {
        Some(self.definition.policy.expose.as_ref()?.direct_url(self.first_port()?))
    }
}
