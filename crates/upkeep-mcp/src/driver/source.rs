//! Where children come from.

use std::{cell::Cell, pin::Pin, rc::Rc, time::Duration};

use tokio::sync::Notify;

use super::desk::Desk;
use crate::{
    protocol::{Message, lines::Outline},
    relay::Loss,
    runtime::Queue,
};

/// One child's whole life. It gives why the child ended, once the next may be started.
pub type Life = Pin<Box<dyn Future<Output = Loss>>>;

/// What fills one seat.
pub trait Source {
    /// Starts a child, and carries messages between it and `link` until it ends. This is not called
    /// again until that is over.
    fn host(self: Rc<Self>, link: Link) -> Life;
}

/// A message for a child.
#[derive(Debug)]
pub struct Parcel {
    /// What to send.
    pub message: Message,
    /// Whether the child has nothing else to do, and so no reason to leave this unread.
    pub is_idle: bool,
}

/// How a child is to be ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    /// With time to tidy up.
    Stop,
    /// At once.
    Kill,
}

/// What a desk has for its child.
#[derive(Debug)]
pub(super) struct Tray {
    pub parcels: Queue<Parcel>,
    wish: Cell<Option<Wish>>,
    wished: Notify,
    is_lost: Cell<bool>,
}

impl Tray {
    pub fn new() -> Self {
        let (wish, wished, is_lost) = Default::default();
        Self { parcels: Queue::new(Rc::default()), wish, wished, is_lost }
    }

    pub fn wish(&self, wish: Wish) {
        self.parcels.discard();
        self.wish.set(Some(wish));
        self.wished.notify_waiters();
    }
}

/// A source's end of the line between one child and its desk.
#[derive(Clone)]
pub struct Link {
    pub(super) desk: Rc<Desk>,
    pub(super) tray: Rc<Tray>,
}

impl Link {
    /// The child exists, and is to be stopped when it has gone unused for `idle_stop`.
    pub fn started(&self, idle_stop: Option<Duration>) {
        self.desk.act(|relay, now| relay.child_started(now, idle_stop));
    }

    /// The child is one that was lost sight of, by this desk or by another.
    pub fn resumed(&self) {
        self.desk.act(|relay, _| relay.child_resumed());
    }

    /// The next message for the child. `None` once it is to get no more.
    pub async fn next(&self) -> Option<Parcel> {
        self.tray.parcels.pop().await
    }

    /// Waits until the desk wants the child ended.
    pub async fn wish(&self) -> Wish {
        loop {
            match self.tray.wish.get() {
                Some(wish) => return wish,
                None => self.tray.wished.notified().await,
            }
        }
    }

    /// The child said something.
    pub fn hear(&self, message: Message) {
        if !self.tray.is_lost.get() {
            self.desk.act(|relay, now| relay.child_said(now, message));
        }
    }

    /// The child said something that cannot be passed on, for the reason given.
    pub fn mishear(&self, outline: &Outline, why: &str) {
        if !self.tray.is_lost.get() {
            self.desk.act(|relay, now| relay.child_garbled(now, outline, why));
        }
    }

    /// Whether the child's only client is behind with its reading, so that the child should wait.
    pub fn is_held_up(&self) -> bool {
        self.desk.pace().is_some_and(|gauge| gauge.is_full())
    }

    /// Waits until it is not.
    pub async fn room(&self) {
        if let Some(gauge) = self.desk.pace() {
            gauge.room().await;
        }
    }

    /// The child has ended, and the reason is not known yet. New calls wait for its successor.
    pub fn faded(&self) {
        self.tray.parcels.discard();
        if !self.tray.is_lost.get() {
            self.desk.act(|relay, _| relay.child_faded());
        }
    }

    /// Fails the child's calls now, and not only when nothing is left of it.
    pub fn lost(&self, loss: &Loss) {
        self.tray.parcels.discard();
        if !self.tray.is_lost.replace(true) {
            self.desk.act(|relay, now| relay.child_lost(now, loss));
        }
    }
}
