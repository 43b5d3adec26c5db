//! The single timer of a state machine's driver, which fires at the machine's next deadline.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use tokio::task::{self, AbortHandle};
use tokio::time;

/// Dropping the timer cancels it.
#[derive(Default)]
pub struct Timer(Rc<RefCell<Option<(Instant, AbortHandle)>>>);

impl Timer {
    /// Calls `on_fire` no later than `deadline`. An early call does no harm, so a timer that is set
    /// for sooner is left alone, and a busy state machine does not reset it with each input.
    pub fn set(&self, deadline: Instant, on_fire: impl FnOnce() + 'static) {
        if self.0.borrow().as_ref().is_some_and(|(set_for, _)| *set_for <= deadline) {
            return;
        }
        self.cancel();
        let state = self.0.clone();
        let task = task::spawn_local(async move {
            time::sleep_until(deadline.into()).await;
            state.take();
            on_fire();
        });
        self.0.replace(Some((deadline, task.abort_handle())));
    }

    pub fn cancel(&self) {
        self.0.take().into_iter().for_each(|(_, task)| task.abort());
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancel();
    }
}
