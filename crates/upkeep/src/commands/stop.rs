//! `stop` and `down`.

use clap::Args;
use serde_json::{Value, json};
use upkeep_client::{InstanceId, Run, RunId, project::Checkout};

use crate::{
    cli::Global,
    failure::{Code, Failure, Outcome},
    output,
    render::{progress, status},
    scope::{self, Scope},
};

#[derive(Debug, Args)]
pub struct Stop {
    /// Nodes, or single replicas such as web#2
    #[arg(value_name = "NAME", required = true)]
    names: Vec<InstanceId>,
}

#[derive(Debug, Args)]
pub struct Down {
    /// Stop every project
    #[arg(long, conflicts_with_all = ["file", "run"])]
    all: bool,
}

impl Stop {
    pub fn run(self, global: &Global) -> Outcome {
        let scope = Scope::find(global)?;
        let (known, never_started) = scope.split_known(&self.names)?;
        for name in never_started.iter().filter(|_| !global.json) {
            output::line(format_args!("{name} has never been started"))?;
        }
        let report = match scope.run.as_ref().filter(|_| !known.is_empty()) {
            Some(run) => json!(progress::follow(run.stop(&known)?, global.json)?),
            None => empty_report(scope.name(), true),
        };
        conclude(&report, global)
    }
}

impl Down {
    pub fn run(self, global: &Global) -> Outcome {
        if !self.all {
            let scope = Scope::find(global)?;
            let cancelled = match scope.run.as_ref().is_none_or(Run::is_standing) {
                true => cancel_task_runs(&scope, global)?,
                false => 0,
            };
            if scope.file.is_none() && cancelled == 0 {
                scope.required_run()?;
            }
            let checkout = Checkout::of(&scope.client, &scope.project);
            let report = down(scope.name(), scope.run.as_ref(), &checkout, global)?;
            if !global.json {
                status::namesakes_up(&checkout).for_each(output::note);
            }
            return conclude(&report, global);
        }
        // The parser sees no conflict with a flag that comes before the command.
        if global.file.is_some() || global.run.is_some() {
            return Err(Failure::refused(
                "`--all` stops every project, and `--file` or `--run` names one\n\
                 help: leave out the one that you do not mean",
            ));
        }
        let mut runs = Vec::new();
        let mut all = scope::client()?.current_runs()?;
        all.sort_by_key(Run::is_standing);
        for run in all {
            // One project that cannot be stopped does not spare the others.
            match down(run.id(), Some(&run), &Checkout::of_run(&run), global) {
                Ok(report) => runs.push(report),
                Err(failure) => {
                    failure.report();
                    runs.push(empty_report(run.id(), false));
                }
            }
        }
        conclude(&json!({"ok": runs.iter().all(is_ok), "runs": runs}), global)
    }
}

/// They go first, since they may be using its services. Says how many there were.
fn cancel_task_runs(scope: &Scope, global: &Global) -> Result<usize, Failure> {
    let runs = scope.client.task_runs_of(&scope.project.key)?;
    for run in &runs {
        if !progress::follow(run.cancel()?, global.json)?.ok {
            return Err(Failure::failed(format!("the task run {} did not stop", run.id())));
        } else if !global.json {
            output::line(format_args!("{} is cancelled", run.id()))?;
        }
    }
    Ok(runs.len())
}

/// A project that is down already starts no daemon.
fn down(
    name: &RunId,
    run: Option<&Run>,
    checkout: &Checkout,
    global: &Global,
) -> Result<Value, Failure> {
    let state = run.map(Run::state).transpose()?.unwrap_or_default();
    let is_up = state.nodes.values().any(|node| node.is_in_use() || node.environment.is_some());
    let mut report = match run.filter(|_| is_up) {
        Some(run) => json!(progress::follow(run.down()?, global.json)?),
        None => empty_report(name, true),
    };
    if let (Value::Object(report), Value::Object(fields)) = (&mut report, json!(checkout)) {
        report.extend(fields);
    }
    if !global.json && is_ok(&report) {
        output::line(format_args!("{name}{} is down", status::folder_suffix(checkout)))?;
    }
    Ok(report)
}

/// The fields of a report, for a command that no daemon has carried out.
fn empty_report(run: &RunId, ok: bool) -> Value {
    json!({"run": run, "ok": ok, "cursor": null, "nodes": [], "alarms": [], "unrecorded": null})
}

fn is_ok(report: &Value) -> bool {
    report["ok"] == true
}

fn conclude(report: &Value, global: &Global) -> Outcome {
    if global.json {
        output::json(report)?;
    }
    Ok(Code::success_if(is_ok(report)))
}
