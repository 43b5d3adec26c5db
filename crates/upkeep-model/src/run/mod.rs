//! A run: what it holds, and how each input leads to a look at those whom it concerns.

mod reconcile;
use std::{collections::BTreeSet, time::Duration};

use upkeep_core::{
    DependencyGraph, EventData, ExitDetails, ForcedOutcome, InstanceId, Kind, NextAction, NodeName,
    NodeState, RunId, RunState,
};

use crate::{
    Effect, Input, Moment, Now,
    instances::impairment::Impairment,
    instances::recovery::RecoveryState,
    instances::slots::{Slot, Slots},
    lifecycle::{Context, Lifecycle},
    recorder::StateRecorder,
    scheduler::Scheduler,
    scheduler::copies::Copies,
    task_run::{Blocker, ReadyQueue},
    upgrade::Upgrades,
    work_queue::stop_order::StopOrder,
};

/// One run: a graph of nodes with a journal.
///
/// Give it any number of commands and inputs, then call [`Run::advance`] and carry out the effects.
#[derive(Debug)]
pub struct Run {
    pub(crate) ledger: StateRecorder,
    pub(crate) graph: DependencyGraph,
    pub(crate) slots: Slots,
    /// The instances that have a keeper.
    pub(crate) kept: BTreeSet<InstanceId>,
    /// The instances that something may have changed for. Only these are looked at again, so the
    /// cost of an input does not grow with the size of the run.
    unsettled: BTreeSet<InstanceId>,
    pub(crate) departures: StopOrder,
    pub(crate) inheritance: RecoveryState,
    pub(crate) impairment: Impairment,
    pub(crate) timetables: Scheduler,
    pub(crate) copies: Copies,
    pub(crate) upgrades: Upgrades,
    pub(crate) agenda: ReadyQueue,
    pub(crate) holdups: Vec<Blocker>,
    /// Whether the journal's word on its loans has been checked, which an earlier daemon wrote.
    pub(crate) has_heard_from_lender: bool,
}

impl Run {
    /// The run whose journal folds to `state`. Call [`Run::adopt`] next. `seed` is for jitter.
    pub fn new(id: RunId, state: RunState, seed: u64) -> Self {
        Self {
            ledger: StateRecorder::new(id, state, seed),
            graph: DependencyGraph::default(),
            slots: Slots::default(),
            kept: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            departures: StopOrder::default(),
            inheritance: RecoveryState::default(),
            impairment: Impairment::default(),
            timetables: Scheduler::default(),
            copies: Copies::default(),
            upgrades: Upgrades::default(),
            agenda: ReadyQueue::default(),
            holdups: Vec::new(),
            has_heard_from_lender: false,
        }
    }

    /// The fold of every event so far, those that `advance` has yet to give out included.
    pub fn state(&self) -> &RunState {
        self.ledger.state()
    }

    /// When [`Run::advance`] must be called next, even if nothing happens.
    pub fn deadline(&self) -> Option<Moment> {
        self.slots
            .next_deadline()
            .into_iter()
            .chain(self.timetables.deadline)
            .chain(self.upgrades.deadline)
            .chain(self.impairment.recovers_at)
            .min()
    }

    /// Whether [`Run::advance`] has anything to give out already.
    pub fn has_effects(&self) -> bool {
        self.ledger.has_effects()
    }

    /// Runs a command, and marks the first event that it records with `token`.
    pub fn with_token<T>(&mut self, token: String, command: impl FnOnce(&mut Self) -> T) -> T {
        self.ledger.token = Some(token);
        let result = command(self);
        self.ledger.token = None;
        result
    }

    /// Takes in news about an instance.
    pub fn handle(&mut self, now: Now, id: &InstanceId, input: Input) {
        if let Input::KeeperConnected(sighting) = &input {
            self.kept.insert(id.clone());
            self.inheritance.unheard.remove(id);
            if let Some(sighting) = sighting {
                self.recover(now, id, sighting);
            }
            // This may bear out what the journal says, and so change nothing in it.
            self.unsettle_around(id, &[]);
        }
        match self.slots.get(id) {
            Some(Slot::Dormant { .. }) => self.handle_dormant(now, id, input),
            _ => self.drive(now, id, |life, cx| life.handle(cx, input)),
        }
    }

    /// Acts on the deadlines that have come and on all that has changed. The next deadline is
    /// then in the future.
    pub fn advance(&mut self, now: Now) -> Vec<Effect> {
        self.announce_completion(now);
        loop {
            if let Some(id) = self.slots.first_due(now.moment) {
                self.expire(now, id);
            } else if let Some(id) = self.unsettled.pop_first() {
                self.reconcile(now, &id);
            } else if !self.dispatch(now) && !self.keep_timetables(now) && !self.tend_releases(now)
                // An upgrade may have made a probe due.
                && self.slots.first_due(now.moment).is_none()
            {
                self.review_impairment(now);
                return self.ledger.take_effects();
            }
        }
    }

    fn expire(&mut self, now: Now, id: InstanceId) {
        if let Some(Slot::Backoff(_)) = self.slots.get(&id) {
            self.slots.take(&id);
            self.unsettled.insert(id);
        } else {
            self.drive(now, &id, Lifecycle::tick);
        }
    }

    /// Looks at everything again, after a change to what is wanted.
    pub(crate) fn mark_all_dirty(&mut self) {
        let state = self.ledger.state();
        self.graph = DependencyGraph::new(state);
        self.departures = StopOrder::default();
        self.timetables.update(state);
        self.copies.update(state);
        self.agenda = ReadyQueue::new(state, &self.graph);
        let gates = state.inbox.gates.values().map(|gate| &gate.node);
        let asking = state.inbox.questions.values().map(|question| &question.surface.node);
        let known = state.instances().map(|(id, _)| id).chain(gates).chain(asking);
        self.unsettled = known.chain(self.slots.ids()).chain(&self.kept).cloned().collect();
        self.unsettled.iter().for_each(|id| self.departures.update(state, id));
    }

    pub(crate) fn mark_dirty(&mut self, id: &InstanceId) {
        self.unsettled.insert(id.clone());
    }

    pub(crate) fn spawn(&mut self, now: Now, id: &InstanceId) {
        let incarnation = self.state().incarnations + 1;
        self.ledger.record(now, Some(id), EventData::NodeSpawning { incarnation });
        self.take_on(now, id, false);
    }

    /// Settles a task or gate that has no process.
    pub(crate) fn record_outcome(&mut self, now: Now, id: &InstanceId, ruling: ForcedOutcome) {
        let ForcedOutcome { outcome, message } = ruling;
        self.ledger.record(
            now,
            Some(id),
            EventData::NodeSettled { outcome, message, end: ExitDetails::default() },
        );
        self.unsettle_around(id, &[]);
    }

    pub(crate) fn is_gate(&self, id: &InstanceId) -> bool {
        self.state().definition(id).is_some_and(|definition| definition.kind == Kind::Gate)
    }

    /// Whether this daemon has seen for itself that an instance serves.
    pub(crate) fn is_serving(&self, id: &InstanceId) -> bool {
        match self.slots.get(id) {
            Some(Slot::Live(life)) => life.is_serving(),
            Some(Slot::Dormant { is_held }) => *is_held,
            Some(Slot::Backoff(_)) | None => false,
        }
    }

    /// Takes note that an instance is about to have a keeper.
    pub(crate) fn keep(&mut self, id: &InstanceId) {
        self.kept.insert(id.clone());
    }

    /// Takes on the instance's incarnation, which the journal has already.
    pub(crate) fn take_on(&mut self, now: Now, id: &InstanceId, inherited: bool) {
        if let Some(mut cx) = Context::new(&mut self.ledger, id, now) {
            if !cx.is_adopted() {
                self.kept.insert(id.clone());
            }
            self.slots.put(id, Slot::Live(Box::new(Lifecycle::new(&mut cx, inherited))));
        }
    }

    /// Starts the wait before a restart, if one is owed. It never outlasts `backoff.max`, whatever
    /// the wall clock has done since the end was recorded.
    pub(crate) fn back_off(&mut self, now: Now, id: &InstanceId) {
        let instance = self.state().instance(id).filter(|it| it.next == NextAction::Retry);
        let Some(last) = instance.and_then(|instance| instance.last.as_ref()) else { return };
        let wait = Duration::from_millis(last.details.restart.and_then(|it| it.in_ms).unwrap_or(0));
        let left = wait.saturating_sub(now.wall.since(last.at));
        if !left.is_zero() {
            self.slots.put(id, Slot::Backoff(now.moment + left));
        }
    }

    /// Runs one transition of an instance's incarnation, and unsettles whom that concerns.
    pub(crate) fn drive(
        &mut self,
        now: Now,
        id: &InstanceId,
        transition: impl FnOnce(&mut Lifecycle, &mut Context<'_>),
    ) {
        let seq = self.state().seq;
        let needs = self.departures.has(id).then(|| self.needs_of(id));
        let Some(mut cx) = Context::new(&mut self.ledger, id, now) else { return };
        let Some(Slot::Live(mut life)) = self.slots.take(id) else { return };
        transition(&mut life, &mut cx);
        if self.state().current(id).is_some() {
            self.slots.put(id, Slot::Live(life));
        } else {
            self.back_off(now, id);
        }
        self.track_impairment(now, id);
        if self.state().seq != seq {
            self.unsettle_around(id, &needs.unwrap_or_default());
        }
    }

    fn needs_of(&self, id: &InstanceId) -> Vec<NodeName> {
        let node = self.state().nodes.get(id.node());
        node.map(|node| node.definition.needs.clone()).unwrap_or_default()
    }

    /// `needs` are those of an instance that was leaving. It may be forgotten by now.
    pub(crate) fn unsettle_around(&mut self, id: &InstanceId, needs: &[NodeName]) {
        let state = self.ledger.state();
        let was_vacating = self.departures.is_any_vacating();
        self.departures.update(state, id);
        if was_vacating && !self.departures.is_any_vacating() {
            return self.mark_all_dirty();
        }
        let mut concerned: Vec<&NodeState> = Vec::new();
        if !self.departures.has(id) {
            concerned.extend(DependencyGraph::walk_needs(state, needs, |node| {
                !self.departures.has_any_of(node)
            }));
        }
        if let Some(instance) = state.instance(id).filter(|it| it.is_available() || it.is_done()) {
            let through =
                |node: &NodeState| instance.is_available() && node.definition.kind.settles();
            concerned.extend(self.graph.walk_dependents(state, id.node(), through));
        }
        self.unsettled.extend(concerned.iter().flat_map(|node| node.instances.keys()).cloned());
        self.unsettled.insert(id.clone());
    }
}
