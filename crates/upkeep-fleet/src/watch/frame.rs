//! The items of a fleet watch's output, which serialize as `fleet watch` prints them.

use serde::Serialize;
use upkeep_client_core::Ending;
use upkeep_core::Timestamp;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::events::{Cursor, Entry, Gap, JournalId, Source};
use upkeep_fleet_model::rollout::RolloutProgress;
use upkeep_fleet_model::roster::Host;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "watch", rename_all = "kebab-case")]
pub enum Frame {
    /// A rollout has begun, or is in another state. Each unfinished one is also shown at the start.
    Rollout { rollout: Box<RolloutProgress> },
    /// There was no other frame for a while. `connected` says whether NATS answers.
    Heartbeat { connected: bool },
    /// The wait is over. This is the last frame.
    Return(Box<Return>),
    #[serde(untagged)]
    Notice(Notice),
}

/// Something that happened on one host. A watch that continues from a cursor does not repeat it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "watch", rename_all = "kebab-case")]
pub enum Notice {
    Event(Box<HostEvent>),
    /// Some of a journal's events will never be read.
    Gap {
        #[serde(flatten)]
        source: Source,
        journal: JournalId,
        #[serde(flatten)]
        gap: Gap,
    },
    Host(HostChange),
}

impl Notice {
    /// A gap is an alarm because it may hide one.
    pub fn is_alarm(&self) -> bool {
        match self {
            Self::Event(it) => it.entry.event.alarm,
            Self::Gap { .. } => true,
            Self::Host(change) => change.state == HostState::Unreachable,
        }
    }
}

/// An event, with all that identifies it in the fleet.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct HostEvent {
    #[serde(flatten)]
    pub source: Source,
    pub journal: JournalId,
    #[serde(flatten)]
    pub entry: Entry,
}

/// A host has fallen silent, or has come back.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct HostChange {
    pub host: HostName,
    pub state: HostState,
    /// `None` if NATS has lost the host's last report.
    pub last_report_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostState {
    Online,
    Unreachable,
}

impl From<Host<'_>> for HostChange {
    fn from(host: Host<'_>) -> Self {
        Self {
            host: host.name().clone(),
            state: if host.is_online { HostState::Online } else { HostState::Unreachable },
            last_report_at: host.last_report.map(|stored| stored.stored_at),
        }
    }
}

/// How a watch ended.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Return {
    pub condition: Ending,
    pub exit: u8,
    /// With [`Ending::NothingDriving`], why waiting is of no use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The rollouts that wait for a person, or that did not succeed, if those ended the wait.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rollouts: Vec<RolloutProgress>,
    /// With [`Ending::Alarm`], the first alarm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alarm: Option<Notice>,
    pub cursor: Cursor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// A rollout failed.
    Failed,
    /// A rollout was cancelled or superseded.
    Stopped,
    /// NATS does not answer, so nothing is known of the hosts.
    NatsUnreachable,
}
