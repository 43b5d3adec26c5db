//! Collects clues to why a service is slow to start: its latest output, and its open ports.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use upkeep_client::{InstanceId, NodeStatus, Pending};
use upkeep_client_core::commands::StartProgress;
use upkeep_text::list;

/// Limits how often one instance is inspected, since that reads its log and the system's sockets.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// The latest inspection of each starting instance.
#[derive(Default)]
pub struct SlowStarts(BTreeMap<InstanceId, (Instant, StartProgress)>);

impl SlowStarts {
    /// Inspects a starting instance, unless it is under a second old or was inspected recently.
    pub fn refresh(&mut self, pending: &Pending, node: &NodeStatus) {
        let is_fresh =
            self.0.get(&node.name).is_some_and(|(at, _)| at.elapsed() < REFRESH_INTERVAL);
        if node.uptime_seconds.unwrap_or(0) == 0 {
            self.0.remove(&node.name);
        } else if !is_fresh {
            self.0.insert(
                node.name.clone(),
                (Instant::now(), StartProgress::read(pending, &node.name)),
            );
        }
    }

    pub fn output(&self, id: &InstanceId) -> &[String] {
        self.0.get(id).map_or(&[], |(_, progress)| &progress.output)
    }

    /// For example, `listening on port 3001`. `None` if none of its processes listens.
    pub fn listening(&self, id: &InstanceId) -> Option<String> {
        match self.0.get(id)?.1.ports.as_slice() {
            [] => None,
            [port] => Some(format!("listening on port {port}")),
            ports => Some(format!("listening on ports {}", list(ports))),
        }
    }
}
