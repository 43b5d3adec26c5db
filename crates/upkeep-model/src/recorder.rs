//! A run's state, and the effects that the daemon has yet to collect. The model can change the
//! state only by recording an event here, so the journal cannot miss a change.

use serde_json::Value;
use upkeep_core::{Event, EventData, FileId, InstanceId, NodeName, Requester, RunId, RunState};

use crate::{Action, Effect, Now, ProbeId, ReleaseOp};

#[derive(Debug)]
pub(crate) struct StateRecorder {
    run_id: RunId,
    state: RunState,
    effects: Vec<Effect>,
    now: Now,
    probe_count: u64,
    /// The id by which a client finds its request in the journal. Only the next event carries it.
    token: Option<String>,
    /// The sender of the current request. Every event gets it.
    pub requester: Option<Requester>,
    pub jitter: fastrand::Rng,
}

impl StateRecorder {
    pub fn new(run_id: RunId, state: RunState, seed: u64) -> Self {
        let (effects, now, probe_count, token, requester) = Default::default();
        let jitter = fastrand::Rng::with_seed(seed);
        Self { run_id, state, effects, now, probe_count, token, requester, jitter }
    }

    /// Sets the time. Each public method of `Run` that is given the time starts with this.
    pub fn at(&mut self, now: Now) -> &mut Self {
        self.now = now;
        self
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn run_id(&self) -> &RunId {
        &self.run_id
    }

    pub fn state(&self) -> &RunState {
        &self.state
    }

    pub fn replace_token(&mut self, token: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.token, token)
    }

    /// Applies an event and queues it for the journal. With no `about`, it is about the whole run.
    pub fn record(&mut self, about: Option<&InstanceId>, data: EventData) {
        let (seq, run_id) = (self.state.seq + 1, self.run_id.clone());
        let mut event = Event::new(seq, self.now.wall, run_id, about.cloned(), &data);
        // These failed tasks raise no alarm: the user who starts a task run is told its result, and
        // an upgrade raises its own alarm.
        let is_reported_elsewhere =
            self.state.task_run.is_some() || about.is_some_and(|id| self.state.is_upgrade_task(id));
        event.alarm &= !is_reported_elsewhere || !matches!(data, EventData::NodeSettled { .. });
        // The same goes for the services of an isolated run, unless one leaves a process behind.
        let is_about_copy = about.is_some_and(|id| self.state.is_service_copy(id.node()));
        event.alarm &= !is_about_copy || matches!(data, EventData::StopFailed { .. });
        event.muted = self.state.muted_alerts(&event);
        self.state.apply_parsed(&event, data);
        self.push_event(event);
    }

    pub fn request_start(&mut self, nodes: Vec<InstanceId>, environment: Option<FileId>) {
        if !nodes.is_empty() {
            let (replace, automatic) = (Vec::new(), false);
            self.record(None, EventData::StartRequested { nodes, replace, environment, automatic });
        }
    }

    pub fn remove_nodes(&mut self, removed: Vec<NodeName>) {
        if let Some(project) = self.state.project.clone().filter(|_| !removed.is_empty()) {
            let (nodes, in_place) = Default::default();
            self.record(None, EventData::PlanApplied { project, nodes, removed, in_place });
        }
    }

    pub fn emit(&mut self, node: &InstanceId, kind: String, data: Value) {
        let (seq, run_id) = (self.state.seq + 1, self.run_id.clone());
        let event = Event::emitted(seq, self.now.wall, run_id, node.clone(), kind, data);
        self.state.apply(&event);
        self.push_event(event);
    }

    fn push_event(&mut self, mut event: Event) {
        event.request = self.token.take();
        event.by = self.requester.clone().map(Box::new);
        self.effects.push(Effect::Record(Box::new(event)));
    }

    pub fn act(&mut self, instance: &InstanceId, action: Action) {
        self.effects.push(Effect::Act { instance: instance.clone(), action });
    }

    pub fn queue_release_op(&mut self, op: ReleaseOp) {
        self.effects.push(Effect::ReleaseOp(Box::new(op)));
    }

    pub fn next_probe_id(&mut self) -> ProbeId {
        self.probe_count += 1;
        ProbeId(self.probe_count)
    }

    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}
