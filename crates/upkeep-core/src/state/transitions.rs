//! How events change one node, one instance (replica) or one incarnation (launch of a process). An
//! instance is "wanted" from a command's start until its stop. With `start-first`, a replica
//! alternates between two counterparts, the primary `web` and the alternate `web@b`. A standby is a
//! removed instance whose process stays until its replacement proves healthy. A rollout replaces
//! replicas in turn, and `kept` holds the old settings of an instance that it has not reached.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Daemonized, DormantState, Draining, ExitRecord, Incarnation, Instance, NextAction, NodeState,
    ScheduleState, ServiceCondition, Standby,
};
use crate::EventData::{self, *};
use crate::{
    Definition, ExitDetails, FileId, Health, InstanceId, Kind, Order, Outcome, STABLE_AFTER,
    Timestamp,
};

type Instances = BTreeMap<InstanceId, Instance>;

impl NodeState {
    /// With `in_place`, running processes continue under the new definition and nothing is started.
    pub(super) fn redefine(&mut self, definition: Definition, in_place: bool) {
        let old = std::mem::replace(&mut self.definition, definition);
        self.reinstate_standbys();
        if in_place && self.definition.policy.health != old.policy.health {
            self.change_health_in_place();
        }
        if !in_place && !self.definition.launches_same_process(&old) {
            self.outdate_processes(&old);
        }
        if self.definition.schedule != old.schedule {
            self.reset_schedules();
        }
        let mut former = std::mem::take(&mut self.instances);
        for primary in Vec::from_iter(self.definition.instances()) {
            self.carry_over_replica(primary, &mut former);
        }
        // An MCP server's numbered instances belong to its clients, not to its definition.
        if (old.kind, self.definition.kind) == (Kind::Mcp, Kind::Mcp) {
            self.instances.append(&mut former);
        }
        self.retire_surplus(former, &old);
        // Each `start -- COMMAND` is a first start, with the environment of the calling shell.
        if self.definition.ad_hoc {
            self.forget_success();
        }
    }

    /// Gives the definition's health check to the processes that are neither outdated nor adopted.
    fn change_health_in_place(&mut self) {
        let processes =
            self.instances.values_mut().filter_map(|instance| instance.current.as_mut());
        let processes = processes.filter(|current| current.outdated.is_none() && !current.adopted);
        processes.for_each(|current| current.change_health(self.definition.policy.health));
    }

    /// Marks the processes as started under `old`, and queues their replacements.
    fn outdate_processes(&mut self, old: &Definition) {
        for instance in self.instances.values_mut() {
            if let Some(current) = &mut instance.current {
                current.outdated.get_or_insert_with(|| Box::new(old.clone()));
            }
            if old.kind == Kind::Mcp || self.definition.kind == Kind::Mcp {
                instance.mark_unwanted();
            } else if instance.wanted && instance.schedule.is_none() {
                // A scheduled task is not restarted, and uses the new definition at its next run.
                instance.queue_replacement();
                instance.defer_until_connection(&self.definition);
            }
        }
    }

    /// Forgets the next times of a changed schedule. It stays on if the node still has a schedule.
    fn reset_schedules(&mut self) {
        for instance in self.instances.values_mut() {
            let stays = instance.schedule.is_some() && self.definition.schedule.is_some();
            instance.schedule = stays.then(ScheduleState::default);
        }
    }

    /// Moves a replica's active instance and its standby out of `former`, or creates the replica.
    fn carry_over_replica(&mut self, primary: InstanceId, former: &mut Instances) {
        let is_start_first = self.definition.policy.order == Order::StartFirst;
        let is_service = self.definition.kind == Kind::Service;
        let alternate = primary.counterpart();
        let active = former.get(&alternate).filter(|old| !old.removed);
        // After a change to stop-first, an alternate stays until a rollout has dealt with the
        // replica's working process. With no such process, the primary takes over at once.
        let has_standby = former.get(&primary).is_some_and(|old| old.standby.is_some());
        let awaits_rollout =
            |active: &Instance| is_service && (active.is_past_startup() || has_standby);
        let uses_alternate = active.is_some_and(|active| is_start_first || awaits_rollout(active));
        let takes_over = !uses_alternate && active.is_some_and(|old| old.wanted);
        let (id, other) = if uses_alternate { (alternate, primary) } else { (primary, alternate) };
        let mut instance = former.remove(&id).unwrap_or_default();
        instance.end_standby_role();
        instance.removed = false;
        if takes_over {
            instance.wanted = true;
            instance.queue_replacement();
            instance.defer_until_connection(&self.definition);
        }
        self.instances.insert(id, instance);
        if is_service && former.get(&other).is_some_and(|old| old.standby.is_some()) {
            self.instances.extend(former.remove_entry(&other));
        }
    }

    /// Keeps the instances that the definition has no place for, until their processes end.
    fn retire_surplus(&mut self, mut former: Instances, old: &Definition) {
        former.retain(|_, surplus| surplus.current.is_some());
        // Between one replica and several, every instance gets another name.
        let is_renumbered = (old.replicas == 1) != (self.definition.replicas == 1);
        let standbys = former.iter().filter(|(_, surplus)| surplus.standby.is_some());
        let with_standby = BTreeSet::from_iter(standbys.map(|(id, _)| id.counterpart()));
        for (id, surplus) in &mut former {
            let has_before_stop = self.present_definition(surplus).policy.rollout.before_stop;
            let serves_on =
                (is_renumbered || has_before_stop) && surplus.wanted && !with_standby.contains(id);
            let standby_role = surplus.standby.or(serves_on.then_some(Standby::Serving));
            let standby_role = standby_role.filter(|_| self.can_outlive_replica(surplus));
            surplus.remove();
            surplus.standby = standby_role;
        }
        self.instances.extend(former);
    }

    /// A process that keeps running also gets the new environment, for its probes and stop command.
    pub(super) fn set_environment(&mut self, environment: FileId) {
        self.environment = Some(environment);
        for instance in self.instances.values_mut() {
            let is_replaced = instance.next == NextAction::Start || instance.awaits_turn();
            let stays = instance.wanted && !is_replaced && instance.kept.is_none();
            if let Some(current) = &mut instance.current
                && stays
                && !current.has_client_environment
            {
                current.environment = Some(environment);
            }
        }
    }

    pub(super) fn forget_environment(&mut self) {
        self.environment = None;
        self.forget_success();
    }

    /// Forgets that the node was ready, so that the next command replaces its stored environment.
    pub(super) fn forget_success(&mut self) {
        self.pinned = false;
        for instance in self.instances.values_mut() {
            (instance.ready_since_request, instance.ready_before_request) = (false, false);
        }
    }
}

impl Instance {
    pub(super) fn mark_wanted(&mut self) {
        if !self.wanted && self.current.is_none() {
            (self.restarts, self.dropped_bytes, self.crashes) = (0, 0, 0);
        }
        self.wanted = true;
        match &self.current {
            Some(current) if self.keeps_process() => {
                // A restart that was then withdrawn may have cleared `ready_since_request`.
                self.ready_since_request |=
                    self.next == NextAction::Nothing && current.ready_at.is_some();
            }
            // Skip the rest of the backoff. If this start fails, the restart policy continues.
            None if self.next == NextAction::Retry => {
                (self.next, self.consecutive_restarts) = (NextAction::Start, 0);
                self.restart_series = None;
            }
            _ => self.queue_start(),
        }
    }

    pub(super) fn arm_schedule(&mut self) {
        if !self.wanted && self.current.is_none() {
            // An old result must not satisfy a need, or count as a critical failure.
            (self.last, self.restarts) = (None, 0);
        }
        (self.wanted, self.is_leased, self.schedule) =
            (true, false, Some(ScheduleState::default()));
    }

    pub(super) fn queue_start(&mut self) {
        (self.forced_outcome, self.dormant, self.ready_before_request) =
            (None, None, self.has_been_ready());
        (self.next, self.ready_since_request, self.consecutive_restarts) =
            (NextAction::Start, false, 0);
        self.restart_series = None;
    }

    /// Queues a start with new settings or files, to which earlier crashes do not apply.
    pub(super) fn queue_replacement(&mut self) {
        self.queue_start();
        (self.crashes, self.kept, self.rollout_error) = (0, None, None);
        if self.awaits_turn() {
            self.replacement = None;
        }
    }

    /// Makes a pending start wait for the first connection, if the service is `on_demand`.
    pub(super) fn defer_until_connection(&mut self, definition: &Definition) {
        if definition.policy.on_demand && self.next == NextAction::Start && self.current.is_none() {
            self.dormant = Some(DormantState::Binding);
        }
    }

    pub(super) fn mark_unwanted(&mut self) {
        (self.is_leased, self.forced_outcome, self.schedule, self.dormant) =
            (false, None, None, None);
        (self.wanted, self.next, self.environment) = (false, NextAction::Nothing, None);
        (self.kept, self.replacement, self.rollout_error, self.standby) = (None, None, None, None);
        (self.waits_for, self.is_restart_triggered) = (None, false);
    }

    pub(super) fn remove(&mut self) {
        self.mark_unwanted();
        self.removed = true;
    }

    pub(super) fn begin_incarnation(&mut self, incarnation: Incarnation) {
        if self.next == NextAction::Retry {
            self.restarts = self.restarts.saturating_add(1);
        } else if self.kept.is_none() {
            // This process is the replacement that a halted rollout still owed.
            self.rollout_error = None;
        }
        (self.next, self.dormant, self.waits_for) = (NextAction::Nothing, None, None);
        self.current = Some(incarnation);
    }

    pub(super) fn end_incarnation(&mut self, exit_record: ExitRecord) {
        let was_stopped = matches!(exit_record.outcome, Outcome::Stopped | Outcome::Cancelled);
        if let Some(ready_at) = self.current.as_ref().and_then(|current| current.ready_at) {
            // A stop with a restart means the service was unresponsive or over its memory limit.
            let has_failed = exit_record.outcome == Outcome::Crashed
                || was_stopped && exit_record.details.restart.is_some();
            let earlier =
                if exit_record.at.since(ready_at) < STABLE_AFTER { self.crashes } else { 0 };
            self.crashes = if has_failed { earlier.saturating_add(1) } else { 0 };
        }
        self.restart_series = exit_record.details.restart.and_then(|retry| retry.series);
        match exit_record.details {
            ExitDetails { restart: Some(retry), .. } => {
                self.consecutive_restarts = retry.attempt;
                self.next =
                    if retry.in_ms.is_some() { NextAction::Retry } else { NextAction::GiveUp };
            }
            // The process was stopped for a machine shutdown, which may have been cancelled since.
            _ if self.wanted && was_stopped && self.schedule.is_none() => {
                self.next = NextAction::Start
            }
            _ => {}
        }
        (self.current, self.waits_for) = (None, None);
        self.last = Some(exit_record);
    }

    pub(super) fn give_up(&mut self, restarts: u32) {
        self.next = NextAction::Nothing;
        if let Some(last) = &mut self.last {
            let cause = last.message.take().unwrap_or_else(|| format!("it {}", last.details.exit));
            let unit = if restarts == 1 { "restart" } else { "restarts" };
            last.message = Some(format!("gave up after {restarts} {unit}: {cause}"));
            last.outcome = Outcome::Failed;
        }
    }
}

impl Incarnation {
    /// A service whose health checks are removed no longer counts as unresponsive.
    pub(super) fn change_health(&mut self, health: Option<Health>) {
        self.is_silence_implied = health.is_some_and(|health| health.implied);
        if health.is_none() && self.condition == ServiceCondition::Silent {
            (self.condition, self.failed_probe) = (ServiceCondition::Ready, None);
        }
    }

    pub(super) fn apply(&mut self, data: EventData, at: Timestamp) {
        match data {
            ServiceSpawned(process) | NodeStarted(process) | NodeTracked(process) => {
                self.process = Some(process);
            }
            NodeAdopted { .. } => self.adopted = true,
            ServiceDaemonized { has_processes, .. } => {
                self.daemonized = Some(Daemonized { has_processes })
            }
            ServiceStarted { instance, .. } => {
                (self.condition, self.ready_at) = (ServiceCondition::Ready, Some(at));
                self.report = instance;
            }
            ServiceUnresponsive { probe, .. } => {
                (self.condition, self.failed_probe) = (ServiceCondition::Silent, Some(probe))
            }
            ServiceRecovered { .. } => {
                (self.condition, self.failed_probe) = (ServiceCondition::Ready, None)
            }
            NodeStopping { reason, .. } => {
                (self.stopping, self.survivors, self.stop_error) = (Some(reason), None, None);
            }
            NodeDraining { open_work, .. } => self.draining = Some(Draining { open_work }),
            StopFailed { survivors, error, .. } => {
                (self.survivors, self.stop_error, self.draining) = (Some(survivors), error, None);
            }
            LeftoversEnded { .. } => self.leftovers_ended = true,
            WorkersChanged { workers, .. } => self.workers = Some(workers),
            WorkerCrashed(end) | WorkerExited(end) => self.last_worker_entry = end.origin.entry,
            WorkerGaveUp { origin, .. } | WorkerOverMemory { origin, .. } => {
                self.last_worker_entry = origin.entry;
            }
            _ => {}
        }
    }
}
