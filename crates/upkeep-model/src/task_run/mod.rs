//! Seeing a task run through: who goes next, who is skipped, and when it is over.

mod edit;
mod forwarded_prompts;
mod leases;
mod selection;

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    ClosingReason, DependencyGraph, EventData, ForcedOutcome, InstanceId, Kind, Lease, NodeName,
    NodeState, Outcome, Progress, RunState, State,
};

pub(crate) use self::forwarded_prompts::Blocker;
pub use self::selection::TaskSelection;
use crate::{Now, Run};

/// Indexes into a task run's state, so that one task costs the same in a graph of any size.
#[derive(Debug, Default)]
pub(crate) struct ReadyQueue {
    /// The nodes that are not settled.
    open: BTreeSet<InstanceId>,
    /// Those of them that have a process.
    working: BTreeSet<InstanceId>,
    /// Those that lack only a free job, by their place in the run.
    queue: BTreeSet<(u32, InstanceId)>,
    /// How many of a node's needs, counted from its first, are borrowed or known to be done.
    met: BTreeMap<NodeName, usize>,
    /// For each loan, the nodes that need it, however indirectly.
    reliance: BTreeMap<NodeName, BTreeSet<NodeName>>,
    /// Whether a node is held back by a loan that has not been asked for.
    wants_loans: bool,
}

impl ReadyQueue {
    pub fn new(state: &RunState, graph: &DependencyGraph) -> Self {
        let above = |loan| {
            graph.walk_dependents(state, loan, |_| true).map(|it| it.definition.name.clone())
        };
        let loans = state.task_run.iter().flat_map(|run| run.leases.keys());
        let reliance = loans.map(|loan| (loan.clone(), above(loan).collect())).collect();
        Self { reliance, ..Self::default() }
    }

    /// Takes note of how an instance stands. It leaves the queue until it is offered again.
    pub fn update(&mut self, state: &RunState, id: &InstanceId) {
        let Some(node) = state.nodes.get(id.node()) else {
            self.open.remove(id);
            self.working.remove(id);
            return;
        };
        let instance = node.instances.get(id);
        let is_open = instance.is_some_and(|instance| instance.is_in_progress());
        let works = instance.is_some_and(|instance| instance.current.is_some());
        for (set, belongs) in [(&mut self.open, is_open), (&mut self.working, works)] {
            if belongs {
                set.insert(id.clone())
            } else {
                set.remove(id)
            };
        }
        self.queue.remove(&(node.definition.order, id.clone()));
    }

    /// Whether each need that is a node of the run is done. Only an edit can undo that, and it
    /// starts the agenda afresh.
    fn has_own_needs(&mut self, state: &RunState, node: &NodeState) -> bool {
        let needs = &node.definition.needs;
        let met = self.met.entry(node.definition.name.clone()).or_default();
        let is_met = |need| state.task_instance(need).is_none_or(|instance| instance.is_done());
        *met += needs[*met..].iter().take_while(|need| is_met(need)).count();
        *met == needs.len()
    }
}

impl Run {
    /// Moves on a node of a task run that is owed a start, if its needs allow.
    pub(crate) fn offer(&mut self, now: Now, id: &InstanceId) {
        let state = self.ledger.state();
        let Some(node) = state.nodes.get(id.node()) else { return };
        if !self.agenda.has_own_needs(state, node) {
            return;
        }
        let (mut is_held_back, mut trouble) = (false, None);
        for (name, _) in self.agenda.reliance.iter().filter(|(_, above)| above.contains(id.node()))
        {
            let is_direct = || node.definition.needs.contains(name);
            match state.lease(name) {
                // A person needs no service in order to answer.
                _ if node.definition.kind == Kind::Gate && !is_direct() => {}
                _ if !self.has_heard_from_lender => is_held_back = true,
                Some(Lease::NotRequested) => (is_held_back, self.agenda.wants_loans) = (true, true),
                Some(Lease::Pending) => is_held_back = true,
                Some(Lease::Failed(why)) if is_direct() => {
                    trouble = Some(format!("it needs {name}, and {why}"));
                }
                Some(Lease::Failed(_) | Lease::Ready) | None => {}
            }
        }
        match (trouble, node.definition.kind) {
            (Some(message), _) => self.record_outcome(
                now,
                id,
                ForcedOutcome { outcome: Outcome::Failed, message: Some(message) },
            ),
            _ if is_held_back => {}
            (None, Kind::Gate) => self.ask_at_gate(now, id),
            (None, _) => drop(self.agenda.queue.insert((node.definition.order, id.clone()))),
        }
    }

    /// Skips the nodes that wait for one which is settled, and not done.
    pub(crate) fn skip_dependents(&mut self, now: Now, id: &InstanceId) {
        let state = self.ledger.state();
        let Some(need) =
            state.task_instance(id.node()).filter(|it| !it.is_in_progress() && !it.is_done())
        else {
            return;
        };
        let how = match State::of(need, Kind::Task) {
            State::Failed => "failed".into(),
            state => format!("was {state}"),
        };
        let waits = |name: &&NodeName| {
            state
                .task_instance(name)
                .is_some_and(|it| it.is_start_pending() && it.current.is_none())
        };
        let dependents = self.graph.dependents(id.node()).iter().filter(waits);
        for dependent in dependents.cloned().collect::<Vec<_>>() {
            let message = Some(format!("it needs {id}, which {how}"));
            self.record_outcome(
                now,
                &dependent.into(),
                ForcedOutcome { outcome: Outcome::Skipped, message },
            );
        }
    }

    /// Says that a `complete` was among the edits.
    pub(crate) fn announce_completion(&mut self, now: Now) {
        let closing = self.state().task_run.as_ref().and_then(|run| run.closing.as_ref());
        if let Some(ClosingReason::Completed { reason, announced: false }) = closing {
            self.ledger.record(
                now,
                None,
                EventData::CompletionRequested { reason: reason.clone() },
            );
        }
    }

    /// With every node looked at: starts one task, or ends the run. False if it is time for neither.
    pub(crate) fn dispatch(&mut self, now: Now) -> bool {
        self.relay(now);
        let state = self.ledger.state();
        let Some(run) = state.task_run.as_ref().filter(|it| it.progress == Progress::Running)
        else {
            return false;
        };
        if self.agenda.open.is_empty() {
            let fact = match &run.closing {
                Some(ClosingReason::Cancelled) => {
                    EventData::RunStopped { reason: "cancelled".into() }
                }
                Some(ClosingReason::Completed { .. }) => {
                    EventData::RunStopped { reason: "completed".into() }
                }
                None if state.nodes.values().all(NodeState::satisfies_dependents) => {
                    EventData::RunFinished { outcome: Outcome::Done }
                }
                None => EventData::RunFinished { outcome: Outcome::Failed },
            };
            self.ledger.record(now, None, fact);
            return true;
        }
        // A task that waits for a reply holds back nothing but its dependents, so it takes no job.
        let own = state.inbox.questions.values().filter(|question| question.asker.is_some());
        let asking: BTreeSet<_> = own.map(|question| &question.surface.node).collect();
        if self.agenda.working.len() >= run.jobs as usize + asking.len() {
            return false;
        }
        let Some((_, id)) = self.agenda.queue.pop_first() else { return false };
        // One that waits is offered again when the other copy has ended.
        if !self.wait_for_copy(now, &id) {
            self.spawn(now, &id);
            self.agenda.working.insert(id);
        }
        true
    }
}
