//! Creating task runs: the graphs of tasks that `upkeep run` executes. Such a run leases the
//! services that it needs, which keeps them up in the *standing run*, that of a project's services.

mod edit;
#[allow(missing_docs, reason = "not part of upkeep-client")]
mod follow;
mod overview;
mod summary;

use std::ffi::OsString;
use std::path::Path;

use upkeep_core::{Instance, NodeName, OnceCommand, Plan, RunId, RunRequest, TerminalSize};
use upkeep_model::TaskSelection;
use upkeep_os::handle::{AsHandle, BorrowedHandle};
use upkeep_store::data_folders;

pub use self::edit::MAX_BATCH;
pub use self::follow::{TaskOutput, TaskRunFollower, TaskRunUpdate};
pub use self::overview::{Overview, Overviews};
pub use self::summary::{CrashedService, Summary, TaskReport};
use crate::commands::{find_stale_tasks, once};
use crate::follower::Follower;
use crate::{Client, Result, Run, daemon, project, standing_run};

/// The options for a new task run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RunOptions {
    /// The run's name, which must be unused. By default a name is generated.
    pub id: Option<RunId>,
    /// The most tasks that run at once: 256 by default, and 4,096 at most.
    pub jobs: u32,
    /// Variables for the tasks, which override the config's.
    pub env: Vec<(OsString, OsString)>,
    /// Whether the run starts its own copies of the services that it needs, with scratch data.
    pub isolated: bool,
    /// Whether tasks with `inputs` run even if their cached results still hold.
    pub force: bool,
    /// Arguments for the named task, of which there must be exactly one.
    pub arguments: Vec<String>,
    /// Whether the first task that fails ends the others.
    pub fail_fast: bool,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            id: None,
            jobs: 256,
            env: Vec::new(),
            arguments: Vec::new(),
            fail_fast: false,
            isolated: false,
            force: false,
        }
    }
}

impl Client {
    /// Starts a run of the named tasks and gates of a config, with what they need. With no names,
    /// it runs all of them. The config is merged with the same files as for `upkeep run --file`.
    ///
    /// The tasks inherit this process's environment. The run continues if this process exits.
    pub fn run_tasks(
        &self,
        config: impl AsRef<Path>,
        names: &[NodeName],
        options: &RunOptions,
    ) -> Result<Run> {
        let variables = std::env::vars_os().chain(options.env.iter().cloned()).collect();
        let config = config.as_ref();
        let (project, _) = project::find(self, upkeep_config::identify(config)?, config)?;
        let mut plan = upkeep_config::load_with_overrides(config, &project.overrides, &variables)?;
        project::assign(&mut plan, &project);
        run_plan(self, plan, names, options, None)
    }

    /// Starts a run with one task, `main`, which runs this program with its arguments in `dir`.
    pub fn run_command(
        &self,
        dir: impl AsRef<Path>,
        command: impl IntoIterator<Item: Into<String>>,
        options: &RunOptions,
    ) -> Result<Run> {
        let dir = dir.as_ref();
        let project = match upkeep_config::find(dir) {
            Some(nearest) => {
                let file = upkeep_config::including_config(&nearest)?;
                project::find(self, upkeep_config::identify(&file)?, &file)?.0
            }
            None => upkeep_config::folder_project(dir)?,
        };
        let command = command.into_iter().map(Into::into).collect();
        let plan = upkeep_config::ad_hoc_task(project, dir, command)?;
        let names = Vec::from_iter(plan.nodes.iter().map(|main| main.name.clone()));
        run_plan(self, plan, &names, options, None)
    }
}

/// As [`Client::run_tasks`], for a config that has been read already. `terminal` is the size of the
/// caller's terminal, if the caller will relay it to the one task that it names.
pub fn run_plan(
    client: &Client,
    mut plan: Plan,
    names: &[NodeName],
    options: &RunOptions,
    terminal: Option<TerminalSize>,
) -> Result<Run> {
    // The daemon reports a selection that is invalid.
    let leases = TaskSelection::of(&plan, names).map(|selection| selection.leases);
    if let Some(leases) = leases.ok().filter(|leases| !leases.is_empty() && !options.isolated) {
        let leased = Vec::from_iter(leases.iter().map(|id| id.node().clone()));
        find_stale_tasks(client, &mut plan, &leased)?;
    }
    let id = options.id.clone().map_or_else(|| unused_id(client, &plan.project.name), Ok)?;
    let request = RunRequest {
        plan,
        names: names.to_vec(),
        jobs: options.jobs,
        environment: std::env::vars_os().collect(),
        overrides: options.env.iter().cloned().collect(),
        arguments: options.arguments.clone(),
        terminal,
        fail_fast: options.fail_fast,
        isolated: options.isolated,
        force: options.force,
    };
    let run = Run::new(client, &id);
    run.send_once(OnceCommand::Create(Box::new(request)))?;
    Ok(run)
}

fn unused_id(client: &Client, project: &RunId) -> Result<RunId> {
    loop {
        let id = project.suffixed(&once::random_token()?[..6]);
        if !client.home.run(&id).path().exists() {
            return Ok(id);
        }
    }
}

/// Waits until the services that ran only for this finished run have stopped. Gives up if no daemon
/// is left to stop them, or one of `interruptions` is readable. An isolated run has stopped its own
/// services by then, so this only deletes their data.
pub fn wait_for_leased_services(run: &Run, interruptions: &[BorrowedHandle<'_>]) -> Result<()> {
    let mut task_run = Follower::load(&run.dir)?;
    if let Some(scratch) = task_run.state.scratch_folder(run.client.home(), run.id()) {
        if task_run.state.is_down() {
            // The daemon does the same a moment later, and logs any error.
            let _ = data_folders::delete_scratch(&scratch);
        }
        return Ok(());
    }
    let has_leases = task_run.state.task_run.as_ref().is_some_and(|run| !run.leases.is_empty());
    let project = task_run.state.project.as_ref().filter(|_| has_leases);
    let standing =
        project.map(|project| standing_run(&run.client, &project.key)).transpose()?.flatten();
    let Some(standing) = standing else { return Ok(()) };
    let (_, Some(daemon)) = daemon::probe(&run.client) else { return Ok(()) };
    let mut standing = Follower::load(&standing.dir)?;
    let handles = [interruptions, &[daemon.as_handle()]].concat();
    loop {
        while standing.next()?.is_some() || task_run.next()?.is_some() {}
        let is_stopping = |service: &Instance| {
            !service.wanted && service.current.is_some() && !service.is_stuck()
        };
        let must_wait = standing.state.granted_leases.contains_key(run.id())
            || standing.state.instances().any(|(_, instance)| is_stopping(instance));
        // An edit may have made the run active again.
        let is_reopened = task_run.state.is_active();
        if !must_wait || is_reopened || !standing.sleep(None, &handles)?.ready.is_empty() {
            return Ok(());
        }
        standing.add_watch(&run.dir.journal());
    }
}
