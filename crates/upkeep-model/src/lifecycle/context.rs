//! What the state machine of one process may read and do in a step. It sees only its own instance.
//! `incarnation` is the number of that process. A standby is a replica's old process, kept up
//! beside the new under the `counterpart` id (`web@b` for `web`, and the reverse).

use std::time::Duration;

use upkeep_core::{
    CacheUse, EventData, Exit, Incarnation, Instance, InstanceId, Kind, Leftovers, Outcome, Policy,
    ServiceCondition,
};

use crate::recorder::StateRecorder;
use crate::{Action, Moment, Now, ProbeId, task_cache};

pub(crate) struct Context<'a> {
    recorder: &'a mut StateRecorder,
    id: &'a InstanceId,
    pub now: Now,
    pub incarnation: u64,
    pub kind: Kind,
    /// The policy of the running process, which is the old one while a restart is pending.
    pub policy: Policy,
}

impl<'a> Context<'a> {
    /// Returns `None` if the instance has no process, and none is being launched.
    pub fn new(recorder: &'a mut StateRecorder, id: &'a InstanceId) -> Option<Self> {
        let (state, now) = (recorder.state(), recorder.now());
        let (incarnation, definition) = (state.current(id)?.number, state.definition(id)?);
        let (kind, policy) = (definition.kind, definition.policy.clone());
        Some(Self { recorder, id, now, incarnation, kind, policy })
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.recorder.state().instance(self.id)
    }

    pub fn current(&self) -> Option<&Incarnation> {
        self.recorder.state().current(self.id)
    }

    /// Whether upkeep did not launch the process, and knows it only by its control socket.
    pub fn is_adopted(&self) -> bool {
        self.current().is_some_and(|current| current.adopted)
    }

    /// Whether the service has `daemonizes`, and its command has exited with 0.
    pub fn has_daemonized(&self) -> bool {
        self.current().is_some_and(|current| current.daemonized.is_some())
    }

    pub fn has_process(&self) -> bool {
        self.current().is_some_and(|current| current.process.is_some())
    }

    pub fn is_in(&self, condition: ServiceCondition) -> bool {
        self.current().is_some_and(|current| current.condition == condition)
    }

    /// Whether the process must stop, for example because a command has asked for that.
    pub fn should_stop(&self) -> bool {
        self.instance().is_some_and(|instance| self.recorder.state().should_stop(instance))
    }

    /// Whether the journal says that a stop has begun.
    pub fn is_stopping(&self) -> bool {
        self.current().is_some_and(|current| current.stopping.is_some())
    }

    /// Whether the journal says that a stop has failed.
    pub fn is_stuck(&self) -> bool {
        self.instance().is_some_and(Instance::is_stuck)
    }

    /// Whether an upgrade, and not the restart policy, decides what follows a failure.
    pub fn is_managed_by_upgrade(&self) -> bool {
        self.recorder.state().is_managed_by_upgrade(self.id)
    }

    /// Whether an upgrade of the node's release has failed, and is going back by itself.
    pub fn is_rolling_back(&self) -> bool {
        let upgrade = self.recorder.state().upgrade_of(self.id.node());
        upgrade.is_some_and(|upgrade| upgrade.is_rolling_back())
    }

    /// Whether another process of the same replica has taken this one's place.
    pub fn is_superseded(&self) -> bool {
        self.recorder.state().is_superseded(self.id)
    }

    /// Whether the replica's old process is still running, and takes over again if this one fails.
    pub fn has_standby(&self) -> bool {
        let old = self.recorder.state().instance(&self.id.counterpart());
        old.is_some_and(|old| old.standby.is_some() && old.is_past_startup())
    }

    /// Whether this is a task run (one `upkeep run`) that was cancelled or told to complete.
    pub fn is_run_closing(&self) -> bool {
        self.recorder.state().closing().is_some()
    }

    /// An isolated run works on scratch data, so its results say nothing about any other run.
    pub fn has_cache(&self) -> bool {
        self.policy.cache != CacheUse::Never && !self.recorder.state().is_isolated()
    }

    pub fn may_reuse_result(&self) -> bool {
        task_cache::may_reuse(self.recorder.state(), self.id)
    }

    pub fn outcome_of(&self, exit: Exit) -> Outcome {
        self.recorder.state().outcome_of(self.id, exit).unwrap_or(Outcome::Failed)
    }

    pub fn stops_only_main(&self) -> bool {
        self.policy.leftovers == Leftovers::Keep
    }

    /// Whether the descendants of a main process that ended with `exit` may run on.
    pub fn keeps_leftovers(&self, exit: Exit) -> bool {
        match self.policy.leftovers {
            Leftovers::Kill => false,
            Leftovers::Keep => true,
            Leftovers::KeepOnSuccess => self.policy.is_success(exit),
        }
    }

    pub fn uptime(&self) -> Duration {
        self.current().map_or(Duration::ZERO, |current| self.now.wall.since(current.since))
    }

    pub fn after(&self, duration: Duration) -> Moment {
        self.now.moment + duration
    }

    pub fn has_passed(&self, deadline: Moment) -> bool {
        deadline <= self.now.moment
    }

    pub fn jitter(&mut self) -> &mut fastrand::Rng {
        &mut self.recorder.jitter
    }

    pub fn next_probe_id(&mut self) -> ProbeId {
        self.recorder.next_probe_id()
    }

    pub fn record(&mut self, data: EventData) {
        self.recorder.record(Some(self.id), data);
    }

    pub fn act(&mut self, action: Action) {
        self.recorder.act(self.id, action);
    }
}
