//! `upkeep wait`: blocks until a service or task is ready, exits, or prints a matching line. A
//! project's services are in its standing run, and each `upkeep run` creates a task run.

use std::time::{Duration, SystemTime};

use clap::Args;
use serde_json::json;
use upkeep_client::{InstanceId, LogStart, Run, Until, Waited};
use upkeep_client_core::{LatestRuns, RunExt};
use upkeep_core::duration;

use super::logs::{parse_cursor, parse_since};
use crate::scope::{ProjectScope, Selector};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  upkeep wait db
  upkeep wait web --for 'output=Compiled' --timeout 30s
  upkeep wait web --for 'output=Compiled' --since 10s

Exits 0 when the condition is met, 1 if it can no longer be met, and 5 on timeout.")]
pub struct WaitArgs {
    /// A service or task, or one replica such as web#2
    name: Selector,
    /// What to wait for: ready, exit, success or output=REGEX
    #[arg(long = "for", value_name = "CONDITION", default_value = "ready", value_parser = parse_until)]
    until: Until,
    /// Give up after this long, such as 30s; a bare number is seconds
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_or_seconds)]
    timeout: Option<Duration>,
    /// With output=, match lines since a time such as 09:30, or a duration ago such as 10m
    #[arg(long, value_name = "TIME", value_parser = parse_since, conflicts_with = "cursor")]
    since: Option<SystemTime>,
    /// With output=, match lines after a cursor from `logs --json` or `restart --json`
    #[arg(long, value_parser = parse_cursor)]
    cursor: Option<LogStart>,
}

fn parse_until(text: &str) -> Result<Until, String> {
    match (text, text.strip_prefix("output=")) {
        ("ready", _) => Ok(Until::Ready),
        ("exit", _) => Ok(Until::Exit),
        ("success", _) => Ok(Until::Success),
        (_, Some(pattern)) => Ok(Until::Output(pattern.into())),
        _ => Err("choose from ready, exit, success and output=REGEX".into()),
    }
}

impl WaitArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let requested_start = self.cursor.or(self.since.map(LogStart::Since));
        if requested_start.is_some() && !matches!(self.until, Until::Output(_)) {
            return Err(CliError::refused(
                "`--since` and `--cursor` work only with `--for output=REGEX`",
            ));
        }
        let scope = ProjectScope::find(global)?;
        let name = &scope.select_one(&self.name)?;
        let (run, log_start) = run_and_log_start_for(name, requested_start, &scope, global)?;
        let until = match (self.until, log_start) {
            (Until::Output(pattern), Some(start)) => Until::OutputFrom(pattern, start),
            (until, _) => until,
        };
        let is_in_task_run =
            global.run.is_none() && run.as_ref().is_some_and(|run| !run.is_standing());
        let has_been_started = is_in_task_run || scope.run_has(name)?;
        let waited = match run.as_ref().filter(|_| has_been_started) {
            Some(run) => run.wait(name, &until, self.timeout)?,
            None => Waited::Impossible(format!("{name} has not been started")),
        };
        let (code, result, reason) = match waited {
            Waited::Met => (ExitStatus::SUCCESS, "met", None),
            Waited::Impossible(reason) => (ExitStatus::FAILED, "impossible", Some(reason)),
            _ => {
                let waited = duration::format(self.timeout.unwrap_or_default());
                let why = run.as_ref().and_then(|run| not_ready_reason(run, name)).unwrap_or("");
                let reason = format!("timed out waiting for {name} after {waited}{why}");
                (ExitStatus::TIMED_OUT, "elapsed", Some(reason))
            }
        };
        let run = run.as_ref().map_or(&scope.name, Run::id);
        global
            .print_json(&json!({"run": run, "node": name, "result": result, "reason": reason}))?;
        if let Some(reason) = reason {
            output::error(&reason);
        }
        Ok(code)
    }
}

/// The run to wait in, and `requested_start` as it applies to the logs of that run. Without `--run`,
/// a task is looked for in the run where it last ran.
fn run_and_log_start_for(
    name: &InstanceId,
    requested_start: Option<LogStart>,
    scope: &ProjectScope,
    global: &GlobalArgs,
) -> Result<(Option<Run>, Option<LogStart>), CliError> {
    if global.run.is_some() {
        return Ok((scope.run.clone(), requested_start));
    }
    let runs = LatestRuns::find(&scope.client, &scope.project.key, std::slice::from_ref(name))?;
    let located = runs.locate(name, requested_start.as_ref().unwrap_or(&LogStart::Beginning))?;
    Ok(match located {
        Some((run, start_in_run)) => (Some(run), requested_start.and(Some(start_in_run))),
        None => (scope.run.clone(), requested_start),
    })
}

/// Why a running service is not ready, as a suffix for the timeout message.
fn not_ready_reason(run: &Run, name: &InstanceId) -> Option<&'static str> {
    let state = run.state().ok()?;
    state.select(name).filter_map(|id| state.instance(id)).find_map(|instance| {
        let is_silent = instance.is_silent().then_some("; it is not responding");
        let is_replaced = instance.replacement.map(|_| "; it is being replaced");
        is_silent.or(instance.is_crash_looping().then_some("; it keeps crashing")).or(is_replaced)
    })
}
