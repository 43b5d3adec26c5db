//! [`Run`], which connects the parts of the model and is all that the daemon calls. A project's
//! services are in its standing run, and each `upkeep run` creates a task run.
//!
//! This file has the input loop. `reconcile` picks the next step for one instance, `commands` has
//! what users ask for, and `peers` what the daemon passes between the runs of one project.

mod commands;
mod peers;
mod reconcile;

use upkeep_core::alert::HomeAlarm;
use upkeep_core::upgrade::UpgradeError;
use upkeep_core::{EventData, InstanceId, NodeName, Requester, RunId, RunState};

use crate::alerts::{self, AlertDispatcher};
use crate::command::adopt;
use crate::instances::Instances;
use crate::lifecycle::{Context, Lifecycle};
use crate::recorder::StateRecorder;
use crate::rollout::{self, HookRun, Rollouts};
use crate::scheduler::{RunningCopies, Scheduler};
use crate::task_cache::{self, LeasedVersions, NeedVersions};
use crate::task_run::{self, ForwardedPrompts, LeasedProcesses, Leases, ReadyQueue};
use crate::upgrade::Upgrades;
use crate::work_queue::WorkQueue;
use crate::{Adoption, Effect, Input, Moment, Now, ReleaseOpOutput, TimeZones};

/// One run: a graph of nodes with a journal.
///
/// Give it any number of commands and inputs, then call [`Run::advance`] and carry out the effects.
#[derive(Debug)]
pub struct Run {
    recorder: StateRecorder,
    queue: WorkQueue,
    instances: Instances,
    scheduler: Scheduler,
    /// Allows one copy of a scheduled task at a time, across the project's runs.
    copies: RunningCopies,
    upgrades: Upgrades,
    rollouts: Rollouts,
    ready_tasks: ReadyQueue,
    /// In a task run: each lease keeps a service of the standing run up for the tasks.
    leases: Leases,
    leased_processes: LeasedProcesses,
    /// In a task run: which processes of the standing run those leases are for.
    leased_versions: LeasedVersions,
    /// In a task run: the standing run's approvals and questions that hold up a lease.
    forwarded: ForwardedPrompts,
}

impl Run {
    /// `state` is the fold of the journal, and `seed` is for jitter. Call [`Run::adopt`] next.
    pub fn new(id: RunId, state: RunState, seed: u64) -> Self {
        Self {
            instances: Instances::new(&state),
            recorder: StateRecorder::new(id, state, seed),
            queue: WorkQueue::default(),
            scheduler: Scheduler::default(),
            copies: RunningCopies::default(),
            upgrades: Upgrades::default(),
            rollouts: Rollouts::default(),
            ready_tasks: ReadyQueue::default(),
            leases: Leases::default(),
            leased_processes: LeasedProcesses::default(),
            leased_versions: LeasedVersions::new(),
            forwarded: ForwardedPrompts::default(),
        }
    }

    /// Resumes the run from the end of its journal.
    pub fn adopt(&mut self, now: Now, adoption: Adoption) {
        adopt::record(self.recorder.at(now), &adoption);
        rollout::resume_requests(&mut self.recorder);
        self.instances.adopt(&mut self.recorder, adoption.alive);
        self.rebuild();
    }

    /// Whether every inherited process has been confirmed or found dead. Until then a command goes
    /// by the journal, and may mistake a dead service for a running one.
    pub fn is_recovered(&self) -> bool {
        self.instances.is_recovered()
    }

    /// The fold of every event so far, including those that [`Run::advance`] has yet to return.
    pub fn state(&self) -> &RunState {
        self.recorder.state()
    }

    /// When [`Run::advance`] must be called next, even if there is no input.
    pub fn deadline(&self) -> Option<Moment> {
        let all = [
            self.instances.deadline(),
            self.scheduler.deadline,
            self.upgrades.deadline,
            self.rollouts.deadline,
        ];
        all.into_iter().flatten().min()
    }

    /// The present versions of the needs on which a task's cached result depends.
    pub fn need_versions(&self, task: &InstanceId) -> NeedVersions {
        task_cache::need_versions(self.state(), task, &self.leased_versions)
    }

    pub fn has_effects(&self) -> bool {
        self.recorder.has_effects()
    }

    /// Runs a command, and puts the client's `token` on the first event that the command records.
    pub fn with_token<T>(&mut self, token: String, command: impl FnOnce(&mut Self) -> T) -> T {
        self.recorder.replace_token(Some(token));
        let result = command(self);
        self.recorder.replace_token(None);
        result
    }

    /// Sets the `by` field of the events that are recorded from now on.
    pub fn set_requester(&mut self, requester: Option<Requester>) {
        self.recorder.requester = requester;
    }

    pub fn handle(&mut self, now: Now, id: &InstanceId, input: Input) {
        match input {
            Input::HookFinished { incarnation, hook, result } => {
                self.rollouts.on_hook_finished(id, HookRun { incarnation, hook }, result);
            }
            input => self.instances.handle(self.recorder.at(now), &mut self.queue, id, input),
        }
    }

    pub fn finish_release_op(
        &mut self,
        release: &NodeName,
        step_seq: u64,
        answer: Result<ReleaseOpOutput, UpgradeError>,
    ) {
        self.upgrades.on_op_finished(release, step_seq, answer);
    }

    /// Acts on every passed deadline and every change. The next deadline is then in the future.
    pub fn advance(&mut self, now: Now) -> Vec<Effect> {
        task_run::announce_completion(self.recorder.at(now));
        loop {
            if self.queue.needs_rebuild {
                self.rebuild();
            } else if let Some(id) = self.instances.first_due(now.moment) {
                self.instances.on_deadline(&mut self.recorder, &mut self.queue, &id);
            } else if let Some(id) = self.queue.pop() {
                self.reconcile(&id);
            } else if let Some(turn) = self.queue.priorities.next_turn() {
                self.take_turn(turn);
            } else if !self.dispatch_task()
                && !self.advance_parts()
                // An upgrade may have made a probe due.
                && self.instances.first_due(now.moment).is_none()
            {
                self.instances.check_impairment(&mut self.recorder);
                return self.recorder.take_effects();
            }
        }
    }

    pub fn has_schedules(&self) -> bool {
        self.scheduler.nodes().next().is_some()
    }

    pub fn time_zone_names(&self) -> impl Iterator<Item = &str> {
        let nodes = self.scheduler.nodes().filter_map(|name| self.state().nodes.get(name));
        nodes.filter_map(|node| node.definition.timezone.as_deref())
    }

    /// Sets the time zones for schedules. A run that is already due keeps its time.
    pub fn set_time_zones(&mut self, zones: TimeZones) {
        self.scheduler.zones = zones;
    }

    /// Records an event about the whole run that affects no instance, such as a failed alert.
    pub fn record(&mut self, now: Now, data: EventData) {
        self.recorder.at(now).record(None, data);
    }

    /// Raises the alarm that the previous daemon crashed, unless this run was down anyway.
    pub fn record_daemon_crash(&mut self, now: Now, pid: u32, hung: bool) {
        if !self.state().is_down() {
            self.record(now, EventData::DaemonCrashed { pid, hung });
        }
    }

    /// Returns whether the crash concerns this run, and so has raised an alarm.
    pub fn record_proxy_crash(&mut self, now: Now, crash: crate::proxies::Crash) -> bool {
        let Some(alarm) = crash.alarm_for(self.state()) else { return false };
        self.record(now, alarm);
        true
    }

    /// Records an alarm about the whole home, in a standing run that is up or a run that it names.
    pub fn raise_home_alarm(&mut self, now: Now, alarm: &HomeAlarm) {
        let is_up = self.state().task_run.is_none() && !self.state().is_down();
        if is_up || alarm.runs().contains(self.recorder.run_id()) {
            self.record(now, alarm.event_data());
        }
    }

    /// Records what a fleet's monitor has found, unless that is known already or is not about a fleet.
    pub fn record_fleet_event(&mut self, now: Now, data: EventData) {
        let mut alarms = self.state().fleet.clone();
        alarms.apply(&data);
        if alarms != self.state().fleet {
            self.record(now, data);
        }
    }

    /// Puts back the alerts that a task run replaced, once that is due.
    pub fn restore_alerts(&mut self, now: Now, dispatcher: &AlertDispatcher) {
        if let Some(event) = dispatcher.restore_alerts_event(self.state()) {
            self.record(now, event);
        }
    }

    /// Records the incident reminders and resolutions that are due, and returns when to call again.
    pub fn report_incidents(&mut self, now: Now) -> Option<Moment> {
        alerts::report_incidents(self.recorder.at(now), &self.instances)
    }

    /// Advances schedules, upgrades and rollouts, in that order, until one of them records an
    /// event. Returns whether there may be more to do.
    fn advance_parts(&mut self) -> bool {
        // A handover is a new process waiting for an old one to stop. The old one may have died.
        if self.rollouts.handovers.is_outdated(self.state()) {
            self.rebuild();
            return true;
        }
        let seq = self.state().seq;
        self.scheduler.advance(&mut self.recorder, &self.copies, || self.instances.is_recovered());
        if self.state().seq == seq {
            for id in self.upgrades.advance(&mut self.recorder, &self.instances) {
                self.drive(&id, Lifecycle::probe_now);
            }
        }
        if self.state().seq == seq {
            self.rollouts.advance(&mut self.recorder, &self.instances);
        }
        self.rebuild_if_changed_since(seq)
    }

    fn drive(&mut self, id: &InstanceId, step: impl FnOnce(&mut Lifecycle, &mut Context<'_>)) {
        self.instances.drive(&mut self.recorder, &mut self.queue, id, step);
    }

    /// Runs a change to what is wanted, and rebuilds if the change recorded any event.
    fn update<T>(&mut self, now: Now, change: impl FnOnce(&mut StateRecorder) -> T) -> T {
        let seq = self.state().seq;
        let result = change(self.recorder.at(now));
        self.rebuild_if_changed_since(seq);
        result
    }

    fn rebuild_if_changed_since(&mut self, seq: u64) -> bool {
        let has_changed = self.state().seq != seq;
        if has_changed {
            self.rebuild();
        }
        has_changed
    }

    /// Rebuilds each part's indexes from the state, and queues every instance to be reconciled.
    fn rebuild(&mut self) {
        let state = self.recorder.state();
        self.queue = WorkQueue::new(state, self.instances.ids());
        self.scheduler.reindex(state);
        self.copies.reindex(state);
        self.rollouts.reindex(state);
        self.leases.reindex(state, &self.queue.graph);
        self.ready_tasks = ReadyQueue::default();
    }
}
