//! Counts the work in progress, so that the gateway can stop once it has been idle for a while.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time;

/// A count of [`BusyGuard`]s. Clones share the count.
#[derive(Clone, Default)]
pub struct Activity(watch::Sender<usize>);

/// Counts as work in progress until it is dropped.
pub struct BusyGuard(watch::Sender<usize>);

impl Activity {
    pub fn busy(&self) -> BusyGuard {
        self.0.send_modify(|count| *count += 1);
        BusyGuard(self.0.clone())
    }

    pub async fn idle_for(&self, duration: Duration) {
        let mut work = self.0.subscribe();
        loop {
            drop(work.wait_for(|count| *count == 0).await);
            if time::timeout(duration, work.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
