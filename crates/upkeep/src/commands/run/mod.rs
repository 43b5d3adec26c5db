//! `upkeep run`: starts a task run, which is a set of tasks with its own journal and logs. The
//! tasks come from the plan (the loaded config), or are one ad hoc command given after `--`.

mod attached;
mod prompt;
mod terminal;
mod watch;

use std::io;

use clap::Args;
use serde_json::json;
use upkeep_client::{NodeName, RunId, RunOptions, State, Summary, TaskReport};
use upkeep_client_core::tasks::run_plan;
use upkeep_client_core::{ClientExt, RunExt};
use upkeep_core::{InstanceId, MAX_JOBS, Node, Plan, RunState, UnknownNode};
use upkeep_model::TaskSelection;
use upkeep_model::plan::task_run_environment;

use self::attached::{Followed, OutputMode};
use super::options::EnvArgs;
use crate::scope::{
    self, GlobRange, ProfileArg, ProjectEnvArg, ProjectScope, Purpose, Selection, Selector,
};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, render};

#[derive(Debug, Clone, Args)]
#[command(after_help = "\
Exits 0 if every task succeeds. If one task or a command is named and fails, exits with its code, and
otherwise with 1. That task also gets this terminal, and so Ctrl-C. At other times Ctrl-C cancels the
run, as SIGTERM does. If this process ends in any other way, the run continues.

Examples:
  upkeep run test
  upkeep run test -- -k login
  upkeep run --isolated test
  upkeep run --all --jobs 4 --fail-fast
  upkeep run --detach --id nightly -- make release")]
pub struct RunArgs {
    /// The tasks or gates to run; leave out to list them
    #[arg(value_name = "TASK", conflicts_with_all = ["all", "run"])]
    names: Vec<Selector>,
    #[command(flatten)]
    profiles: ProfileArg,
    /// Run every task and gate
    #[arg(long, conflicts_with_all = ["command", "run", "profile"])]
    all: bool,
    /// List the tasks and gates, with their descriptions
    #[arg(short, long, conflicts_with_all = ["names", "profile", "all", "command", "watch"])]
    list: bool,
    /// Cancel the other tasks as soon as one fails
    #[arg(long)]
    fail_fast: bool,
    /// A name for the run [default: a generated name]
    #[arg(long)]
    id: Option<RunId>,
    /// The maximum number of tasks to run at once
    #[arg(short, long, value_name = "N", default_value_t = RunOptions::default().jobs,
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_JOBS)))]
    jobs: u32,
    /// Run in the background and print the run's name, for `upkeep watch`
    #[arg(short, long)]
    detach: bool,
    /// Start separate copies of the needed services, on fresh ports and with scratch data
    #[arg(long)]
    isolated: bool,
    /// Run the tasks even if their cached results still hold
    #[arg(long)]
    force: bool,
    /// Run again whenever a file in the tasks' `inputs` changes
    #[arg(short, long, conflicts_with_all = ["detach", "id"])]
    watch: bool,
    #[command(flatten)]
    overrides: EnvArgs,
    #[command(flatten)]
    project_env: ProjectEnvArg,
    /// The named task's arguments; with no task, a command to run as `main`, without a config
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "run")]
    command: Vec<String>,
}

/// How one run has ended.
struct Outcome {
    status: ExitStatus,
    /// Whether Ctrl-C has ended the task that had the terminal.
    is_interrupted: bool,
}

impl From<ExitStatus> for Outcome {
    fn from(status: ExitStatus) -> Self {
        Self { status, is_interrupted: false }
    }
}

impl RunArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        if !self.watch {
            return self.run_once(global).map(|outcome| outcome.status);
        }
        if self.selection().is_empty() && !self.all {
            return Err(CliError::refused("`--watch` needs the name of a task, or `--all`"));
        }
        let load = || {
            let mut scope = ProjectScope::find_for(Purpose::Up, global)?;
            scope.overrides = self.overrides.env.iter().cloned().collect();
            let plan = scope.required_plan()?;
            watch::watched_files(scope.client.home_dir(), &plan, &self.task_names(&scope)?)
        };
        watch::repeat(load, || self.clone().run_once(global))
    }

    fn selection(&self) -> Selection<'_> {
        self.profiles.with(&self.names)
    }

    fn task_names(&self, scope: &ProjectScope) -> Result<Vec<NodeName>, CliError> {
        let name = |id: InstanceId| match id.replica() {
            None => Ok(id.node().clone()),
            Some(_) => Err(CliError::refused(format!("`{id}` is a replica, and tasks have none"))),
        };
        scope.select(self.selection(), GlobRange::Tasks)?.into_iter().map(name).collect()
    }

    fn run_once(self, global: &GlobalArgs) -> Result<Outcome, CliError> {
        let is_command = self.selection().is_empty() && !self.command.is_empty();
        let purpose = if is_command { Purpose::AdHoc } else { Purpose::Up };
        let mut scope = ProjectScope::find_for(purpose, global)?;
        scope.overrides = self.overrides.env.iter().cloned().collect();
        let (plan, names, arguments) = if is_command {
            let dir = scope::current_dir()?;
            let mut plan = upkeep_config::ad_hoc_task(scope.project.clone(), &dir, self.command)?;
            self.project_env.apply(&scope, &mut plan)?;
            let main = Vec::from_iter(plan.nodes.iter().map(|main| main.name.clone()));
            (plan, main, Vec::new())
        } else {
            (scope.required_plan()?, self.task_names(&scope)?, self.command)
        };
        if names.is_empty() && !self.all {
            list(&plan, global)?;
            return if self.list {
                Ok(ExitStatus::SUCCESS.into())
            } else {
                Err(nothing_named(&plan))
            };
        }
        // The daemon checks this too, but a typo should not start a daemon.
        let is_declared = |name: &NodeName| plan.nodes.iter().any(|node| node.name == *name);
        if let Some(name) = names.iter().find(|name| !is_declared(name)) {
            let known = tasks(&plan).map(|node| node.name.clone().into());
            return Err(UnknownNode::new(&name.clone().into(), known).into());
        }
        let mut options = RunOptions::default();
        // Notes which variables the tasks take from the project's stored environment, because the
        // caller has not set them. If the selection is invalid, the daemon says so.
        let select = if self.isolated { TaskSelection::isolated } else { TaskSelection::of };
        if let Ok(selection) = select(&plan, &names) {
            let (state, files) = scope.stored_state()?;
            let caller = std::env::vars_os().chain(self.overrides.env.iter().cloned()).collect();
            let (_, kept_variables) =
                task_run_environment(&state, &files, &plan, &selection.nodes, &caller);
            render::changes::note_kept_variables(&kept_variables, "`-e NAME=VALUE` overrides");
        }
        (options.id, options.jobs, options.env) = (self.id, self.jobs, self.overrides.env);
        options.isolated = self.isolated;
        options.force = self.force;
        // The values of `env_commands` go first, so that `-e` overrides them.
        let computed = scope.command_variables(&plan)?;
        options.env.splice(..0, computed.iter().map(|(name, value)| (name.into(), value.into())));
        (options.arguments, options.fail_fast) = (arguments, self.fail_fast);
        let terminal = terminal::size_to_relay().filter(|_| !self.detach && !global.json);
        let start = || Ok(run_plan(&scope.client, plan, &names, &options, terminal)?);
        if self.detach {
            let run = start()?;
            return global.succeed(&json!({"run": run.id()}), run.id()).map(Outcome::from);
        }

        let text_mode = if is_command { OutputMode::Command } else { OutputMode::Graph };
        let mode = if global.json { OutputMode::Json } else { text_mode };
        // Keeps the run from being pruned until its summary has been read.
        let mut _prune_lock = None;
        let start =
            || start().inspect(|run: &upkeep_client::Run| _prune_lock = run.lock_against_pruning());
        let (run, Followed { printed, is_interrupted }) =
            attached::follow(scope.client.home_dir(), start, mode)?;
        let mut summary = run.summary()?;
        if terminal.is_some() && !summary.ok {
            omit_relayed_output(&mut summary, &run.state()?);
        }
        let shown = match mode {
            OutputMode::Json => output::json(&summary),
            OutputMode::Graph => render::summary::print(&summary),
            OutputMode::Command => {
                render::summary::print_unexplained_failures(&summary);
                Ok(())
            }
        };
        // A run that succeeded still fails the command if its output could not be written.
        let status = match printed.and(shown).map_err(|error| CliError::from(error).report()) {
            Err(status) if summary.ok => status,
            _ => exit_status(&summary, &names, is_command),
        };
        Ok(Outcome { status, is_interrupted })
    }
}

fn tasks(plan: &Plan) -> impl Iterator<Item = &Node> {
    plan.nodes.iter().filter(|node| node.kind.is_task_or_gate())
}

fn list(plan: &Plan, global: &GlobalArgs) -> io::Result<()> {
    let describe = |Node { name, kind, description, needs, .. }: &Node| json!({"name": name, "kind": kind, "description": description, "needs": needs});
    if global.json {
        output::json(&json!({"nodes": tasks(plan).map(describe).collect::<Vec<_>>()}))
    } else if tasks(plan).next().is_some() {
        output::line(render::summary::task_table(tasks(plan)))
    } else {
        Ok(())
    }
}

fn nothing_named(plan: &Plan) -> CliError {
    CliError::refused(match tasks(plan).next() {
        Some(first) => format!(
            "no task was named\n\
             help: try `upkeep run {}`, `upkeep run --all` or `upkeep run -- COMMAND…`",
            first.name
        ),
        None => {
            "the config has no tasks\nhelp: add [task.NAME], or use `upkeep run -- COMMAND…`".into()
        }
    })
}

/// The last lines of a task that had the terminal are on the screen, and need not be quoted.
fn omit_relayed_output(summary: &mut Summary, state: &RunState) {
    for node in &mut summary.nodes {
        if state.definition(&node.name).is_some_and(|task| task.policy.relayed_terminal.is_some()) {
            node.output.clear();
        }
    }
}

/// Passes on the exit status of a single target that failed by itself. A task's status says nothing
/// if upkeep stopped the task, but a command's is passed on even then.
fn exit_status(summary: &Summary, names: &[NodeName], is_command: bool) -> ExitStatus {
    let is_target = |node: &&TaskReport| matches!(names, [name] if name == node.name.node());
    let failed_by_itself =
        |node: &&TaskReport| node.state == State::Failed && node.reason.is_none();
    let target = summary.nodes.iter().find(is_target);
    let exit =
        target.filter(|node| is_command || failed_by_itself(node)).and_then(|node| node.exit);
    match exit.filter(|exit| !summary.ok && !exit.is_success()) {
        Some(exit) => ExitStatus::from_exit(exit),
        None => ExitStatus::success_if(summary.ok),
    }
}
