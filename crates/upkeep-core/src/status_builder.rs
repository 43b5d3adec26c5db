//! Builds the [`Status`] that users see from a [`RunState`], including the text of each `reason`.
//! An incarnation is one launch of a process. A replica's counterpart is its second instance, which
//! exists while an old and a new process run side by side. A gate is a manual approval, a stuck
//! instance is one whose stop has failed, and a standing task belongs to no `upkeep run`.

use std::collections::BTreeMap;

use crate::upgrade::ReleaseStatus;
use crate::{
    Cursor, Daemonized, Driver, ExitRecord, Incarnation, Instance, InstanceId, Kind, NextAction,
    NodeName, NodeStatus, ReleaseState, ReplacementStep, RunState, ServiceCondition, Standby,
    State, Status, StopReason, Timestamp, duration,
};

impl RunState {
    /// The status according to the journal at `cursor`. The client adds what only the OS knows.
    pub fn status(&self, cursor: Cursor, driver: Option<Driver>, now: Timestamp) -> Status {
        let builder = StatusBuilder { state: self, blockers: self.blockers(), now };
        let is_unused_mcp = |id: &InstanceId, instance: &Instance| {
            id.replica().is_some() && self.is_mcp_server(id) && !instance.is_running_or_pending()
        };
        let shown = self
            .instances()
            .filter(|(id, instance)| !is_unused_mcp(id, instance) && !self.is_superseded(id));
        let mut nodes =
            Vec::from_iter(shown.filter_map(|(id, instance)| builder.node(id, instance)));
        nodes.sort_by_cached_key(|node| {
            self.definition(&self.active_id(&node.name)).map(|node| node.order)
        });
        let (progress, waiting) = (self.progress(), self.inbox.decisions());
        Status {
            run: cursor.run().clone(),
            driver,
            cursor,
            progress,
            nodes,
            waiting,
            unrecorded: None,
            impaired: self.impaired.clone(),
            releases: self.releases.iter().map(release_status).collect(),
            alerts: Vec::new(),
        }
    }

    /// The status of one instance, without `blocked_by`, which is costly to compute.
    pub fn node_status(&self, id: &InstanceId, now: Timestamp) -> Option<NodeStatus> {
        StatusBuilder { state: self, blockers: BTreeMap::new(), now }.node(id, self.instance(id)?)
    }
}

/// The status of an instance that has never been started.
pub fn initial_status(name: InstanceId, kind: Kind, port: Option<u16>) -> NodeStatus {
    NodeStatus {
        name,
        kind,
        state: if kind.is_task_or_gate() { State::Pending } else { State::Stopped },
        pid: None,
        keeper_pid: None,
        port,
        url: None,
        outgoing_pid: None,
        restarts: 0,
        last_exit: None,
        started_at: None,
        uptime_seconds: None,
        memory_bytes: None,
        wanted: false,
        waiting_for: Vec::new(),
        blocked_by: None,
        next_run: None,
        timezone: None,
        last_run: None,
        reason: None,
        version: None,
        instance: None,
        status_text: None,
        best_effort: false,
        pending_settings: Vec::new(),
        dropped_bytes: 0,
        crash_loop: false,
        cached: false,
        workers: None,
        differs: None,
    }
}

impl Instance {
    /// The state that users see, if the instance's node is of this `kind`.
    pub fn state(&self, kind: Kind) -> State {
        use crate::Outcome::{Cancelled, Crashed, Done, Exited, Failed, Skipped};
        match (kind.is_task_or_gate(), &self.current) {
            (true, Some(_)) => State::Running,
            (true, None) => match self.final_outcome() {
                Some(outcome @ (Skipped | Done | Failed | Cancelled)) => outcome.into(),
                _ => State::Pending,
            },
            (false, Some(current)) => match current.condition {
                _ if self.is_stuck() => State::Running,
                _ if current.stopping.is_some() => State::Stopping,
                ServiceCondition::Starting => State::Starting,
                ServiceCondition::Ready => State::Running,
                ServiceCondition::Silent => State::Silent,
            },
            (false, None) => match self.outcome() {
                _ if !self.wanted => State::Stopped,
                _ if self.next == NextAction::Start => State::Waiting,
                Some(outcome @ (Exited | Crashed | Failed)) => outcome.into(),
                _ => State::Waiting,
            },
        }
    }
}

fn rollout_reason(instance: &Instance) -> Option<String> {
    let is_undisturbed = instance.replacement.is_none() && instance.rollout_error.is_none();
    if instance.standby == Some(Standby::Serving) && is_undisturbed {
        return Some("serves until its replacement is ready".into());
    }
    match instance.replacement {
        Some(ReplacementStep::Queued) => Some("waiting for its turn to be replaced".into()),
        Some(ReplacementStep::BeforeStop) => Some("running before_stop".into()),
        Some(ReplacementStep::AfterReady) => Some("running after_ready".into()),
        Some(ReplacementStep::Starting) => None,
        None => instance.rollout_error.as_ref().map(|error| format!("rollout halted: {error}")),
    }
}

fn release_status((name, release): (&NodeName, &ReleaseState)) -> ReleaseStatus {
    ReleaseStatus {
        name: name.clone(),
        current: release.current.clone(),
        proved: release.proved.iter().map(|(version, _)| version.clone()).collect(),
        bad: release.bad.iter().cloned().collect(),
        has_restored_settings: release.unapplied_config.is_some(),
        last_upgrade: release.record.clone(),
        needs_attention: release.unresolved_failure.as_ref().map(|failure| failure.record.clone()),
    }
}

struct StatusBuilder<'a> {
    state: &'a RunState,
    blockers: BTreeMap<&'a NodeName, &'a InstanceId>,
    now: Timestamp,
}

impl StatusBuilder<'_> {
    fn node(&self, id: &InstanceId, instance: &Instance) -> Option<NodeStatus> {
        let definition = self.state.definition(id)?;
        let last_process = instance.last.as_ref().filter(|last| last.details.had_process());
        let outgoing = self.state.current(&id.counterpart());
        let is_standing_task = definition.kind == Kind::Task && self.state.task_run.is_none();
        let mut node = NodeStatus {
            state: instance.state(definition.kind),
            restarts: instance.restarts,
            last_exit: last_process.map(|last| last.details.exit),
            wanted: instance.wanted,
            next_run: instance.schedule.as_ref().and_then(|schedule| schedule.next),
            timezone: instance.schedule.as_ref().and_then(|schedule| schedule.timezone.clone()),
            last_run: instance.last_run().filter(|_| is_standing_task),
            dropped_bytes: instance.dropped_bytes,
            crash_loop: instance.is_crash_looping_at(self.now) && instance.is_running_or_pending(),
            cached: instance.is_cached(),
            url: definition.url(),
            outgoing_pid: outgoing.and_then(|old| old.process.as_ref()).map(|process| process.pid),
            ..initial_status(id.primary(), definition.kind, definition.port_of(id))
        };
        let has_ended_by_itself = matches!(node.state, State::Failed | State::Exited);
        let took_project_down = self.state.stopped_by.as_ref() == Some(id);
        // After `down`, an MCP server has no environment and calls to it are rejected.
        let is_offered = || self.state.nodes.get(id.node()).is_some_and(|node| !node.is_down());
        match &instance.current {
            Some(current) => {
                self.add_live(&mut node, instance, current);
                if let Some(daemonized) = current.daemonized {
                    let is_probed = definition.policy.health.is_some();
                    node.set_daemonized(daemonized, is_probed || instance.is_stuck());
                }
            }
            None if instance.is_start_pending() => match self.state.inbox.gates.get(id.node()) {
                Some(gate) => {
                    (node.state, node.reason) = (State::Waiting, Some(gate.prompt.clone()))
                }
                None => self.add_waiting(&mut node, id, instance),
            },
            None if has_ended_by_itself || took_project_down || self.state.task_run.is_some() => {
                node.reason = instance.last.as_ref().and_then(|last| last.message.clone());
            }
            // The message of a task that is done says why its result was not cached.
            None if node.state == State::Done && definition.kind == Kind::Task => {
                node.reason = instance.last.as_ref().and_then(|last| last.message.clone());
            }
            None if definition.kind == Kind::Mcp && is_offered() => {
                node.reason = Some("starts when a client calls it".into());
            }
            None => {}
        }
        if node.cached {
            node.reason = Some("cached".into());
        }
        Some(node)
    }

    fn add_live(&self, node: &mut NodeStatus, instance: &Instance, current: &Incarnation) {
        if let Some(process) = &current.process {
            (node.pid, node.keeper_pid) = (Some(process.pid), Some(process.keeper_pid));
            node.best_effort = process.best_effort;
            node.pending_settings.clone_from(&process.pending_settings);
            node.started_at = Some(current.since);
            node.uptime_seconds = Some(self.now.since(current.since).as_secs());
        }
        node.instance.clone_from(&current.report);
        node.workers = current.workers;
        node.version = current.location.as_ref().and_then(|location| location.version.clone());
        node.reason = current.status_reason().or_else(|| {
            let awaits_others = current.stopping.is_none() && self.state.should_stop(instance);
            let mut questions = self.state.inbox.questions.values();
            match questions.find(|question| question.asker == Some(current.number)) {
                _ if awaits_others => Some("waiting for other nodes to stop first".into()),
                Some(question) => Some(format!("waiting for a reply to {}", question.surface.id)),
                None if instance.is_crash_looping_at(self.now) => Some(format!(
                    "it crashed {} times in a row before this start",
                    instance.crashes
                )),
                None if instance.is_leased => Some("runs while a task run needs it".into()),
                None => rollout_reason(instance),
            }
        });
    }

    fn add_waiting(&self, node: &mut NodeStatus, id: &InstanceId, instance: &Instance) {
        node.waiting_for = self.state.unmet_needs(id).cloned().collect();
        let blocker = self.blockers.get(id.node());
        node.blocked_by = blocker.map(|id| id.primary());
        let blocked = blocker.and_then(|id| {
            let state = self.state.instance(id)?.state(self.state.definition(id)?.kind);
            Some(format!("blocked by {} ({state})", id.primary()))
        });
        node.reason = if self.state.halted_for_shutdown {
            Some("halted for a shutdown".into())
        } else if instance.dormant.is_some() {
            Some("starts on the first connection".into())
        } else if blocked.is_some() {
            blocked
        } else if !node.waiting_for.is_empty() {
            let names: Vec<&str> = node.waiting_for.iter().map(NodeName::as_str).collect();
            Some(format!("waiting for {}", names.join(", ")))
        } else if let Some(run) = &instance.waits_for {
            Some(format!("waiting for the copy that is running in {run}"))
        } else if instance.next == NextAction::Retry {
            instance.last.as_ref().map(|last| self.backoff_reason(last))
        } else if self.state.is_managed_by_upgrade(id) {
            Some("waiting for its release to be swapped".into())
        } else if self.state.task_run.is_some() {
            Some("waiting for its turn".into())
        } else {
            Some("waiting for another process to stop or start".into())
        };
    }

    fn backoff_reason(&self, last: &ExitRecord) -> String {
        let left = last.restart_wait(self.now);
        let cause = last.message.as_ref().map_or(String::new(), |message| format!("; {message}"));
        format!("restarts in {}{cause}", duration::format(left))
    }
}

impl NodeStatus {
    /// Corrects the status of a service whose command has exited and has no main process. It is
    /// shown as running only on evidence: its other processes, or `has_other_evidence`, which is
    /// its health checks or a stop that has failed.
    pub fn set_daemonized(
        &mut self,
        Daemonized { has_processes }: Daemonized,
        has_other_evidence: bool,
    ) {
        self.pid = None;
        if has_processes || has_other_evidence {
            self.reason.get_or_insert_with(|| "it runs in the background".into());
        } else if self.state == State::Running {
            (self.state, self.uptime_seconds) = (State::Exited, None);
            self.reason =
                Some("its command is done, and upkeep cannot see what that started".into());
        }
    }
}

impl Incarnation {
    pub fn status_reason(&self) -> Option<String> {
        if let Some(error) = &self.stop_error {
            return Some(format!("{error}, and upkeep cannot see whether the service still runs"));
        }
        if let Some(survivors) = &self.survivors {
            let names: Vec<String> = survivors.iter().map(ToString::to_string).collect();
            return Some(match names.as_slice() {
                _ if self.adopted => {
                    "it still answers, and upkeep cannot kill what it did not start".into()
                }
                [] => "it could not be stopped".into(),
                names => format!("{} could not be stopped", names.join(", ")),
            });
        }
        match (self.draining.map(|draining| draining.open_work), self.stopping) {
            (Some(Some(open)), _) => Some(format!("draining, {open} open")),
            (Some(None), _) => Some("draining".into()),
            (None, Some(StopReason::StartTimeout)) => Some("it was not ready in time".into()),
            (None, Some(StopReason::Silent)) => Some("it is not responding".into()),
            (None, Some(StopReason::Timeout)) => Some("it timed out".into()),
            (None, Some(StopReason::Idle)) => Some("it is idle".into()),
            (None, Some(StopReason::Memory)) => Some("it is over its memory limit".into()),
            (None, _) if self.adopted => Some("found running; upkeep did not start it".into()),
            (None, _) => self.failed_probe.clone(),
        }
    }
}
