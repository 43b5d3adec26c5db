//! The simulated reader, which checks all that its `Bookmark` lets through.

use std::collections::BTreeMap;

use upkeep_core::Timestamp;
use upkeep_fleet_model::events::{Bookmark, JournalId, StreamExtent};

use crate::Context;
use crate::host::Host;
use crate::stream::{Message, Stream};

#[derive(Default)]
pub struct Reader {
    bookmark: Bookmark,
    /// The time of each event that was read, by journal and offset. No two events share a time.
    read: BTreeMap<JournalId, BTreeMap<u64, Timestamp>>,
}

impl Reader {
    /// Reads a few messages. Returns whether there were any.
    pub fn read_page(&mut self, stream: &Stream, cx: &mut Context) -> bool {
        let start = align(&mut self.bookmark, stream);
        let page = stream.messages.iter().zip(1..).skip(start).take(cx.rng.usize(1..8));
        for (Message { source, batch, at }, sequence) in page {
            self.bookmark.pass(sequence, *at);
            let unread = self.bookmark.read(source, batch.clone(), *at);
            if unread.entries.len() < batch.entries.len() {
                cx.reached.insert("repeat-dropped");
            }
            let read = self.read.entry(batch.span.journal).or_default();
            let reached = read.last_key_value().map(|(offset, _)| *offset);
            let has_skipped = reached.is_some_and(|reached| reached < batch.span.from);
            assert_eq!(unread.gap.is_some(), has_skipped, "{:?} follows {reached:?}", batch.span);
            if has_skipped {
                cx.reached.insert("gap");
            }
            for entry in unread.entries {
                assert!(Some(entry.offset) > reached, "{entry:?} is a repeat, or out of order");
                read.insert(entry.offset, entry.event.ts);
            }
        }
        start < stream.messages.len()
    }

    /// Another watch takes over: with the saved bookmark or, if that is allowed, without it.
    pub fn continue_from_cursor(&mut self, stream: &Stream, cx: &mut Context) {
        let saved = serde_json::to_string(&self.bookmark).expect("JSON");
        self.bookmark = serde_json::from_str(&saved).expect("a bookmark");
        let place = align(&mut self.bookmark, stream);
        if self.bookmark.follows_from_stream() && place > 0 {
            cx.reached.insert("rebuilt");
            self.bookmark = Bookmark::default();
            align(&mut self.bookmark, stream);
            for (message, sequence) in stream.messages[..place].iter().zip(1..) {
                self.bookmark.pass(sequence, message.at);
                self.bookmark.read(&message.source, message.batch.clone(), message.at);
            }
        }
    }

    /// Checks that what was read of each journal, since its last trim, is exactly what it holds.
    pub fn audit(&self, host: &Host) {
        for journal in host.journals.values() {
            let Some(oldest) = journal.events.keys().next() else { continue };
            let read = self.read.get(&journal.id).into_iter().flat_map(|it| it.range(oldest..));
            let held = journal.events.iter().map(|(offset, event)| (offset, &event.ts));
            assert_eq!(Vec::from_iter(read), Vec::from_iter(held), "in journal {}", journal.id);
        }
    }
}

/// Returns the number of the stream's messages that the bookmark has then passed.
fn align(bookmark: &mut Bookmark, stream: &Stream) -> usize {
    let previous = (bookmark.place().sequence as usize).checked_sub(1);
    let extent = StreamExtent {
        stream: &stream.id(),
        first_sequence: 1,
        last_sequence: stream.messages.len() as u64,
        previous_stored_at: previous.and_then(|index| stream.messages.get(index)).map(|it| it.at),
    };
    bookmark.align_with(extent).expect("nothing is trimmed from the stream");
    bookmark.place().sequence as usize
}
