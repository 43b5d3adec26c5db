//! Task runs: making them, following them, changing them and summing them up.

mod attachment;
mod edit;
mod overview;
mod summary;

use std::{
    ffi::OsString,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use upkeep_core::{Driver, Instance, NodeName, Order, Plan, Progress, Request, RunId, RunRequest};
use upkeep_store::journal;

pub use self::{
    attachment::{Attachment, Output, Update},
    edit::MAX_BATCH,
    overview::{Overview, Overviews},
    summary::{Summary, TaskReport},
};
use crate::{Client, Error, Pending, Run, follower::Follower, order};

/// How a task run is to go.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RunOptions {
    /// Its name, which no other run may have. By default one is made up.
    pub id: Option<RunId>,
    /// The most tasks that work at once: 256 by default, and 4,096 at most.
    pub jobs: u32,
    /// Variables for its tasks, which override those of the config.
    pub env: Vec<(OsString, OsString)>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self { id: None, jobs: 256, env: Vec::new() }
    }
}

impl Client {
    /// Starts a run of a config's tasks and gates with what they need; with no names, of all.
    ///
    /// The tasks inherit this process's environment. The run goes on whatever becomes of the caller.
    pub fn run_tasks(
        &self,
        config: impl AsRef<Path>,
        names: &[NodeName],
        options: &RunOptions,
    ) -> Result<Run, Error> {
        let variables = std::env::vars_os().chain(options.env.iter().cloned()).collect();
        let mut plan = upkeep_config::load(config.as_ref(), &variables)?;
        (plan.project, _) = self.find_project(plan.project, config.as_ref())?;
        self.run_plan(plan, names, options)
    }

    /// Starts a run whose one task, `main`, is this program with its arguments, in `dir`.
    pub fn run_command(
        &self,
        dir: impl AsRef<Path>,
        command: impl IntoIterator<Item: Into<String>>,
        options: &RunOptions,
    ) -> Result<Run, Error> {
        let dir = dir.as_ref();
        let project = match upkeep_config::find(dir) {
            Some(file) => self.find_project(upkeep_config::identify(&file)?, &file)?.0,
            None => upkeep_config::folder_project(dir)?,
        };
        let command = command.into_iter().map(Into::into).collect();
        self.run_plan(upkeep_config::ad_hoc_task(project, dir, command)?, &[], options)
    }

    /// As [`Self::run_tasks`], for a config that has been read already.
    #[doc(hidden)]
    pub fn run_plan(
        &self,
        plan: Plan,
        names: &[NodeName],
        options: &RunOptions,
    ) -> Result<Run, Error> {
        let id = match &options.id {
            Some(id) => id.clone(),
            None => self.fresh_id(&plan.project.name)?,
        };
        let (names, environment) = (names.to_vec(), std::env::vars_os().collect());
        let overrides = options.env.iter().cloned().collect();
        let request = RunRequest { plan, names, jobs: options.jobs, environment, overrides };
        let run = Run::new(self, &id);
        run.order(Order::Create(Box::new(request)))?;
        Ok(run)
    }

    /// Has a daemon that answers take charge of every run that needs one. Says whether that took
    /// replacing one that was silent.
    pub fn adopt(&self) -> Result<bool, Error> {
        let was_silent = self.daemon()?.driver == Driver::Silent;
        if was_silent {
            self.stop_daemon()?;
        }
        self.start_daemon()?;
        Ok(was_silent)
    }

    /// The task runs of the project with this key that are going. Those that cannot be read are not.
    #[doc(hidden)]
    pub fn task_runs_of(&self, key: &str) -> Result<Vec<Run>, Error> {
        let is_going = |run: &Run| {
            run.state().is_ok_and(|state| {
                state.progress() == Some(Progress::Running)
                    && state.project.is_some_and(|it| it.key == key)
            })
        };
        Ok(self.runs()?.into_iter().filter(|run| !run.is_standing() && is_going(run)).collect())
    }

    fn fresh_id(&self, project: &RunId) -> Result<RunId, Error> {
        loop {
            let id = project.suffixed(&order::token()?[..6]);
            if !self.home.run(&id).path().exists() {
                return Ok(id);
            }
        }
    }
}

impl Run {
    /// Ends what a task run has running, and stops it for good. One that is done stays so.
    pub fn cancel(&self) -> Result<Pending, Error> {
        if self.is_standing() {
            return Err(Error::refused(format!(
                "{0} is a project's standing run, and not a task run\nhelp: `upkeep down --run {0}` stops it",
                self.id()
            )));
        }
        let (run, token) = (self.id().clone(), order::token()?);
        Pending::send(
            &self.client,
            Some(self),
            &Request::Order { run, token, order: Order::Cancel },
        )
    }

    /// As [`Client::adopt`], and fails if the daemon cannot take charge of this run.
    pub fn adopt(&self) -> Result<bool, Error> {
        let was_silent = self.client.adopt()?;
        self.order(Order::Adopt).map(|_| was_silent)
    }

    /// Waits until the services that ran only for this run, which is over, have stopped. It gives
    /// up once there is no daemon to stop them, or one of `interruptions` is readable.
    #[doc(hidden)]
    pub fn await_return(&self, interruptions: &[BorrowedFd<'_>]) -> Result<(), Error> {
        let mut own = Follower::new(self.dir.clone(), journal::load(&self.dir)?)?;
        let has_borrowed = own.state.task_run.as_ref().is_some_and(|run| !run.loans.is_empty());
        let project = own.state.project.as_ref().filter(|_| has_borrowed);
        let lender = project.map(|it| self.client.run_of(&it.key)).transpose()?.flatten();
        let (Some(lender), Some(daemon)) = (lender, self.client.driver().1) else { return Ok(()) };
        let mut lender = Follower::new(lender.dir.clone(), journal::load(&lender.dir)?)?;
        let handles = [interruptions, &[daemon.as_fd()]].concat();
        loop {
            while lender.next()?.is_some() || own.next()?.is_some() {}
            let is_leaving = |it: &Instance| !it.wanted && it.current.is_some() && !it.is_stuck();
            let is_held = lender.state.borrowers.contains_key(self.id())
                || lender.state.instances().any(|(_, instance)| is_leaving(instance));
            // An edit may have set the run going again.
            if !is_held || own.state.is_active() || !lender.sleep(None, &handles)?.ready.is_empty()
            {
                return Ok(());
            }
            lender.watch_too(&self.dir.journal());
        }
    }

    /// Whether it is a project's standing run, as opposed to a task run.
    pub fn is_standing(&self) -> bool {
        upkeep_store::projects::is_standing(&self.dir)
    }
}
