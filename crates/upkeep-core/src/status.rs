//! A run's state as users see it in `upkeep status` and the API. A project's services are in its
//! standing run, and each `upkeep run` is a task run. A gate is a node that waits for approval (to
//! be attested), and a surface is a node's message or question.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::nodejs::Workers;
use crate::upgrade::{ReleaseStatus, Version};
use crate::{
    Cursor, Decision, Exit, InstanceId, Kind, NodeName, Outcome, RunId, SelfReport, Timestamp,
    string_enum,
};

/// The state of a run and of each of its instances.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// The run.
    pub run: RunId,
    /// The state of the daemon. Empty if access to its socket is denied, so that this is unknown.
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

/// The state of one instance. A field is empty if its value is not known.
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
    /// The URL at which upkeep's proxy serves the node, if the node has `expose`.
    #[serde(default)]
    pub url: Option<String>,
    /// The PID of a second process, while `start-first` runs the old and the new side by side.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outgoing_pid: Option<u32>,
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
    pub last_run: Option<LastRun>,
    /// Why the instance is in this state, as text for people.
    pub reason: Option<String>,
    /// The version of the release that the process runs.
    #[serde(default)]
    pub version: Option<Version>,
    /// What the service reports about itself on its control socket.
    pub instance: Option<SelfReport>,
    /// The last `STATUS=` that the service sent by sd_notify.
    pub status_text: Option<String>,
    /// Whether upkeep may miss part of the process tree: after a keeper was replaced, or on macOS.
    pub best_effort: bool,
    /// The config keys that are not in effect, because the keeper is from an earlier release of
    /// upkeep. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_settings: Vec<String>,
    /// The amount of output that could not be logged.
    pub dropped_bytes: u64,
    /// Whether the service has crashed repeatedly, and has not stayed up for 10 seconds since.
    #[serde(default)]
    pub crash_loop: bool,
    /// Whether the task is done without having run, because its last success still held.
    #[serde(default)]
    pub cached: bool,
    /// The workers of a running Node.js cluster. Left out for any other node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers: Option<Workers>,
    /// How the running settings differ from the config, if the config was read.
    #[serde(default)]
    pub differs: Option<Vec<String>>,
}

/// How a task's last process ended, and when the task last succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LastRun {
    /// How the last process ended.
    #[serde(flatten)]
    pub exit: Exit,
    /// How long the last process ran.
    pub duration_ms: u64,
    /// When the task last succeeded, which may have been in an earlier run.
    pub succeeded_at: Option<Timestamp>,
}

string_enum! {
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

string_enum! {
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

string_enum! {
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
        /// A service was asked to stop, or its main process has ended and others may remain.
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
