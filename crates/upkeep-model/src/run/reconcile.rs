//! Reconciliation: compares what is wanted of an instance with what it is doing, and takes the next
//! step, in dependency order. `Run::advance` calls this for each instance that may have changed. A
//! project's services are in its standing run, from which a task run leases those that it needs. A
//! dormant service waits, with no process, for a connection.

use upkeep_core::{
    CriticalEnd, Definition, DependencyGraph, EventData, ExitDetails, ForcedOutcome, Instance,
    InstanceId, Kind, Lease, NextAction, NodeState, Outcome, Progress, RunState,
};

use super::Run;
use crate::inbox::prompts;
use crate::instances::Instances;
use crate::lifecycle::Lifecycle;
use crate::priority::Turn;
use crate::task_run;
use crate::{needs, plan, upgrade};

impl Run {
    pub(super) fn reconcile(&mut self, id: &InstanceId) {
        // `forwarded` has the standing run's prompts that a task run shows, as they delay a lease.
        self.forwarded.withdraw_obsolete(&mut self.recorder, &self.leases, id);
        let state = self.recorder.state();
        self.queue.priorities.update(state, id);
        // An isolated run's services start as in a standing run, and do not count as its jobs.
        let is_job = state.task_run.is_some() && !state.is_service_copy(id.node());
        if is_job {
            self.ready_tasks.update(state, id);
        }
        match state.instance(id) {
            Some(instance) if instance.current.is_some() => {
                if state.should_stop(instance)
                    && !self.queue.has_stopping_dependents(state, id.node())
                    && !self.queue.priorities.defer_stop(state, id)
                {
                    self.drive(id, Lifecycle::stop);
                }
            }
            Some(Instance { forced_outcome: Some(forced), .. }) => {
                self.record_outcome(id, forced.clone());
            }
            Some(instance) if instance.next == NextAction::GiveUp => {
                let restarts = instance.consecutive_restarts.saturating_sub(1);
                self.recorder.record(Some(id), EventData::ServiceGaveUp { restarts });
                // Nobody can restart an isolated run's service, so there is nothing to ask.
                if !self.state().is_isolated() {
                    prompts::raise_gave_up(&mut self.recorder, id);
                }
                self.queue.mark_dirty(id);
            }
            Some(&Instance { dormant: Some(dormant), .. }) if !state.halted_for_shutdown => {
                self.instances.enter_dormant(&mut self.recorder, id, dormant);
            }
            Some(instance) if instance.is_start_pending() && !state.halted_for_shutdown => {
                let is_retry = instance.next == NextAction::Retry;
                if !is_retry {
                    self.instances.cancel_wait(id);
                }
                if self.instances.is_idle(id) && is_job {
                    self.queue_task(id);
                } else if self.instances.is_idle(id) {
                    self.start_if_unblocked(id, is_retry);
                }
            }
            // The keeper (parent process) stays, and holds the socket for the next version.
            Some(instance)
                if instance.wanted
                    && !state.halted_for_shutdown
                    && state.is_managed_by_upgrade(id) => {}
            _ => self.retire(id),
        }
    }

    /// Takes a step that `priority` had deferred.
    pub(super) fn take_turn(&mut self, turn: Turn) {
        match turn {
            Turn::Stop(id) => self.drive(&id, Lifecycle::stop),
            // A need may have failed during the wait. Its recovery queues the instance again.
            Turn::Start(id) if self.is_blocked(&id) => {
                self.queue.priorities.update(self.recorder.state(), &id);
            }
            Turn::Start(id) => self.spawn(&id),
        }
    }

    /// Starts an instance that is not a job, or asks at its gate. A retry ignores `priority`.
    fn start_if_unblocked(&mut self, id: &InstanceId, is_retry: bool) {
        if self.is_blocked(id) {
            return;
        }
        let state = self.recorder.state();
        if state.definition(id).is_some_and(|definition| definition.kind == Kind::Gate) {
            prompts::ask_at_gate(&mut self.recorder, id);
        } else if state.definition(id).is_some_and(|definition| definition.policy.has_only_needs) {
            self.finish_without_process(id);
        } else if is_retry || !self.queue.priorities.defer_start(state, id) {
            self.spawn(id);
        }
    }

    fn is_blocked(&mut self, id: &InstanceId) -> bool {
        let state = self.recorder.state();
        let Some(definition) = state.definition(id) else { return true };
        let is_retry = state.instance(id).is_some_and(|idle| idle.next == NextAction::Retry);
        // A requested start may need the place of an instance that is removed or changes port
        // (is vacating). A handover's blocker is an old process that must stop before this start.
        upgrade::is_between_versions(state, id)
            || (!is_retry && self.queue.is_any_vacating())
            || self.rollouts.handovers.blocker(state, id).is_some()
            || state.unmet_needs(id).next().is_some()
            || needs_unconfirmed(state, &self.instances, definition)
            // A migration must not run beside the old process of the service that needs it.
            || (definition.kind == Kind::Task
                && self.queue.has_stopping_dependents(state, id.node()))
    }

    fn spawn(&mut self, id: &InstanceId) {
        // A scheduled task waits while a copy of it runs in another run.
        if !self.copies.defer_start(&mut self.recorder, id) {
            self.instances.spawn(&mut self.recorder, id);
        }
        self.queue.priorities.update(self.recorder.state(), id);
    }

    /// Queues a task of a task run, or asks at its gate, if its needs are met.
    fn queue_task(&mut self, id: &InstanceId) {
        let state = self.recorder.state();
        let Some(node) = state.nodes.get(id.node()) else { return };
        if !self.ready_tasks.are_own_needs_done(state, &node.definition) {
            return;
        }
        match self.leases.check(state, &node.definition) {
            Lease::NotRequested | Lease::Pending => {}
            Lease::Failed(message) => {
                let failed = ForcedOutcome { outcome: Outcome::Failed, message: Some(message) };
                self.record_outcome(id, failed);
            }
            Lease::Ready if node.definition.kind == Kind::Gate => {
                prompts::ask_at_gate(&mut self.recorder, id);
            }
            Lease::Ready if node.definition.policy.has_only_needs => {
                self.finish_without_process(id)
            }
            Lease::Ready => self.ready_tasks.push(&node.definition, id),
        }
    }

    /// Starts a queued task or ends the task run, and says if it did. The work queue must be empty.
    pub(super) fn dispatch_task(&mut self) -> bool {
        if self.leases.sync_copies(&mut self.recorder, &self.instances) {
            self.rebuild();
            return true;
        }
        let is_finished = self.ready_tasks.is_finished();
        self.forwarded.update_inbox(&mut self.recorder, &self.leases, is_finished);
        if self.state().progress() != Some(Progress::Running) {
            return false;
        } else if is_finished {
            return self.finish_task_run();
        }
        let Some(id) = self.ready_tasks.pop(self.recorder.state()) else { return false };
        // A deferred task is queued again when the other copy has ended.
        if !self.copies.defer_start(&mut self.recorder, &id) {
            self.instances.spawn(&mut self.recorder, &id);
            self.ready_tasks.update(self.recorder.state(), &id);
        }
        true
    }

    /// Takes the next step in ending a task run whose tasks have ended, and says if there was one.
    fn finish_task_run(&mut self) -> bool {
        if task_run::stop_copies(&mut self.recorder) {
            self.rebuild();
        } else if self.state().service_copies().any(|(_, copy)| copy.current.is_some()) {
            return false;
        } else {
            task_run::record_end(&mut self.recorder);
        }
        true
    }

    /// Drops an instance that has no process and needs none, and propagates a final failure.
    fn retire(&mut self, id: &InstanceId) {
        self.instances.retire(&mut self.recorder, id);
        let (state, graph) = (self.recorder.state(), &self.queue.graph);
        if state.task_run.is_some() {
            for (dependent, skipped) in task_run::dependents_to_skip(state, graph, id) {
                self.record_outcome(&dependent, skipped);
            }
        } else if is_critical_failure(state, graph, id) {
            self.take_down(Some(id.clone()));
        } else if is_critical_success(state, id) {
            self.take_down(None);
        }
    }

    /// Stops the whole project. `failed` is the instance to blame, if there is one.
    fn take_down(&mut self, failed: Option<InstanceId>) {
        if let Some(event) = plan::down_event(self.recorder.state(), failed) {
            self.recorder.record(None, event);
        }
        self.finish_command(self.all_running());
    }

    fn finish_without_process(&mut self, id: &InstanceId) {
        self.record_outcome(id, ForcedOutcome { outcome: Outcome::Done, message: None });
    }

    fn record_outcome(&mut self, id: &InstanceId, forced: ForcedOutcome) {
        let ForcedOutcome { outcome, message } = forced;
        let end = ExitDetails::default();
        self.recorder.record(Some(id), EventData::NodeSettled { outcome, message, end });
        self.queue.mark_changed(self.recorder.state(), id, &[]);
    }
}

/// Whether a needed service that the journal calls ready may not be ready: its keeper has yet to
/// report to a new daemon, or its main process has exited and left other processes behind.
fn needs_unconfirmed(state: &RunState, instances: &Instances, definition: &Definition) -> bool {
    // A service also relies on the services that its tasks need.
    let through = |node: &NodeState| !definition.kind.is_task_or_gate() && node.is_task_or_gate();
    DependencyGraph::walk_needs(state, &definition.needs, through)
        .filter(|node| !node.is_task_or_gate())
        .flat_map(NodeState::declared_instances)
        .any(|(id, instance)| instance.is_available() && !instances.is_serving(id))
}

/// Whether an instance has failed for good, and is `critical` or blocks a node that is.
fn is_critical_failure(state: &RunState, graph: &DependencyGraph, id: &InstanceId) -> bool {
    let has_failed = state.instance(id).is_some_and(|instance| {
        matches!(instance.outcome(), Some(Outcome::Failed | Outcome::Crashed))
            && instance.wanted
            && !instance.is_start_pending()
    });
    let has_standby = state.instance(&id.counterpart()).is_some_and(|old| old.standby.is_some());
    // The replica's old process (its standby) or an upgrade can still recover from the failure.
    if !has_failed || has_standby || state.upgrade_of(id.node()).is_some() {
        return false;
    }
    let awaits_first_start = |node: &NodeState| {
        node.declared_instances()
            .any(|(_, instance)| instance.is_start_pending() && !instance.ready_since_request)
    };
    let mut blocked = graph.walk_dependents(state, id.node(), awaits_first_start);
    let is_critical_and_blocked = |node: &NodeState| {
        let mut instances = node.declared_instances();
        node.definition.policy.is_critical_on(CriticalEnd::Blocked)
            && awaits_first_start(node)
            && instances.any(|(waiter, _)| needs::blocker(state, waiter).is_some())
    };
    state.definition(id).is_some_and(|node| node.policy.is_critical_on(CriticalEnd::Failure))
        || blocked.any(is_critical_and_blocked)
}

/// Whether an instance has ended by itself with success, and its `critical` lists that.
fn is_critical_success(state: &RunState, id: &InstanceId) -> bool {
    let has_succeeded = state.instance(id).is_some_and(|instance| {
        instance.wanted && matches!(instance.final_outcome(), Some(Outcome::Done | Outcome::Exited))
    });
    has_succeeded
        && state.upgrade_of(id.node()).is_none()
        && state.definition(id).is_some_and(|node| node.policy.is_critical_on(CriticalEnd::Success))
}
