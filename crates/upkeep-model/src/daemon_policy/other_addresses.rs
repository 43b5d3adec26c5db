//! Decides which ports and public addresses a run's plan must leave to the home's other runs.

use std::collections::BTreeSet;

use upkeep_core::{Endpoint, NodeName, RunId, RunState};

use crate::{proxies, routes};

#[derive(Default)]
pub struct OtherAddresses {
    pub ports: BTreeSet<u16>,
    pub endpoints: Vec<(RunId, NodeName, Endpoint)>,
    /// The ports that the proxies hold, for this run or another.
    pub proxy_ports: BTreeSet<u16>,
}

impl OtherAddresses {
    pub fn of<'a>(runs: impl Iterator<Item = (&'a RunId, &'a RunState)>) -> Self {
        let Self { mut ports, mut endpoints, mut proxy_ports } = Self::default();
        for (run, state) in runs {
            // The ports of the proxies belong to the services behind them.
            if proxies::is_proxy_run(state) {
                proxy_ports.extend(proxies::bound_ports(state));
                continue;
            }
            // An isolated run also has a port for each service that it has not copied.
            if state.is_isolated() {
                ports.extend(state.ports().map(|(_, port)| port));
            }
            for definition in state.nodes.values().map(|node| &node.definition) {
                // The shared port of a stopped service stays available for sharing.
                let own = definition.endpoint.as_ref().filter(|endpoint| !endpoint.is_shared);
                ports.extend(definition.ports().chain(own.map(|endpoint| endpoint.listen.port())));
            }
            for (node, endpoint) in routes::endpoints(state) {
                ports.insert(endpoint.listen.port());
                endpoints.push((run.clone(), node.clone(), endpoint.clone()));
            }
        }
        Self { ports, endpoints, proxy_ports }
    }
}

#[cfg(test)]
mod tests {
    use upkeep_core::{Definition, FileId, NodeState, StartMode};

    use super::*;

    #[test]
    fn a_stopped_service_keeps_the_port_of_each_replica() {
        // The request for a proxy is a ready-made source of a service's definition.
        let address = "127.0.0.1:80".parse().unwrap();
        let request = proxies::start_request(address, StartMode::Up, "upkeep".as_ref(), "proxy");
        let definition = Definition::from_node(&request.plan.unwrap().nodes[0], FileId::default());
        let definition = Definition { port: Some(8000), replicas: 2, ..definition };
        let node = NodeState { definition, environment: None, pinned: false, instances: [].into() };
        let mut state = RunState::default();
        state.nodes.insert(node.definition.name.clone(), node);
        let others = OtherAddresses::of([(&RunId::sanitized("app"), &state)].into_iter());
        assert!(others.ports.is_superset(&[8000, 8001].into()));
    }
}
