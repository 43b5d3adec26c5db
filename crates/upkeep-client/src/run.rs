//! Commands for one run.

use upkeep_core::{
    Environment, EnvironmentUpdate, InstanceId, Request, RunId, RunState, StartMode, StartRequest,
};
use upkeep_os::lock::Lock;
use upkeep_store::{RunDir, journal, side_files::SideFileDir};

use crate::{Client, Error, Pending, daemon};

/// One run: a project's services with the tasks that they need, or one graph of tasks.
///
/// A name such as `web` means each replica of that node, and `web#2` one of them.
#[derive(Debug, Clone)]
pub struct Run {
    pub(crate) client: Client,
    pub(crate) dir: RunDir,
}

impl Run {
    pub(crate) fn new(client: &Client, id: &RunId) -> Self {
        Self { client: client.clone(), dir: client.home.run(id) }
    }

    /// Its name.
    pub fn id(&self) -> &RunId {
        self.dir.id()
    }

    /// Starts nodes, and what they need, as they were last defined. The config is not read.
    ///
    /// A node that has never been ready inherits the environment of the last try. With no such try
    /// it gets that of another node of the run or, after `down`, that of this process.
    pub fn start(&self, names: &[InstanceId]) -> Result<Pending, Error> {
        self.start_as(StartMode::Start, names)
    }

    /// Replaces the processes of nodes, with the definitions and environments of [`Self::start`].
    pub fn restart(&self, names: &[InstanceId]) -> Result<Pending, Error> {
        self.start_as(StartMode::Restart, names)
    }

    /// Stops nodes, and leaves those that need them running. It ends a task's schedule too.
    pub fn stop(&self, names: &[InstanceId]) -> Result<Pending, Error> {
        self.state()?.resolve(names)?;
        self.send(&Request::Stop { run: self.id().clone(), names: names.to_vec() })
    }

    /// Stops the present run of scheduled tasks, and keeps their schedules.
    pub fn stop_this_run(&self, names: &[InstanceId]) -> Result<Pending, Error> {
        self.state()?.resolve(names)?;
        self.send(&Request::StopThisRun { run: self.id().clone(), names: names.to_vec() })
    }

    /// Stops everything, in reverse order of needs. The project's task runs are cancelled first,
    /// and this waits for that.
    pub fn down(&self) -> Result<Pending, Error> {
        if let Some(project) = self.state()?.project.filter(|_| self.is_standing()) {
            for run in self.client.task_runs_of(&project.key)? {
                run.cancel()?.finish()?;
            }
        }
        self.send(&Request::Down { run: self.id().clone() })
    }

    /// Stops everything as [`Self::down`] does, and leaves it wanted.
    #[doc(hidden)]
    pub fn halt(&self) -> Result<Pending, Error> {
        self.send(&Request::Halt { run: self.id().clone() })
    }

    /// Sends a signal, such as `HUP`, to a node's main processes, and says whose got it.
    pub fn signal(&self, name: &InstanceId, signal: &str) -> Result<Vec<InstanceId>, Error> {
        self.state()?.resolve(std::slice::from_ref(name))?;
        let (run, name, signal) = (self.id().clone(), name.clone(), signal.to_owned());
        let (_, accepted) = daemon::command(&self.client, &Request::Signal { run, name, signal })?;
        Ok(accepted.stopping)
    }

    /// The fold of its journal.
    #[doc(hidden)]
    pub fn state(&self) -> Result<RunState, Error> {
        Ok(journal::load(&self.dir)?.0)
    }

    /// Keeps the run from being pruned by itself, for as long as the result is kept.
    #[doc(hidden)]
    pub fn hold(&self) -> Option<Lock> {
        hold(&self.dir)
    }

    /// Its folder.
    #[doc(hidden)]
    pub fn dir(&self) -> &RunDir {
        &self.dir
    }

    fn start_as(&self, mode: StartMode, names: &[InstanceId]) -> Result<Pending, Error> {
        let state = self.state()?;
        state.resolve(names)?;
        let (run, environment) = (Some(self.id().clone()), self.last_environment(&state, names)?);
        let start = StartRequest {
            mode,
            run,
            plan: None,
            names: names.to_vec(),
            environment,
            update: EnvironmentUpdate::Nothing,
        };
        self.client.submit(Some(self), start)
    }

    /// Whoever presses a key or calls the API may be far from the shell that the project needs.
    fn last_environment(
        &self,
        state: &RunState,
        names: &[InstanceId],
    ) -> Result<Environment, Error> {
        let named = || names.iter().filter_map(|name| state.nodes.get(name.node()));
        // One that has been ready keeps its own, whatever is sent.
        let mut nodes = named().filter(|it| !it.pinned).chain(named()).chain(state.nodes.values());
        match nodes.find_map(|it| it.environment) {
            Some(file) => Ok(SideFileDir::of(&self.dir).get(file)?),
            None => Ok(std::env::vars_os().collect()),
        }
    }

    fn send(&self, request: &Request) -> Result<Pending, Error> {
        Pending::send(&self.client, Some(self), request)
    }
}

/// As [`Run::hold`]. The lock is on the folder, so that a reader writes nothing.
pub(crate) fn hold(dir: &RunDir) -> Option<Lock> {
    Lock::share_folder(dir.path()).ok()
}
