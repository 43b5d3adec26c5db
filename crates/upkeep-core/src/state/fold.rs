//! What each event changes.
//!
//! The fold takes any event in any state without failing, since a damaged journal may have lost
//! the event that came before.

use std::collections::BTreeMap;

use super::{
    Closing, Dormant, Ending, Graph, Incarnation, Instance, Next, NodeState, RunState, TaskRun,
};
use crate::{
    Definition, Event, Fact, FileId, InstanceId, Kind, NodeName, Outcome, Progress, Timestamp,
};

const EXITED_WITH_LEFTOVERS: &str = "it exited with 0, and what it left in the background was ended; a program that daemonizes needs `pidfile`";

impl RunState {
    /// Adds one event.
    pub fn apply(&mut self, event: &Event) {
        match event.fact() {
            Some(fact) => self.apply_fact(event, fact),
            None => self.pass(event),
        }
    }

    /// Adds one event whose fact is at hand already.
    pub fn apply_fact(&mut self, event: &Event, fact: Fact) {
        self.pass(event);
        self.alerts.apply(&fact, event.ts);
        self.assume(event.node.as_ref(), fact, event.ts);
    }

    /// Changes the state as an event with this fact would. A command is planned on a copy this way.
    pub fn assume(&mut self, about: Option<&InstanceId>, fact: Fact, at: Timestamp) {
        match (about, fact) {
            (_, Fact::SurfaceQueued(surface)) => {
                let asker = self.current(&surface.node).map(|current| current.number);
                let asker = asker.filter(|_| !self.is_about_trouble(surface.id));
                self.inbox.queue(surface, asker);
            }
            (_, Fact::SurfaceRead(surface)) => self.inbox.mark_read(surface.id),
            (_, Fact::DecisionPending(decision)) => {
                self.inbox.gates.extend(decision.gate.clone().map(|gate| (gate, decision)));
            }
            (_, Fact::DecisionCleared { surface: Some(id), .. }) => {
                self.inbox.questions.remove(&id);
            }
            (_, Fact::DecisionCleared { gate: Some(gate), answer, withdrawn, .. }) => {
                self.inbox.gates.remove(&gate);
                if !withdrawn {
                    self.change(&gate.into(), |gate| gate.rule(Outcome::Done, answer));
                }
            }
            (Some(id), Fact::ScheduleSet { next, timezone }) => {
                self.set_next_time(id, next, at, |it| it.timezone = timezone);
            }
            (Some(id), Fact::ScheduleSkipped { next, count, .. }) => {
                self.set_next_time(id, next, at, |it| it.skipped = count);
            }
            (Some(id), Fact::NodeWaiting { run }) => self.change(id, |it| it.waits_for = Some(run)),
            (_, Fact::ScheduledRunStopped { nodes }) => {
                nodes.iter().for_each(|id| self.change(id, Instance::stop_this_run));
            }
            (Some(id), Fact::ScheduleFired { next, nodes, .. }) => {
                self.set_next_time(id, next, at, |it| it.skipped = 0);
                let environment = self.nodes.get(id.node()).and_then(|node| node.environment);
                nodes.iter().for_each(|id| self.request(id, environment, Instance::want));
            }
            (Some(id), Fact::ChildRequested { environment }) => self.request_child(id, environment),
            (Some(id), Fact::ChildDismissed {}) => self.change(id, Instance::let_go),
            (Some(id), fact) => self.apply_to_instance(id, fact, at),
            (None, fact) => {
                self.apply_to_run(fact, at);
                if self.task_run.is_none() {
                    self.note_stopped_services(at);
                }
            }
        }
    }

    /// What any event changes, even one of a kind that only a later release knows.
    fn pass(&mut self, event: &Event) {
        self.seq = event.seq;
        self.alerts.raise(event, self.incident_subject(event));
    }

    fn apply_to_run(&mut self, fact: Fact, at: Timestamp) {
        match fact {
            Fact::PlanApplied { project, nodes, removed, in_place } => {
                self.note_definitions(&nodes);
                self.project = Some(project);
                for definition in nodes {
                    let in_place = in_place.contains(&definition.name);
                    self.redefine(definition, in_place);
                }
                self.remove(&removed);
            }
            Fact::NodesPruned { nodes } => {
                nodes.iter().for_each(|name| _ = self.stopped_services.remove(name));
            }
            Fact::EnvironmentsApplied { nodes } => self.set_environments(nodes),
            Fact::StartRequested { nodes, replace, environment } => {
                self.felled_by = None;
                // A snapshot of the first release still has what a node proved before `down`.
                for id in &nodes {
                    if let Some(node) = self.nodes.get_mut(id.node())
                        && node.environment.is_none()
                        && !node.is_in_use()
                    {
                        node.forget_success();
                    }
                }
                nodes.iter().for_each(|id| self.request(id, environment, Instance::want));
                for id in &replace {
                    self.change(id, Instance::replace);
                }
            }
            Fact::StopRequested { nodes, down, critical } => {
                for id in &nodes {
                    self.change(id, Instance::let_go);
                }
                if down {
                    self.felled_by = critical;
                    self.nodes.values_mut().for_each(NodeState::forget_environment);
                }
            }
            Fact::SchedulesArmed { nodes, environment } => {
                nodes.iter().for_each(|id| self.request(id, Some(environment), Instance::arm));
            }
            Fact::ServersOffered { nodes, environment } => {
                nodes.iter().for_each(|id| self.request(id, Some(environment), |_| {}));
            }
            Fact::AlertsApplied { alerts, file, temporary } => {
                self.alerts.redefine(self.seq, alerts, file, temporary);
            }
            Fact::ReleasesApplied { releases } => self.shelve(releases),
            Fact::UpgradeRequested { mission, record } => self.begin_upgrade(*mission, record),
            Fact::UpgradeProgress(stride) => self.take_step(*stride),
            Fact::UpgradeSucceeded { release, record } => self.end_upgrade(&release, record, None),
            Fact::UpgradeFailed { release, record, surface } => {
                self.end_upgrade(&release, record, surface);
            }
            Fact::ReleaseRecovered { release } => {
                self.releases.entry(release).and_modify(|release| release.trouble = None);
            }
            Fact::SupervisionImpaired { reason } => self.impaired = Some(reason),
            Fact::SupervisionRestored {} => self.impaired = None,
            Fact::HaltRequested {} => self.halt(),
            Fact::HaltLifted {} => self.halted = false,
            Fact::DriverAdopted { epoch, .. } => self.epoch = Some(epoch),
            Fact::HomeCopied { .. } => self.forget_original(),
            Fact::MachineRestarted { resume } => self.reboot(resume),
            Fact::ServicesLent { to, nodes } => self.lend(to, nodes),
            Fact::ServicesKept { nodes } => {
                nodes.iter().for_each(|id| self.change(id, |instance| instance.on_loan = false));
            }
            Fact::ServicesReturned { by } => self.take_back(&by),
            fact => self.apply_to_task_run(fact, at),
        }
    }

    fn apply_to_task_run(&mut self, fact: Fact, at: Timestamp) {
        match (fact, &mut self.task_run) {
            (Fact::RunCreated(charter), _) => self.found(*charter, at),
            (Fact::RunReopened { recipes, environment }, _) => self.reopen(recipes, environment),
            (Fact::EditCommitted { commands } | Fact::CommandAccepted { commands }, Some(_)) => {
                self.apply_batch(commands);
            }
            (Fact::CompletionRequested { reason }, Some(run)) => {
                run.closing = Some(Closing::Completed { reason, announced: true });
            }
            (Fact::CancellationRequested {}, Some(_)) => self.cancel(),
            (Fact::RunFinished { outcome: Outcome::Done }, _) => {
                self.set_progress(Progress::Done, Some(at));
            }
            (Fact::RunFinished { .. }, _) => self.set_progress(Progress::Failed, Some(at)),
            (Fact::RunStopped { .. }, _) => self.set_progress(Progress::Stopped, Some(at)),
            (Fact::LoansChanged { loans, ports }, Some(run)) => {
                run.loans.extend(loans);
                run.ports.extend(ports);
            }
            _ => {}
        }
    }

    fn apply_to_instance(&mut self, id: &InstanceId, fact: Fact, at: Timestamp) {
        match &fact {
            Fact::NodeSpawning { incarnation } => {
                self.incarnations = self.incarnations.max(*incarnation);
            }
            // The intent was lost. Left owed, a task that has run would run again.
            Fact::ServiceSpawned(it) | Fact::NodeStarted(it) if self.current(id).is_none() => {
                self.apply_to_instance(id, Fact::NodeSpawning { incarnation: it.incarnation }, at);
            }
            _ => {}
        }
        let is_intent = matches!(fact, Fact::NodeSpawning { .. });
        let berth = is_intent.then(|| self.berth(id.node())).flatten();
        let has_implied_health =
            self.definition(id).is_some_and(|it| it.policy.has_implied_health());
        let Some(node) = self.nodes.get_mut(id.node()) else { return };
        let Some(instance) = node.instances.get_mut(id) else { return };
        if let Some((outcome, end)) = fact.ending() {
            let message = match &fact {
                Fact::ServiceStartFailed { failure, .. } => Some(failure.message.clone()),
                Fact::NodeSettled { message, .. } | Fact::NodeRetrying { message, .. } => {
                    message.clone()
                }
                _ => None,
            };
            node.pinned |= outcome == Outcome::Done && instance.wanted;
            if end.incarnation == 0 {
                (instance.wanted, instance.next, instance.ruling) = (true, Next::Nothing, None);
            }
            // In a task run, only an edit starts anew what was stopped, even by a halt.
            // And a task that was done before its cancellation reached it is done.
            if self.task_run.is_some() && !instance.is_owed() && !instance.removed {
                instance.wanted = outcome != Outcome::Cancelled;
            }
            // A successor would have nobody to talk to.
            if node.definition.kind == Kind::Mcp && !instance.is_owed() {
                instance.let_go();
            }
            let dozes = outcome == Outcome::Stopped
                && node.definition.policy.sleeps()
                && !instance.is_owed();
            let has_left_processes = instance.current.as_ref().is_some_and(|it| it.swept);
            let message = message.or_else(|| {
                (outcome == Outcome::Exited && has_left_processes)
                    .then(|| EXITED_WITH_LEFTOVERS.into())
            });
            let ending = Ending { outcome, at, end: end.clone(), message };
            if node.definition.kind == Kind::Task && self.task_run.is_none() {
                instance.record_result(&ending);
            }
            instance.end(ending);
            if dozes && instance.next == Next::Start {
                instance.dormant = Some(Dormant::Unheld);
            }
            if instance.removed {
                self.forget_removed(id.node());
            }
            return;
        }
        match fact {
            Fact::NodeSpawning { incarnation: number } => {
                let has_client_environment = instance.environment.is_some();
                let environment = instance.environment.take().or(node.environment);
                instance.begin(Incarnation {
                    number,
                    since: at,
                    berth,
                    environment,
                    has_client_environment,
                    ..Default::default()
                });
            }
            Fact::ServiceListening {} => {
                instance.dormant = instance.dormant.and(Some(Dormant::Listening));
            }
            Fact::ServiceDemanded {} => instance.dormant = None,
            Fact::ServiceStable { .. } => instance.crashes = 0,
            Fact::ServiceGaveUp { restarts } => instance.give_up(restarts),
            Fact::OutputDropped { bytes } => {
                instance.dropped = instance.dropped.saturating_add(bytes);
                if let Some(current) = &mut instance.current {
                    current.dropped = current.dropped.saturating_add(bytes);
                }
            }
            fact => {
                let Some(current) = &mut instance.current else { return };
                // A process that is being replaced proves nothing about its successor.
                let answers =
                    matches!(fact, Fact::ServiceStarted { .. } | Fact::ServiceRecovered { .. });
                if answers && instance.next == Next::Nothing {
                    instance.proven = true;
                    node.pinned |= instance.wanted && !current.has_client_environment;
                }
                if matches!(fact, Fact::ServiceUnresponsive { .. }) {
                    current.is_silence_implied = has_implied_health;
                }
                current.apply(fact, at);
            }
        }
    }

    pub(super) fn set_environments(&mut self, environments: BTreeMap<NodeName, FileId>) {
        for (name, environment) in environments {
            self.nodes.entry(name).and_modify(|node| node.set_environment(environment));
        }
    }

    pub(super) fn define(&mut self, definition: Definition) {
        self.redefine(definition, false);
    }

    fn redefine(&mut self, definition: Definition, in_place: bool) {
        let node = self.nodes.entry(definition.name.clone()).or_insert_with(|| NodeState {
            definition: definition.clone(),
            environment: None,
            pinned: false,
            instances: Default::default(),
        });
        node.redefine(definition, in_place);
    }

    /// A node with no process is forgotten at once. One that has yet to stop takes over the needs
    /// of those, so that `web` still stops before `db` when `migrate` between them has gone.
    pub(super) fn remove(&mut self, names: &[NodeName]) {
        for name in names {
            let node = self.nodes.get_mut(name).into_iter();
            node.flat_map(|node| node.instances.values_mut()).for_each(Instance::remove);
        }
        let is_over = |node: &NodeState| node.members().next().is_none() && !node.is_in_use();
        for name in names {
            let Some(node) = self.nodes.get(name).filter(|node| !is_over(node)) else { continue };
            let staying =
                Graph::below(self, &node.definition.needs, is_over).filter(|it| !is_over(it));
            let needs = staying.map(|need| need.definition.name.clone()).collect();
            self.nodes.entry(name.clone()).and_modify(|node| node.definition.needs = needs);
        }
        names.iter().for_each(|name| self.forget_removed(name));
    }

    fn forget_removed(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.instances.retain(|_, instance| !instance.removed || instance.current.is_some());
        if node.instances.is_empty() {
            self.nodes.remove(name);
        }
    }

    pub(super) fn request(
        &mut self,
        id: &InstanceId,
        environment: Option<FileId>,
        wish: fn(&mut Instance),
    ) {
        let Some(node) = self.nodes.get_mut(id.node()) else { return };
        let Some(instance) = node.instances.get_mut(id) else { return };
        if !node.pinned {
            node.environment = environment.or(node.environment);
        }
        wish(instance);
        instance.lull(&node.definition);
    }

    pub(super) fn change(&mut self, id: &InstanceId, change: impl FnOnce(&mut Instance)) {
        self.nodes.get_mut(id.node()).and_then(|node| node.instances.get_mut(id)).map(change);
    }

    /// Keepers go too, and with them the sockets that they hold.
    fn halt(&mut self) {
        self.halted = true;
        for instance in self.nodes.values_mut().flat_map(|node| node.instances.values_mut()) {
            instance.dormant = instance.dormant.and(Some(Dormant::Unheld));
        }
    }

    /// Leaves the run with no process. Services that were meant to be up are owed a start, if the
    /// run resumes. Which tasks run again is for the model to say. A task run goes on with what is
    /// left, and borrows anew.
    pub(super) fn reboot(&mut self, resume: bool) {
        self.halted = false;
        for borrower in self.borrowers.keys().cloned().collect::<Vec<_>>() {
            self.take_back(&borrower);
        }
        self.task_run.iter_mut().for_each(TaskRun::forget_loans);
        for node in self.nodes.values_mut() {
            let comes_back = self.task_run.is_some() || resume && !node.definition.ad_hoc;
            for instance in node.instances.values_mut() {
                instance.current = None;
                instance.restarts = 0;
                if !comes_back {
                    instance.let_go();
                } else if instance.wanted && node.definition.kind == Kind::Service {
                    instance.replace();
                    instance.lull(&node.definition);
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
