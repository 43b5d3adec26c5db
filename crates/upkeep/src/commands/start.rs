//! `upkeep up`, `start` and `restart`: build a start request, submit it, and show its progress. A
//! plan is a loaded config. An ad hoc service is a command given after `--`, which is in no config.

use clap::Args;
use upkeep_client::{InstanceId, Kind};
use upkeep_client_core::commands::{find_stale_tasks, preview, submit};
use upkeep_core::{Environment, Plan, StartMode, StartRequest};
use upkeep_model::CommandError;
use upkeep_model::plan::Request;

use super::options::{PlanArgs, print_dry_run};
use crate::render::{changes, progress, status};
use crate::scope::{
    self, GlobRange, Pm2EnvArg, ProfileArg, ProjectEnvArg, ProjectScope, Purpose, Selector,
};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

#[derive(Debug, Args)]
pub struct UpArgs {
    /// Start only these services or tasks, and what they need
    #[arg(value_name = "NAME")]
    names: Vec<Selector>,
    #[command(flatten)]
    profiles: ProfileArg,
    /// Stay attached, show output, and stop everything on Ctrl-C or SIGTERM; works as PID 1
    #[arg(long, conflicts_with = "dry_run")]
    foreground: bool,
    /// Neither start nor schedule this node; for a fleet's agent
    #[arg(long, value_name = "NAME", hide = true, conflicts_with_all = ["names", "foreground"])]
    leave_out: Vec<upkeep_client::NodeName>,
    #[command(flatten)]
    pm2: Pm2EnvArg,
    #[command(flatten)]
    options: PlanArgs,
}

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  upkeep start worker
  upkeep start docs --port 8000 -- python3 -m http.server 8000
  upkeep start dev --ready 'output=Local:' -- npm run dev")]
pub struct StartArgs {
    /// A service or task in the config, or a name for COMMAND
    #[arg(value_name = "NAME", required_unless_present = "profile")]
    names: Vec<Selector>,
    #[command(flatten)]
    profiles: ProfileArg,
    /// The command's port, or `auto` for a free one; passed in $PORT
    #[arg(long, value_name = "PORT", requires = "command")]
    port: Option<String>,
    /// How to tell that the command is ready: tcp=PORT, http=URL, exec=COMMAND, output=REGEX,
    /// after=2s or notify
    #[arg(long, value_name = "PROBE", requires = "command")]
    ready: Option<String>,
    #[command(flatten)]
    project_env: ProjectEnvArg,
    /// Supervise this command as a service, without a config
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "profile")]
    command: Vec<String>,
    #[command(flatten)]
    options: PlanArgs,
}

#[derive(Debug, Args)]
pub struct RestartArgs {
    /// Services or tasks, or single replicas such as web#2
    #[arg(value_name = "NAME", required_unless_present = "profile")]
    names: Vec<Selector>,
    #[command(flatten)]
    profiles: ProfileArg,
    #[command(flatten)]
    options: PlanArgs,
}

impl UpArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let selection = self.profiles.with(&self.names);
        if self.foreground {
            return super::foreground::run(selection, self.options, self.pm2, global);
        }
        let mut scope = self.options.scope(Purpose::Up, global)?;
        scope.pm2_env = self.pm2.pm2_env;
        let mut plan = scope.required_plan()?;
        upkeep_fleet::executor::leave_out(&mut plan, &self.leave_out.into_iter().collect());
        let names = scope.select_for_up(selection, &mut plan)?;
        if scope.run.is_none() {
            status::note_other_checkouts(&scope.checkout(), global);
        }
        start(&scope, StartMode::Up, Some(plan), names, self.options, global)
    }
}

impl StartArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let purpose = if self.command.is_empty() { Purpose::Start } else { Purpose::AdHoc };
        let scope = self.options.scope(purpose, global)?;
        if self.command.is_empty() {
            let plan = scope.plan()?;
            let names = scope.select(self.profiles.with(&self.names), GlobRange::Services)?;
            // Several names, of which the first is unknown, suggest a command without its `--`.
            if let ([name, _, ..], Some(plan)) = (names.as_slice(), &plan)
                && let Err(unknown) = scope::check_names(&names[..1], &scope.state()?, Some(plan))
            {
                return Err(CliError::refused(format!(
                    "{unknown}\nhelp: a command goes after `--`: `upkeep start {name} -- COMMAND…`"
                )));
            }
            return start(&scope, StartMode::Start, plan, names, self.options, global);
        }
        let name = match self.names.as_slice() {
            [Selector::Name(name)] if name.replica().is_none() => name.node().clone(),
            _ => {
                return Err(CliError::refused(
                    "a command needs exactly one name, without `#`, `:` or `*`",
                ));
            }
        };
        let config = scope.plan().unwrap_or(None);
        if config.is_some_and(|plan| plan.nodes.iter().any(|node| node.name == name)) {
            return Err(CliError::refused(CommandError::Declared(name)));
        }
        let (port, ready) = (self.port.as_deref(), self.ready.as_deref());
        let (project, dir) = (scope.project.clone(), scope::current_dir()?);
        let mut plan =
            upkeep_config::ad_hoc(project, &dir, name.clone(), self.command, port, ready)?;
        self.project_env.apply(&scope, &mut plan)?;
        start(&scope, StartMode::AdHoc, Some(plan), vec![name.into()], self.options, global)
    }
}

impl RestartArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let scope = self.options.scope(Purpose::Start, global)?;
        let plan = scope.plan()?;
        let names = scope.select(self.profiles.with(&self.names), GlobRange::WantedServices)?;
        start(&scope, StartMode::Restart, plan, names, self.options, global)
    }
}

/// The daemon checks the names too, but a typo should not start a daemon or create a run.
pub(super) fn start_request(
    scope: &ProjectScope,
    mode: StartMode,
    mut plan: Option<Plan>,
    names: Vec<InstanceId>,
    is_dry_run: bool,
) -> Result<StartRequest, CliError> {
    if let Some(plan) = &plan {
        scope::certificates::check(plan)?;
    } else {
        scope.required_run()?;
    }
    if !names.is_empty() {
        scope::check_names(&names, &scope.state()?, plan.as_ref())?;
    }
    let run = scope.run.as_ref().map(|run| run.id().clone());
    // The values from the config's `env_commands` scripts are added. A dry run runs no script.
    let (mut environment, update) = (Environment::from_iter(std::env::vars_os()), scope.env_update);
    if let Some(plan) = &plan {
        environment.overlay(&match is_dry_run {
            true => scope.assumed_command_variables(plan)?,
            false => scope.command_variables(plan)?,
        });
    }
    if let Some(plan) = &mut plan {
        let named = Vec::from_iter(names.iter().map(|id| id.node().clone()));
        find_stale_tasks(&scope.client, plan, &named)?;
    }
    Ok(StartRequest { mode, run, plan, names, environment, update })
}

fn start(
    scope: &ProjectScope,
    mode: StartMode,
    plan: Option<Plan>,
    names: Vec<InstanceId>,
    options: PlanArgs,
    global: &GlobalArgs,
) -> CommandResult {
    let servers = plan.iter().flat_map(|plan| &plan.nodes).filter(|node| node.kind == Kind::Mcp);
    let named_mcp_server =
        servers.map(|node| node.name.clone()).find(|name| names.iter().any(|id| id.node() == name));
    let (run, request) =
        (scope.run.as_ref(), start_request(scope, mode, plan, names, options.dry_run)?);
    if options.dry_run {
        let planned = preview(&scope.client, &scope.name, Request::Start(&request))?;
        return print_dry_run(&scope.name, &planned, global);
    }
    let pending = submit(&scope.client, run, request)?;
    changes::announce(pending.planned());
    let report = progress::follow(pending, global.json)?;
    if global.json {
        output::json(&report)?;
    } else if report.nodes.is_empty() {
        match named_mcp_server {
            Some(name) => output::line(format_args!("{name} starts when a client calls it"))?,
            None => output::line(format_args!("{} has no service to start", report.run))?,
        }
    }
    Ok(ExitStatus::success_if(report.ok))
}
