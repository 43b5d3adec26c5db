//! What a watch gives, in the shapes that `upkeep watch` prints.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;
use upkeep_core::{
    Cursor, Decision, Driver, Event, Exit, Inbox, InstanceId, RunId, State, Timestamp,
};

/// One thing that a watch has to say.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "watch", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Frame {
    /// Something happened.
    Event {
        /// What did.
        event: Event,
    },
    /// Nothing was shown for a whole tick.
    Heartbeat(Heartbeat),
    /// The wait is over. This is the last frame.
    Return(Return),
}

/// A sign that the watch is alive.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Heartbeat {
    /// The run.
    pub run_id: RunId,
    /// Whether a daemon is in charge; `None` if its socket is blocked, so that nobody can tell.
    pub driver: Option<Driver>,
    /// The surfaces that `next` would give.
    pub unread: Unread,
}

/// How a watch ended.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Return {
    /// The run.
    pub run_id: RunId,
    /// What ended the wait.
    pub condition: Ending,
    /// The exit code that `upkeep watch` has for that.
    pub exit: u8,
    /// With [`Ending::NothingDriving`], why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Standstill>,
    /// With [`Standstill::Failed`], each node that failed or was cancelled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Failed>,
    /// With [`Ending::SurfaceWaiting`], all that waits, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Decision>,
    /// With [`Ending::Alarm`], the first alarm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alarm: Option<Box<Event>>,
    /// With [`Ending::NodeSettled`], the first node that matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<InstanceId>,
    /// The place after all that was read, where the next watch goes on.
    pub cursor: Cursor,
    /// The surfaces that `next` would give.
    pub unread: Unread,
}

/// What ended a wait. Where several hold, the earliest here is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ending {
    /// Each node of a task run is done.
    Settled,
    /// The run can go no further by itself.
    NothingDriving,
    /// A gate or a blocking surface is unanswered.
    SurfaceWaiting,
    /// There was an alarm.
    Alarm,
    /// A node was settled.
    NodeSettled,
    /// The time ran out.
    Elapsed,
}

impl Ending {
    /// Every ending, by rank.
    pub const ALL: &[Self] = &[
        Self::Settled,
        Self::NothingDriving,
        Self::SurfaceWaiting,
        Self::Alarm,
        Self::NodeSettled,
        Self::Elapsed,
    ];

    /// The exit code of `upkeep watch`.
    pub fn exit(self) -> u8 {
        match self {
            Self::Settled => 0,
            Self::NothingDriving => 3,
            Self::SurfaceWaiting => 4,
            Self::Elapsed => 5,
            Self::NodeSettled => 6,
            Self::Alarm => 7,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a run can go no further by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Standstill {
    /// Nodes failed or were cancelled, and nothing else is left to do.
    Failed,
    /// It was cancelled, completed or left with no nodes, or its project is down.
    Stopped,
    /// No daemon runs.
    DaemonAbsent,
    /// The daemon does not answer.
    DaemonSilent,
}

impl fmt::Display for Standstill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A node that holds a run up.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Failed {
    /// The instance.
    pub node: InstanceId,
    /// `failed`, `crashed` or `cancelled`.
    pub state: State,
    /// How its process ended, if it had one.
    pub exit: Option<Exit>,
    /// What went wrong, where the exit does not say it all.
    pub reason: Option<String>,
}

/// The surfaces that nobody has read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unread {
    /// How many there are.
    pub count: usize,
    /// The age of the oldest.
    pub oldest_seconds: Option<u64>,
    /// How many there are of each kind.
    pub kinds: Vec<UnreadKind>,
}

/// The unread surfaces of one kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UnreadKind {
    /// The kind.
    pub kind: String,
    /// How many there are.
    pub count: usize,
}

impl Unread {
    pub(crate) fn of(inbox: &Inbox, now: Timestamp) -> Self {
        let mut kinds: BTreeMap<&str, usize> = BTreeMap::new();
        inbox.unread().for_each(|surface| *kinds.entry(&surface.kind).or_default() += 1);
        Self {
            count: kinds.values().sum(),
            oldest_seconds: inbox.unread().map(|it| now.since(it.raised_at).as_secs()).max(),
            kinds: kinds
                .into_iter()
                .map(|(kind, count)| UnreadKind { kind: kind.into(), count })
                .collect(),
        }
    }
}
