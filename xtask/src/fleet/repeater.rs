//! Repeats some work on a thread, for as long as the lane runs.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, ensure};

/// Leaves a small machine room for the fleet itself.
const PAUSE: Duration = Duration::from_millis(500);

/// `T` is what the work has found so far. Dropping this ends the thread.
pub struct Repeater<T> {
    findings: Arc<Mutex<T>>,
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Default + Send + 'static> Repeater<T> {
    /// `record` adds each result of `observe` to the findings.
    pub fn start<U: 'static>(
        mut observe: impl FnMut() -> U + Send + 'static,
        record: fn(&mut T, U),
    ) -> Self {
        let (findings, (stop, stopped)) = (Arc::<Mutex<T>>::default(), mpsc::channel());
        let shared = Arc::clone(&findings);
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let observation = observe();
                record(&mut shared.lock().unwrap_or_else(PoisonError::into_inner), observation);
            }
        });
        Self { findings, stop, thread: Some(thread) }
    }

    /// Fails if the thread has panicked, since the findings would then be incomplete.
    pub fn findings(&self) -> Result<MutexGuard<'_, T>> {
        ensure!(self.thread.as_ref().is_some_and(|it| !it.is_finished()), "an audit has panicked");
        Ok(self.findings.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T> Drop for Repeater<T> {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        self.thread.take().map(JoinHandle::join);
    }
}
