//! The task under the operator's own daemon that drives a project's rollout, so that the rollout
//! outlives the command that began it. The daemon runs the task again if it fails or is killed.

use std::env;

use upkeep_client::{Client, Run, State};
use upkeep_client_core::commands::submit;
use upkeep_client_core::{ClientExt, daemon, standing_run};
use upkeep_core::{
    Backoff, CommandLine, EnvironmentUpdate, Kind, Node, Plan, Policy, RunId, Spec, StartMode,
    StartRequest, Template, UNLIMITED_RETRIES,
};

use crate::operator::Fleet;
use crate::{Error, ErrorExt, Result};

/// The task outlives the command that starts it, so it must not inherit that command's secrets.
const INHERITED_ENV: [&str; 3] = ["HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"];

#[derive(Debug)]
pub(super) enum DriverState {
    Running,
    /// The task has failed, and is waiting for its next attempt in this run.
    Retrying(RunId),
    /// A person has stopped the task.
    Stopped,
}

#[derive(Debug, Clone)]
pub struct DriverTask {
    client: Client,
    plan: Plan,
}

impl DriverTask {
    /// Starts nothing.
    pub fn new(client: Client, fleet: &Fleet, project: &RunId) -> Result<Self> {
        let paths = client.program().to_str().zip(fleet.folder.path().to_str());
        let (program, folder) = paths.ok_or_else(|| {
            Error::refused("the paths of upkeep and of the fleet's folder must be UTF-8")
        })?;
        let words = [program, "fleet", "--fleet", folder, "drive", "--", project.as_str()];
        let spec = Spec::new(CommandLine::Argv(words.map(Template::literal).into()));
        let backoff = Backoff::millis(100, 5000);
        let policy = Policy { retries: UNLIMITED_RETRIES, backoff, ..Policy::default() };
        let name = "driver".parse().expect("the name is valid");
        let node = Node::new(name, Kind::Task, policy, spec);
        let key = format!("upkeep:rollout:{}:{project}", fleet.settings.id);
        let starts_at_boot = true;
        let plan = Plan::built_in(&format!("upkeep-rollout-{project}"), &key, starts_at_boot, node);
        Ok(Self { client, plan })
    }

    /// Fails if there can be no daemon, in which case no rollout should be started.
    pub fn ensure_daemon(&self) -> Result<()> {
        daemon::connect_or_start(&self.client).map(drop)
    }

    /// Starts the task, in place of any earlier process of it. That process may be about to exit,
    /// having seen the end of an earlier rollout.
    pub fn start(&self) -> Result<()> {
        let inherited = INHERITED_ENV.iter().filter_map(|name| Some((name, env::var_os(name)?)));
        let request = StartRequest {
            mode: StartMode::Restart,
            run: None,
            names: self.plan.nodes.iter().map(|node| node.name.clone().into()).collect(),
            plan: Some(self.plan.clone()),
            environment: inherited.collect(),
            update: EnvironmentUpdate::All,
        };
        submit(&self.client, self.run()?.as_ref(), request).map(drop)
    }

    /// For a rollout that is unfinished: starts the task again if it has ended, as it has when its
    /// exit status was lost. A task that a person has stopped stays stopped.
    pub(super) fn keep_running(&self) -> Result<DriverState> {
        let status = self.run()?.map(|run| run.status()).transpose()?;
        let state = status.and_then(|status| Some((status.nodes.first()?.state, status.run)));
        match state {
            Some((State::Running, _)) => Ok(DriverState::Running),
            Some((State::Pending, run)) => Ok(DriverState::Retrying(run)),
            Some((State::Done | State::Failed, _)) => self.start().map(|()| DriverState::Running),
            _ => Ok(DriverState::Stopped),
        }
    }

    fn run(&self) -> Result<Option<Run>> {
        standing_run(&self.client, &self.plan.project.key)
    }
}
