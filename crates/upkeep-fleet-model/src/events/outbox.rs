//! Decides which run's journal a host publishes next, and remembers how far NATS has each.
//!
//! Each run has a subject of its own in the stream of events. A batch of events is stored only if
//! the subject's last message is the one that the batch continues.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::RunId;

use super::{JournalId, Span};

/// The last message of a run's subject. The default stands for a subject with none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Head {
    /// The message's number in the stream, which the next write must name.
    pub sequence: u64,
    /// What the message covers, if it could be read.
    pub span: Option<Span>,
}

impl Head {
    /// The span that the next batch of `journal` continues. `None` if NATS has nothing of it.
    pub fn span_of(self, journal: JournalId) -> Option<Span> {
        self.span.filter(|span| span.journal == journal)
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    heads: BTreeMap<RunId, Head>,
    /// The runs that may have events to publish, grouped so that a long backlog delays no crash.
    changed: Queue,
    backlog: Queue,
    is_backlog_next: bool,
}

/// A set of runs that are taken in rotation, so that a busy run cannot hold up another.
#[derive(Debug, Default)]
struct Queue {
    runs: BTreeSet<RunId>,
    last_taken: Option<RunId>,
}

impl Queue {
    fn take(&mut self) -> Option<RunId> {
        let following = self.runs.iter().find(|run| Some(*run) > self.last_taken.as_ref());
        let run = following.or(self.runs.first())?.clone();
        self.runs.remove(&run);
        self.last_taken = Some(run.clone());
        Some(run)
    }
}

impl Outbox {
    /// The run's journal has new events.
    pub fn mark_changed(&mut self, run: RunId) {
        self.changed.runs.insert(run);
    }

    /// Has each of `runs`, which are all that the host has, looked at once more.
    pub fn sweep(&mut self, runs: BTreeSet<RunId>) {
        self.heads.retain(|run, _| runs.contains(run));
        self.backlog.runs = runs;
    }

    /// Like [`Self::sweep`], when NATS may have lost what it had.
    pub fn resync(&mut self, runs: BTreeSet<RunId>) {
        self.heads.clear();
        self.sweep(runs);
    }

    /// The run to publish one batch of now. Changed runs and the backlog take turns.
    pub fn next_run(&mut self) -> Option<RunId> {
        let (first, second) = if self.is_backlog_next {
            (&mut self.backlog, &mut self.changed)
        } else {
            (&mut self.changed, &mut self.backlog)
        };
        self.is_backlog_next = !self.is_backlog_next;
        first.take().or_else(|| second.take())
    }

    /// `None` if the head must be read from NATS first.
    pub fn head(&self, run: &RunId) -> Option<Head> {
        self.heads.get(run).copied()
    }

    /// The head was read. It may be out of date, in which case the next write fails.
    pub fn head_read(&mut self, run: RunId, head: Head) {
        self.heads.insert(run, head);
    }

    /// A batch was stored. `has_more` says whether the journal may go on past it.
    pub fn stored(&mut self, run: RunId, sequence: u64, span: Span, has_more: bool) {
        self.heads.insert(run.clone(), Head { sequence, span: Some(span) });
        if has_more {
            self.backlog.runs.insert(run);
        }
    }

    /// A request failed. Only NATS knows whether a batch was stored, so the head is read again.
    pub fn failed(&mut self, run: RunId) {
        self.heads.remove(&run);
        self.changed.runs.insert(run);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(name: &str) -> RunId {
        name.parse().unwrap()
    }

    #[test]
    fn neither_a_backlog_nor_a_busy_run_holds_up_another_run() {
        let mut outbox = Outbox::default();
        outbox.resync(["old1", "old2", "old3"].map(run).into());
        outbox.mark_changed(run("quiet"));
        let order = [(); 5].map(|()| {
            outbox.mark_changed(run("busy"));
            outbox.next_run().unwrap()
        });
        assert_eq!(order, ["busy", "old1", "quiet", "old2", "busy"].map(run));
    }
}
