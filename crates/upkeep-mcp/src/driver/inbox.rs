//! Where children come from.

use std::{cell::Cell, pin::Pin, rc::Rc, time::Duration};

use tokio::sync::Notify;

use super::relay_driver::RelayDriver;
use crate::{
    protocol::{Message, lines::MessageHead},
    relay::ChildExit,
    runtime::Queue,
};

/// One child's whole life. It gives why the child ended, once the next may be started.
pub type ChildFuture = Pin<Box<dyn Future<Output = ChildExit>>>;

/// What fills one seat.
pub trait ChildSource {
    /// Starts a child, and carries messages between it and `link` until it ends. This is not called
    /// again until that is over.
    fn run_child(self: Rc<Self>, link: ChildLink) -> ChildFuture;
}

/// A message for a child.
#[derive(Debug)]
pub struct Outbound {
    /// What to send.
    pub message: Message,
    /// Whether the child has nothing else to do, and so no reason to leave this unread.
    pub is_idle: bool,
}

/// How a child is to be ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopMode {
    /// With time to tidy up.
    Graceful,
    /// At once.
    Kill,
}

/// What a desk has for its child.
#[derive(Debug)]
pub(super) struct ChildInbox {
    pub messages: Queue<Outbound>,
    stop_mode: Cell<Option<StopMode>>,
    stop_signal: Notify,
    is_lost: Cell<bool>,
}

impl ChildInbox {
    pub fn new() -> Self {
        let (stop_mode, stop_signal, is_lost) = Default::default();
        Self { messages: Queue::new(Rc::default()), stop_mode, stop_signal, is_lost }
    }

    pub fn stop(&self, stop_mode: StopMode) {
        self.messages.discard();
        self.stop_mode.set(Some(stop_mode));
        self.stop_signal.notify_waiters();
    }
}

/// A source's end of the line between one child and its desk.
#[derive(Clone)]
pub struct ChildLink {
    pub(super) driver: Rc<RelayDriver>,
    pub(super) inbox: Rc<ChildInbox>,
}

impl ChildLink {
    /// The child exists, and is to be stopped when it has gone unused for `idle_stop`.
    pub fn started(&self, idle_stop: Option<Duration>) {
        self.driver.update(|relay, now| relay.child_started(now, idle_stop));
    }

    /// The child is one that was lost sight of, by this desk or by another.
    pub fn resumed(&self) {
        self.driver.update(|relay, _| relay.child_resumed());
    }

    /// The next message for the child. `None` once it is to get no more.
    pub async fn next(&self) -> Option<Outbound> {
        self.inbox.messages.pop().await
    }

    /// Waits until the desk wants the child ended.
    pub async fn stop_requested(&self) -> StopMode {
        loop {
            match self.inbox.stop_mode.get() {
                Some(stop_mode) => return stop_mode,
                None => self.inbox.stop_signal.notified().await,
            }
        }
    }

    /// The child said something.
    pub fn on_message(&self, message: Message) {
        if !self.inbox.is_lost.get() {
            self.driver.update(|relay, now| relay.on_child_message(now, message));
        }
    }

    /// The child said something that cannot be passed on, for the reason given.
    pub fn on_invalid(&self, head: &MessageHead, why: &str) {
        if !self.inbox.is_lost.get() {
            self.driver.update(|relay, now| relay.on_child_invalid(now, head, why));
        }
    }

    /// Whether the child's only client is behind with its reading, so that the child should wait.
    pub fn is_client_behind(&self) -> bool {
        self.driver.sole_client_backlog().is_some_and(|backlog| backlog.is_full())
    }

    /// Waits until it is not.
    pub async fn wait_for_room(&self) {
        if let Some(backlog) = self.driver.sole_client_backlog() {
            backlog.wait_for_room().await;
        }
    }

    /// The child has ended, and the reason is not known yet. New calls wait for its successor.
    pub fn exiting(&self) {
        self.inbox.messages.discard();
        if !self.inbox.is_lost.get() {
            self.driver.update(|relay, _| relay.child_exiting());
        }
    }

    /// Fails the child's calls now, and not only when nothing is left of it.
    pub fn lost(&self, exit: &ChildExit) {
        self.inbox.messages.discard();
        if !self.inbox.is_lost.replace(true) {
            self.driver.update(|relay, now| relay.child_lost(now, exit));
        }
    }
}
