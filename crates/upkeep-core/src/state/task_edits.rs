//! Applies edits, such as `add`, `retry` and `cancel`, to the [`RunState`] of a task run: the tasks
//! of one `upkeep run`. Its leases are the services that the project keeps up for those tasks.

use std::collections::BTreeSet;

use super::{ClosingReason, DependencyGraph, Instance, NextAction, RunState};
use crate::{Definition, Dependents, Edit, Lease, NodeName, Outcome, Progress};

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
                self.update_instance(&id.into(), |task| {
                    task.force_outcome(outcome.into(), message)
                });
            }
            Edit::Complete { reason } => {
                let message = Some(format!("the run was completed first: {reason}"));
                for task in self.task_instances_mut().filter(|task| task.is_start_pending()) {
                    match (&task.current, task.next) {
                        (Some(_), _) => task.cancel(),
                        (_, NextAction::Retry) => {
                            task.force_outcome(Outcome::Failed, message.clone())
                        }
                        _ => task.force_outcome(Outcome::Skipped, message.clone()),
                    }
                }
                // `announced` becomes true once the model has recorded `completion-requested`.
                self.close(ClosingReason::Completed { reason, announced: false });
            }
        }
    }

    pub(super) fn apply_batch(&mut self, edits: Vec<Edit<Definition>>) {
        edits.into_iter().for_each(|edit| self.apply_edit(edit));
        self.requeue_skipped();
        self.sync_leases(&Lease::NotRequested);
        self.set_progress(Progress::Running, None);
    }

    fn drop_node(&mut self, name: NodeName, dependents: Option<Dependents>) {
        let mut dropped = vec![name.clone()];
        if dependents == Some(Dependents::Drop) {
            let graph = DependencyGraph::new(self);
            let all = graph.walk_dependents(self, &name, |_| true);
            dropped.extend(all.map(|node| node.definition.name.clone()));
        }
        for node in self.nodes.values_mut() {
            node.definition.needs.retain(|need| *need != name);
        }
        self.remove(&dropped);
    }

    /// Requeues each skipped node that no longer depends on a failed or cancelled node.
    fn requeue_skipped(&mut self) {
        if self.closing().is_some() {
            return;
        }
        let outcome = |name: &NodeName| self.task_instance(name)?.final_outcome();
        let is_failed =
            |name: &&NodeName| matches!(outcome(name), Some(Outcome::Failed | Outcome::Cancelled));
        let mut failed = Vec::from_iter(self.nodes.keys().filter(is_failed).cloned());
        let skipped = self.nodes.keys().filter(|name| outcome(name) == Some(Outcome::Skipped));
        let (graph, mut skipped) =
            (DependencyGraph::new(self), BTreeSet::from_iter(skipped.cloned()));
        while let Some(name) = failed.pop() {
            failed.extend(graph.dependents(&name).iter().filter_map(|name| skipped.take(name)));
        }
        for name in skipped {
            self.update_instance(&name.into(), Instance::requeue);
        }
    }
}
