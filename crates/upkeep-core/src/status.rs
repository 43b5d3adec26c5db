//! A run's state as users see it in `upkeep status` and the API, and how that view is built from a
//! [`RunState`].

use std::{collections::BTreeMap, fmt, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Cursor, Decision, Exit, ExitRecord, Incarnation, Instance, InstanceId, Kind, NextAction,
    NodeName, Outcome, ReleaseState, RunId, RunState, SelfReport, ServiceCondition, StopReason,
    Timestamp, duration,
    upgrade::{ReleaseStatus, Version},
};

/// The state of a run and of each of its instances.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// The run.
    pub run: RunId,
    /// The state of the daemon. `None` if access to its socket is denied, so that this is unknown.
    pub driver: Option<Driver>,
    /// The position in the journal that this status describes.
    pub cursor: Cursor,
    /// How far the run has got, if it is a task run.
    pub progress: Option<Progress>,
    /// One entry for each instance.
    pub nodes: Vec<NodeStatus>,
    /// Why the journal cannot be written, if it cannot. `nodes` is then ahead of `cursor`.
    pub unrecorded: Option<String>,
    /// Why upkeep cannot check or launch some nodes, if it cannot.
    #[serde(default)]
    pub impaired: Option<String>,
    /// The gates and surfaces that wait for a person.
    pub waiting: Vec<Decision>,
    /// One entry for each release.
    #[serde(default)]
    pub releases: Vec<ReleaseStatus>,
    /// One entry for each alert.
    #[serde(default)]
    pub alerts: Vec<crate::alert::AlertStatus>,
}

/// The state of one instance. What is not known is `None`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Node")]
pub struct NodeStatus {
    /// The instance.
    pub name: InstanceId,
    /// Whether the node is a service, task, gate or MCP server.
    pub kind: Kind,
    /// The instance's state.
    pub state: State,
    /// The PID of the main process.
    pub pid: Option<u32>,
    /// The PID of the keeper, the upkeep process that is the main process's parent.
    pub keeper_pid: Option<u32>,
    /// The instance's port.
    pub port: Option<u16>,
    /// The number of automatic restarts since the instance was started.
    pub restarts: u32,
    /// How the last process ended.
    pub last_exit: Option<Exit>,
    /// When the current process was spawned.
    pub started_at: Option<Timestamp>,
    /// How long the current process has been running.
    pub uptime_seconds: Option<u64>,
    /// The resident memory of the whole process tree.
    pub memory_bytes: Option<u64>,
    /// Whether the instance was started by a command and has not been stopped since.
    pub wanted: bool,
    /// The needs that the instance is waiting for.
    pub waiting_for: Vec<NodeName>,
    /// The failed instance that prevents this one from starting.
    pub blocked_by: Option<InstanceId>,
    /// When a scheduled task runs next.
    pub next_run: Option<Timestamp>,
    /// The time zone of the task's schedule.
    #[serde(default)]
    pub timezone: Option<String>,
    /// The result of a task's last run in the standing run.
    #[serde(default)]
    pub last_run: Option<crate::LastRun>,
    /// Why the instance is in this state, as text for people.
    pub reason: Option<String>,
    /// The version of the release that the process runs.
    #[serde(default)]
    pub version: Option<Version>,
    /// What the service reports about itself on its control socket.
    pub instance: Option<SelfReport>,
    /// The last `STATUS=` that the service sent by sd_notify.
    pub status_text: Option<String>,
    /// Whether upkeep may miss part of the process tree, because the keeper was replaced or this is
    /// macOS.
    pub best_effort: bool,
    /// The amount of output that could not be logged.
    pub dropped_bytes: u64,
    /// Whether the service has crashed repeatedly, and has not stayed up for 10 seconds since.
    #[serde(default)]
    pub crash_loop: bool,
    /// How the running settings differ from the config, if the config was read.
    #[serde(default)]
    pub differs: Option<Vec<String>>,
}

macro_rules! words {
    ($(#[$doc:meta])* $type:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        $(#[$doc])*
        #[non_exhaustive]
        pub enum $type {
            $($(#[$each])* #[serde(rename = $word)] $variant,)*
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

pub(crate) use words;

words! {
    /// The state of the daemon, as seen by a client.
    Driver {
        /// The daemon responds.
        Active = "active",
        /// The daemon is running but not responding.
        Silent = "silent",
        /// No daemon is running.
        Absent = "absent",
    }
}

words! {
    /// How far a task run has got.
    Progress {
        /// A task is running or has yet to run, or a gate is waiting.
        Running = "running",
        /// Every node is done.
        Done = "done",
        /// Every node has ended, but not all succeeded. An edit can resume the run.
        Failed = "failed",
        /// The run was cancelled or completed, and accepts no more edits.
        Stopped = "stopped",
    }
}

words! {
    /// The state of a service, task or gate.
    State {
        /// A service is wanted but cannot start yet, or a gate is waiting for a person.
        Waiting = "waiting",
        /// A service has been spawned, and is not ready yet.
        Starting = "starting",
        /// A service is ready, or a task has a process.
        Running = "running",
        /// A service is running but not responding.
        Silent = "silent",
        /// A service was asked to stop, or its main process has ended and other processes may
        /// remain.
        Stopping = "stopping",
        /// A service is not wanted, and has no processes left.
        Stopped = "stopped",
        /// A service exited by itself with code 0.
        Exited = "exited",
        /// A service ended by itself in any other way.
        Crashed = "crashed",
        /// A service did not start or gave up, or a task did not succeed.
        Failed = "failed",
        /// A task has not run yet, or a gate has not been reached.
        Pending = "pending",
        /// A task succeeded, or a gate was attested.
        Done = "done",
        /// A task was stopped, or kept from starting.
        Cancelled = "cancelled",
        /// A task never ran, because a need did not succeed or the run was completed first.
        Skipped = "skipped",
    }
}

impl Status {
    /// The status according to the journal at `cursor`. The client adds what only the OS knows.
    #[doc(hidden)]
    pub fn new(state: &RunState, cursor: Cursor, driver: Option<Driver>, now: Timestamp) -> Self {
        let view = StatusBuilder { state, blockers: state.blockers(), now };
        let is_vacant = |id: &InstanceId, instance: &Instance| {
            id.replica().is_some() && state.is_mcp_server(id) && !instance.is_in_progress()
        };
        let shown = state.instances().filter(|(id, instance)| !is_vacant(id, instance));
        let mut nodes: Vec<NodeStatus> =
            shown.filter_map(|(id, instance)| view.node(id, instance)).collect();
        nodes.sort_by_cached_key(|node| {
            state.definition(&node.name).map(|definition| definition.order)
        });
        let (progress, waiting) = (state.progress(), state.inbox.decisions());
        Self {
            run: cursor.run().clone(),
            driver,
            cursor,
            progress,
            nodes,
            waiting,
            unrecorded: None,
            impaired: state.impaired.clone(),
            releases: state.releases.iter().map(release).collect(),
            alerts: Vec::new(),
        }
    }
}

impl NodeStatus {
    /// The status of one instance, without `blocked_by`, which is costly to compute.
    #[doc(hidden)]
    pub fn of(state: &RunState, id: &InstanceId, now: Timestamp) -> Option<Self> {
        StatusBuilder { state, blockers: BTreeMap::new(), now }.node(id, state.instance(id)?)
    }

    /// The status of an instance that has no events yet.
    #[doc(hidden)]
    pub fn initial(name: InstanceId, kind: Kind, port: Option<u16>) -> Self {
        Self {
            name,
            kind,
            state: if kind.settles() { State::Pending } else { State::Stopped },
            pid: None,
            keeper_pid: None,
            port,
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
            dropped_bytes: 0,
            crash_loop: false,
            differs: None,
        }
    }
}

impl State {
    /// The state of an instance according to the journal.
    #[doc(hidden)]
    pub fn of(instance: &Instance, kind: Kind) -> Self {
        match (kind, &instance.current) {
            (Kind::Task | Kind::Gate, Some(_)) => Self::Running,
            (Kind::Task | Kind::Gate, None) => match instance.final_outcome() {
                Some(Outcome::Skipped) => Self::Skipped,
                Some(Outcome::Done) => Self::Done,
                Some(Outcome::Failed) => Self::Failed,
                Some(Outcome::Cancelled) => Self::Cancelled,
                _ => Self::Pending,
            },
            (Kind::Service | Kind::Mcp, Some(current)) => match current.condition {
                _ if instance.is_stuck() => Self::Running,
                _ if current.stopping.is_some() => Self::Stopping,
                ServiceCondition::Starting => Self::Starting,
                ServiceCondition::Ready => Self::Running,
                ServiceCondition::Silent => Self::Silent,
            },
            (Kind::Service | Kind::Mcp, None) => match instance.outcome() {
                _ if !instance.wanted => Self::Stopped,
                _ if instance.next == NextAction::Start => Self::Waiting,
                Some(Outcome::Exited) => Self::Exited,
                Some(Outcome::Crashed) => Self::Crashed,
                Some(Outcome::Failed) => Self::Failed,
                _ => Self::Waiting,
            },
        }
    }
}

impl From<Outcome> for State {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Stopped => Self::Stopped,
            Outcome::Exited => Self::Exited,
            Outcome::Crashed => Self::Crashed,
            Outcome::Failed => Self::Failed,
            Outcome::Done => Self::Done,
            Outcome::Cancelled => Self::Cancelled,
            Outcome::Skipped => Self::Skipped,
        }
    }
}

fn release((name, release): (&NodeName, &ReleaseState)) -> ReleaseStatus {
    ReleaseStatus {
        name: name.clone(),
        current: release.current.clone(),
        proved: release.proved.iter().map(|(version, _)| version.clone()).collect(),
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
        let ran = instance.last.as_ref().filter(|last| last.details.incarnation > 0);
        let mut node = NodeStatus {
            state: State::of(instance, definition.kind),
            restarts: instance.restarts,
            last_exit: ran.map(|last| last.details.exit),
            wanted: instance.wanted,
            next_run: instance.schedule.as_ref().and_then(|schedule| schedule.next),
            timezone: instance.schedule.as_ref().and_then(|schedule| schedule.timezone.clone()),
            last_run: instance
                .last_run()
                .filter(|_| definition.kind == Kind::Task && self.state.task_run.is_none()),
            dropped_bytes: instance.dropped_bytes,
            crash_loop: instance.is_crash_looping_at(self.now) && instance.is_in_progress(),
            ..NodeStatus::initial(id.clone(), definition.kind, definition.port_of(id))
        };
        // After `down`, an MCP server has no environment and calls to it are rejected.
        let is_offered =
            || self.state.nodes.get(id.node()).is_some_and(|node| node.environment.is_some());
        match &instance.current {
            Some(current) => self.add_live(&mut node, instance, current),
            None if instance.is_start_pending() => match self.state.inbox.gates.get(id.node()) {
                Some(gate) => {
                    (node.state, node.reason) = (State::Waiting, Some(gate.prompt.clone()))
                }
                None => self.add_waiting(&mut node, instance),
            },
            None if matches!(node.state, State::Failed | State::Exited)
                || self.state.task_run.is_some()
                || self.state.stopped_by.as_ref() == Some(id) =>
            {
                node.reason = instance.last.as_ref().and_then(|last| last.message.clone());
            }
            None if definition.kind == Kind::Mcp && is_offered() => {
                node.reason = Some("starts when a client calls it".into());
            }
            None => {}
        }
        Some(node)
    }

    fn add_live(&self, node: &mut NodeStatus, instance: &Instance, current: &Incarnation) {
        if let Some(process) = &current.process {
            (node.pid, node.keeper_pid) = (Some(process.pid), Some(process.keeper_pid));
            node.best_effort = process.best_effort;
            node.started_at = Some(current.since);
            node.uptime_seconds = Some(self.now.since(current.since).as_secs());
        }
        node.instance.clone_from(&current.report);
        node.version = current.location.as_ref().and_then(|location| location.version.clone());
        node.reason = current.status_reason().or_else(|| {
            let waits = current.stopping.is_none() && self.state.should_stop(instance);
            let mut questions = self.state.inbox.questions.values();
            match questions.find(|question| question.asker == Some(current.number)) {
                _ if waits => Some("stops once what needs it has stopped".into()),
                Some(question) => Some(format!("waiting for a reply to {}", question.surface.id)),
                None if instance.is_crash_looping_at(self.now) => Some(format!(
                    "it crashed {} times in a row before this start",
                    instance.crashes
                )),
                None => instance.is_leased.then(|| "runs while a task run needs it".into()),
            }
        });
    }

    fn add_waiting(&self, node: &mut NodeStatus, instance: &Instance) {
        node.waiting_for = self.state.unmet_needs(&node.name).cloned().collect();
        node.blocked_by = self.blockers.get(node.name.node()).map(|id| (*id).clone());
        let blocked = node.blocked_by.as_ref().and_then(|id| {
            let state = State::of(self.state.instance(id)?, self.state.definition(id)?.kind);
            Some(format!("blocked by {id} ({state})"))
        });
        node.reason = if self.state.halted {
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
            instance.last.as_ref().map(|last| self.backoff(last))
        } else if self.state.is_managed_by_upgrade(&node.name) {
            Some("waiting for its release to be swapped".into())
        } else if self.state.task_run.is_some() {
            Some("waiting for its turn".into())
        } else {
            Some("waiting for what it replaces to stop".into())
        };
    }

    fn backoff(&self, last: &ExitRecord) -> String {
        let delay = last.details.restart.and_then(|retry| retry.in_ms).unwrap_or(0);
        let left = Duration::from_millis(delay).saturating_sub(self.now.since(last.at));
        let cause = last.message.as_ref().map_or(String::new(), |message| format!("; {message}"));
        format!("restarts in {}{cause}", duration::format(left))
    }
}

impl Incarnation {
    /// Explains a running incarnation's state, if there is anything to add.
    pub fn status_reason(&self) -> Option<String> {
        if let Some(survivors) = &self.survivors {
            let names: Vec<String> = survivors.iter().map(ToString::to_string).collect();
            return Some(match (self.adopted, names.is_empty()) {
                (true, _) => {
                    "it still answers, and upkeep cannot kill what it did not start".into()
                }
                (false, true) => "it could not be ended".into(),
                (false, false) => format!("{} could not be ended", names.join(", ")),
            });
        }
        match (self.draining.map(|draining| draining.open_work), self.stopping) {
            (Some(Some(open)), _) => Some(format!("draining, {open} open")),
            (Some(None), _) => Some("draining".into()),
            (None, Some(StopReason::StartTimeout)) => Some("it was not ready in time".into()),
            (None, Some(StopReason::Silent)) => Some("it went silent".into()),
            (None, Some(StopReason::Timeout)) => Some("it ran out of time".into()),
            (None, Some(StopReason::Idle)) => Some("nobody uses it".into()),
            (None, Some(StopReason::Memory)) => Some("it is over its memory limit".into()),
            (None, _) if self.adopted => Some("found running; upkeep did not start it".into()),
            (None, _) => self.failed_probe.clone(),
        }
    }
}
