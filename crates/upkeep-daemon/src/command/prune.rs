//! The loop's part in pruning: a last check of each thing, and the rename that takes it out of use.

use upkeep_core::{NodeName, RunId, Timestamp};
use upkeep_model::Now;
use upkeep_store::{FileError, journal, projects};

use crate::{
    daemon::Daemon,
    prune::{Expired, catalog::has_client},
};

impl Daemon {
    /// Says whether all of them went.
    pub fn release_expired(&mut self, now: Now, batch: Vec<Expired>) -> bool {
        // They were chosen by a policy that may no longer hold. A pass is due, and chooses again.
        if self.pruner.has_policy_changed() {
            return false;
        }
        let mut have_all_gone = true;
        for expired in batch {
            let (run, result) = match &expired {
                Expired::Run { run, journal_end } => (run, self.release_run(run, *journal_end)),
                Expired::Service { run, name, stopped_at } => {
                    (run, self.release_service(now, run, name, *stopped_at))
                }
            };
            let result = result.inspect_err(|error| tracing::error!("cannot prune {run}: {error}"));
            if !result.unwrap_or(false) {
                self.pruner.mark_stale(run);
                have_all_gone = false;
            }
        }
        have_all_gone
    }

    fn release_run(&mut self, run: &RunId, journal_end: u64) -> Result<bool, FileError> {
        let dir = self.options.home.run(run);
        let can_go = self.drivers.get(run).is_none_or(|driver| driver.can_go())
            && journal::end(&dir)? == journal_end
            && !has_client(&dir);
        if can_go {
            projects::release(&self.options.home, run)?;
            self.drivers.remove(run);
        }
        Ok(can_go)
    }

    fn release_service(
        &mut self,
        now: Now,
        run: &RunId,
        name: &NodeName,
        stopped_at: Timestamp,
    ) -> Result<bool, FileError> {
        if self.existing(run).is_err() {
            return Ok(true);
        }
        let driver = self.driver(now, run)?;
        if driver.state().stopped_services.get(name).is_some_and(|it| it.at == stopped_at) {
            driver.prune(now, vec![name.clone().into()])?;
        }
        let has_gone = !driver.state().stopped_services.contains_key(name);
        if has_gone {
            self.pruner.run_changed(run);
        }
        Ok(has_gone)
    }
}
