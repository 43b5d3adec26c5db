//! What a standing run keeps running for task runs.

use super::RunState;
use crate::{InstanceId, RunId};

impl RunState {
    /// Whether anything is wanted, apart from what runs only for a task run.
    pub fn has_wanted_nodes(&self) -> bool {
        self.instances().any(|(_, it)| it.wanted && !it.is_leased)
    }

    pub(super) fn grant_leases(&mut self, to: RunId, nodes: Vec<InstanceId>) {
        for id in &nodes {
            self.update_instance(id, |instance| instance.is_leased |= !instance.wanted);
        }
        self.borrowers.entry(to).or_default().extend(nodes);
    }

    /// Lets go of what ran only for `borrower`.
    pub(super) fn revoke_leases(&mut self, borrower: &RunId) {
        for id in self.borrowers.remove(borrower).unwrap_or_default() {
            let is_held = self.borrowers.values().any(|held| held.contains(&id));
            if !is_held && self.instance(&id).is_some_and(|instance| instance.is_leased) {
                self.update_instance(&id, |instance| instance.mark_unwanted());
                let node = self.nodes.get_mut(id.node());
                if let Some(node) =
                    node.filter(|it| it.declared_instances().all(|(_, it)| !it.wanted))
                {
                    node.forget_environment();
                }
            }
        }
    }
}
