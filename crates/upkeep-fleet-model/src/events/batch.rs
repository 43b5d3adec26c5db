//! The message in which a host publishes consecutive events of one journal. An *offset* is a byte's
//! place in the journal.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use upkeep_core::{Event, Timestamp};

/// An event with more JSON than this is published without its `data`.
pub const MAX_EVENT_BYTES: usize = 32 << 10;

/// A batch is closed at this much JSON, which bounds the memory of the host's agent.
const FULL_BATCH_BYTES: usize = 96 << 10;

/// When a journal began. It tells apart the runs that have had one name, whose offsets overlap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
pub struct JournalId(pub Timestamp);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub span: Span,
    /// Every event in `span`, oldest first.
    pub entries: Vec<Entry>,
}

/// A [`Batch`] without its events, for a reader that need not parse them.
#[derive(Debug, Deserialize)]
pub struct BatchHeader {
    pub span: Span,
}

/// The part of a journal that a batch covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub journal: JournalId,
    /// The `to` of the batch before, unless events between the two were never published.
    pub from: u64,
    pub to: u64,
    /// The time of the event that ends at `to`, by the host's clock.
    pub last_event_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The offset just past the event.
    pub offset: u64,
    pub event: Event,
    /// Whether the event's `data` was left out for its size.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// Collects the events that follow an offset, until they fill a batch.
#[derive(Debug)]
pub struct BatchBuilder {
    journal: JournalId,
    from: u64,
    skip_until: Option<Timestamp>,
    /// The offset and time of the last event that was pushed.
    last: Option<(u64, Timestamp)>,
    entries: Vec<Entry>,
    bytes: usize,
}

impl BatchBuilder {
    /// Leading events that are no later than `skip_until` are left out.
    pub fn new(journal: JournalId, from: u64, skip_until: Option<Timestamp>) -> Self {
        Self { journal, from, skip_until, last: None, entries: Vec::new(), bytes: 0 }
    }

    /// Adds the journal's next event, which ends at `offset`.
    pub fn push(&mut self, mut event: Event, offset: u64) {
        self.last = Some((offset, event.ts));
        if self.entries.is_empty() && self.skip_until.is_some_and(|time| event.ts <= time) {
            self.from = offset;
            return;
        }
        let mut bytes = json_bytes(&event);
        let truncated = bytes > MAX_EVENT_BYTES;
        if truncated {
            event.data = Value::Object(Map::new());
            bytes = json_bytes(&event);
        }
        self.bytes += bytes;
        self.entries.push(Entry { offset, event, truncated });
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BATCH_BYTES
    }

    /// `None` if no event was pushed. If all were skipped, the batch is empty, and records that.
    pub fn finish(self) -> Option<Batch> {
        let (to, last_event_at) = self.last?;
        let span = Span { journal: self.journal, from: self.from, to, last_event_at };
        Some(Batch { span, entries: self.entries })
    }
}

fn json_bytes(event: &Event) -> usize {
    serde_json::to_vec(event).map_or(0, |json| json.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn time(second: u32) -> Timestamp {
        format!("2027-01-05T10:00:{second:02}Z").parse().unwrap()
    }

    fn event(second: u32, text: &str) -> Event {
        let (run, node) = ("shop".parse().unwrap(), "web".parse().unwrap());
        Event::emitted(1, time(second), run, node, "note".into(), json!({ "text": text }))
    }

    #[test]
    fn only_the_leading_events_are_skipped_for_their_age() {
        let mut builder = BatchBuilder::new(JournalId(time(1)), 0, Some(time(5)));
        // The clock was set back before the last event.
        for (second, offset) in [(1, 100), (5, 200), (6, 300), (2, 400)] {
            builder.push(event(second, ""), offset);
        }
        let Batch { span, entries } = builder.finish().unwrap();
        assert_eq!((span.from, span.to), (200, 400));
        assert_eq!(Vec::from_iter(entries.iter().map(|entry| entry.offset)), [300, 400]);
    }

    #[test]
    fn a_huge_event_is_published_without_its_data() {
        let mut builder = BatchBuilder::new(JournalId(time(1)), 0, None);
        builder.push(event(1, &"x".repeat(2 << 20)), 3 << 20);
        assert!(!builder.is_full());
        let entry = &builder.finish().unwrap().entries[0];
        assert!(entry.truncated);
        assert_eq!((entry.event.kind.as_str(), &entry.event.data), ("note", &json!({})));
    }
}
