//! The messages and the stop request that a driver has queued for its current child.

use std::cell::Cell;

use tokio::sync::Notify;

use crate::protocol::Message;
use crate::runtime::Queue;

pub struct Outbound {
    pub message: Message,
    /// Whether the child has no other work, and so no reason to leave the message unread.
    pub is_idle: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopMode {
    Graceful,
    Kill,
}

#[derive(Default)]
pub(super) struct ChildInbox {
    pub messages: Queue<Outbound>,
    /// Whether the relay has been told that this child is lost, and so must hear no more from it.
    pub is_lost: Cell<bool>,
    stop_mode: Cell<Option<StopMode>>,
    stop_signal: Notify,
}

impl ChildInbox {
    pub fn stop(&self, mode: StopMode) {
        self.messages.discard();
        self.stop_mode.set(Some(mode));
        self.stop_signal.notify_waiters();
    }

    pub async fn stop_requested(&self) -> StopMode {
        loop {
            match self.stop_mode.get() {
                Some(mode) => return mode,
                None => self.stop_signal.notified().await,
            }
        }
    }
}
