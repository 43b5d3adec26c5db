//! What is left of a run in a copy of its home.

use super::RunState;

impl RunState {
    /// The processes, upgrades and undelivered alerts are the original's. The definitions and the
    /// history stay, and nothing is wanted.
    pub fn reset_for_copy(&mut self) {
        if self.task_run.as_ref().is_some_and(|run| run.ended.is_none()) {
            self.nodes.values_mut().flat_map(|it| it.instances.values_mut()).for_each(|it| {
                if it.current.take().is_some() {
                    it.mark_wanted();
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
        let tasks = upgrades.flat_map(|it| it.plan.tasks.into_values()).map(|it| it.name);
        let tasks = Vec::from_iter(tasks);
        self.remove(&tasks);
    }
}
