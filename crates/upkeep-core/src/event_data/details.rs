//! The parts that facts about a process are made of. They are stored and public, as facts are.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// Where an incarnation's process is, and who keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnInfo {
    /// Its number.
    pub incarnation: u64,
    /// Its main process.
    pub pid: u32,
    /// Tells that process from any other that has or will have its PID.
    pub identity: String,
    /// Its keeper.
    pub keeper_pid: u32,
    /// Whether that keeper may not see the whole tree: it took over from another, or is on macOS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub best_effort: bool,
    /// Where its output starts in the instance's logs.
    pub log_start: LogOffsets,
}

/// The end of an incarnation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitDetails {
    /// Its number.
    pub incarnation: u64,
    /// How its main process ended.
    #[serde(flatten)]
    pub exit: Exit,
    /// How long it lived.
    pub uptime_ms: u64,
    /// Whether it had to be killed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub killed: bool,
    /// Where its output starts and ends in the instance's logs, if it ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: Option<(LogOffsets, LogOffsets)>,
    /// What the restart policy makes of it, unless that is nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Option<RestartDecision>,
}

/// What a restart policy decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartDecision {
    /// Which restart in a row comes next, counted from 1.
    pub attempt: u32,
    /// How long until then; `None` if it would be one too many.
    pub in_ms: Option<u64>,
    /// Whether it is one of the `start_retries` of a first start, which a command waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_retry: bool,
}

/// How a process ended. With neither field, that is not known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    /// Its exit code, if it exited.
    pub code: Option<i32>,
    /// The number of the signal that ended it, if one did.
    pub signal: Option<i32>,
}

impl Exit {
    /// Whether it was seen to exit with 0.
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

/// Why a service did not start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartFailure {
    /// One word for programs: `exited`, `daemonized`, `timeout`, `launch`, `resources` or `port-taken`.
    pub reason: String,
    /// The rest of a sentence that starts "It did not start:".
    pub message: String,
}

impl StartFailure {
    /// A launch that upkeep lacked the means for, such as a free process or descriptor.
    pub fn resource_shortage(message: impl ToString) -> Self {
        Self { reason: "resources".into(), message: message.to_string() }
    }

    /// Whether it is such a launch, which says nothing about the service.
    pub fn is_resource_shortage(&self) -> bool {
        self.reason == "resources"
    }
}

/// What sort of end an incarnation had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// A service ended as asked.
    Stopped,
    /// A service exited with 0, unasked.
    Exited,
    /// A service ended in any other way, unasked; or an attempt failed that was not a task's last.
    Crashed,
    /// A service did not start or gave up, or a task did not succeed.
    Failed,
    /// A task succeeded.
    Done,
    /// A task was stopped, or kept from starting.
    Cancelled,
    /// A task did not get its turn.
    Skipped,
}

/// Why upkeep ends a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    /// A command stopped, restarted, changed or removed it.
    Requested,
    /// It was not ready in time.
    StartTimeout,
    /// It is silent, and `on_silent` says to replace it.
    Silent,
    /// It is a task, and has used up its `timeout`.
    Timeout,
    /// Nobody has used it for its `idle_stop`.
    Idle,
    /// It takes more than its `max_memory`.
    Memory,
}

/// What a service says of itself on its control socket.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SelfReport {
    /// Which running copy it is.
    pub id: Option<String>,
    /// What program it is.
    pub name: Option<String>,
    /// That program's version.
    pub version: Option<String>,
}

/// A process, as a person would look for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessName {
    /// Its PID.
    pub pid: u32,
    /// The name of its program.
    pub name: String,
}

impl fmt::Display for ProcessName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name.escape_debug(), self.pid)
    }
}

/// A place in an instance's two logs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogOffsets {
    /// Bytes of stdout before it.
    pub out: u64,
    /// Bytes of stderr before it.
    pub err: u64,
}
