//! The way in: one home, its runs and its daemon.

use std::path::{Path, PathBuf};

use upkeep_core::{Request, RunId, StartRequest, nearest};
use upkeep_store::{Home, projects};

use crate::{Error, Pending, Principal, Run};

/// One `UPKEEP_HOME`.
#[derive(Debug, Clone)]
pub struct Client {
    pub(crate) home: Home,
    pub(crate) program: PathBuf,
    /// Whether an installed daemon is started through its service manager.
    pub(crate) asks_manager: bool,
    pub(crate) principal: Principal,
}

impl Client {
    /// The home that the `upkeep` command would use.
    pub fn from_env() -> Result<Self, Error> {
        Ok(Self::at(Home::from_env()?.path()))
    }

    /// The home in this folder, which need not exist yet.
    pub fn at(home: impl AsRef<Path>) -> Self {
        Self {
            home: Home::at(home),
            program: "upkeep".into(),
            asks_manager: true,
            principal: Principal::User,
        }
    }

    /// Starts the daemon from this binary, and not from the `upkeep` on `PATH`.
    #[must_use]
    pub fn with_program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self }
    }

    /// The home's folder.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Every run, by name.
    pub fn runs(&self) -> Result<Vec<Run>, Error> {
        Ok(projects::runs(&self.home)?.iter().map(|id| Run::new(self, id)).collect())
    }

    /// Each project, and the task runs that are going or cannot be read and so may be.
    #[doc(hidden)]
    pub fn current_runs(&self) -> Result<Vec<Run>, Error> {
        let mut runs = self.runs()?;
        runs.retain(|run| run.is_standing() || run.state().map_or(true, |state| state.is_active()));
        Ok(runs)
    }

    /// The run with this name.
    pub fn run(&self, id: &RunId) -> Result<Run, Error> {
        if self.home.run(id).path().is_dir() {
            return Ok(Run::new(self, id));
        }
        let known = self.home.runs()?;
        let help = match nearest(id.as_str(), known.iter().map(RunId::as_str)) {
            Some(close) => format!("did you mean `{close}`?"),
            None => "`upkeep runs` lists the runs".into(),
        };
        Err(Error::refused(format!("there is no run named `{id}`\nhelp: {help}")))
    }

    /// The standing run of the project with this key, if it has ever been started.
    #[doc(hidden)]
    pub fn run_of(&self, key: &str) -> Result<Option<Run>, Error> {
        Ok(projects::find(&self.home, key)?.map(|id| Run::new(self, &id)))
    }

    /// Sends a start that comes with a plan. `run` is the project's run, if it has one.
    #[doc(hidden)]
    pub fn submit(&self, run: Option<&Run>, start: StartRequest) -> Result<Pending, Error> {
        Pending::send(self, run, &Request::Start(Box::new(start)))
    }
}
