//! What one reader has seen of a fleet: how far it has read the stream of events, the offset (a
//! byte's place) that it has reached in each journal, and which hosts it knows to be silent.
//!
//! The place in the stream only saves reading. The offsets decide what is new, so they stay right
//! when NATS loses the stream and the hosts publish their journals again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use upkeep_core::{RunId, Timestamp};

use super::{Batch, Entry, Span};
use crate::HostName;
use crate::roster::{Host, Roster};

/// When a journal with no new batch is forgotten. By then NATS has dropped its events, and hosts
/// no longer publish them again: each of those takes a week.
const FORGET_AFTER: Duration = Duration::from_secs(21 * 24 * 60 * 60);

/// The run whose events a subject of the stream holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Source {
    pub host: HostName,
    /// The id of the host's `UPKEEP_HOME`.
    pub home: String,
    pub run: RunId,
}

/// A place in the stream of events, just after the message with the number `sequence`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamPlace {
    /// The stream's id, which changes when NATS loses the stream. Empty before the first read.
    pub stream: String,
    pub sequence: u64,
}

/// The messages that the stream has now.
#[derive(Debug, Clone, Copy)]
pub struct StreamExtent<'a> {
    pub stream: &'a str,
    pub first_sequence: u64,
    pub last_sequence: u64,
    /// When the message just before the reader's place was stored, if the stream has one.
    pub previous_stored_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("NATS has dropped events that follow it, for their age or to make room")]
pub struct Trimmed;

/// What a batch has that the reader had not seen.
#[derive(Debug, Default, PartialEq)]
pub struct Unread {
    pub gap: Option<Gap>,
    pub entries: Vec<Entry>,
}

/// The offsets between which a journal's events will never be read, because the host had trimmed
/// them, or they were too old to publish.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub from: u64,
    pub to: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    place: StreamPlace,
    /// When the last message that was read was stored. NATS reuses the numbers of lost messages.
    previous_stored_at: Option<Timestamp>,
    /// By `HOST/HOME/RUN/JOURNAL`.
    journals: BTreeMap<String, Position>,
    silent_hosts: BTreeSet<HostName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    offset: u64,
    /// When NATS stored the batch that reached `offset`.
    stored_at: Timestamp,
    /// Whether `offset` was reached in a stream that has been lost, and not yet in the present one.
    is_ahead_of_stream: bool,
}

impl Bookmark {
    pub fn place(&self) -> &StreamPlace {
        &self.place
    }

    /// Whether a reader who reads the stream from its start up to [`Self::place`] gets the same
    /// offsets. That is not so while hosts have yet to publish again what was read before a loss.
    pub fn follows_from_stream(&self) -> bool {
        !self.journals.values().any(|position| position.is_ahead_of_stream)
    }

    /// Moves the place to a message that the stream has. If the stream has been replaced, or has
    /// lost its last messages, that is its start. The place is moved even if this fails.
    pub fn align_with(&mut self, extent: StreamExtent<'_>) -> Result<(), Trimmed> {
        let is_first_read = self.place.stream.is_empty();
        let dropped = extent.first_sequence.saturating_sub(1);
        let times = self.previous_stored_at.zip(extent.previous_stored_at);
        let is_other_message = times.is_some_and(|(read, found)| !is_same_millisecond(read, found));
        if self.place.stream != extent.stream {
            self.start_again(extent.stream, if is_first_read { dropped } else { 0 });
        } else if self.place.sequence > extent.last_sequence || is_other_message {
            self.start_again(extent.stream, dropped);
        }
        if self.place.sequence < dropped {
            (self.place.sequence, self.previous_stored_at) = (dropped, None);
            return Err(Trimmed);
        }
        Ok(())
    }

    fn start_again(&mut self, stream: &str, sequence: u64) {
        self.place = StreamPlace { stream: stream.into(), sequence };
        self.previous_stored_at = None;
        self.journals.values_mut().for_each(|position| position.is_ahead_of_stream = true);
    }

    /// Moves past the stream's message with this number.
    pub fn pass(&mut self, sequence: u64, stored_at: Timestamp) {
        (self.place.sequence, self.previous_stored_at) = (sequence, Some(stored_at));
    }

    /// Marks a batch as read, and returns what is new in it.
    pub fn read(&mut self, source: &Source, batch: Batch, stored_at: Timestamp) -> Unread {
        let Batch { span: Span { journal, from, to, .. }, mut entries } = batch;
        let key = format!("{}/{}/{}/{journal}", source.host, source.home, source.run);
        let reached = self.journals.get(&key).map_or(from, |position| position.offset);
        if to >= reached {
            self.journals
                .insert(key, Position { offset: to, stored_at, is_ahead_of_stream: false });
        }
        entries.retain(|entry| entry.offset > reached);
        Unread { gap: (from > reached).then_some(Gap { from: reached, to: from }), entries }
    }

    /// Keeps the bookmark from growing with each run that a host has ever had.
    pub fn forget_old_journals(&mut self, now: Timestamp) {
        self.journals.retain(|_, position| now.since(position.stored_at) < FORGET_AFTER);
    }

    /// Marks the hosts' states as seen, and returns each host that has fallen silent or come back.
    pub fn read_roster<'a>(&mut self, roster: &'a Roster) -> Vec<Host<'a>> {
        if roster.is_rebuilding() {
            return Vec::new();
        }
        let is_silent = |host: &Host<'_>| host.has_joined() && !host.is_online;
        let has_changed =
            |host: &Host<'_>| is_silent(host) != self.silent_hosts.contains(host.name());
        // A host that was invited again has not come back until it reports.
        let changed = roster.hosts().filter(Host::has_joined).filter(has_changed).collect();
        self.silent_hosts = roster.hosts().filter(is_silent).map(|it| it.name().clone()).collect();
        changed
    }
}

/// NATS gives nanoseconds, and a saved bookmark has milliseconds.
fn is_same_millisecond(one: Timestamp, other: Timestamp) -> bool {
    one.max(other).since(one.min(other)) < Duration::from_millis(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::member::Member;
    use crate::roster::StoredReport;

    fn extent(stream: &str, first_sequence: u64, last_sequence: u64) -> StreamExtent<'_> {
        StreamExtent { stream, first_sequence, last_sequence, previous_stored_at: None }
    }

    fn time(second: u32) -> Timestamp {
        format!("2027-01-05T10:00:{second:02}Z").parse().unwrap()
    }

    /// One host, which last reported at second 10.
    fn roster_at(second: u32) -> Roster {
        let member = Member {
            name: "web1".parse().unwrap(),
            labels: Default::default(),
            user_key: "key".into(),
            invited_at: time(0),
            home: None,
            revoked_at: None,
            former_keys: Vec::new(),
        };
        let report = StoredReport {
            report: Default::default(),
            user_key: "key".into(),
            stored_at: time(10),
        };
        Roster {
            reports: [(member.name.clone(), report)].into(),
            members: [(member.name.clone(), member)].into(),
            heartbeat: Duration::from_secs(1),
            now: time(second),
            ..Roster::default()
        }
    }

    #[test]
    fn only_dropped_messages_that_follow_the_place_are_a_loss() {
        let mut bookmark = Bookmark::default();
        assert_eq!(bookmark.align_with(extent("a", 5, 9)), Ok(()));
        bookmark.pass(7, time(0));
        assert_eq!(bookmark.align_with(extent("a", 8, 9)), Ok(()));
        assert_eq!(bookmark.clone().align_with(extent("a", 9, 9)), Err(Trimmed));
        assert_eq!(bookmark.clone().align_with(extent("b", 2, 9)), Err(Trimmed));
        assert_eq!(bookmark.align_with(extent("b", 0, 0)), Ok(()));
        assert_eq!(bookmark.place(), &StreamPlace { stream: "b".into(), sequence: 0 });
    }

    #[test]
    fn a_silent_host_is_named_once_and_again_when_it_is_back() {
        let mut bookmark = Bookmark::default();
        let mut changes = |second| {
            let roster = roster_at(second);
            Vec::from_iter(bookmark.read_roster(&roster).iter().map(|host| host.is_online))
        };
        assert!(changes(11).is_empty());
        assert_eq!(changes(30), [false]);
        assert!(changes(31).is_empty());
        assert_eq!(changes(11), [true]);
    }
}
