//! A time limit on making no progress, which costs nothing while there is progress.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{self, Sleep};

pub struct StallTimer {
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl StallTimer {
    pub fn new(limit: Duration) -> Self {
        Self { limit, timer: None }
    }

    /// Passes `poll` on, or fails once every poll has been pending for the limit.
    pub fn check<T>(&mut self, cx: &mut Context<'_>, poll: Poll<T>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            self.timer = None;
            return poll.map(Ok);
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(time::sleep(self.limit)));
        ready!(timer.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}
