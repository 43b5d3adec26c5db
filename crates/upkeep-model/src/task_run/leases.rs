//! Between a task run and the standing run that it borrows from.
//!
//! Each has its own journal, and the daemon may die between writing the one and the other. So
//! neither sends the other messages: they are compared again and again, and set right.

use std::collections::BTreeMap;

use upkeep_core::{EventData, InstanceId, Lease, NodeName, NodeStatus, RunId, RunState};

use crate::{CommandError, Now, Run};

impl Run {
    /// For a task run: what the standing run is to start for it now. Then call `asked`.
    pub fn leases_to_request(&self) -> Vec<InstanceId> {
        let run =
            self.state().task_run.iter().filter(|it| self.agenda.wants_loans && it.ended.is_none());
        let unasked =
            run.flat_map(|run| &run.leases).filter(|(_, loan)| **loan == Lease::NotRequested);
        unasked.map(|(name, _)| name.clone().into()).collect()
    }

    /// Takes note of the standing run's answer to [`Run::loans_to_ask`].
    pub fn record_lease_result(&mut self, now: Now, answer: Result<(), CommandError>) {
        let loan = answer.map_or_else(
            |refusal| Lease::Failed(refusal.to_string().lines().take(1).collect()),
            |()| Lease::Pending,
        );
        let loans =
            self.leases_to_request().into_iter().map(|id| (id.node().clone(), loan.clone()));
        self.agenda.wants_loans = false;
        self.record_loans(now, loans.collect(), BTreeMap::new());
    }

    /// For a task run: looks at how its loans are doing. Call it before each [`Run::advance`].
    pub fn sync_leases(&mut self, now: Now, lender: Option<&Self>) {
        let Some(run) = self.state().task_run.as_ref().filter(|run| run.ended.is_none()) else {
            return;
        };
        let held = lender.and_then(|it| Some((it, it.state().borrowers.get(self.ledger.run())?)));
        let review = |name: &NodeName, loan: &Lease| match (loan, held) {
            (Lease::NotRequested, _) => Lease::NotRequested,
            (_, Some((lender, held))) if held.iter().any(|id| id.node() == name) => {
                lender.loan_of(now, name)
            }
            (Lease::Failed(_), _) => loan.clone(),
            _ => Lease::NotRequested,
        };
        let loans = run.leases.iter().map(|(name, loan)| (name, loan, review(name, loan)));
        let loans =
            loans.filter(|(_, old, new)| *old != new).map(|(name, _, new)| (name.clone(), new));
        let ports = lender.into_iter().flat_map(|lender| lender.state().ports());
        let ports = ports.filter(|(name, port)| run.ports.get(name) != Some(port));
        let (loans, ports) =
            (loans.collect(), ports.map(|(name, it)| (name.clone(), it)).collect());
        self.record_loans(now, loans, ports);
        self.review_holdups(lender.map(Self::state));
        if !std::mem::replace(&mut self.has_heard_from_lender, true) {
            self.mark_all_dirty();
        }
    }

    /// For a standing run: lets go of what it holds for a task run that is no longer going.
    pub fn end_leases(&mut self, now: Now, borrower: &RunId) {
        if self.state().borrowers.contains_key(borrower) {
            self.ledger.record(now, None, EventData::ServicesReturned { by: borrower.clone() });
            self.mark_all_dirty();
        }
    }

    fn record_loans(
        &mut self,
        now: Now,
        loans: BTreeMap<NodeName, Lease>,
        ports: BTreeMap<NodeName, u16>,
    ) {
        if !loans.is_empty() || !ports.is_empty() {
            self.ledger.record(now, None, EventData::LoansChanged { loans, ports });
            self.mark_all_dirty();
        }
    }

    fn loan_of(&self, now: Now, name: &NodeName) -> Lease {
        let state = self.state();
        let Some(node) =
            state.nodes.get(name).filter(|node| node.declared_instances().next().is_some())
        else {
            return Lease::Failed(format!("{name} has left the config"));
        };
        if node.satisfies_dependents() {
            let is_sure =
                node.declared_instances().all(|(id, it)| it.is_done() || self.is_serving(id));
            return if is_sure { Lease::Ready } else { Lease::Pending };
        }
        let own =
            node.declared_instances().find(|(_, it)| it.blocks_dependents()).map(|(id, _)| id);
        let culprit = own.or_else(|| state.blockers().get(name).copied());
        culprit.and_then(|id| trouble(state, id, now)).map_or(Lease::Pending, Lease::Failed)
    }
}

fn trouble(state: &RunState, id: &InstanceId, now: Now) -> Option<String> {
    let word = NodeStatus::of(state, id, now.wall)?.state;
    let last = state
        .instance(id)
        .filter(|it| it.wanted && it.current.is_none())
        .and_then(|it| it.last.as_ref());
    let cause = last
        .map(|last| last.message.clone().unwrap_or_else(|| format!("it {}", last.details.exit)));
    // Its output is in the standing run, where nobody would think of looking.
    let cause = cause.map(|cause| format!(": {cause} (`upkeep logs {id}`)"));
    Some(format!("{id} is {word}{}", cause.unwrap_or_default()))
}
