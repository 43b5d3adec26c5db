//! Reports the daemon's readiness and liveness to a service manager, by the `sd_notify` protocol.

use tokio::time::{Interval, MissedTickBehavior, interval};
use upkeep_os::sd_notify::Notifier;

/// Tells the manager that the daemon is ready when created, and that it is stopping when dropped.
pub(crate) struct ManagerNotifier {
    notifier: Notifier,
    /// `None` unless the manager has a watchdog, so that an idle daemon never wakes.
    heartbeat: Option<Interval>,
}

impl ManagerNotifier {
    pub fn notify_ready() -> Self {
        let notifier = Notifier::from_env();
        notifier.ready();
        let mut beats = notifier.watchdog_interval().map(interval);
        beats
            .iter_mut()
            .for_each(|interval| interval.set_missed_tick_behavior(MissedTickBehavior::Delay));
        Self { notifier, heartbeat: beats }
    }

    /// Never returns. Poll it in the same task as the event loop, so that it stops if the loop
    /// hangs.
    pub async fn send_heartbeats(&mut self) {
        let Some(beats) = &mut self.heartbeat else { return std::future::pending().await };
        loop {
            beats.tick().await;
            self.notifier.ping_watchdog();
        }
    }
}

impl Drop for ManagerNotifier {
    fn drop(&mut self) {
        self.notifier.stopping();
    }
}
