//! A simulated host: the journals of its runs, and the agent that publishes them.

use std::collections::BTreeMap;

use serde_json::json;
use upkeep_core::{Event, RunId};
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::events::{BatchBuilder, JournalId, Outbox, Source};

use crate::Context;
use crate::stream::{Stream, Write};

/// The offsets that a journal skips at a reboot.
const REBOOT_GAP: u64 = 1_000_000;

pub struct Journal {
    pub id: JournalId,
    /// The events that have been neither trimmed nor lost, by the offset at which each ends.
    pub events: BTreeMap<u64, Event>,
    /// The offset at which the last trimmed event ended.
    start: u64,
    synced: u64,
    end: u64,
}

impl Journal {
    fn new(cx: &mut Context) -> Self {
        Self { id: JournalId(cx.tick()), events: BTreeMap::new(), start: 0, synced: 0, end: 0 }
    }
}

pub struct Host {
    name: HostName,
    pub journals: BTreeMap<RunId, Journal>,
    outbox: Outbox,
}

impl Host {
    pub fn new(name: &str, cx: &mut Context) -> Self {
        let journals = ["blog", "shop"].map(|run| (run.parse().expect("a name"), Journal::new(cx)));
        let name = name.parse().expect("a name");
        Self { name, journals: journals.into(), outbox: Outbox::default() }
    }

    fn any_run(&mut self, cx: &mut Context) -> (RunId, &mut Journal) {
        let index = cx.rng.usize(..self.journals.len());
        let (run, journal) = self.journals.iter_mut().nth(index).expect("a run");
        (run.clone(), journal)
    }

    pub fn append(&mut self, cx: &mut Context) {
        let (run, journal) = self.any_run(cx);
        // Now and then there is more than a batch can hold.
        let (count, bytes) = if cx.fault(1000) { (6, 25_000) } else { (cx.rng.u32(1..4), 0) };
        for _ in 0..count {
            // As in a real journal, a power cut makes `seq` repeat.
            let seq = journal.events.last_key_value().map_or(1, |(_, last)| last.seq + 1);
            let (node, data) = ("web".parse().expect("a name"), json!("x".repeat(bytes)));
            journal.end += cx.rng.u64(50..200);
            let event = Event::emitted(seq, cx.tick(), run.clone(), node, "note".into(), data);
            journal.events.insert(journal.end, event);
        }
        self.outbox.mark_changed(run);
    }

    pub fn cut_power(&mut self, cx: &mut Context) {
        for journal in self.journals.values_mut() {
            if !journal.events.split_off(&(journal.synced + 1)).is_empty() {
                cx.reached.insert("power-cut-loss");
            }
            journal.end = journal.synced + REBOOT_GAP;
        }
        self.restart_agent();
    }

    /// Deletes the older half of a journal, whether or not that has been published.
    pub fn trim(&mut self, cx: &mut Context) {
        let (_, journal) = self.any_run(cx);
        for _ in 0..journal.events.len() / 2 {
            journal.start = journal.events.pop_first().expect("an event").0;
        }
        journal.synced = journal.synced.max(journal.start);
    }

    /// Prunes a run, and makes another of the same name.
    pub fn replace_run(&mut self, cx: &mut Context) {
        let (_, journal) = self.any_run(cx);
        *journal = Journal::new(cx);
    }

    pub fn restart_agent(&mut self) {
        self.outbox = Outbox::default();
        self.resync();
    }

    pub fn resync(&mut self) {
        self.outbox.resync(self.journals.keys().cloned().collect());
    }

    /// Takes one turn, as the real agent does. Returns whether a run was waiting for one.
    pub fn publish_batch(&mut self, stream: &mut Stream, cx: &mut Context) -> bool {
        let Some(run) = self.outbox.next_run() else { return false };
        let source = Source { host: self.name.clone(), home: "home".into(), run: run.clone() };
        let head = self.outbox.head(&run).unwrap_or_else(|| stream.read_head(&source, cx));
        self.outbox.head_read(run.clone(), head);

        let journal = self.journals.get_mut(&run).expect("a run");
        let from = head.span_of(journal.id).map_or(0, |span| span.to).max(journal.start);
        let mut builder = BatchBuilder::new(journal.id, from, None);
        for (offset, event) in journal.events.range(from + 1..) {
            if !builder.is_full() {
                builder.push(event.clone(), *offset);
            }
        }
        let has_more = builder.is_full();
        let Some(batch) = builder.finish() else { return true };
        let span = batch.span;
        journal.synced = journal.synced.max(span.to);
        if has_more {
            cx.reached.insert("several-batches");
        }
        match stream.write(Write { source, batch, expected: head.sequence }, cx) {
            Some(sequence) => self.outbox.stored(run, sequence, span, has_more),
            None => self.outbox.failed(run),
        }
        true
    }
}
