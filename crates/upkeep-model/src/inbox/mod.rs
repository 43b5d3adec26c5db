//! Putting questions to a person, and taking them back once they no longer matter.

pub mod messages;

use upkeep_core::{
    BlockingSurface, Decision, EventData, InstanceId, NodeName, Surface, SurfaceDraft,
};

use crate::{Now, Run};

impl Run {
    /// A gate's needs are met.
    pub(crate) fn ask_at_gate(&mut self, now: Now, id: &InstanceId) {
        if !self.state().inbox.gates.contains_key(id.node()) {
            let decision = Decision::on_gate(id.node(), self.prompt(id), now.wall);
            self.ledger.record(now, Some(id), EventData::DecisionPending(decision));
        }
    }

    pub(crate) fn raise(&mut self, now: Now, id: &InstanceId, draft: SurfaceDraft) {
        let surface =
            Surface::new(self.state().inbox.last.successor(), id.clone(), draft, now.wall);
        let decision = surface.blocking.then(|| Decision::on_surface(&surface));
        self.ledger.record(now, Some(id), EventData::SurfaceQueued(surface));
        if let Some(decision) = decision {
            self.ledger.record(now, Some(id), EventData::DecisionPending(decision));
        }
    }

    /// Tells a person that a service has given up, and will stay down unless they act.
    pub(crate) fn raise_giving_up(&mut self, now: Now, id: &InstanceId) {
        let last = self.state().instance(id).and_then(|instance| instance.last.as_ref());
        let what = last.and_then(|last| last.message.as_deref()).unwrap_or("gave up");
        let text = format!("{id} {what}. `upkeep restart {id}` tries again.");
        self.raise(now, id, SurfaceDraft { kind: "gave-up".into(), text, blocking: true });
    }

    pub(crate) fn clear(&mut self, now: Now, id: &InstanceId, cleared: EventData) {
        self.ledger.record(now, Some(id), cleared);
        self.mark_dirty(id);
    }

    /// Takes back each of an instance's questions whose answer nothing waits for.
    pub(crate) fn withdraw_moot(&mut self, now: Now, id: &InstanceId) {
        let inbox = &self.state().inbox;
        let gate = inbox
            .gates
            .get(id.node())
            .filter(|gate| !self.is_still_asked(gate) && !self.is_relayed(gate));
        let gate = gate.map(|gate| (gate.gate.clone(), None));
        let own = inbox.questions.values().filter(|question| question.surface.node == *id);
        let moot = own
            .filter(|it| !self.is_still_awaited(it))
            .filter(|it| !self.is_relayed(&Decision::on_surface(&it.surface)))
            .map(|it| (None, Some(it.surface.id)));
        for (gate, surface) in moot.chain(gate).collect::<Vec<_>>() {
            let fact = EventData::DecisionCleared { gate, surface, answer: None, withdrawn: true };
            self.ledger.record(now, Some(id), fact);
        }
    }

    /// A service that is down for a moment does not take a gate from under a person's hand.
    fn is_still_asked(&self, gate: &Decision) -> bool {
        let state = self.state();
        let settles =
            |name: &NodeName| state.nodes.get(name).is_some_and(|it| it.definition.kind.settles());
        state.instance(&gate.node).is_some_and(|instance| instance.is_start_pending())
            && self.is_gate(&gate.node)
            && gate.prompt == self.prompt(&gate.node)
            && !state.unmet_needs(&gate.node).any(settles)
    }

    fn is_still_awaited(&self, question: &BlockingSurface) -> bool {
        self.state().instance(&question.surface.node).is_some_and(|instance| match question.asker {
            Some(asker) => instance.current.as_ref().is_some_and(|current| current.number == asker),
            None if self.state().is_upgrade_failure_surface(question.surface.id) => instance.wanted,
            None => {
                self.state().task_run.is_none() && instance.wanted && !instance.is_in_progress()
            }
        })
    }

    fn prompt(&self, id: &InstanceId) -> String {
        let prompt = self.state().definition(id).and_then(|definition| definition.prompt.clone());
        prompt.unwrap_or_else(|| format!("Open the gate {id}?"))
    }
}
