//! `upkeep status`: shows the state of each service and task (node), from the project's standing
//! run (what the daemon has recorded) and the plan (the loaded config). A wanted node is one that
//! the user has started and not stopped. `Driver` is the daemon's liveness.

use std::collections::BTreeSet;

use clap::Args;
use serde_json::json;
use upkeep_client::{Client, Cursor, Driver, InstanceId, NodeName, NodeStatus, Run, Status};
use upkeep_client_core::commands::differences;
use upkeep_client_core::project::{Checkout, LocatedStatus};
use upkeep_client_core::{LatestRuns, current_runs, forwarder, status_with};
use upkeep_core::{Plan, Port, RunState, State};

use crate::scope::{self, GlobRange, ProfileArg, ProjectScope, Selector};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, render};

#[derive(Debug, Args)]
pub struct StatusArgs {
    /// Show only these services or tasks
    #[arg(value_name = "NAME")]
    names: Vec<Selector>,
    #[command(flatten)]
    profiles: ProfileArg,
    /// Show every project and every unfinished task run
    #[arg(long, conflicts_with_all = ["file", "run", "names", "profile"])]
    all: bool,
}

impl StatusArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        if self.all {
            return show_all_runs(global);
        }
        let scope = ProjectScope::find(global)?;
        let names = scope.select(self.profiles.with(&self.names), GlobRange::All)?;
        let driver = daemon_state(&scope.client);
        let mut status = match &scope.run {
            Some(run) => status_with(run, driver)?,
            None => {
                let cursor = Cursor::new(scope.name.clone(), 0);
                RunState::default().status(cursor, driver, Default::default())
            }
        };
        // An invalid config must not hide what is running.
        let loaded_plan = scope.run.as_ref().filter(|run| run.is_standing()).map(|_| scope.plan());
        if matches!(loaded_plan, Some(Err(_))) && status.nodes.iter().any(|node| node.wanted) {
            output::warning(
                "the config cannot be read, so differences from it are not shown\n\
                 help: `upkeep check` says why",
            );
        }
        let plan = loaded_plan.and_then(|loaded| loaded.ok()?);
        let unlisted = names_without_rows(&names, &status);
        if scope.run.is_none() {
            let plan = scope.required_plan().or_else(|_| {
                let plan = scope.plan_for_listing()?;
                output::warning("the project cannot start yet\nhelp: `upkeep check` says why");
                Ok::<_, CliError>(plan)
            })?;
            status.nodes.extend(never_started(&plan, |_| true));
        } else if !unlisted.is_empty() {
            let is_asked_for = |id: &InstanceId| unlisted.iter().any(|name| name.selects(id));
            status.nodes.extend(plan.iter().flat_map(|plan| never_started(plan, is_asked_for)));
        }
        if let Some((run, plan)) = scope.run.as_ref().zip(plan.as_ref()) {
            mark_differences(&mut status, run, plan);
        }
        if global.run.is_none() {
            merge_latest_task_runs(&names, &scope, &mut status)?;
        }
        if !names.is_empty() {
            // Called only for its error about a name that does not exist.
            scope.split_known(&names_without_rows(&names, &status))?;
            status.nodes.retain(|node| names.iter().any(|name| name.selects(&node.name)));
        }
        let shown = LocatedStatus { status, checkout: scope.checkout() };
        global.print_with(&shown, || render::status::table(&shown))?;
        render::status::note_other_checkouts(&shown.checkout, global);
        for problem in scope.run.iter().flat_map(forwarder::problems) {
            output::warning(&problem);
        }
        Ok(ExitStatus::SUCCESS)
    }
}

fn names_without_rows(names: &[InstanceId], status: &Status) -> Vec<InstanceId> {
    let is_listed = |name: &InstanceId| status.nodes.iter().any(|row| name.selects(&row.name));
    names.iter().filter(|name| !is_listed(name)).cloned().collect()
}

/// Replaces a task's row with its state in a later `upkeep run`, if the user named the task or the
/// project never ran it. Other tasks keep their rows, which show what services are waiting for.
fn merge_latest_task_runs(
    names: &[InstanceId],
    scope: &ProjectScope,
    status: &mut Status,
) -> Result<(), CliError> {
    let has_names = !names.is_empty();
    let was_never_started = |node: &NodeStatus| node.state == State::Pending && !node.wanted;
    if !has_names && !status.nodes.iter().any(was_never_started) {
        return Ok(());
    }
    let latest = LatestRuns::find(&scope.client, &scope.project.key, names)?;
    for task in latest.task_statuses(status.driver)? {
        match status.nodes.iter_mut().find(|node| node.name == task.name) {
            Some(node) if has_names || was_never_started(node) => {
                let standing_row = std::mem::replace(node, task);
                (node.next_run, node.timezone, node.last_run) =
                    (standing_row.next_run, standing_row.timezone, standing_row.last_run);
            }
            None if has_names => status.nodes.push(task),
            _ => {}
        }
    }
    Ok(())
}

/// Records how each node differs from the config, and adds rows for services that are new in it.
fn mark_differences(status: &mut Status, run: &Run, plan: &Plan) {
    let Ok(differences) = differences(run, plan, &std::env::vars_os().collect()) else { return };
    let listed: BTreeSet<NodeName> =
        status.nodes.iter().map(|node| node.name.node().clone()).collect();
    let is_new =
        |id: &InstanceId| differences.contains_key(id.node()) && !listed.contains(id.node());
    status.nodes.extend(never_started(plan, is_new));
    for node in &mut status.nodes {
        node.differs = Some(differences.get(node.name.node()).cloned().unwrap_or_default());
    }
}

fn show_all_runs(global: &GlobalArgs) -> CommandResult {
    let client = scope::client()?;
    let driver = daemon_state(&client);
    let (mut runs, mut unreadable) = (Vec::new(), Vec::new());
    for run in current_runs(&client)? {
        // An unreadable run must not hide the others.
        match status_with(&run, driver) {
            Ok(status) => runs.push(LocatedStatus { status, checkout: Checkout::of_run(&run) }),
            Err(error) => {
                output::error(&error.to_string());
                unreadable.push(run.id().clone());
            }
        }
    }
    let tables = || Vec::from_iter(runs.iter().map(render::status::table)).join("\n\n");
    let has_no_runs = runs.is_empty() && unreadable.is_empty();
    let text = || if has_no_runs { "nothing has been started yet".into() } else { tables() };
    let report = json!({"driver": driver, "runs": runs, "unreadable": unreadable});
    global.print_with(&report, text)?;
    super::fleet::warn_unless_reporting(&client);
    Ok(ExitStatus::success_if(unreadable.is_empty()))
}

fn daemon_state(client: &Client) -> Option<Driver> {
    let daemon = client.daemon().inspect_err(|error| output::warning(&error.to_string()));
    Some(daemon.ok()?.driver)
}

/// Status rows for the config's instances, as if none had ever been started.
fn never_started(plan: &Plan, is_shown: impl Fn(&InstanceId) -> bool) -> Vec<NodeStatus> {
    let mut nodes = Vec::new();
    for node in &plan.nodes {
        for id in InstanceId::all_of(&node.name, node.replicas).filter(&is_shown) {
            let port = match node.port {
                Some(Port::Fixed(first)) => node.policy.port_of(first, &id),
                _ => None,
            };
            nodes.push(upkeep_core::initial_status(id, node.kind, port));
        }
    }
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    nodes
}
