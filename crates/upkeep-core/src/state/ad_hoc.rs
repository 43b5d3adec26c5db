//! Which ad-hoc services have been stopped, and when, so that they can be pruned later.

use serde::{Deserialize, Serialize};

use super::RunState;
use crate::{Definition, Outcome, Timestamp};

/// An ad-hoc service that is no longer wanted. This outlasts its node, which `up` removes while
/// its logs stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoppedService {
    /// When it was stopped. Its last process may have ended long before.
    pub at: Timestamp,
    /// Whether it was down by then, after a crash or a failed start.
    pub has_failed: bool,
}

impl RunState {
    /// Call it before these nodes are defined.
    pub(super) fn note_definitions(&mut self, nodes: &[Definition]) {
        self.is_ad_hoc_only =
            (self.is_ad_hoc_only || self.project.is_none()) && nodes.iter().all(|it| it.prunable);
        for definition in nodes {
            self.stopped_services.remove(&definition.name);
        }
    }

    /// Call it after any event that may change which are wanted.
    pub(super) fn note_stopped_services(&mut self, at: Timestamp) {
        for (name, node) in self.nodes.iter().filter(|(_, it)| it.definition.prunable) {
            let mut instances = node.instances.values();
            if instances.clone().any(|it| it.wanted) {
                self.stopped_services.remove(name);
                continue;
            }
            let has_failed = instances.any(|it| {
                it.current.is_none()
                    && matches!(it.outcome(), Some(Outcome::Failed | Outcome::Crashed))
            });
            self.stopped_services.entry(name.clone()).or_insert(StoppedService { at, has_failed });
        }
    }
}
