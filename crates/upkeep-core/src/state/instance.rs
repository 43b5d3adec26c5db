//! The state of an instance, which is a node or one of its replicas: what should happen to it, and
//! its history. Its present process is an [`Incarnation`]. A rollout replaces replicas one by one.
//! A gate is a node that waits for a person's approval.

use serde::{Deserialize, Serialize};

use super::{ExitRecord, Incarnation, ServiceCondition, Standby};
use crate::{
    FileId, LastRun, Outcome, ReplacementStep, RestartSeries, STABLE_AFTER, Settings, Timestamp,
    is_default,
};

const CRASH_LOOP_THRESHOLD: u32 = 2;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instance {
    /// Whether the instance was started by a command and has not been stopped since.
    pub wanted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub next: NextAction,
    /// Set while a pending start waits for the first connection.
    #[serde(skip_serializing_if = "is_default")]
    pub dormant: Option<DormantState>,
    /// Whether the instance has left the plan. It is forgotten once its process is gone.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: bool,
    /// Whether `stop` or `down` ended this MCP server's process, and no client has asked for another.
    #[serde(skip_serializing_if = "is_default")]
    pub is_server_stopped: bool,
    /// Whether the instance is wanted only while a task run (one `upkeep run`) is using it.
    #[serde(rename = "on_loan", skip_serializing_if = "is_default")]
    pub is_leased: bool,
    /// The environment for the next process, if it differs from the node's.
    #[serde(skip_serializing_if = "is_default")]
    pub environment: Option<FileId>,
    /// The settings that automatic restarts use, until a command replaces the process. Set if the
    /// node has new settings that a rollout has not brought to this instance.
    #[serde(skip_serializing_if = "is_default")]
    pub kept: Option<Box<Settings>>,
    /// How far a rollout has got with this instance.
    #[serde(skip_serializing_if = "is_default")]
    pub replacement: Option<ReplacementStep>,
    /// When the instance last joined a rollout.
    #[serde(skip_serializing_if = "is_default")]
    pub queued_at: Option<Timestamp>,
    /// When a rollout last finished with this instance.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced_at: Option<Timestamp>,
    /// Why the last rollout halted before it had finished with this instance.
    #[serde(skip_serializing_if = "is_default")]
    pub rollout_error: Option<String>,
    /// Whether the `after_ready` command must run once the instance is ready.
    #[serde(skip_serializing_if = "is_default")]
    pub owes_after_ready: bool,
    /// Set for a removed instance that keeps its process until its replacement proves healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub standby: Option<Standby>,
    /// The outcome to record once the instance has no process.
    #[serde(rename = "ruling", skip_serializing_if = "is_default")]
    pub forced_outcome: Option<ForcedOutcome>,
    #[serde(rename = "timetable", skip_serializing_if = "is_default")]
    pub schedule: Option<ScheduleState>,
    /// Another run that is executing the same scheduled task, which this instance waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub waits_for: Option<crate::RunId>,
    /// A task's last result. Unlike `last`, it survives `down`. Read it through [`Self::last_run`].
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<LastRun>,
    /// Whether the service was ready since its last requested start. If so, restarts await no task.
    #[serde(rename = "proven")]
    pub ready_since_request: bool,
    /// Whether that request came from changed files or a schedule, until the service is ready.
    #[serde(skip_serializing_if = "is_default")]
    pub is_restart_triggered: bool,
    /// Whether the service was ready before that request, at some time since the project came up.
    #[serde(
        rename = "was_ready",
        alias = "proven_before_boot",
        skip_serializing_if = "is_default"
    )]
    pub ready_before_request: bool,
    /// How many processes in a row became ready and then failed before they were stable.
    #[serde(skip_serializing_if = "is_default")]
    pub crashes: u32,
    /// Automatic restarts since the service was last stable.
    #[serde(rename = "streak", skip_serializing_if = "is_default")]
    pub consecutive_restarts: u32,
    /// As in the latest restart decision, until a command starts the service.
    #[serde(skip_serializing_if = "is_default")]
    pub restart_series: Option<RestartSeries>,
    /// Automatic restarts since the instance became wanted.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Output that could not be logged since the instance became wanted.
    #[serde(rename = "dropped", skip_serializing_if = "is_default")]
    pub dropped_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub current: Option<Incarnation>,
    #[serde(skip_serializing_if = "is_default")]
    pub last: Option<ExitRecord>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NextAction {
    #[default]
    Nothing,
    /// A requested start. Any current process is stopped first.
    Start,
    /// An automatic restart, after its backoff.
    Retry,
    /// The restart limit was reached, and `service-gave-up` has yet to be recorded.
    GiveUp,
}

/// The state of a socket-activated service that has no process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DormantState {
    /// upkeep has not yet confirmed that it holds the socket.
    #[serde(rename = "unheld")]
    Binding,
    Listening,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleState {
    pub next: Option<Timestamp>,
    #[serde(rename = "reckoned")]
    pub computed_at: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timezone: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    /// How many scheduled times were skipped since the schedule last fired.
    pub skipped: u32,
}

/// An outcome of a task or gate that comes from a command or an edit, instead of from a process.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForcedOutcome {
    pub outcome: Outcome,
    pub message: Option<String>,
}

impl Instance {
    /// Whether the instance gets a new process as soon as its needs and backoff allow.
    pub fn is_start_pending(&self) -> bool {
        matches!(self.next, NextAction::Start | NextAction::Retry)
    }

    fn running(&self) -> Option<&Incarnation> {
        self.current.as_ref().filter(|current| current.stopping.is_none())
    }

    /// Whether the instance has a process that a start request can reuse.
    pub fn keeps_process(&self) -> bool {
        let is_replaced = |current: &Incarnation| current.outdated.is_some() && self.kept.is_none();
        self.running().is_some_and(|current| !is_replaced(current) && !current.is_cancelled)
    }

    /// Whether the process became ready and is not being stopped. It may no longer respond.
    pub fn is_past_startup(&self) -> bool {
        self.running().is_some_and(|current| current.ready_at.is_some())
    }

    /// Whether the service responds, and is meant to keep running.
    pub fn is_ready(&self) -> bool {
        let responds = self.running().is_some_and(|live| live.condition == ServiceCondition::Ready);
        responds && self.is_wanted_as_is() && !self.is_stuck()
    }

    /// Whether dependents can use the service: it responds, a connection would start it, or only a
    /// health check that the config did not ask for fails.
    pub fn is_available(&self) -> bool {
        let stays = self.is_wanted_as_is() && !self.is_stuck();
        let serves = stays && self.running().is_some_and(Incarnation::counts_as_ready);
        serves || self.dormant == Some(DormantState::Listening)
    }

    /// Whether the service is running but fails its health checks, configured or not.
    pub fn is_silent(&self) -> bool {
        self.running().is_some_and(|current| current.condition == ServiceCondition::Silent)
    }

    pub fn has_been_ready(&self) -> bool {
        self.ready_since_request || self.ready_before_request
    }

    /// Whether a new process would be an automatic restart: the last start that a command asked for
    /// has succeeded.
    pub fn restarts_by_itself(&self) -> bool {
        self.ready_since_request || self.is_restart_triggered
    }

    pub fn is_crash_looping(&self) -> bool {
        self.wanted && self.crashes >= CRASH_LOOP_THRESHOLD
    }

    /// Like [`Self::is_crash_looping`], but checks the clock too. The journal records the end of
    /// a crash loop only if a daemon is running at that moment.
    pub fn is_crash_looping_at(&self, now: Timestamp) -> bool {
        let ready_at = self.current.as_ref().and_then(|current| current.ready_at);
        self.is_crash_looping() && ready_at.is_none_or(|at| now.since(at) < STABLE_AFTER)
    }

    /// Whether the task or gate has ended, with any outcome, and is not meant to run again.
    pub fn is_finished(&self) -> bool {
        self.last.is_some() && !self.is_running_or_pending()
    }

    /// Whether the task or gate has succeeded, and is not meant to run again.
    pub fn is_done(&self) -> bool {
        self.is_wanted_as_is() && self.current.is_none() && self.outcome() == Some(Outcome::Done)
    }

    /// Whether the task is done without having run, because its last success still held.
    pub fn is_cached(&self) -> bool {
        self.is_finished() && self.last.as_ref().is_some_and(|last| last.details.cached)
    }

    /// Whether the service ran to a successful end before it was ready, which its policy allows,
    /// and has not begun another process.
    pub fn has_completed(&self) -> bool {
        let stays = self.wanted && matches!(self.next, NextAction::Nothing | NextAction::Retry);
        let last = self.last.as_ref().filter(|_| stays && self.current.is_none());
        last.is_some_and(|last| last.details.completed)
    }

    pub fn is_in_use(&self) -> bool {
        self.wanted || self.current.is_some()
    }

    /// Whether a stop has failed.
    pub fn is_stuck(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.survivors.is_some())
    }

    /// Whether the instance is neither ready nor becoming ready, so that waiting is pointless.
    pub fn blocks_dependents(&self) -> bool {
        match (&self.current, self.next) {
            _ if !self.wanted || self.is_stuck() => true,
            _ if self.forced_outcome.is_some() => false,
            (_, NextAction::Start) => false,
            _ if self.has_completed() => false,
            (Some(current), _) => current.is_silent_by_config() && current.stopping.is_none(),
            (None, NextAction::Retry) => self.last.as_ref().is_some_and(|last| {
                let Some(retry) = last.details.restart else { return false };
                let has_not_come_up = match last.outcome {
                    Outcome::Failed => true,
                    Outcome::Exited => !self.ready_since_request,
                    // Only a task with unlimited `retries` has failed starts with this outcome.
                    _ => retry.series.is_some_and(|series| series.failed_starts > 0),
                };
                // `start_retry` marks another try at a start, which commands still wait for.
                has_not_come_up && !retry.start_retry
            }),
            (None, NextAction::Nothing | NextAction::GiveUp) => !self.is_done(),
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.last.as_ref().map(|last| last.outcome)
    }

    /// The final outcome of a task or gate, including a forced outcome that is not yet recorded.
    pub fn final_outcome(&self) -> Option<Outcome> {
        match &self.forced_outcome {
            Some(forced) => Some(forced.outcome),
            None => self.outcome().filter(|_| !self.is_running_or_pending()),
        }
    }

    pub fn is_running_or_pending(&self) -> bool {
        self.current.is_some() || self.is_start_pending() || self.forced_outcome.is_some()
    }

    fn is_wanted_as_is(&self) -> bool {
        self.wanted && self.next == NextAction::Nothing && self.forced_outcome.is_none()
    }
}
