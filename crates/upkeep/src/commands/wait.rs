//! `upkeep wait`: blocks until a node is ready, exits, or prints a matching line.

use std::time::{Duration, SystemTime};

use clap::Args;
use serde_json::json;
use upkeep_client::{InstanceId, LogStart, Run, Until, Waited};
use upkeep_client_core::{LatestRuns, RunExt};
use upkeep_core::duration;

use super::logs::{parse_cursor, parse_since};
use crate::scope::ProjectScope;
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
    name: InstanceId,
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
        let start = self.cursor.or(self.since.map(LogStart::Since));
        if start.is_some() && !matches!(self.until, Until::Output(_)) {
            return Err(CliError::refused(
                "`--since` and `--cursor` work only with `--for output=REGEX`",
            ));
        }
        let (scope, name) = (ProjectScope::find(global)?, &self.name);
        let (names, mut from) = (std::slice::from_ref(name), start.clone());
        let mut run = scope.run.clone();
        if global.run.is_none() {
            let latest = LatestRuns::find(&scope.client, &scope.project.key, names)?;
            let found = latest.locate(name, start.as_ref().unwrap_or(&LogStart::Beginning))?;
            if let Some((latest, adapted)) = found {
                (run, from) = (Some(latest), start.and(Some(adapted)));
            }
        }
        let until = match (self.until, from) {
            (Until::Output(pattern), Some(from)) => Until::OutputFrom(pattern, from),
            (until, _) => until,
        };
        let is_in_task_run =
            global.run.is_none() && run.as_ref().is_some_and(|run| !run.is_standing());
        let is_known = is_in_task_run || !scope.split_known(names)?.0.is_empty();
        let waited = match run.as_ref().filter(|_| is_known) {
            Some(run) => run.wait(name, &until, self.timeout)?,
            None => Waited::Impossible(format!("{name} has not been started")),
        };
        let (code, result, reason) = match waited {
            Waited::Met => (ExitStatus::Success, "met", None),
            Waited::Impossible(reason) => (ExitStatus::Failed, "impossible", Some(reason)),
            _ => {
                let waited = duration::format(self.timeout.unwrap_or_default());
                let why = run.as_ref().and_then(|run| not_ready_reason(run, name)).unwrap_or("");
                let reason = format!("timed out waiting for {name} after {waited}{why}");
                (ExitStatus::TimedOut, "elapsed", Some(reason))
            }
        };
        let run = run.as_ref().map_or(scope.name(), Run::id);
        global
            .print_json(&json!({"run": run, "node": name, "result": result, "reason": reason}))?;
        if let Some(reason) = reason {
            output::error(&reason);
        }
        Ok(code)
    }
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
