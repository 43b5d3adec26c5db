//! A child's life as the relay sees it: ready, idle, lost, and due to be replaced.

use std::{
    mem,
    time::{Duration, Instant},
};

use upkeep_core::Backoff;

use super::{
    ClientId, Effect, Relay,
    exit::ChildExit,
    handshake::{OPENING_PATIENCE, Opening},
    server_requests::Users,
};
use crate::protocol::{
    Id, Message,
    spec::{self, Revision},
};

/// The bounds of the wait before the successor of a child that ended without being of any use.
const BACKOFF: Backoff = Backoff::millis(100, 5000);

#[derive(Debug)]
pub(super) enum Child {
    Absent,
    /// It has been sent `initialize` or `server/discover`, and nothing else can go until it answers.
    Opening(Box<Opening>),
    /// It is of the old era, if any, and its client has not greeted it.
    Ungreeted,
    /// `welcome` is its answer to `initialize`.
    Old {
        welcome: Message,
        is_confirmed: bool,
    },
    New {
        has_spoken: bool,
    },
    /// It takes no more messages. Its calls wait to be told why.
    Leaving,
}

impl Child {
    pub fn is_there(&self) -> bool {
        !matches!(self, Self::Absent | Self::Leaving)
    }

    pub fn has_spoken(&self) -> bool {
        matches!(self, Self::Old { .. } | Self::New { has_spoken: true })
    }

    pub fn awaits(&self, id: &Id) -> bool {
        matches!(self, Self::Opening(opening) if opening.request.id() == Some(id))
    }

    fn is_ready(&self) -> bool {
        self.is_there() && !matches!(self, Self::Opening(_))
    }
}

/// What is remembered from one child to the next.
#[derive(Debug, Default)]
pub(super) struct Past {
    /// The `initialize` of a client that has the child to itself.
    pub greeting: Option<Message>,
    /// How a child turned down the relay's own `initialize`.
    pub refusal: Option<Message>,
    /// The era for the next child, since the last one turned down the other.
    pub fallback: Option<Revision>,
    pub spawns: u64,
    pub is_started: bool,
    /// Who had given the last child work, in case the next is the same process.
    users: Option<Users>,
    /// How many children in a row have ended unasked, with no call answered.
    pub failures: u32,
    not_before: Option<Instant>,
}

impl Relay {
    /// The child's process exists.
    pub fn child_started(&mut self, now: Instant, idle_stop: Option<Duration>) {
        (self.idle_stop, self.past.is_started) = (idle_stop, true);
        if let Child::Opening(opening) = &mut self.child {
            opening.since = Some(now);
        }
    }

    /// The child's process is not a new one, and may yet ask things for the clients that it had.
    pub fn child_resumed(&mut self) {
        self.users = self.past.users.unwrap_or(Users::Several);
    }

    /// The child has ended, or as good as, and the reason is on its way. New calls wait for the next.
    pub fn child_exiting(&mut self) {
        if self.child.is_ready() {
            self.child = Child::Leaving;
        }
    }

    /// The child will answer nothing more. Its process may not be gone yet.
    pub fn child_lost(&mut self, now: Instant, exit: &ChildExit) {
        let may_be_offended = self.past.is_started && !exit.was_requested;
        self.past.users = self.past.is_started.then_some(self.users).or(self.past.users);
        match mem::replace(&mut self.child, Child::Leaving) {
            // Some old servers exit if the first message is not `initialize`.
            Child::Opening(it) if it.is_probe() && may_be_offended => {
                self.past.fallback = Some(Revision::Stateful);
            }
            Child::Opening(_) => self.fail_waiting(exit, |_| true),
            _ => {}
        }
        self.fail_calls(now, exit);
        if !exit.was_requested {
            let doublings = self.past.failures.checked_sub(1);
            let wait = doublings.map(|doublings| BACKOFF.delay(doublings));
            self.past.not_before = wait.map(|wait| now + wait);
            self.past.failures += 1;
        }
    }

    /// Nothing is left of the child, so the next can start.
    pub fn child_gone(&mut self, now: Instant) {
        self.child = Child::Absent;
        self.advance(now);
    }

    /// When [`Self::tick`] is next of use.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.child {
            Child::Absent => self.past.not_before.filter(|_| !self.waiting.queue.is_empty()),
            Child::Opening(opening) => opening.deadline(),
            Child::Leaving => None,
            _ => self.idle_deadline().into_iter().chain(self.interlude_deadline()).min(),
        }
    }

    pub fn tick(&mut self, now: Instant) {
        self.expire_interludes(now);
        match &self.child {
            Child::Opening(it) if it.deadline().is_some_and(|deadline| deadline <= now) => {
                let (method, seconds) = (it.request.method(), OPENING_PATIENCE.as_secs());
                let why = format!("it ignored `{}` for {seconds}s", method.unwrap_or_default());
                self.effects.push(Effect::Kill);
                self.child_lost(now, &ChildExit::new(why));
            }
            child if child.is_ready() && self.idle_deadline().is_some_and(|it| it <= now) => {
                self.dismiss("it was not in use");
            }
            _ => self.advance(now),
        }
    }

    fn idle_deadline(&self) -> Option<Instant> {
        let is_busy = !self.calls.is_empty() || !self.interludes.is_empty();
        let is_used = is_busy || self.has_audience();
        self.last_use.checked_add(self.idle_stop.filter(|_| !is_used)?)
    }

    /// Ends the child on purpose.
    pub(super) fn dismiss(&mut self, why: &str) {
        if self.child.is_there() {
            self.child = Child::Leaving;
            self.effects.push(Effect::Stop);
            self.fail_calls(self.last_use, &ChildExit::new(why));
        }
    }

    /// Passes on what waits, as far as there is a child for it.
    pub(super) fn advance(&mut self, now: Instant) {
        if matches!(self.child, Child::Absent) {
            if self.waiting.requests().next().is_none() {
                self.waiting.queue.clear();
            } else if self.past.not_before.is_none_or(|time| time <= now) {
                self.spawn();
            }
        }
        if matches!(&self.child, Child::Opening(it) if it.is_probe())
            && self.waiting.requests().any(|(_, it)| it.has_method(spec::INITIALIZE))
        {
            self.dismiss("its client gave up on the new era");
        }
        while self.child.is_ready()
            && let Some((client, message)) = self.waiting.queue.pop_front()
        {
            if self.needs_another_child(&message) {
                self.waiting.queue.push_front((client, message));
                self.dismiss("it was replaced for a client that began anew");
            } else {
                self.forward(now, client, message);
            }
        }
    }

    fn needs_another_child(&self, message: &Message) -> bool {
        match &self.child {
            _ if message.id().is_none() => false,
            Child::Ungreeted => message.revision() == Revision::Stateless,
            // Some servers refuse a second `initialize`.
            Child::Old { .. } => message.has_method(spec::INITIALIZE) && !self.is_shared(),
            _ => {
                message.has_method(spec::INITIALIZE)
                    && (!self.is_shared() || self.past.refusal.is_none())
            }
        }
    }

    pub(super) fn fail_waiting(&mut self, exit: &ChildExit, test: impl Fn(&Message) -> bool) {
        for (client, message) in self.waiting.take_if(|_, message| test(message)) {
            self.fail(client, message.id(), exit);
        }
    }

    pub(super) fn fail(&mut self, client: ClientId, id: Option<&Id>, exit: &ChildExit) {
        if let Some(id) = id {
            self.answer(client, exit.to_error(&self.settings.name, id));
        }
    }
}
