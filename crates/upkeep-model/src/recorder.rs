//! A run's state, and the effects that have yet to be collected.

use serde_json::Value;
use upkeep_core::{Event, EventData, InstanceId, Requester, RunId, RunState};

use crate::{Action, Effect, Now, ProbeId, ReleaseOp, Run};

/// The only way to change the state is to record an event, so the journal cannot miss a change.
#[derive(Debug)]
pub(crate) struct StateRecorder {
    run: RunId,
    state: RunState,
    effects: Vec<Effect>,
    probes: u64,
    /// The token of the request at hand, for the first event that it leads to.
    pub token: Option<String>,
    /// Who made that request, for each event that records it.
    pub requester: Option<Requester>,
    pub jitter: fastrand::Rng,
}

impl StateRecorder {
    pub fn new(run: RunId, state: RunState, seed: u64) -> Self {
        let jitter = fastrand::Rng::with_seed(seed);
        Self { run, state, effects: Vec::new(), probes: 0, token: None, requester: None, jitter }
    }

    pub fn run(&self) -> &RunId {
        &self.run
    }

    pub fn state(&self) -> &RunState {
        &self.state
    }

    pub fn record(&mut self, now: Now, about: Option<&InstanceId>, fact: EventData) {
        let mut event =
            Event::new(self.state.seq + 1, now.wall, self.run.clone(), about.cloned(), &fact);
        // Whoever starts a task run has asked to be told how its tasks end, and an upgrade raises
        // an alarm of its own.
        let is_awaited =
            self.state.task_run.is_some() || about.is_some_and(|id| self.state.is_upgrade_task(id));
        event.alarm &= !is_awaited || !matches!(fact, EventData::NodeSettled { .. });
        event.muted = self.state.muted_alerts(&event);
        self.state.apply_parsed(&event, fact);
        self.append(event);
    }

    /// Records an event of a node's own, which changes nothing.
    pub fn emit(&mut self, now: Now, node: &InstanceId, kind: String, data: Value) {
        let (seq, run) = (self.state.seq + 1, self.run.clone());
        let event = Event::emitted(seq, now.wall, run, node.clone(), kind, data);
        self.state.apply(&event);
        self.append(event);
    }

    fn append(&mut self, mut event: Event) {
        event.request = self.token.take();
        event.by = self.requester.clone().map(Box::new);
        self.effects.push(Effect::Record(Box::new(event)));
    }

    pub fn act(&mut self, instance: &InstanceId, action: Action) {
        self.effects.push(Effect::Act { instance: instance.clone(), action });
    }

    pub fn ask(&mut self, deed: ReleaseOp) {
        self.effects.push(Effect::ReleaseOp(Box::new(deed)));
    }

    pub fn next_probe(&mut self) -> ProbeId {
        self.probes += 1;
        ProbeId(self.probes)
    }

    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}

impl Run {
    /// Says who asks for the events that are recorded from now on.
    pub fn set_requester(&mut self, requester: Option<Requester>) {
        self.ledger.requester = requester;
    }
}
