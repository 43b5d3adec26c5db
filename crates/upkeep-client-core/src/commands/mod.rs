//! The methods of [`Run`], a handle to one run, that start, stop and signal its nodes. A project's
//! standing run holds its services, and each `upkeep run` creates a separate task run.
//!
//! The daemon answers once it has recorded a command. A [`Pending`] then waits for the result.

pub(crate) mod once;
pub(crate) mod outcome;
mod pending;
mod preview;
pub(crate) mod rollout;
mod stale_tasks;

use upkeep_core::{EnvironmentUpdate, InstanceId, OnceCommand, StartMode, StartRequest};
use upkeep_ipc::daemon::Request;
use upkeep_model::{down, start_environment};
use upkeep_store::side_files::SideFileDir;

pub use self::outcome::{Goal, NodeReport, is_retrying};
pub use self::pending::{Pending, Report, StartProgress, waits_for_rollout};
pub use self::preview::{differences, planned_urls, preview};
pub use self::stale_tasks::find_stale_tasks;
use crate::{Client, Error, ErrorExt, Result, Run, RunExt, daemon, forwarder};

impl Run {
    /// Starts nodes, and the nodes that they need, as last defined. The config is not read.
    ///
    /// A node that has never been ready inherits the environment of its last start. Failing that,
    /// it gets the environment of another node of the run or, after `down`, of this process.
    pub fn start(&self, names: &[InstanceId]) -> Result<Pending> {
        self.start_with_mode(StartMode::Start, names)
    }

    /// Replaces the processes of nodes, with the definitions and environments of [`Self::start`].
    pub fn restart(&self, names: &[InstanceId]) -> Result<Pending> {
        self.start_with_mode(StartMode::Restart, names)
    }

    /// Stops nodes, but not the nodes that need them. Stopping a task also ends its schedule.
    pub fn stop(&self, names: &[InstanceId]) -> Result<Pending> {
        self.state()?.resolve(names)?;
        self.send(&Request::Stop { run: self.id().clone(), names: names.to_vec() })
    }

    /// Stops the current execution of scheduled tasks, and keeps their schedules.
    pub fn stop_this_run(&self, names: &[InstanceId]) -> Result<Pending> {
        self.state()?.resolve(names)?;
        self.send(&Request::StopThisRun { run: self.id().clone(), names: names.to_vec() })
    }

    /// Stops every node, dependents first. Before that it cancels the project's task runs, and
    /// waits for them to end.
    pub fn down(&self) -> Result<Pending> {
        if let Some(project) = self.state()?.project.filter(|_| self.is_standing()) {
            for run in task_runs_of(&self.client, &project.key)? {
                run.cancel()?.finish()?;
            }
        }
        self.send(&Request::Down { run: self.id().clone() })
    }

    /// Stops a task run's processes, and ends the run for good. A run that is done stays done.
    ///
    /// In a project's standing run, it cancels the upgrades that are in progress. Its result does
    /// not wait for those to go back to the old version.
    pub fn cancel(&self) -> Result<Pending> {
        if self.is_standing() && self.state()?.upgrades().next().is_none() {
            let id = self.id();
            let error = Error::refused(format!(
                "{id} is a project's standing run, not a task run, and has no upgrade in progress"
            ));
            return Err(error.with_help(format!("`upkeep down --run {id}` stops it")));
        }
        let (run, token) = (self.id().clone(), once::random_token()?);
        self.send(&Request::Once { run, token, command: OnceCommand::Cancel })
    }

    /// Sends a signal, such as `HUP`, to a node's main processes. Returns the instances signalled.
    pub fn signal(&self, name: &InstanceId, signal: &str) -> Result<Vec<InstanceId>> {
        self.state()?.resolve(std::slice::from_ref(name))?;
        let (run, name, signal) = (self.id().clone(), name.clone(), signal.to_owned());
        let (_, accepted) =
            daemon::send_command(&self.client, &Request::Signal { run, name, signal })?;
        // For a signal, `stopping` lists the instances that were signalled.
        Ok(accepted.stopping)
    }

    fn start_with_mode(&self, mode: StartMode, names: &[InstanceId]) -> Result<Pending> {
        let state = self.state()?;
        state.resolve(names)?;
        let environment = match start_environment::choose(&state, names) {
            Some(file) => SideFileDir::of(&self.dir).get(file)?,
            None => std::env::vars_os().collect(),
        };
        let start = StartRequest {
            mode,
            run: Some(self.id().clone()),
            plan: None,
            names: names.to_vec(),
            environment,
            update: EnvironmentUpdate::Nothing,
        };
        submit(&self.client, Some(self), start)
    }

    fn send(&self, request: &Request) -> Result<Pending> {
        Pending::send(&self.client, Some(self), request)
    }
}

/// Sends a start request. `run` is the project's standing run, if that exists yet.
pub fn submit(client: &Client, run: Option<&Run>, start: StartRequest) -> Result<Pending> {
    let forwards_logs = match (&start.plan, run) {
        (Some(plan), _) => forwarder::is_needed_by(plan),
        (None, run) => run.is_some_and(|run| run.dir.forwarding().exists()),
    };
    let pending = Pending::send(client, run, &Request::Start(Box::new(start)))?;
    if forwards_logs {
        // The nodes are starting in any case. `status` warns if their logs are not forwarded.
        let _ = forwarder::start(client);
    }
    Ok(pending)
}

/// Stops a run for a shutdown. Unlike [`Run::down`], it keeps the record of what should run.
pub fn halt(run: &Run) -> Result<Pending> {
    run.send(&Request::Halt { run: run.id().clone() })
}

/// Whether this is the run of the proxies, which must be stopped after every other run.
pub fn is_proxy_run(run: &Run) -> bool {
    run.is_standing() && run.state().is_ok_and(|state| upkeep_model::proxies::is_proxy_run(&state))
}

/// The task runs to cancel before the project with this key goes down. Unreadable runs are skipped.
pub fn task_runs_of(client: &Client, key: &str) -> Result<Vec<Run>> {
    let task_runs = client.runs()?.into_iter().filter(|run| !run.is_standing());
    let with_state = task_runs.filter_map(|run| run.state().ok().map(|state| (run, state)));
    Ok(down::cancel_first(key, with_state))
}
