//! Applies the journal events about one instance (a replica of a node) to a [`RunState`]. An
//! *incarnation* is one launch of the instance's process. An instance is *wanted* from a command's
//! start until its stop, and *dormant* while it waits for a connection with no process. A node is
//! *pinned* to its environment once it has been ready or done. A *task run* is one `upkeep run`.

use super::{DormantState, ExitRecord, Incarnation, Instance, NextAction, RunState};
use crate::EventData::{self, *};
use crate::{InstanceId, Kind, Outcome, Timestamp};

const EXITED_WITH_LEFTOVERS: &str = "it exited with 0, and its background processes were stopped; \
    a program that daemonizes needs `pidfile` or `daemonizes`";

impl RunState {
    pub(super) fn apply_to_instance(&mut self, id: &InstanceId, data: EventData, at: Timestamp) {
        // The `node-spawning` event was lost. Without it, a task that has run would run again.
        if let ServiceSpawned(process) | NodeStarted(process) = &data
            && self.current(id).is_none()
        {
            self.apply_spawning(id, process.incarnation, at);
        }
        if let Some((outcome, details)) = data.exit_details() {
            let message = self.exit_message(id, &data, outcome);
            self.apply_exit(id, ExitRecord { outcome, at, details: details.clone(), message });
            if self.has_failed_fast(id) {
                self.end_tasks_after(id);
            }
            return;
        }
        match data {
            NodeSpawning { incarnation } => self.apply_spawning(id, incarnation, at),
            ServiceListening {} => self.update_instance(id, |instance| {
                instance.dormant = instance.dormant.and(Some(DormantState::Listening));
            }),
            ServiceDemanded {} => self.update_instance(id, |instance| instance.dormant = None),
            ServiceStable { .. } => self.update_instance(id, |instance| instance.crashes = 0),
            ServiceGaveUp { restarts } => {
                self.update_instance(id, |instance| instance.give_up(restarts))
            }
            OutputDropped { bytes } => {
                self.update_instance(id, |instance| count_dropped(instance, bytes))
            }
            data => self.apply_to_incarnation(id, data, at),
        }
    }

    /// Begins an incarnation, with the node's settings. An instance that a rollout has not reached
    /// yet uses its `kept` older settings instead.
    fn apply_spawning(&mut self, id: &InstanceId, number: u64, at: Timestamp) {
        self.incarnations = self.incarnations.max(number);
        let location = self.release_location(id.node());
        let Some(node) = self.nodes.get_mut(id.node()) else { return };
        let Some(instance) = node.instances.get_mut(id) else { return };
        // An instance's own environment, as opposed to its node's, comes from an MCP client.
        let has_client_environment = instance.environment.is_some();
        let kept = instance.kept.as_deref().cloned();
        let inherited = kept.as_ref().map_or(node.environment, |kept| kept.environment);
        let environment = instance.environment.take().or(inherited);
        let outdated = (kept.map(|kept| Box::new(kept.definition)))
            .filter(|kept| !kept.launches_same_process(&node.definition));
        instance.begin_incarnation(Incarnation {
            number,
            since: at,
            location,
            environment,
            has_client_environment,
            outdated,
            ..Default::default()
        });
    }

    /// Why the instance's process ended, if its outcome alone does not say.
    fn exit_message(&self, id: &InstanceId, data: &EventData, outcome: Outcome) -> Option<String> {
        let message = match data {
            ServiceStartFailed { failure, .. } => Some(failure.message.clone()),
            NodeSettled { message, .. } | NodeRetrying { message, .. } => message.clone(),
            _ => None,
        };
        let has_left_processes = self.current(id).is_some_and(|current| current.leftovers_ended);
        let has_daemonized = outcome == Outcome::Exited && has_left_processes;
        message.or_else(|| has_daemonized.then(|| EXITED_WITH_LEFTOVERS.into()))
    }

    /// Ends the incarnation, and decides whether the instance is still wanted.
    fn apply_exit(&mut self, id: &InstanceId, exit: ExitRecord) {
        let Some(node) = self.nodes.get_mut(id.node()) else { return };
        let Some(instance) = node.instances.get_mut(id) else { return };
        node.pinned |= exit.outcome == Outcome::Done && instance.wanted;
        // Incarnation 0 means that no process ran, as for a gate (an approval) or a skipped task.
        if exit.details.incarnation == 0 {
            (instance.wanted, instance.next, instance.forced_outcome) =
                (true, NextAction::Nothing, None);
        }
        // In a task run, only an edit restarts a task that was stopped, even by a halt. A task
        // that finished before its cancellation took effect stays done.
        let is_task_or_gate = node.definition.kind.is_task_or_gate();
        match &mut self.task_run {
            Some(_) if is_task_or_gate && !instance.is_start_pending() && !instance.removed => {
                instance.wanted = exit.outcome != Outcome::Cancelled;
            }
            // A service in a task run is a copy that `--isolated` has started.
            Some(run) if !is_task_or_gate && exit.outcome == Outcome::Crashed => {
                run.count_crash(id, exit.details.exit);
            }
            _ => {}
        }
        // An MCP server is not restarted, because the new process would have no client.
        if node.definition.kind == Kind::Mcp && !instance.is_start_pending() {
            instance.mark_unwanted();
        }
        let goes_dormant = exit.outcome == Outcome::Stopped
            && node.definition.policy.can_be_dormant()
            && !instance.is_start_pending();
        if node.definition.kind == Kind::Task && self.task_run.is_none() {
            instance.record_result(&exit);
        }
        instance.end_incarnation(exit);
        if goes_dormant && instance.next == NextAction::Start {
            instance.dormant = Some(DormantState::Binding);
        }
        if instance.removed {
            self.forget_removed(id.node());
        }
    }

    fn apply_to_incarnation(&mut self, id: &InstanceId, data: EventData, at: Timestamp) {
        let has_implied_health =
            self.definition(id).is_some_and(|definition| definition.policy.has_implied_health());
        let Some(node) = self.nodes.get_mut(id.node()) else { return };
        let Some(instance) = node.instances.get_mut(id) else { return };
        let Some(current) = &mut instance.current else { return };
        // The readiness of a process that is being replaced does not count.
        let responds = matches!(data, ServiceStarted { .. } | ServiceRecovered { .. });
        if responds && instance.next == NextAction::Nothing {
            (instance.ready_since_request, instance.is_restart_triggered) = (true, false);
            node.pinned |= instance.wanted && !current.has_client_environment;
        }
        if matches!(data, ServiceUnresponsive { .. }) {
            // An implied check is the ready probe, repeated because the config has no `health`.
            current.is_silence_implied = has_implied_health;
        }
        current.apply(data, at);
    }
}

fn count_dropped(instance: &mut Instance, bytes: u64) {
    instance.dropped_bytes = instance.dropped_bytes.saturating_add(bytes);
    if let Some(current) = &mut instance.current {
        current.dropped_bytes = current.dropped_bytes.saturating_add(bytes);
    }
}
