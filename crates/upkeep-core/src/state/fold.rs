//! The fold: applies one journal event to [`RunState`], the state of a run. It accepts any event in
//! any state, because a damaged journal may have lost the preceding event. An instance is *wanted*
//! from a command's start until its stop, and *dormant* while it waits for a connection with no
//! process. An *incarnation* is one launch of its process. A *task run* is one `upkeep run`, and
//! *leases* (borrows) services. A *surface* is a node's message to a person.

use super::{
    ClosingReason, DependencyGraph, DormantState, Instance, NodeState, ReleaseState, RunState,
    TaskRun,
};
use crate::EventData::{self, *};
use crate::alert::{AlertId, IncidentSubject};
use crate::{Definition, Event, FileId, InstanceId, Kind, NodeName, Outcome, Progress, Timestamp};

impl RunState {
    pub fn apply(&mut self, event: &Event) {
        match event.parse_data() {
            Some(data) => self.apply_parsed(event, data),
            None => self.apply_common(event),
        }
    }

    pub fn apply_parsed(&mut self, event: &Event, data: EventData) {
        self.apply_common(event);
        self.alerts.apply(&data, event.ts);
        self.fleet.apply(&data);
        self.apply_data(event.node.as_ref(), data, event.ts);
    }

    /// Changes the state as an event with this data would. The planner calls this on a copy.
    pub fn apply_data(&mut self, about: Option<&InstanceId>, data: EventData, at: Timestamp) {
        match (about, data) {
            (_, SurfaceQueued(surface)) => {
                // The process that waits for the answer. There is none if upkeep itself asks.
                let asker = self.current(&surface.node).map(|current| current.number);
                let asker = asker.filter(|_| !self.is_upgrade_failure_surface(surface.id));
                self.inbox.queue(surface, asker);
            }
            (_, SurfaceRead(surface)) => self.inbox.mark_read(surface.id),
            (_, DecisionPending(decision)) => {
                self.inbox.gates.extend(decision.gate.clone().map(|gate| (gate, decision)));
            }
            (_, DecisionCleared { surface: Some(id), .. }) => {
                self.inbox.questions.remove(&id);
            }
            (_, DecisionCleared { gate: Some(gate), answer, withdrawn, .. }) => {
                self.inbox.gates.remove(&gate);
                if !withdrawn {
                    let open = |gate: &mut Instance| gate.force_outcome(Outcome::Done, answer);
                    self.update_instance(&gate.into(), open);
                }
            }
            (Some(id), ScheduleSet { next, timezone }) => {
                self.set_next_time(id, next, at, |schedule| schedule.timezone = timezone);
            }
            (Some(id), ScheduleSkipped { next, count, .. }) => {
                self.set_next_time(id, next, at, |schedule| schedule.skipped = count);
            }
            (Some(id), NodeWaiting { run }) => {
                self.update_instance(id, |task| task.waits_for = Some(run))
            }
            (_, ScheduledRunStopped { nodes }) => self.update_each(&nodes, Instance::stop_this_run),
            (Some(id), ScheduleFired { next, nodes, .. }) => {
                self.set_next_time(id, next, at, |schedule| schedule.skipped = 0);
                let environment = self.nodes.get(id.node()).and_then(|node| node.environment);
                self.request_each(&nodes, environment, Instance::mark_wanted);
            }
            (Some(id), ChildRequested { environment }) => {
                // An MCP server's numbered instances are created as clients connect, and reused.
                let Some(node) = self.nodes.get_mut(id.node()) else { return };
                let instance = node.instances.entry(id.clone()).or_default();
                (instance.wanted, instance.environment) = (true, environment);
                instance.is_server_stopped = false;
                instance.queue_start();
            }
            (Some(id), ChildDismissed {}) => self.update_instance(id, Instance::mark_unwanted),
            (Some(id), ReplacementProgress { step }) => self.advance_replacement(id, step, at),
            (Some(id), InstanceFound { role }) => self.place_found_instance(id, role),
            (Some(id), StandbyReleased {}) => self.update_instance(id, Instance::remove),
            (Some(id), data) => self.apply_to_instance(id, data, at),
            (None, data) => {
                self.apply_to_run(data, at);
                if self.task_run.is_none() {
                    self.note_stopped_services(at);
                }
            }
        }
    }

    /// The changes that every event makes, even one of a kind that this release does not know.
    fn apply_common(&mut self, event: &Event) {
        self.seq = event.seq;
        self.alerts.record_event(event, IncidentSubject::of(event, |id| self.is_mcp_server(id)));
    }

    /// The alerts that count `event` as a repeat of an earlier alarm, instead of receiving it.
    pub fn muted_alerts(&self, event: &Event) -> Vec<AlertId> {
        let subject = IncidentSubject::of(event, |id| self.is_mcp_server(id));
        let muted = self.alerts.all.iter().filter(|alert| {
            let grouping = subject.as_ref().zip(alert.policy.repeat);
            grouping.is_some_and(|(subject, repeat)| alert.incidents.mutes(subject, event, repeat))
        });
        muted.map(|alert| alert.id).collect()
    }

    fn apply_to_run(&mut self, data: EventData, at: Timestamp) {
        match data {
            PlanApplied { project, nodes, removed, in_place } => {
                self.note_definitions(&nodes);
                self.project = Some(project);
                for definition in nodes {
                    let in_place = in_place.contains(&definition.name);
                    self.redefine(definition, in_place);
                }
                self.remove(&removed);
            }
            NodesPruned { nodes } => {
                nodes.iter().for_each(|name| _ = self.stopped_services.remove(name));
            }
            EnvironmentsApplied { nodes } => {
                for (name, environment) in nodes {
                    self.nodes.entry(name).and_modify(|node| node.set_environment(environment));
                }
            }
            StartRequested { nodes, replace, environment, automatic } => {
                self.stopped_by = None;
                // A snapshot from upkeep's first release keeps a node's readiness after `down`.
                for id in &nodes {
                    if let Some(node) = self.nodes.get_mut(id.node())
                        && node.is_down()
                        && !node.is_in_use()
                    {
                        node.forget_success();
                    }
                }
                for id in &replace {
                    self.update_instance(id, |instance| {
                        instance.is_restart_triggered = automatic && instance.restarts_by_itself();
                    });
                }
                self.request_each(&nodes, environment, Instance::mark_wanted);
                self.update_each(&replace, Instance::queue_replacement);
            }
            StopRequested { nodes, down, critical } => {
                self.update_each(&nodes, Instance::mark_unwanted);
                for id in &nodes {
                    self.update_instance(&id.counterpart(), Instance::end_standby_role);
                    let is_server = self.is_mcp_server(id);
                    self.update_instance(id, |instance| instance.is_server_stopped = is_server);
                }
                // Keeps an upgrade's rollback from restarting what the user has stopped.
                self.keep_stopped(&nodes);
                self.forget_proxy_crashes();
                if down {
                    self.keep_all_stopped();
                    if critical.is_none() {
                        self.fleet.forget_problems();
                    }
                    self.stopped_by = critical;
                    self.nodes.values_mut().for_each(NodeState::forget_environment);
                }
            }
            SchedulesArmed { nodes, environment } => {
                self.request_each(&nodes, Some(environment), Instance::arm_schedule);
            }
            ServersOffered { nodes, environment } => {
                self.request_each(&nodes, Some(environment), |_| {});
            }
            AlertsApplied { alerts, file, temporary } => {
                self.alerts.redefine(self.seq, alerts, file, temporary);
            }
            RolloutStarted { nodes } => self.begin_rollout(&nodes, at),
            ReplacementsWithdrawn { nodes } => self.withdraw_replacements(&nodes),
            RolloutHalted { node, reason, .. } => self.halt_rollout(&node, &reason),
            UpgradeCancelled { release } => self.cancel_upgrade(&release),
            EnvFilesReread { release, nodes, unapplied_config: config } => {
                nodes.iter().for_each(|node| self.define_without_restart(node));
                self.update_release(release, |state| state.unapplied_config = Some(config));
            }
            ReleaseConfigChanged { release } => {
                self.update_release(release, |state| state.unapplied_config = None);
            }
            ReleasesApplied { releases } => self.register_releases(releases),
            UpgradeRequested { plan, record } => self.begin_upgrade(*plan, record),
            UpgradeProgress(start) => self.begin_step(*start),
            UpgradeSucceeded { release, record } => self.end_upgrade(&release, record, None),
            UpgradeFailed { release, record, surface } => {
                self.end_upgrade(&release, record, surface);
            }
            ReleaseRecovered { release } => {
                self.update_release(release, |state| state.unresolved_failure = None);
            }
            SupervisionImpaired { reason } => self.impaired = Some(reason),
            SupervisionRestored {} => self.impaired = None,
            HaltRequested {} => self.halt(),
            HaltLifted {} => self.halted_for_shutdown = false,
            DriverAdopted { epoch, .. } => self.epoch = Some(epoch),
            ProxyCrashed { address, incarnation, .. } => {
                self.crashed_proxies.insert(address, incarnation);
            }
            HomeCopied { .. } => self.reset_for_copy(),
            MachineRestarted { resume } => self.reboot(resume),
            ServicesLeased { to, nodes } => self.grant_leases(to, nodes),
            ServicesKept { nodes } => self.update_each(&nodes, |kept| kept.is_leased = false),
            ServicesReturned { by } => self.revoke_leases(&by),
            data => self.apply_to_task_run(data, at),
        }
    }

    fn apply_to_task_run(&mut self, data: EventData, at: Timestamp) {
        match (data, &mut self.task_run) {
            (RunCreated(config), _) => self.create_task_run(*config, at),
            (RunReopened { spec_file, environment }, Some(run)) => {
                (run.spec_file, run.environment) = (spec_file, environment);
            }
            (EditCommitted { commands } | CommandAccepted { commands }, Some(_)) => {
                self.apply_batch(commands);
            }
            (CompletionRequested { reason }, Some(run)) => {
                run.closing = Some(ClosingReason::Completed { reason, announced: true });
            }
            (CancellationRequested {}, Some(_)) => self.cancel(),
            (RunFinished { outcome: Outcome::Done }, _) => {
                self.set_progress(Progress::Done, Some(at));
            }
            (RunFinished { .. }, _) => self.set_progress(Progress::Failed, Some(at)),
            (RunStopped { .. }, _) => self.set_progress(Progress::Stopped, Some(at)),
            (LeasedServiceCrashed { service, exit }, Some(run)) => run.count_crash(&service, exit),
            (LeasesChanged { leases, ports, urls }, Some(run)) => {
                run.urls.extend(urls);
                run.leases.extend(leases);
                run.ports.extend(ports);
            }
            _ => {}
        }
    }

    pub(super) fn define(&mut self, definition: Definition) {
        self.redefine(definition, false);
    }

    /// Adds or updates a node. `in_place` means that the change starts and stops nothing.
    pub(super) fn redefine(&mut self, definition: Definition, in_place: bool) {
        let node = self.nodes.entry(definition.name.clone()).or_insert_with(|| NodeState {
            definition: definition.clone(),
            environment: None,
            pinned: false,
            instances: Default::default(),
        });
        node.redefine(definition, in_place);
    }

    /// Removes nodes. One with no process is forgotten at once, and its needs pass to dependents
    /// that are still stopping. So with `web` → `migrate` → `db`, `web` still stops before `db`.
    pub(super) fn remove(&mut self, names: &[NodeName]) {
        for name in names {
            let node = self.nodes.get_mut(name).into_iter();
            node.flat_map(|node| node.instances.values_mut()).for_each(Instance::remove);
        }
        let is_over = |node: &NodeState| !node.is_declared() && !node.is_in_use();
        for name in names {
            let Some(node) = self.nodes.get(name).filter(|node| !is_over(node)) else { continue };
            // Walks through the nodes that are about to be forgotten, to the needs behind them.
            let staying = DependencyGraph::walk_needs(self, &node.definition.needs, is_over)
                .filter(|need| !is_over(need));
            let needs = staying.map(|need| need.definition.name.clone()).collect();
            self.nodes.entry(name.clone()).and_modify(|node| node.definition.needs = needs);
        }
        names.iter().for_each(|name| self.forget_removed(name));
    }

    pub(super) fn forget_removed(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.instances.retain(|_, instance| !instance.removed || instance.current.is_some());
        if node.instances.is_empty() {
            self.nodes.remove(name);
        }
    }

    /// Applies `change` to an instance that a command asked for, and stores the command's
    /// environment unless the node's is pinned, as it is once the node has been ready or done.
    pub(super) fn request_instance(
        &mut self,
        id: &InstanceId,
        environment: Option<FileId>,
        change: fn(&mut Instance),
    ) {
        let Some(node) = self.nodes.get_mut(id.node()) else { return };
        let Some(instance) = node.instances.get_mut(id) else { return };
        if !node.pinned {
            node.environment = environment.or(node.environment);
        }
        change(instance);
        instance.defer_until_connection(&node.definition);
    }

    pub(super) fn update_instance(&mut self, id: &InstanceId, change: impl FnOnce(&mut Instance)) {
        self.nodes.get_mut(id.node()).and_then(|node| node.instances.get_mut(id)).map(change);
    }

    pub(super) fn update_release(&mut self, id: NodeName, change: impl FnOnce(&mut ReleaseState)) {
        self.releases.entry(id).and_modify(change);
    }

    fn update_each(&mut self, ids: &[InstanceId], change: fn(&mut Instance)) {
        ids.iter().for_each(|id| self.update_instance(id, change));
    }

    fn request_each(&mut self, ids: &[InstanceId], env: Option<FileId>, change: fn(&mut Instance)) {
        ids.iter().for_each(|id| self.request_instance(id, env, change));
    }

    /// For a copied `UPKEEP_HOME`: drops the processes, upgrades and undelivered alerts, which
    /// belong to the original. Definitions and history stay, and nothing is wanted.
    pub fn reset_for_copy(&mut self) {
        if self.task_run.as_ref().is_some_and(|run| run.ended.is_none()) {
            self.instances_mut().for_each(|instance| {
                if instance.current.take().is_some() {
                    instance.mark_wanted();
                }
            });
            self.cancel();
        }
        let resume = false;
        self.reboot(resume);
        let upgrades = self.releases.values_mut().filter_map(|release| release.upgrade.take());
        let tasks = upgrades.flat_map(|upgrade| upgrade.plan.tasks.into_values());
        let names = Vec::from_iter(tasks.map(|task| task.name));
        self.remove(&names);
        let (file, is_temporary) = (None, false);
        self.alerts.redefine(self.seq, Vec::new(), file, is_temporary);
    }

    /// Once no service needs a proxy, the proxies' run may be pruned and its numbers used again.
    fn forget_proxy_crashes(&mut self) {
        let needs_proxy = |node: &NodeState| {
            node.definition.endpoint.is_some()
                && node.instances.values().any(|instance| instance.wanted)
        };
        if !self.crashed_proxies.is_empty() && !self.nodes.values().any(needs_proxy) {
            self.crashed_proxies.clear();
        }
    }

    /// A halt stops everything for a shutdown but leaves it wanted. It also stops the keepers (the
    /// services' parent processes), so the sockets of dormant services must be bound again.
    fn halt(&mut self) {
        self.halted_for_shutdown = true;
        for instance in self.instances_mut() {
            instance.dormant = instance.dormant.and(Some(DormantState::Binding));
        }
    }

    /// Forgets every process. If `resume` is set, wanted services get a pending start; the model
    /// decides which tasks run again. A task run always continues, and requests its leases again.
    fn reboot(&mut self, resume: bool) {
        self.crashed_proxies.clear();
        self.halted_for_shutdown = false;
        if !resume {
            self.keep_all_stopped();
        }
        for task_run in self.granted_leases.keys().cloned().collect::<Vec<_>>() {
            self.revoke_leases(&task_run);
        }
        self.task_run.iter_mut().for_each(TaskRun::reset_leases);
        for node in self.nodes.values_mut() {
            let comes_back = self.task_run.is_some() || (resume && !node.definition.ad_hoc);
            // A version that is being swapped in must not start with the old version's settings.
            let release = node.definition.release.as_ref().and_then(|name| self.releases.get(name));
            let upgrade = release.and_then(|release| release.upgrade.as_ref());
            let is_swapping = upgrade.is_some_and(|upgrade| upgrade.is_swapping());
            for instance in node.instances.values_mut() {
                instance.current = None;
                instance.restarts = 0;
                if !comes_back {
                    instance.mark_unwanted();
                } else if instance.wanted && node.definition.kind == Kind::Service {
                    // `kept`, the settings from before a rollout, stays unless due for replacement.
                    let kept =
                        instance.kept.take().filter(|_| !instance.awaits_turn() && !is_swapping);
                    instance.queue_replacement();
                    instance.defer_until_connection(&node.definition);
                    instance.kept = kept;
                }
            }
            if !comes_back {
                node.forget_environment();
            }
            node.instances.retain(|_, instance| !instance.removed);
        }
        self.nodes.retain(|_, node| !node.instances.is_empty());
    }
}
