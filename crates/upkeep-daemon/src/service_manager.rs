//! Being watched by a service manager.

use tokio::time::{Interval, MissedTickBehavior, interval};
use upkeep_os::sd_notify::Notifier;

/// Tells the manager that the daemon is ready when made, and that it is ending when dropped.
pub(crate) struct ManagerNotifier {
    notifier: Notifier,
    /// `None` unless a manager asks for signs of life, so that an idle daemon never wakes.
    heartbeat: Option<Interval>,
}

impl ManagerNotifier {
    pub fn notify_ready() -> Self {
        let notifier = Notifier::from_env();
        notifier.ready();
        let mut beats = notifier.watchdog_interval().map(interval);
        beats.iter_mut().for_each(|it| it.set_missed_tick_behavior(MissedTickBehavior::Delay));
        Self { notifier, heartbeat: beats }
    }

    /// Sends signs of life for ever. It shares the loop's task, so they stop if that hangs.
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
