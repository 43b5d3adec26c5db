//! The types inside the `data` of events. Their serialized names are stored and documented. An
//! incarnation is one numbered launch of a process, and a keeper is that process's parent. A task
//! run is one `upkeep run`. It leases services: the project's standing run keeps them up for it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Definition, FileId, InheritEnv, NodeName, Project, Timestamp, is_default};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnInfo {
    pub incarnation: u64,
    pub pid: u32,
    /// Distinguishes the process from any other that has the same PID, now or later.
    pub identity: String,
    pub keeper_pid: u32,
    /// Whether the keeper may miss part of the process tree: as a replacement keeper, or on macOS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub best_effort: bool,
    /// The config keys that are not in effect, because the keeper is from an earlier release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_settings: Vec<String>,
    /// Where the incarnation's output starts in the instance's logs.
    pub log_start: LogOffsets,
}

/// How an incarnation ended. `killed` means that a stop went as far as killing the process.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitDetails {
    pub incarnation: u64,
    #[serde(flatten)]
    pub exit: Exit,
    pub uptime_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub killed: bool,
    /// Where the incarnation's output starts and ends in the logs. `None` if it never ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: Option<(LogOffsets, LogOffsets)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Option<RestartDecision>,
    /// Whether a service has done its work without ever being ready, as `early_exit = "normal"`
    /// allows. Commands and dependents take that as a start that succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completed: bool,
    /// Whether a task did not run, because its last success still holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cached: bool,
}

impl ExitDetails {
    /// False for a gate, and for a task that was skipped, cached or settled by an edit.
    pub fn had_process(&self) -> bool {
        self.incarnation > 0 && !self.cached
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartDecision {
    /// The number of the next consecutive restart, starting at 1.
    pub attempt: u32,
    /// The delay before that restart. `None` if the restart limit is reached.
    pub in_ms: Option<u64>,
    /// Whether the restart is another try at a start, which commands wait for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_retry: bool,
    /// `None` without `early_exit`, `restart_limit` or a task's unlimited `retries`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub series: Option<RestartSeries>,
}

/// The automatic restarts of an instance since a command last started it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartSeries {
    /// When the command's process began.
    pub began_at: Timestamp,
    /// The restarts that count towards `restart_limit`.
    pub counted: u32,
    /// How many processes in a row have failed before they were ready or done.
    pub failed_starts: u32,
}

/// How a process ended. If both fields are empty, the exit status is unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    /// The exit code, if the process exited.
    pub code: Option<i32>,
    /// The number of the signal that ended the process, if one did.
    pub signal: Option<i32>,
}

impl Exit {
    pub fn is_success(self) -> bool {
        self.code == Some(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.signal) {
            (Some(code), _) => write!(f, "exited with code {code}"),
            (None, Some(signal)) => write!(f, "was ended by signal {signal}"),
            (None, None) => f.write_str("ended with an unknown status"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartFailure {
    /// For programs: `exited`, `daemonized`, `timeout`, `launch`, `resources` or `port-taken`.
    pub reason: String,
    /// For people: completes the sentence "It did not start: …".
    pub message: String,
}

impl StartFailure {
    /// A launch that failed because the machine ran out of processes, file descriptors or the like.
    pub fn resource_shortage(message: impl ToString) -> Self {
        Self { reason: "resources".into(), message: message.to_string() }
    }

    pub fn is_resource_shortage(&self) -> bool {
        self.reason == "resources"
    }
}

/// The result of an incarnation or a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// upkeep stopped a service. `Exited` is a service's successful end, and `Done` a task's.
    Stopped,
    Exited,
    /// A service ended by itself without exit code 0, or a task failed and will be retried.
    Crashed,
    /// A service did not start or gave up, or a task did not succeed.
    Failed,
    Done,
    /// A task was stopped, or kept from starting.
    Cancelled,
    /// A task never ran, because a need failed or the run was completed first.
    Skipped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    /// A command stopped, restarted, changed or removed the node.
    Requested,
    StartTimeout,
    /// The service is not responding, and `on_silent` is `"restart"`.
    Silent,
    /// A task ran past its `timeout`. `Idle` is for `idle_stop`, and `Memory` for `max_memory`.
    Timeout,
    Idle,
    Memory,
}

/// What a service reports about itself on its control socket.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SelfReport {
    /// The service's own id for this running copy.
    pub id: Option<String>,
    /// The program's name.
    pub name: Option<String>,
    /// The program's version.
    pub version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{} (pid {pid})", name.escape_debug())]
pub struct ProcessName {
    pub pid: u32,
    pub name: String,
}

/// The place that an instance takes in its node, if it is found running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FoundRole {
    /// It is its replica's only process: `web@b`, where the journal had `web`, or the reverse.
    #[default]
    Only,
    /// It is the newer of its replica's two processes.
    Replacement,
    /// The node has no such replica.
    Surplus,
}

/// Byte offsets into an instance's stdout and stderr, counting the bytes that rotation has deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogOffsets {
    pub out: u64,
    pub err: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskRunConfig {
    pub project: Project,
    /// The tasks and gates, and in an isolated run the copies of services. A need that is not among
    /// them is leased from the standing run.
    pub nodes: Vec<Definition>,
    /// How many tasks may run at once.
    pub jobs: u32,
    /// Whether the first task that fails ends the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fail_fast: bool,
    pub environment: FileId,
    /// The side file (a private file of the run) with the folder and variables for added nodes.
    #[serde(rename = "recipes")]
    pub spec_file: FileId,
    /// The ports of the project's services.
    pub ports: BTreeMap<NodeName, u16>,
    /// The URLs of the project's exposed services.
    #[serde(default, skip_serializing_if = "is_default")]
    pub urls: BTreeMap<NodeName, String>,
    /// `None` in a run from upkeep's first release, whose side files are never deleted.
    #[serde(default)]
    pub origin: Option<ConfigOrigin>,
    /// Whether the run has its own copies of services, and scratch folders for its nodes' data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolated: bool,
    /// In an isolated run: each port of the project's own services, which no variable may hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub original_ports: Vec<(u16, NodeName)>,
}

/// What edits need to know about the run's config. This outlives the run's side files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigOrigin {
    pub dir: PathBuf,
    /// Whether the config has a top-level `env` or `env_file`.
    pub has_project_variables: bool,
    pub inherit_env: InheritEnv,
    /// Whether the run is pruned some time after it ends. False for runs of older releases.
    #[serde(default)]
    pub prunable: bool,
}

/// The state of a node that a task run leases from the standing run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lease {
    /// The standing run does not hold the node for this run.
    #[serde(rename = "unasked")]
    NotRequested,
    #[serde(rename = "awaited")]
    Pending,
    Ready,
    /// The node will not become ready, for this reason.
    #[serde(rename = "troubled")]
    Failed(String),
}

/// How far a rollout has got in replacing the process of one replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReplacementStep {
    /// The old process runs on until it is this replica's turn.
    Queued,
    /// The `before_stop` command is running.
    BeforeStop,
    /// The new process has been requested, and is not ready yet.
    Starting,
    /// The `after_ready` command is running.
    AfterReady,
}
