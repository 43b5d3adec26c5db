//! Queues between the tasks of one thread, measured in bytes.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use tokio::sync::Notify;

/// Above this many bytes, whoever fills a queue should wait.
pub(crate) const HIGH_WATER: usize = 8 << 20;

/// What an item costs beyond its text.
const OVERHEAD: usize = 256;

/// How much some queues hold between them.
#[derive(Debug, Default)]
pub struct Backlog {
    bytes: Cell<usize>,
    shrank: Notify,
}

impl Backlog {
    /// What they hold now.
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Whether whoever fills them should wait.
    pub fn is_full(&self) -> bool {
        self.bytes() > HIGH_WATER
    }

    /// Waits until they are not full.
    pub async fn wait_for_room(&self) {
        while self.is_full() {
            self.shrank.notified().await;
        }
    }

    fn subtract(&self, bytes: usize) {
        let was_full = self.is_full();
        self.bytes.set(self.bytes() - bytes);
        if was_full {
            self.shrank.notify_waiters();
        }
    }
}

/// A queue with one reader.
#[derive(Debug)]
pub struct Queue<T> {
    items: RefCell<VecDeque<(T, usize)>>,
    backlog: Rc<Backlog>,
    is_closed: Cell<bool>,
    reader: RefCell<Option<Waker>>,
}

impl<T> Queue<T> {
    /// An empty one, which counts towards `gauge`.
    pub fn new(backlog: Rc<Backlog>) -> Self {
        let (items, is_closed, reader) = Default::default();
        Self { items, backlog, is_closed, reader }
    }

    /// What it counts towards.
    pub fn backlog(&self) -> &Rc<Backlog> {
        &self.backlog
    }

    /// Adds an item of so many bytes, unless the queue is closed.
    pub fn push(&self, item: T, bytes: usize) {
        if !self.is_closed.get() {
            self.backlog.bytes.set(self.backlog.bytes() + bytes + OVERHEAD);
            self.items.borrow_mut().push_back((item, bytes + OVERHEAD));
            self.wake();
        }
    }

    /// Takes no more. What it holds can still be read.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.wake();
    }

    /// Takes no more, and drops what it holds.
    pub fn discard(&self) {
        self.close();
        while self.try_pop().is_some() {}
    }

    /// The next item, if there is one now.
    pub fn try_pop(&self) -> Option<T> {
        let (item, bytes) = self.items.borrow_mut().pop_front()?;
        self.backlog.subtract(bytes);
        Some(item)
    }

    /// The next item, or `None` once it is closed and empty.
    pub async fn pop(&self) -> Option<T> {
        poll_fn(|context| self.poll_pop(context)).await
    }

    /// As [`Self::pop`].
    pub fn poll_pop(&self, context: &Context<'_>) -> Poll<Option<T>> {
        match self.try_pop() {
            None if !self.is_closed.get() => {
                self.reader.replace(Some(context.waker().clone()));
                Poll::Pending
            }
            item => Poll::Ready(item),
        }
    }

    fn wake(&self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Queue<T> {
    fn drop(&mut self) {
        self.discard();
    }
}
