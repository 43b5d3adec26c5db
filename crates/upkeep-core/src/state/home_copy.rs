//! Resets a run's state when its `UPKEEP_HOME` turns out to be a copy of another.

use super::RunState;

impl RunState {
    /// Drops the processes, upgrades and undelivered alerts, which belong to the original home.
    /// Definitions and history stay, and nothing is wanted.
    pub fn reset_for_copy(&mut self) {
        if self.task_run.as_ref().is_some_and(|run| run.ended.is_none()) {
            self.instances_mut().for_each(|instance| {
                if instance.current.take().is_some() {
                    instance.mark_wanted();
                }
            });
            self.cancel();
        }
        self.reboot(false);
        self.abandon_upgrades();
        self.alerts.redefine(self.seq, Vec::new(), None, false);
    }

    fn abandon_upgrades(&mut self) {
        let upgrades = self.releases.values_mut().filter_map(|release| release.upgrade.take());
        let tasks =
            upgrades.flat_map(|upgrade| upgrade.plan.tasks.into_values()).map(|task| task.name);
        let tasks = Vec::from_iter(tasks);
        self.remove(&tasks);
    }
}
