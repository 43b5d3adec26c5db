//! The clients, such as `upkeep watch`, that sleep until a run's journal grows.
//!
//! An event that may end a client's wait wakes it at once. The routine events of a busy run are
//! batched, so that waking many clients does not slow the run.

use std::time::Duration;

use upkeep_core::{Event, NodeName};
use upkeep_ipc::daemon::EventWait;
use upkeep_model::{Moment, Now};

use crate::message::{self, ReplySender};

/// How much each additional subscriber delays routine events for all.
const DELAY_PER_SUBSCRIBER: Duration = Duration::from_millis(10);

/// The longest that a subscriber sleeps, whatever timeout it asks for.
const MAX_WAIT: Duration = Duration::from_secs(60);

const ROUTINE_KINDS: [&str; 5] =
    ["node-spawning", "node-started", "node-settled", "node-retrying", "leftovers-ended"];

pub(super) struct Subscribers {
    waiting: Vec<Subscriber>,
    deadline: Option<Moment>,
    /// The journal's end after the last batch with an event that was not routine.
    urgent_end: u64,
    /// The journal's end after the last batch in which a node settled.
    settled_end: u64,
}

struct Subscriber {
    request: EventWait,
    reply: ReplySender,
    since: Moment,
    unread: Unread,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unread {
    Nothing,
    Routine,
    Urgent,
}

impl Subscriber {
    /// When to wake this subscriber, given the number of other subscribers.
    fn due(&self, others: u32) -> Moment {
        let timeout = self.request.timeout.min(MAX_WAIT);
        self.since
            + match self.unread {
                Unread::Nothing => timeout,
                Unread::Routine => timeout.min(DELAY_PER_SUBSCRIBER * others),
                Unread::Urgent => Duration::ZERO,
            }
    }
}

impl Subscribers {
    pub fn new(end: u64) -> Self {
        Self { waiting: Vec::new(), deadline: None, urgent_end: end, settled_end: end }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.deadline
    }

    pub fn subscribe(&mut self, now: Now, request: EventWait, end: u64, reply: ReplySender) {
        let awaits_nodes = request.any_node || !request.nodes.is_empty();
        let unread = match request.after.byte() {
            read if read < self.urgent_end => Unread::Urgent,
            read if read < self.settled_end && awaits_nodes => Unread::Urgent,
            read if read < end => Unread::Routine,
            _ => Unread::Nothing,
        };
        self.waiting.push(Subscriber { request, reply, since: now.moment, unread });
        self.update_deadline();
    }

    pub fn on_events(&mut self, summary: &BatchSummary, end: u64) {
        if summary.is_urgent {
            self.urgent_end = end;
        }
        if !summary.settled.is_empty() {
            self.settled_end = end;
        }
        for Subscriber { request, unread, .. } in &mut self.waiting {
            let is_awaited = |name| request.any_node || request.nodes.contains(name);
            let is_urgent = summary.is_urgent || summary.settled.iter().any(is_awaited);
            *unread = (*unread).max(if is_urgent { Unread::Urgent } else { Unread::Routine });
        }
        self.update_deadline();
    }

    pub fn wake_due(&mut self, now: Now) {
        if self.deadline.is_some_and(|deadline| deadline <= now.moment) {
            let others = self.others();
            let is_due = |subscriber: &mut Subscriber| subscriber.due(others) <= now.moment;
            for subscriber in self.waiting.extract_if(.., is_due) {
                let _ = subscriber.reply.send(message::done());
            }
            // The woken subscribers will be back, so they still count among the `others`.
            self.deadline = self.waiting.iter().map(|subscriber| subscriber.due(others)).min();
        }
    }

    fn update_deadline(&mut self) {
        self.deadline = self.waiting.iter().map(|subscriber| subscriber.due(self.others())).min();
    }

    fn others(&self) -> u32 {
        u32::try_from(self.waiting.len().saturating_sub(1)).unwrap_or(u32::MAX)
    }
}

pub(super) struct BatchSummary {
    is_urgent: bool,
    settled: Vec<NodeName>,
}

impl BatchSummary {
    /// No event of a standing run is routine. A client may be waiting for the run to be idle, and
    /// any event can make it so.
    pub fn of(events: &[Event], is_task_run: bool) -> Self {
        let own = || events.iter().filter(|event| event.is_own());
        let is_routine =
            |event: &Event| is_task_run && ROUTINE_KINDS.contains(&event.kind.as_str());
        let settled = own().filter(|event| event.kind == "node-settled");
        let settled = settled.filter_map(|event| Some(event.node.as_ref()?.node().clone()));
        Self { is_urgent: !own().all(is_routine), settled: settled.collect() }
    }
}
