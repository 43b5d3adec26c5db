//! The simulated stream of events. It can lose its storage or its last messages, answer from a
//! replica that lags, lose an acknowledgement, and store a write long after it has timed out.

use upkeep_core::Timestamp;
use upkeep_fleet_model::events::{Batch, Head, Source};

use crate::Context;

pub struct Message {
    pub source: Source,
    pub batch: Batch,
    pub at: Timestamp,
}

/// A batch, to be stored if its subject's last message has the sequence `expected`.
pub struct Write {
    pub source: Source,
    pub batch: Batch,
    pub expected: u64,
}

#[derive(Default)]
pub struct Stream {
    wipes: u32,
    /// The first has the sequence 1.
    pub messages: Vec<Message>,
    late_writes: Vec<Write>,
}

impl Stream {
    pub fn id(&self) -> String {
        format!("stream{}", self.wipes)
    }

    pub fn wipe(&mut self) {
        *self = Self { wipes: self.wipes + 1, ..Self::default() };
    }

    /// A server restarts without writes that it had acknowledged.
    pub fn lose_last_messages(&mut self, cx: &mut Context) {
        self.messages.truncate(self.messages.len().saturating_sub(cx.rng.usize(1..6)));
        self.late_writes.clear();
    }

    pub fn read_head(&self, source: &Source, cx: &mut Context) -> Head {
        let lag = if cx.fault(4) { cx.rng.usize(..10) } else { 0 };
        head_in(&self.messages[..self.messages.len().saturating_sub(lag)], source)
    }

    /// The message's sequence, if the writer learns that it was stored.
    pub fn write(&mut self, write: Write, cx: &mut Context) -> Option<u64> {
        // The leader checks a write when it arrives, so only one that passes can be stored late.
        let passes = head_in(&self.messages, &write.source).sequence == write.expected;
        if passes && cx.fault(8) {
            self.late_writes.push(write);
            return None;
        }
        self.store(write, cx).filter(|_| !cx.fault(8))
    }

    pub fn deliver_late_write(&mut self, cx: &mut Context) {
        let Some(index) = cx.rng.choice(0..self.late_writes.len()) else { return };
        let write = self.late_writes.swap_remove(index);
        if self.store(write, cx).is_some() {
            cx.reached.insert("late-write-stored");
        }
    }

    fn store(&mut self, Write { source, batch, expected }: Write, cx: &mut Context) -> Option<u64> {
        let head = head_in(&self.messages, &source);
        if head.sequence != expected {
            cx.reached.insert("conflict");
            return None;
        }
        let overlaps = head.span_of(batch.span.journal).is_some_and(|it| batch.span.from < it.to);
        assert!(!overlaps, "the stream would have some of {:?} twice", batch.span);
        self.messages.push(Message { source, batch, at: cx.tick() });
        Some(self.messages.len() as u64)
    }
}

fn head_in(messages: &[Message], source: &Source) -> Head {
    let last = messages.iter().rposition(|message| message.source == *source);
    let head =
        |index: usize| Head { sequence: index as u64 + 1, span: Some(messages[index].batch.span) };
    last.map(head).unwrap_or_default()
}
