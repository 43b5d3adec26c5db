//! Asking in a task run what its standing run waits to hear, where that holds up a loan.
//!
//! Whoever supervises a task run looks at no other, and would wait for good at a gate behind a
//! borrowed service. As with the loans, the two runs are compared, and the task run is set right.

use std::slice;

use upkeep_core::{
    Decision, DependencyGraph, EventData, Instance, Lease, NodeName, NodeState, OnceCommand,
    RunState, SurfaceDraft,
};

use crate::{Now, Run};

/// A gate or blocking surface of the standing run that keeps a loan from coming.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Blocker {
    loan: NodeName,
    /// In the standing run's terms.
    decision: Decision,
    /// What a surface says.
    draft: Option<SurfaceDraft>,
}

impl Blocker {
    /// Each run numbers its own surfaces, so they are told apart by who asks what.
    fn is_asked_by(&self, asked: &Decision) -> bool {
        let Decision { gate, node, prompt, .. } = &self.decision;
        (gate, node, prompt) == (&asked.gate, &asked.node, &asked.prompt)
    }

    fn all_of<'a>(lender: &'a RunState, loan: &'a NodeName) -> impl Iterator<Item = Self> {
        let through =
            |node: &NodeState| node.definition.kind.settles() || !node.satisfies_dependents();
        let behind: Vec<&NodeName> =
            DependencyGraph::walk_needs(lender, slice::from_ref(loan), through)
                .filter(|node| !node.satisfies_dependents())
                .map(|node| &node.definition.name)
                .collect();
        let gates = lender.inbox.gates.values().map(|gate| (gate.clone(), None));
        // A service that has given up fails the tasks that need it, and so holds up nothing.
        let questions = lender.inbox.questions.values().filter(|it| it.asker.is_some()).map(|it| {
            let (kind, text) = (it.surface.kind.clone(), it.surface.text.clone());
            (Decision::on_surface(&it.surface), Some(SurfaceDraft { kind, text, blocking: true }))
        });
        gates
            .chain(questions)
            .filter(move |(decision, _)| behind.contains(&decision.node.node()))
            .map(|(decision, draft)| Self { loan: loan.clone(), decision, draft })
    }
}

impl Run {
    /// For a task run: if `order` answers what was asked for the standing run, the order that gives
    /// that run the same answer. Carry out both.
    pub fn forward_answer(&mut self, order: &OnceCommand) -> Option<OnceCommand> {
        let inbox = &self.state().inbox;
        let asked = match order {
            OnceCommand::Attest { gate, .. } => inbox.gates.get(gate)?.clone(),
            OnceCommand::Reply { surface, text: Some(_) } => {
                Decision::on_surface(&inbox.questions.get(surface)?.surface)
            }
            _ => return None,
        };
        let answered: Vec<_> = self.holdups.extract_if(.., |it| it.is_asked_by(&asked)).collect();
        match (order, answered.first()?.decision.surface) {
            (OnceCommand::Reply { text, .. }, Some(surface)) => {
                Some(OnceCommand::Reply { surface, text: text.clone() })
            }
            _ => Some(order.clone()),
        }
    }

    pub(super) fn review_holdups(&mut self, lender: Option<&RunState>) {
        let loans = self.state().task_run.iter().flat_map(|run| &run.leases);
        let awaited = loans.filter(|(_, loan)| **loan == Lease::Pending).map(|(name, _)| name);
        let holdups = match lender.filter(|lender| lender.inbox.awaits_decision()) {
            Some(lender) => awaited.flat_map(|loan| Blocker::all_of(lender, loan)).collect(),
            None => Vec::new(),
        };
        if self.holdups != holdups {
            self.holdups = holdups;
            self.mark_all_dirty();
        }
    }

    /// Asks what holds up a node of this run, and takes back what no longer does.
    pub(super) fn relay(&mut self, now: Now) {
        // A run may end before it hears from its lender, with what an earlier daemon asked.
        if self.agenda.open.is_empty() {
            for asked in self.state().inbox.decisions() {
                self.withdraw_moot(now, &asked.node);
            }
        }
        for holdup in self.holdups.clone() {
            let (inbox, node) = (&self.state().inbox, holdup.decision.node.clone());
            let mut questions =
                inbox.questions.values().map(|it| Decision::on_surface(&it.surface));
            let is_asked = inbox.gates.contains_key(node.node())
                || questions.any(|asked| holdup.is_asked_by(&asked));
            match holdup.draft {
                _ if !self.waits_for(&holdup.loan) => self.withdraw_moot(now, &node),
                _ if is_asked => {}
                Some(draft) => self.raise(now, &node, draft),
                None => {
                    self.ledger.record(
                        now,
                        Some(&node),
                        EventData::DecisionPending(holdup.decision),
                    );
                }
            }
        }
    }

    /// Whether this is asked for the standing run or, until that run is heard from, may be.
    pub(crate) fn is_relayed(&self, asked: &Decision) -> bool {
        if self.has_heard_from_lender {
            self.holdups.iter().any(|it| it.is_asked_by(asked) && self.waits_for(&it.loan))
        } else {
            self.state().instance(&asked.node).is_none()
                && self.agenda.reliance.keys().any(|loan| self.waits_for(loan))
        }
    }

    fn waits_for(&self, loan: &NodeName) -> bool {
        let mut reliant = self.agenda.reliance.get(loan).into_iter().flatten();
        reliant.any(|name| self.state().task_instance(name).is_some_and(Instance::is_start_pending))
    }
}
