//! Applies edits, such as `add`, `retry` and `cancel`, to the state of a task run.

use std::collections::BTreeSet;

use super::{ClosingReason, DependencyGraph, Instance, Lease, NextAction, NodeState, RunState};
use crate::{Definition, Dependents, Edit, NodeName, Outcome, Progress};

impl RunState {
    /// Applies one command of a batch. The model tries each batch on a copy before recording it.
    pub fn apply_edit(&mut self, edit: Edit<Definition>) {
        match edit {
            Edit::Add { node } | Edit::Retry { node: Some(node), .. } => self.add_task(node),
            Edit::Retry { id, node: None } | Edit::Requeue { id } => {
                self.update_instance(&id.into(), Instance::requeue);
            }
            Edit::Reparent { id, needs } => {
                self.nodes.entry(id).and_modify(|node| node.definition.needs = needs);
            }
            Edit::Drop { id, dependents } => self.drop_node(id, dependents),
            Edit::Cancel { id } => self.update_instance(&id.into(), Instance::cancel),
            Edit::Settle { id, outcome, evidence } => {
                let message = Some(format!("settled by hand: {evidence}"));
                self.update_instance(&id.into(), |instance| {
                    instance.force_outcome(outcome.into(), message)
                });
            }
            Edit::Complete { reason } => {
                let message = format!("the run was completed first: {reason}");
                for instance in self.instances_mut().filter(|instance| instance.is_start_pending())
                {
                    match (&instance.current, instance.next) {
                        (Some(_), _) => instance.cancel(),
                        (None, NextAction::Retry) => {
                            instance.force_outcome(Outcome::Failed, Some(message.clone()))
                        }
                        (None, _) => {
                            instance.force_outcome(Outcome::Skipped, Some(message.clone()))
                        }
                    }
                }
                self.close(ClosingReason::Completed { reason, announced: false });
            }
        }
    }

    pub(super) fn apply_batch(&mut self, edits: Vec<Edit<Definition>>) {
        edits.into_iter().for_each(|edit| self.apply_edit(edit));
        self.unskip();
        self.sync_leases(&Lease::NotRequested);
        self.set_progress(Progress::Running, None);
    }

    fn drop_node(&mut self, name: NodeName, dependents: Option<Dependents>) {
        let mut dropped = vec![name.clone()];
        if dependents == Some(Dependents::Drop) {
            let graph = DependencyGraph::new(self);
            dropped.extend(
                graph
                    .walk_dependents(self, &name, |_| true)
                    .map(|node| node.definition.name.clone()),
            );
        }
        for node in self.nodes.values_mut() {
            node.definition.needs.retain(|need| *need != name);
        }
        self.remove(&dropped);
    }

    /// Requeues each skipped node that no longer depends on a failed or cancelled node.
    fn unskip(&mut self) {
        if self.task_run.as_ref().is_some_and(|run| run.closing.is_some()) {
            return;
        }
        let outcome = |node: &NodeState| node.declared_instances().next()?.1.final_outcome();
        let with = |wanted: &[Outcome]| -> BTreeSet<NodeName> {
            let has =
                |node: &NodeState| outcome(node).is_some_and(|outcome| wanted.contains(&outcome));
            self.nodes.iter().filter(|(_, node)| has(node)).map(|(name, _)| name.clone()).collect()
        };
        let (graph, mut skipped) = (DependencyGraph::new(self), with(&[Outcome::Skipped]));
        let mut holding = Vec::from_iter(with(&[Outcome::Failed, Outcome::Cancelled]));
        while let Some(name) = holding.pop() {
            holding.extend(
                graph.dependents(&name).iter().filter_map(|dependent| skipped.take(dependent)),
            );
        }
        for name in skipped {
            self.update_instance(&name.into(), Instance::requeue);
        }
    }
}
