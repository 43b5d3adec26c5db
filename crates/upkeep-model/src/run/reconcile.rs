//! Closing the gap between what is wanted of an instance and what is, in the order of the needs.

use upkeep_core::{
    Definition, DependencyGraph, EventData, Instance, InstanceId, Kind, NextAction, NodeState,
    Outcome,
};

use crate::{Action, Now, Run, lifecycle::Lifecycle};

impl Run {
    /// Takes the next step that an instance is owed, if nothing stands in its way.
    pub(crate) fn reconcile(&mut self, now: Now, id: &InstanceId) {
        self.withdraw_moot(now, id);
        let state = self.ledger.state();
        let is_task_run = state.task_run.is_some();
        if is_task_run {
            self.agenda.update(state, id);
        }
        match state.instance(id) {
            Some(instance) if instance.current.is_some() => {
                if state.should_stop(instance)
                    && !self.departures.hold_up(state, &self.graph, id.node())
                {
                    self.drive(now, id, Lifecycle::stop);
                }
            }
            Some(Instance { forced_outcome: Some(ruling), .. }) => {
                self.record_outcome(now, id, ruling.clone())
            }
            Some(instance) if instance.next == NextAction::GiveUp => {
                let restarts = instance.consecutive_restarts.saturating_sub(1);
                self.ledger.record(now, Some(id), EventData::ServiceGaveUp { restarts });
                self.raise_giving_up(now, id);
                self.mark_dirty(id);
            }
            Some(Instance { dormant: Some(dormant), .. }) if !state.halted => {
                self.enter_dormant(id, *dormant)
            }
            Some(instance) if instance.is_start_pending() && !state.halted => {
                if instance.next == NextAction::Start {
                    self.slots.take(id);
                }
                let is_retry = instance.next == NextAction::Retry;
                match self.slots.get(id) {
                    Some(_) => {}
                    None if is_task_run => self.offer(now, id),
                    None => self.start_if_free(now, id, is_retry),
                }
            }
            // Its keeper stays, and with it its socket, for whichever version comes next.
            Some(instance)
                if instance.wanted && !state.halted && state.is_managed_by_upgrade(id) => {}
            instance => {
                let is_fatal = !is_task_run && instance.is_some_and(|it| self.is_fatal(id, it));
                self.slots.take(id);
                if self.kept.remove(id) {
                    self.ledger.act(id, Action::RetireKeeper);
                }
                if is_task_run {
                    self.skip_dependents(now, id);
                } else if is_fatal {
                    self.take_down(now, id);
                }
            }
        }
    }

    fn start_if_free(&mut self, now: Now, id: &InstanceId, is_retry: bool) {
        match self.may_spawn(id, is_retry) {
            true if self.is_gate(id) => self.ask_at_gate(now, id),
            true if self.wait_for_copy(now, id) => {}
            true => self.spawn(now, id),
            false => {}
        }
    }

    fn may_spawn(&mut self, id: &InstanceId, is_retry: bool) -> bool {
        let state = self.ledger.state();
        let definition = state.definition(id).filter(|_| !self.is_held_for_swap(id));
        let Some(definition) = definition else { return false };
        let is_task = definition.kind == Kind::Task;
        (is_retry || !self.departures.is_any_vacating())
            && state.unmet_needs(id).next().is_none()
            && !self.needs_unconfirmed(definition)
            // A migration does not run under the old version of the service that it is for.
            && !(is_task && self.departures.hold_up(state, &self.graph, id.node()))
    }

    /// Whether a service that the journal calls ready may not be: its keeper has yet to answer a
    /// new daemon, or its main process has ended and the rest of its tree has not.
    fn needs_unconfirmed(&self, of: &Definition) -> bool {
        let is_task = |node: &NodeState| node.definition.kind.settles();
        DependencyGraph::walk_needs(self.state(), &of.needs, |node| {
            !of.kind.settles() && is_task(node)
        })
        .filter(|node| !is_task(node))
        .flat_map(NodeState::declared_instances)
        .any(|(id, _)| !self.is_serving(id))
    }

    /// Whether an instance at rest has failed for good, and is critical or blocks what is.
    fn is_fatal(&self, id: &InstanceId, instance: &Instance) -> bool {
        let state = self.state();
        let failed = matches!(instance.outcome(), Some(Outcome::Failed | Outcome::Crashed));
        if !instance.wanted
            || instance.is_start_pending()
            || !failed
            || state.upgrade_of(id.node()).is_some()
        {
            return false;
        }
        let waits = |node: &NodeState| {
            node.declared_instances()
                .any(|(_, it)| it.is_start_pending() && !it.ready_since_request)
        };
        state.definition(id).is_some_and(|definition| definition.policy.critical)
            || self
                .graph
                .walk_dependents(state, id.node(), waits)
                .any(|node| node.definition.policy.critical && waits(node))
    }
}
