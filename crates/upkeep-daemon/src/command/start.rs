//! The steps of a command that wait for the disk.

use upkeep_core::{Plan, RunId};
use upkeep_model::{Now, plan::Request};
use upkeep_os::process;
use upkeep_store::{FileError, config_paths, journal, projects, prune_policy, spare_inodes};

use super::RequestError;
use crate::{
    daemon::Daemon,
    run::{Draft, RunDriver},
};

impl Daemon {
    /// Stores the `prune` settings that came with a command.
    pub async fn store_prune_policy(&mut self, plan: &Plan) -> Result<(), FileError> {
        let (home, key) = (self.options.home.clone(), plan.project.key.clone());
        if let Some(policy) = plan.prune
            && self.off_loop(move || prune_policy::update(&home, &key, &policy)).await?
        {
            self.pruner.policy_changed();
        }
        Ok(())
    }

    /// Gives a project its standing run, unless that is `known`. Also records where its config is, so that
    /// clients find the run through a link that is repointed later.
    pub async fn store_project(
        &mut self,
        plan: &Plan,
        known: Option<RunId>,
    ) -> Result<RunId, FileError> {
        self.store_prune_policy(plan).await?;
        let (home, project) = (self.options.home.clone(), plan.project.clone());
        let store = move || {
            let run = known.map_or_else(|| projects::claim(&home, &project), Ok)?;
            if let Some(Err(error)) =
                project.file.map(|file| config_paths::record(&home.run(&run), &file))
            {
                tracing::warn!("{error}");
            }
            Ok(run)
        };
        self.off_loop(store).await
    }

    /// As [`Self::driver`], for a run that may have no journal yet.
    pub async fn open(&mut self, run: &RunId) -> Result<(Now, &mut RunDriver), FileError> {
        let (home, dir) = (self.options.home.clone(), self.options.home.run(run));
        if !self.drivers.contains_key(run) && !dir.journal().exists() {
            let create = move || journal::Writer::open(&dir, &process::epoch()).map(drop);
            self.off_loop(move || spare_inodes::retry_if_full(&home, &create)).await?;
        }
        let now = self.now();
        Ok((now, self.driver(now, run)?))
    }

    /// Waits until the side files that the command has put in a run are on disk.
    pub async fn sync_side_files(
        &mut self,
        run: &RunId,
    ) -> Result<(Now, &mut RunDriver), FileError> {
        if let Some(sync) = self.drivers.get(run).and_then(RunDriver::side_file_sync) {
            self.off_loop(sync).await?;
        }
        let now = self.now();
        let driver = self.driver(now, run)?;
        driver.mark_side_files_synced();
        Ok((now, driver))
    }

    /// Plans a command, and stores its side files. The plan holds until the loop's next turn.
    pub async fn plan(&mut self, run: &RunId, request: Request<'_>) -> Result<Draft, RequestError> {
        loop {
            let others = self.drivers.iter().filter(|(other, _)| *other != run);
            let other_ports = others.flat_map(|(_, driver)| driver.ports()).collect();
            let (now, driver) = self.open(run).await?;
            let draft = driver.draft(now, request, other_ports)?;
            let (_, driver) = self.sync_side_files(run).await?;
            if let Some(draft) = driver.confirm(draft, request)? {
                return Ok(draft);
            }
        }
    }
}
