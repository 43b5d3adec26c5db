//! Recording the alarms that were raised outside the daemon.

use upkeep_core::alert::HomeAlarm;
use upkeep_model::Now;
use upkeep_store::pending_alarms;

use crate::daemon::Daemon;

impl Daemon {
    /// Records the alarms that wait in the home, and `unstored`, in each run that they concern.
    pub fn raise_home_alarms(&mut self, now: Now, unstored: Option<HomeAlarm>) {
        let stored = pending_alarms::read_all(&self.options.home).into_iter();
        let stored = stored.filter_map(|it| it.inspect_err(|error| tracing::warn!("{error}")).ok());
        for alarm in stored.chain(unstored) {
            for run in alarm.runs() {
                if self.existing(run).is_ok()
                    && let Err(error) = self.driver(now, run)
                {
                    tracing::error!("cannot take charge of {run}: {error}");
                }
            }
            for driver in self.drivers.values_mut() {
                driver.model().raise_home_alarm(now, &alarm);
                driver.advance(now);
            }
            // Removed last, so that a crash repeats the alarm and does not lose it.
            let removed = pending_alarms::remove(&self.options.home, &alarm);
            removed.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
}
