//! What is wanted of one instance, kept apart from what it is.

use serde::{Deserialize, Serialize};

use crate::{
    Definition, ExitDetails, FileId, Outcome, ProcessName, STABLE_AFTER, SelfReport, SpawnInfo,
    StopReason, Timestamp, is_default,
};

/// How many crashes in a row are a crash loop.
const CRASH_LOOP: u32 = 2;

/// All that is known of an instance.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instance {
    /// Whether it was asked for, and not stopped since.
    pub wanted: bool,
    /// Whether it is owed a new process.
    #[serde(skip_serializing_if = "is_default")]
    pub next: NextAction,
    /// Set while that process waits for a connection.
    #[serde(skip_serializing_if = "is_default")]
    pub dormant: Option<DormantState>,
    /// Whether it has left the plan. It is forgotten once its process is gone.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: bool,
    /// Whether it is wanted only for as long as a task run holds it.
    #[serde(rename = "on_loan", skip_serializing_if = "is_default")]
    pub is_leased: bool,
    /// What its next process inherits, if not what its node does.
    #[serde(skip_serializing_if = "is_default")]
    pub environment: Option<FileId>,
    /// How it is about to be settled, because a command said so.
    #[serde(rename = "ruling", skip_serializing_if = "is_default")]
    pub forced_outcome: Option<ForcedOutcome>,
    /// Set while it runs by its `schedule`.
    #[serde(rename = "timetable", skip_serializing_if = "is_default")]
    pub schedule: Option<ScheduleState>,
    /// The run whose copy of the same scheduled task it waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub waits_for: Option<crate::RunId>,
    /// How a task's runs have gone. Unlike `last`, this outlasts `down`. Read it with
    /// [`Self::last_run`].
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<super::LastRun>,
    /// Whether it has been ready since it was asked for.
    #[serde(rename = "proven")]
    pub ready_since_request: bool,
    /// Whether it had been before that, since the project came up. Unlike `proven`, this does not let
    /// it start without its tasks.
    #[serde(
        rename = "was_ready",
        alias = "proven_before_boot",
        skip_serializing_if = "is_default"
    )]
    pub ready_before_request: bool,
    /// How many of its processes in a row became ready, and then failed before they were stable.
    #[serde(skip_serializing_if = "is_default")]
    pub crashes: u32,
    /// Automatic restarts since it last ran stably.
    #[serde(rename = "streak", skip_serializing_if = "is_default")]
    pub consecutive_restarts: u32,
    /// Automatic restarts since it became wanted.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Bytes of output that could not be logged since it became wanted.
    #[serde(rename = "dropped", skip_serializing_if = "is_default")]
    pub dropped_bytes: u64,
    /// Its process.
    #[serde(skip_serializing_if = "is_default")]
    pub current: Option<Incarnation>,
    /// How its last process ended.
    #[serde(skip_serializing_if = "is_default")]
    pub last: Option<ExitRecord>,
}

/// What comes next for an instance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NextAction {
    /// Nothing, until it ends or someone asks.
    #[default]
    Nothing,
    /// A start that was asked for. A process that it still has is stopped first.
    Start,
    /// A restart by its policy.
    Retry,
    /// Saying that it has had too many of those.
    GiveUp,
}

/// How far a service that waits for a connection has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DormantState {
    /// Nobody has seen yet that its socket is held.
    #[serde(rename = "unheld")]
    Binding,
    /// It is.
    Listening,
}

/// When a scheduled task runs next.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleState {
    /// That time, once it has been worked out.
    pub next: Option<Timestamp>,
    /// When it was.
    #[serde(rename = "reckoned")]
    pub computed_at: Timestamp,
    /// The time zone that it was worked out in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timezone: Option<String>,
    /// How many times in a row have been skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: u32,
}

/// The settling of a task or gate by something other than its own process.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForcedOutcome {
    /// As what.
    pub outcome: Outcome,
    /// Why.
    pub message: Option<String>,
}

/// One spawn of an instance, from the intent until its end is reported.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incarnation {
    /// Its number, unique in the run.
    pub number: u64,
    /// When it was decided on.
    pub since: Timestamp,
    /// The environment that it inherited.
    pub environment: Option<FileId>,
    /// Whether that is the environment of the MCP client that it serves, and not its node's.
    #[serde(skip_serializing_if = "is_default")]
    pub has_client_environment: bool,
    /// Where in a release it runs.
    #[serde(rename = "berth", skip_serializing_if = "is_default")]
    pub location: Option<crate::upgrade::ReleaseLocation>,
    /// The definition that it was started from, if its node has changed since.
    #[serde(skip_serializing_if = "is_default")]
    pub outdated: Option<Box<Definition>>,
    /// Its process, once that has been seen.
    pub process: Option<SpawnInfo>,
    /// Whether upkeep did not launch it, and knows it only by its control socket.
    #[serde(skip_serializing_if = "is_default")]
    pub adopted: bool,
    /// Whether it answers.
    pub condition: ServiceCondition,
    /// Whether it was an implied health check that found it silent, if it is.
    #[serde(skip_serializing_if = "is_default")]
    pub is_silence_implied: bool,
    /// When it became ready.
    pub ready_at: Option<Timestamp>,
    /// What it says of itself.
    #[serde(skip_serializing_if = "is_default")]
    pub report: Option<SelfReport>,
    /// How the check failed that made it silent, while it is.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_probe: Option<String>,
    /// Whether it is to end although its task stays wanted, as after `stop --this-run`.
    #[serde(skip_serializing_if = "is_default")]
    pub is_cancelled: bool,
    /// Why it is being ended, if it is.
    #[serde(skip_serializing_if = "is_default")]
    pub stopping: Option<StopReason>,
    /// Set when it says that it is draining.
    #[serde(skip_serializing_if = "is_default")]
    pub draining: Option<Draining>,
    /// Set when it could not be ended, to those of its processes that are known to survive.
    #[serde(skip_serializing_if = "is_default")]
    pub survivors: Option<Vec<ProcessName>>,
    /// Whether the end of its leftovers has been journalled.
    #[serde(rename = "swept", skip_serializing_if = "is_default")]
    pub leftovers_ended: bool,
    /// Bytes of its output that could not be logged.
    #[serde(rename = "dropped", skip_serializing_if = "is_default")]
    pub dropped_bytes: u64,
}

impl Incarnation {
    /// Whether nothing has asked it to end, so that it goes on if its instance is wanted again.
    pub fn can_keep_running(&self) -> bool {
        self.stopping.is_none() && self.outdated.is_none() && !self.is_cancelled
    }

    /// Whether it misses health checks that the config asked for.
    pub fn is_silent_by_config(&self) -> bool {
        self.condition == ServiceCondition::Silent && !self.is_silence_implied
    }

    fn counts_as_ready(&self) -> bool {
        self.condition != ServiceCondition::Starting && !self.is_silent_by_config()
    }
}

/// What a live service's probes have shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceCondition {
    /// It has not been ready yet. A task stays so.
    #[default]
    Starting,
    /// It answers.
    Ready,
    /// It was ready, and no longer answers.
    Silent,
}

/// A stopping service's plea for more time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draining {
    /// How much work it has left, if it says.
    pub open_work: Option<u64>,
}

/// How an incarnation ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExitRecord {
    /// What sort of end it was.
    pub outcome: Outcome,
    /// When it was recorded.
    pub at: Timestamp,
    /// Its details.
    #[serde(rename = "end")]
    pub details: ExitDetails,
    /// What went wrong, where the exit does not say it all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
}

impl ExitRecord {
    /// What is said of a task that a reboot took.
    pub const REBOOT_MESSAGE: &str = "the machine restarted while it ran";

    /// Whether it is that of such a task.
    pub fn was_lost_in_reboot(&self) -> bool {
        self.message.as_deref() == Some(Self::REBOOT_MESSAGE)
    }
}

impl Instance {
    /// Whether it is to get a new process, once nothing stands in the way.
    pub fn is_start_pending(&self) -> bool {
        matches!(self.next, NextAction::Start | NextAction::Retry)
    }

    /// Whether it is a service that answers, and is meant to go on doing so.
    pub fn is_ready(&self) -> bool {
        let serves =
            |it: &Incarnation| it.condition == ServiceCondition::Ready && it.stopping.is_none();
        self.is_wanted_as_is() && !self.is_stuck() && self.current.as_ref().is_some_and(serves)
    }

    /// Whether it is a service that others may count on: it answers, a connection would start it, or
    /// only an implied health check finds fault with it.
    pub fn is_available(&self) -> bool {
        let serves = |it: &Incarnation| it.counts_as_ready() && it.stopping.is_none();
        self.is_wanted_as_is() && !self.is_stuck() && self.current.as_ref().is_some_and(serves)
            || self.dormant == Some(DormantState::Listening)
    }

    /// Whether it is a service that runs, and misses its health checks, implied ones too.
    pub fn is_silent(&self) -> bool {
        let is_silent =
            |it: &Incarnation| it.condition == ServiceCondition::Silent && it.stopping.is_none();
        self.current.as_ref().is_some_and(is_silent)
    }

    /// Whether it has been ready at any time since the project came up.
    pub fn has_been_ready(&self) -> bool {
        self.ready_since_request || self.ready_before_request
    }

    /// Whether it is a service that has crashed again and again, and has not been stable since.
    pub fn is_crash_looping(&self) -> bool {
        self.wanted && self.crashes >= CRASH_LOOP
    }

    /// As [`Self::keeps_crashing`], for a reader. The journal says that a loop is over only if a daemon
    /// was at work when it had been ready for long enough.
    pub fn is_crash_looping_at(&self, now: Timestamp) -> bool {
        let ready_at = self.current.as_ref().and_then(|current| current.ready_at);
        self.is_crash_looping() && ready_at.is_none_or(|at| now.since(at) < STABLE_AFTER)
    }

    /// Whether it is a task or gate that has come to an end of any sort, and is not meant to run again.
    pub fn is_finished(&self) -> bool {
        self.last.is_some() && !self.is_in_progress()
    }

    /// Whether it is a task or gate that has succeeded, and is not meant to run again.
    pub fn is_done(&self) -> bool {
        self.is_wanted_as_is() && self.current.is_none() && self.outcome() == Some(Outcome::Done)
    }

    /// Whether upkeep tried to end its process, and could not.
    pub fn is_stuck(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.survivors.is_some())
    }

    /// Whether it is neither ready nor on its way there, so that waiting for it is in vain for now.
    pub fn blocks_dependents(&self) -> bool {
        match (&self.current, self.next) {
            _ if !self.wanted || self.is_stuck() => true,
            _ if self.forced_outcome.is_some() => false,
            (_, NextAction::Start) => false,
            (Some(current), _) => current.is_silent_by_config() && current.stopping.is_none(),
            (None, NextAction::Retry) => self.last.as_ref().is_some_and(|last| {
                last.outcome == Outcome::Failed
                    && !last.details.restart.is_some_and(|it| it.start_retry)
            }),
            (None, NextAction::Nothing | NextAction::GiveUp) => !self.is_done(),
        }
    }

    /// What sort of end its last process had.
    pub fn outcome(&self) -> Option<Outcome> {
        self.last.as_ref().map(|last| last.outcome)
    }

    /// What a task or gate is settled as, or is about to be by a ruling.
    pub fn final_outcome(&self) -> Option<Outcome> {
        match &self.forced_outcome {
            Some(ruling) => Some(ruling.outcome),
            None => self.outcome().filter(|_| !self.is_in_progress()),
        }
    }

    /// Whether it has a process, is owed one, or is about to be settled.
    pub fn is_in_progress(&self) -> bool {
        self.current.is_some() || self.is_start_pending() || self.forced_outcome.is_some()
    }

    fn is_wanted_as_is(&self) -> bool {
        self.wanted && self.next == NextAction::Nothing && self.forced_outcome.is_none()
    }
}
