//! `upkeep stop` and `down`: stop some services or tasks, a whole project, or every project. A
//! project has one standing run, with its services, and a task run for each `upkeep run`. A
//! checkout is the project's folder, which tells apart projects of the same name.

use clap::Args;
use serde_json::{Value, json};
use upkeep_client::{Change, ChangeSet, Run, RunId};
use upkeep_client_core::commands::{is_proxy_run, preview, task_runs_of};
use upkeep_client_core::project::Checkout;
use upkeep_client_core::restore::has_unknown_process;
use upkeep_client_core::{RunExt, current_runs};
use upkeep_fleet::host::service::is_agent_run;
use upkeep_model::plan::Request;

use super::fleet::warn_unless_reporting;
use super::options::{DRY_RUN_NOTE, dry_run_report, print_dry_run};
use crate::render::{changes, progress, status};
use crate::scope::{self, GlobRange, ProfileArg, ProjectScope, Selector};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

#[derive(Debug, Args)]
pub struct StopArgs {
    /// Services or tasks, or single replicas such as web#2
    #[arg(value_name = "NAME", required_unless_present = "profile")]
    names: Vec<Selector>,
    #[command(flatten)]
    profiles: ProfileArg,
    /// Stop only the current run of a scheduled task, and keep its schedule
    #[arg(long)]
    this_run: bool,
}

#[derive(Debug, Args)]
pub struct DownArgs {
    /// Stop every project
    #[arg(long, conflicts_with_all = ["file", "run"])]
    all: bool,
    /// Show what would be stopped, without stopping it
    #[arg(long)]
    dry_run: bool,
}

impl StopArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let scope = ProjectScope::find(global)?;
        let names = scope.select(self.profiles.with(&self.names), GlobRange::Started)?;
        let (known, never_started) = scope.split_known(&names)?;
        for name in never_started.iter().filter(|_| !global.json) {
            output::line(format_args!("{name} has never been started"))?;
        }
        let report = match scope.run.as_ref().filter(|_| !known.is_empty()) {
            Some(run) => {
                let stop = if self.this_run { Run::stop_this_run } else { Run::stop };
                let report = progress::follow(stop(run, &known)?, global.json)?;
                for task in &report.planned.schedules_ended {
                    output::note(format_args!(
                        "this also ends the schedule of {task}, until the next `upkeep up`; \
                         `upkeep stop --this-run {task}` would keep it"
                    ));
                }
                json!(report)
            }
            None => empty_report(&scope.name, ExitStatus::SUCCESS),
        };
        print_report(&report, global)
    }
}

impl DownArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        if self.all {
            return self.all_projects(global);
        }
        let scope = ProjectScope::find(global)?;
        let is_project = scope.run.as_ref().is_none_or(Run::is_standing);
        let task_runs =
            if is_project { task_runs_of(&scope.client, &scope.project.key)? } else { Vec::new() };
        if scope.file.is_none() && task_runs.is_empty() {
            // With no config and no run, there is no project to stop, and this says so.
            scope.required_run()?;
        }
        if self.dry_run {
            let mut planned = ChangeSet::default();
            for run in task_runs.iter().chain(&scope.run) {
                planned.changes.extend(preview(run.client(), run.id(), Request::Down)?.changes);
            }
            return print_dry_run(&scope.name, &planned, global);
        }
        let mut changes = cancel_task_runs(&task_runs, global)?;
        let checkout = scope.checkout();
        let mut report = down(&scope.name, scope.run.as_ref(), &checkout, global)?;
        let stopped = serde_json::from_value::<Vec<Change>>(report["changes"].take());
        changes.extend(stopped.unwrap_or_default());
        report["changes"] = json!(changes);
        status::note_other_checkouts(&checkout, global);
        print_report(&report, global)
    }

    fn all_projects(self, global: &GlobalArgs) -> CommandResult {
        // clap does not detect a conflict with a global flag that comes before the subcommand.
        if global.names_project() {
            return Err(CliError::refused(
                "`--all` stops every project, and `--file` or `--run` names one\n\
                 help: leave out the one that you do not mean",
            ));
        }
        let mut reports = Vec::new();
        let client = scope::client()?;
        let mut runs = current_runs(&client)?;
        upkeep_model::down::sort(&mut runs, Run::is_standing);
        // The proxies serve each project until it has stopped, and a fleet's agent reports all that.
        runs.sort_by_cached_key(|run| (is_agent_run(run), is_proxy_run(run)));
        if self.dry_run {
            return preview_all(&runs, global);
        }
        for run in runs {
            let report = down(run.id(), Some(&run), &Checkout::of_run(&run), global);
            // A project that cannot be stopped is reported, and the others are still stopped.
            reports.push(report.unwrap_or_else(|error| {
                error.report();
                empty_report(run.id(), ExitStatus::FAILED)
            }));
        }
        warn_unless_reporting(&client);
        print_report(&json!({"ok": reports.iter().all(is_ok), "runs": reports}), global)
    }
}

fn preview_all(runs: &[Run], global: &GlobalArgs) -> CommandResult {
    let mut reports = Vec::new();
    for run in runs {
        let planned = preview(run.client(), run.id(), Request::Down)?;
        reports.push(dry_run_report(run.id(), &planned));
        if !global.json {
            output::line(format_args!("{}:\n{}", run.id(), changes::dry_run(&planned)))?;
        }
    }
    output::note(DRY_RUN_NOTE);
    print_report(&json!({"ok": true, "dry_run": true, "runs": reports}), global)
}

/// Task runs are cancelled before the project is stopped, because they may be using its services.
fn cancel_task_runs(runs: &[Run], global: &GlobalArgs) -> Result<Vec<Change>, CliError> {
    let mut changes = Vec::new();
    for run in runs {
        let report = progress::follow(run.cancel()?, global.json)?;
        if !report.ok {
            return Err(CliError::failed(format!("the task run {} did not stop", run.id())));
        } else if !global.json {
            output::line(format_args!("{} is cancelled", run.id()))?;
        }
        changes.extend(report.planned.changes);
    }
    Ok(changes)
}

/// Stops one run. No daemon is started for a run that is already down.
fn down(
    name: &RunId,
    run: Option<&Run>,
    checkout: &Checkout,
    global: &GlobalArgs,
) -> Result<Value, CliError> {
    let state = run.map(Run::state).transpose()?.unwrap_or_default();
    // A stopped node keeps its stored environment until `down`, so it still leaves work to do.
    let needs_down =
        state.nodes.values().any(|node| node.is_in_use() || node.environment.is_some())
            || run.is_some_and(has_unknown_process);
    let mut report = match run.filter(|_| needs_down) {
        Some(run) => json!(progress::follow(run.down()?, global.json)?),
        None => empty_report(name, ExitStatus::SUCCESS),
    };
    output::merge_json(&mut report, checkout);
    if !global.json && is_ok(&report) {
        output::line(format_args!("{name}{} is down", status::folder_suffix(checkout)))?;
    }
    Ok(report)
}

/// A report with the usual fields, for a command that never reached the daemon.
fn empty_report(run: &RunId, status: ExitStatus) -> Value {
    let ok = status == ExitStatus::SUCCESS;
    let mut report = json!({"run": run, "ok": ok, "cursor": null, "nodes": [], "alarms": [], "unrecorded": null});
    output::merge_json(&mut report, &ChangeSet::default());
    report
}

fn is_ok(report: &Value) -> bool {
    report["ok"] == true
}

fn print_report(report: &Value, global: &GlobalArgs) -> CommandResult {
    global.print_json(report)?;
    Ok(ExitStatus::success_if(is_ok(report)))
}
