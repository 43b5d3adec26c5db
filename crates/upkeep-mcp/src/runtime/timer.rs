//! The one timer of a state machine, which goes off at its next deadline.

use std::{cell::RefCell, rc::Rc, time::Instant};

use tokio::{
    task::{self, AbortHandle},
    time,
};

/// Dropping it calls off what it was set for.
#[derive(Default)]
pub struct Timer(Rc<RefCell<Option<(Instant, AbortHandle)>>>);

impl Timer {
    /// Has `ring` called by `deadline`. A call that comes too early does no harm, so a timer that is
    /// set for sooner stays as it is, and a busy machine does not reset it with each input.
    pub fn set(&self, deadline: Instant, ring: impl FnOnce() + 'static) {
        if self.0.borrow().as_ref().is_some_and(|(set_for, _)| *set_for <= deadline) {
            return;
        }
        self.cancel();
        let setting = self.0.clone();
        let task = task::spawn_local(async move {
            time::sleep_until(deadline.into()).await;
            setting.take();
            ring();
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
