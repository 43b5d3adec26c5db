//! What an incarnation's state machine can see and do.

use std::time::Duration;

use upkeep_core::{
    EventData, Incarnation, Instance, InstanceId, Kind, Leftovers, Policy, StopTarget,
};

use crate::{Action, Moment, Now, recorder::StateRecorder};

/// One live incarnation's view of its run, for the length of one transition.
pub(crate) struct Context<'a> {
    pub ledger: &'a mut StateRecorder,
    pub id: &'a InstanceId,
    pub now: Now,
    pub incarnation: u64,
    pub kind: Kind,
    /// The policy that the incarnation runs under. It is the old one if a restart is due.
    pub policy: Policy,
}

impl<'a> Context<'a> {
    /// `None` if the instance has no incarnation.
    pub fn new(ledger: &'a mut StateRecorder, id: &'a InstanceId, now: Now) -> Option<Self> {
        let incarnation = ledger.state().current(id)?.number;
        let definition = ledger.state().definition(id)?;
        let (kind, policy) = (definition.kind, definition.policy.clone());
        Some(Self { ledger, id, now, incarnation, kind, policy })
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.ledger.state().instance(self.id)
    }

    pub fn current(&self) -> Option<&Incarnation> {
        self.ledger.state().current(self.id)
    }

    /// Whether the journal says this of the incarnation.
    pub fn is(&self, test: impl FnOnce(&Incarnation) -> bool) -> bool {
        self.current().is_some_and(test)
    }

    pub fn is_adopted(&self) -> bool {
        self.is(|current| current.adopted)
    }

    pub fn is_due_to_stop(&self) -> bool {
        self.instance().is_some_and(|instance| self.ledger.state().should_stop(instance))
    }

    /// Whether an upgrade decides what becomes of the instance, and not its own policy.
    pub fn is_on_trial(&self) -> bool {
        self.ledger.state().is_managed_by_upgrade(self.id)
    }

    pub fn spares_leftovers(&self) -> bool {
        self.policy.leftovers == Leftovers::Keep
    }

    /// Whether the stop signal goes to the program alone.
    pub fn signals_main_only(&self) -> bool {
        self.spares_leftovers() || self.policy.stop.to == StopTarget::Main
    }

    pub fn after(&self, duration: Duration) -> Moment {
        self.now.moment + duration
    }

    pub fn has_passed(&self, deadline: Moment) -> bool {
        deadline <= self.now.moment
    }

    pub fn record(&mut self, fact: EventData) {
        self.ledger.record(self.now, Some(self.id), fact);
    }

    pub fn act(&mut self, action: Action) {
        self.ledger.act(self.id, action);
    }
}
