//! Bringing each task run together with the standing run that it borrows from.

use upkeep_core::{
    EnvironmentUpdate, Progress, RunId, RunState, SideFileCache, StartMode, StartRequest,
};
use upkeep_model::{CommandError, Now};
use upkeep_store::{journal, projects, side_files::SideFileDir};

use super::RunDriver;
use crate::{command::RequestError, daemon::Daemon};

impl Daemon {
    /// Advances every run, until none has anything more to ask of another.
    pub fn advance_runs(&mut self, now: Now) {
        loop {
            let standing = self.drivers.values_mut().filter(|it| it.state().task_run.is_none());
            standing.for_each(|driver| driver.advance(now));
            let task_runs = self.drivers.iter().filter(|(_, it)| it.state().task_run.is_some());
            for run in task_runs.map(|(run, _)| run.clone()).collect::<Vec<_>>() {
                // Taken out for the moment, so that its lender can be had beside it.
                let Some(mut borrower) = self.drivers.remove(&run) else { continue };
                self.advance_borrower(now, &mut borrower);
                self.drivers.insert(run, borrower);
            }
            let have_jobs_changed = self.running_jobs.take_changed();
            // A run that is being made has its loans before it has begun.
            let has_taken_back = !self.queue.is_busy() && self.take_back_loans(now);
            if !has_taken_back && !have_jobs_changed {
                break;
            }
        }
        // There may be thousands of finished task runs, and an edit adopts its run anew.
        self.drivers.retain(|run, it| {
            let Some(task_run) = &it.state().task_run else {
                self.pruner.observe_standing_run(run, it.state());
                return true;
            };
            let stays = task_run.ended.is_none() || it.has_work() || self.queue.is_busy();
            if !stays {
                self.pruner.run_changed(run);
            }
            stays
        });
    }

    /// The state of a project's standing run. This adopts nothing.
    pub fn standing_state(&self, key: &str) -> Option<RunState> {
        match self.lender(key) {
            Some(driver) => Some(driver.state().clone()),
            None => {
                let run = projects::find(&self.options.home, key).ok()??;
                journal::load(&self.options.home.run(&run)).ok().map(|(state, _)| state)
            }
        }
    }

    /// The same with its side files, both empty if the project has never been started.
    pub fn standing_with_files(&self, key: &str) -> (RunState, SideFileCache) {
        let state = self.standing_state(key).unwrap_or_default();
        let run = projects::find(&self.options.home, key).ok().flatten();
        let files = run.map(|run| SideFileDir::of(&self.options.home.run(&run)).load(&state));
        (state, files.unwrap_or_default())
    }

    fn advance_borrower(&mut self, now: Now, borrower: &mut RunDriver) {
        let lender =
            borrower.state().project.as_ref().and_then(|project| self.lender(&project.key));
        borrower.model().sync_leases(now, lender.map(RunDriver::as_model));
        borrower.advance(now);
    }

    /// A task run that asks for a loan.
    pub fn next_borrower(&self) -> Option<RunId> {
        let asking =
            self.drivers.iter().find(|(_, it)| !it.as_model().leases_to_request().is_empty());
        asking.map(|(run, _)| run.clone())
    }

    /// Starts what a task run asks for, as it was last defined, and tells the run how that went.
    pub async fn lend_to(&mut self, borrower: &RunId) {
        let answer = self.start_loans(borrower).await;
        let answer = answer.map_err(|(RequestError::Refused(why) | RequestError::Failed(why))| {
            CommandError::Other(why)
        });
        let now = self.now();
        self.drivers
            .entry(borrower.clone())
            .and_modify(|it| it.model().record_lease_result(now, answer));
    }

    async fn start_loans(&mut self, borrower: &RunId) -> Result<(), RequestError> {
        let now = self.now();
        let driver = self.driver(now, borrower)?;
        let key = driver.state().project.as_ref().map(|it| it.key.clone()).unwrap_or_default();
        let (names, environment) = (driver.model().leases_to_request(), driver.inherited()?);
        let run = projects::find(&self.options.home, &key)?;
        let run =
            run.ok_or_else(|| RequestError::Refused("its project has no standing run".into()))?;
        let (mode, update) = (StartMode::Start, EnvironmentUpdate::Named);
        let start = StartRequest { mode, run: Some(run), plan: None, names, environment, update };
        self.start(&start, Some(borrower)).await.map(drop)
    }

    /// Says whether there were any to take back.
    fn take_back_loans(&mut self, now: Now) -> bool {
        let is_going = |run: &RunId| {
            self.drivers.get(run).is_some_and(|it| it.state().progress() == Some(Progress::Running))
        };
        let mut over = Vec::new();
        for (lender, driver) in &self.drivers {
            let borrowers = driver.state().borrowers.keys().filter(|run| !is_going(run));
            over.extend(borrowers.map(|borrower| (lender.clone(), borrower.clone())));
        }
        for (lender, borrower) in &over {
            self.drivers
                .entry(lender.clone())
                .and_modify(|it| it.model().end_leases(now, borrower));
        }
        !over.is_empty()
    }

    /// The driver of a project's standing run, if it has one.
    pub fn lender(&self, key: &str) -> Option<&RunDriver> {
        self.drivers.values().find(|driver| {
            let state = driver.state();
            state.task_run.is_none() && state.project.as_ref().is_some_and(|it| it.key == key)
        })
    }
}
