//! Plans `upkeep run --isolated`, which starts its own *copies* of the services that its tasks need.
//! The *originals* are the project's services, in its standing run, whether or not they are up.
//!
//! A copy differs from its original in its ports and in its data folder, `UPKEEP_DATA`. `copy`
//! derives its settings, and `refusals` rejects a run that those two would not keep apart from the
//! originals.

mod copy;
mod port_search;
mod refusals;
mod variable_use;

use std::collections::BTreeMap;

use upkeep_core::{Environment, Node, NodeName, RunRequest, RunState, TaskRunConfig};

use super::{PlanContext, assign_ports, task_run_environment};
use crate::Result;

/// What an isolated run has in place of the config's nodes and the originals' addresses.
#[derive(Debug)]
pub struct Isolation {
    /// The run's tasks, gates and copies.
    pub nodes: Vec<Node>,
    /// Each of the project's services gets a fresh port, even if it is not copied. So a task that
    /// uses a service without needing it fails to connect, and does not reach the original.
    ports: BTreeMap<NodeName, u16>,
    urls: BTreeMap<NodeName, String>,
    /// Each port of an original, with that service.
    original_ports: BTreeMap<u16, NodeName>,
}

impl Isolation {
    /// `selected` are the run's nodes as the config has them. `context` describes `standing`.
    pub fn plan(
        request: &RunRequest,
        selected: &[Node],
        standing: &RunState,
        context: &PlanContext,
    ) -> Result<Self> {
        let RunRequest { plan, environment, .. } = request;
        let original_ports = port_search::original_ports(plan, standing);
        let mut avoiding_originals = context.clone();
        avoiding_originals.other_ports.extend(original_ports.keys());
        let all_copies = Vec::from_iter(plan.nodes.iter().map(|node| copy::of(node, plan)));
        let ports = assign_ports(&all_copies, &RunState::default(), &avoiding_originals)?;

        // A copy has no proxy, so its URL leads straight to its first replica.
        let direct_url = |node: &Node| {
            let url = node.policy.expose.as_ref()?.direct_url(*ports.get(&node.name)?);
            Some((node.name.clone(), url))
        };
        let urls = plan.nodes.iter().filter_map(direct_url).collect();
        let nodes = selected.iter().map(|node| copy::of(node, plan)).collect();
        let isolation = Self { nodes, ports, urls, original_ports };

        let (inherited, _) =
            task_run_environment(standing, &context.files, plan, &isolation.nodes, environment);
        refusals::check(request, selected, &isolation, &inherited)?;
        Ok(isolation)
    }

    /// Gives a run of [`Self::nodes`] its own addresses.
    pub fn assign_addresses(self, config: &mut TaskRunConfig) {
        for node in &mut config.nodes {
            node.port = self.ports.get(&node.name).copied();
        }
        (config.ports, config.urls) = (self.ports, self.urls);
        config.original_ports = self.original_ports.into_iter().collect();
    }

    /// Says why a process of this run must not be launched with the variables `env`. [`Self::plan`]
    /// cannot see a secret, which is read only for the launch, nor a task that an edit adds later.
    pub fn launch_refusal(state: &RunState, env: &Environment) -> Option<String> {
        let run = state.task_run.as_ref().filter(|run| run.isolated)?;
        let original_ports = run.original_ports.iter().cloned().collect();
        env.iter().find_map(|(name, value)| {
            let place = || format!("the variable {}", name.to_string_lossy());
            refusals::of_ports(&port_search::in_variable(name, value), &original_ports, place)
        })
    }
}
