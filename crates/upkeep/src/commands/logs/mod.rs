//! `upkeep logs`: prints, searches or follows the output of a project's services and tasks (nodes).
//! Each `upkeep run` is a task run with its own logs, so a task's latest log may be in one.

mod grep;

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use clap::{ArgGroup, Args};
use upkeep_client::{CursorError, InstanceId, LogLine, LogStart, Logs, Run};
use upkeep_client_core::{LatestRuns, LogEntry, LogsExt};
use upkeep_core::duration;
use upkeep_os::handle::AsHandle;
use upkeep_os::interrupt::Interrupt;
use upkeep_store::log::Pattern;
use upkeep_text::json_log::FieldFilter;

use self::grep::Grep;
use crate::render::logs::{LogFormat, LogPrinter, note};
use crate::scope::{GlobRange, ProfileArg, ProjectScope, Selector};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs};

pub const DEFAULT_LINES: usize = 100;

/// The memory limit for finding the last N matches.
const MAX_BUFFERED_BYTES: usize = 64 << 20;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("filter").args(["grep", "field"]).multiple(true))]
pub struct LogsArgs {
    /// Show only these services or tasks
    #[arg(value_name = "NAME")]
    names: Vec<Selector>,
    #[command(flatten)]
    profiles: ProfileArg,
    /// Keep showing new lines
    #[arg(short, long)]
    follow: bool,
    /// Show the last N lines of each service or task, or `all`; with --cursor, the next N [default:
    /// 100]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_lines)]
    lines: Option<usize>,
    /// Show lines since a time such as 09:30 or 2027-01-05T10:00, or a duration ago such as 10m
    #[arg(long, value_name = "TIME", value_parser = parse_since, conflicts_with = "cursor")]
    since: Option<SystemTime>,
    /// Show only lines that match this regular expression
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    grep: Option<Pattern>,
    /// Show only JSON lines with such a field, as in user.id=7 or 'level>=warn'; can be repeated
    #[arg(long, value_name = "CONDITION")]
    field: Vec<FieldFilter>,
    /// Show JSON lines readably even if the output is not a terminal
    #[arg(long, conflicts_with_all = ["json", "raw"])]
    pretty: bool,
    /// With --grep or --field, also show N lines before and after each match
    #[arg(short = 'C', long, value_name = "N", requires = "filter", value_parser = clap::value_parser!(u16).range(..=1000))]
    context: Option<u16>,
    /// Print the output exactly as written, stdout to stdout and stderr to stderr
    #[arg(long, conflicts_with_all = ["json", "timestamps"])]
    raw: bool,
    /// Show the time of each line
    #[arg(short, long)]
    timestamps: bool,
    /// Continue from a cursor printed by `logs --json`, or start at the process that `restart
    /// --json` started
    #[arg(long, value_parser = parse_cursor)]
    cursor: Option<LogStart>,
}

pub fn parse_lines(text: &str) -> Result<usize, &'static str> {
    if text == "all" { Ok(usize::MAX) } else { text.parse().or(Err("expected a number, or `all`")) }
}

/// Parses a log cursor or an event cursor.
pub fn parse_cursor(text: &str) -> Result<LogStart, String> {
    match (text.parse(), text.parse()) {
        (Ok(cursor), _) => Ok(LogStart::Cursor(cursor)),
        (_, Ok(cursor)) => Ok(LogStart::ProcessAt(cursor)),
        (_, Err(error @ CursorError::OtherVersion(_))) => Err(error.to_string()),
        _ => {
            Err("this is not a cursor; give the `cursor` that `upkeep logs --json` ends with, or \
                  that of a command such as `upkeep restart --json`"
                .into())
        }
    }
}

pub fn parse_since(text: &str) -> Result<SystemTime, &'static str> {
    let now = jiff::ZonedDateTime::now();
    let parse_ago = || {
        SystemTime::now()
            .checked_sub(duration::parse_or_seconds(text.trim_end_matches("ago")).ok()?)
    };
    let parse_local = || {
        let today = || Some(now.date().to_datetime(text.parse().ok()?));
        let civil = text.parse::<jiff::civil::DateTime>().ok().or_else(today)?;
        civil.to_zoned_datetime(now.time_zone().clone()).ok().map(|time| time.timestamp())
    };
    let parse_time = || text.parse::<jiff::Timestamp>().ok().or_else(parse_local)?.try_into().ok();
    let is_time_of_day = text.contains(':');
    (if is_time_of_day { parse_time() } else { parse_ago().or_else(parse_time) })
        .ok_or("expected a duration such as 10m, or a time such as 09:30 or 2027-01-05T10:00")
}

impl LogsArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let scope = ProjectScope::find(global)?;
        let lines = self.lines.filter(|count| *count != usize::MAX);
        let is_filtered = self.grep.is_some() || !self.field.is_empty();
        let reads_whole_log = self.lines.is_some() || is_filtered || self.raw;
        let start = match (&self.cursor, self.since, lines) {
            (Some(cursor), ..) => cursor.clone(),
            (_, Some(time), _) => LogStart::Since(time),
            (_, _, Some(count)) if !is_filtered => LogStart::Last(count),
            _ if reads_whole_log => LogStart::Beginning,
            _ => LogStart::Last(DEFAULT_LINES),
        };
        // Notes, such as of an exit, would mix with --raw's stderr. --json and filters want none.
        let shows_notes = !global.json && !self.raw && !is_filtered;
        let mut logs = self.open(&scope, global, &start, shows_notes)?;
        if shows_notes {
            logs.include_ends()?;
        }
        let needs_whole_lines = !self.raw || is_filtered;
        logs.hold_partial_lines(self.follow && needs_whole_lines);
        let is_labelled = self.names.len() != 1 || logs.nodes().count() > 1;
        let text = LogFormat::Text { is_labelled, timestamps: self.timestamps };
        let plain = if self.raw { LogFormat::Raw } else { text };
        let format = if global.json { LogFormat::Json } else { plain };
        let mut printer = LogPrinter::new(format, logs.nodes());
        printer.is_pretty |= self.pretty;
        let mut grep = Grep::new(self.grep, self.field, self.context.unwrap_or(0).into());
        // JSON ends with a cursor, so it must catch SIGINT. Otherwise the default action is better,
        // as it also ends a blocked write.
        let interrupt = (self.follow && global.json).then(Interrupt::catch).transpose()?;
        // A pipe becomes ready when its reader has gone, which ends --follow.
        let pipe = upkeep_os::terminal::stdout_pipe();
        let mut stop_handles = Vec::from_iter(pipe.iter().map(AsHandle::as_handle));
        stop_handles.extend(interrupt.iter().map(AsHandle::as_handle));

        match (&start, lines) {
            (LogStart::Cursor(_) | LogStart::ProcessAt(_), Some(count)) if !self.follow => {
                print_available(&mut logs, &mut grep, &mut printer, count)?
            }
            (LogStart::Beginning | LogStart::Since(_), Some(count)) => {
                last_entries(&mut logs, &mut grep, count)?
                    .iter()
                    .try_for_each(|entry| printer.print_entry(entry))?;
            }
            _ => print_available(&mut logs, &mut grep, &mut printer, usize::MAX)?,
        }
        loop {
            printer.flush()?;
            printer.warn_of_missed(logs.missed_bytes());
            if !self.follow || logs.wait_with_handles(None, &stop_handles)? {
                break;
            }
            print_available(&mut logs, &mut grep, &mut printer, usize::MAX)?;
        }
        global.print_json(&serde_json::json!({"cursor": logs.cursor().to_string()}))?;
        Ok(ExitStatus::SUCCESS)
    }

    /// Opens the logs of `--run`, or else of each node's latest run in the project.
    fn open(
        &self,
        scope: &ProjectScope,
        global: &GlobalArgs,
        start: &LogStart,
        shows_notes: bool,
    ) -> Result<Logs, CliError> {
        let names = scope.select(self.profiles.with(&self.names), GlobRange::Started)?;
        let explain = |error: upkeep_client::Error| {
            never_started_error(scope, global, &names).unwrap_or(error.into())
        };
        if global.run.is_none() {
            let latest = LatestRuns::find(&scope.client, &scope.project.key, &names)?;
            if let Some(logs) = latest.logs(&names, start).map_err(explain)? {
                if shows_notes && self.cursor.is_none() {
                    note_task_runs(&latest.tasks);
                }
                return Ok(logs);
            }
        }
        scope.required_run()?.logs(&names, start).map_err(explain)
    }
}

fn note_task_runs(tasks: &BTreeMap<InstanceId, Run>) {
    let mut by_run = BTreeMap::<_, Vec<_>>::new();
    tasks.iter().for_each(|(task, run)| by_run.entry(run.id()).or_default().push(task));
    for (run, tasks) in by_run {
        note(&format!("showing {} from the run {run}", upkeep_text::list(tasks)));
    }
}

/// A clearer error than "no such node" for a node that is in the config but has never been started.
fn never_started_error(
    scope: &ProjectScope,
    global: &GlobalArgs,
    names: &[InstanceId],
) -> Option<CliError> {
    let mut names = names.to_vec();
    if global.run.is_none() {
        let latest = LatestRuns::find(&scope.client, &scope.project.key, &names).ok()?;
        names.retain(|name| !latest.tasks.contains_key(name));
    }
    let (_, never_started) = scope.split_known(&names).ok()?;
    let name = never_started.first()?;
    Some(CliError::refused(format!(
        "{name} has never been started\nhelp: `upkeep start {name}` starts it"
    )))
}

fn print_available(
    logs: &mut Logs,
    grep: &mut Grep,
    printer: &mut LogPrinter,
    max_lines: usize,
) -> Result<(), CliError> {
    let mut shown = 0;
    while shown < max_lines
        && let Some(entry) = logs.next_entry()?
    {
        match entry {
            LogEntry::Line(line) => {
                for line in grep.filter(line) {
                    printer.print(&line)?;
                    shown += 1;
                }
            }
            end => printer.print_entry(&end)?,
        }
    }
    Ok(())
}

/// The last `count` matching lines of each instance, with the process exits among them, in order.
fn last_entries(logs: &mut Logs, grep: &mut Grep, count: usize) -> Result<Vec<LogEntry>, CliError> {
    let (mut kept_lines, mut buffered_bytes) = (BTreeMap::<InstanceId, VecDeque<_>>::new(), 0);
    let mut exits = BTreeMap::<InstanceId, VecDeque<_>>::new();
    let size_of = |line: &LogLine| line.bytes.len() + size_of::<LogLine>();
    for index in 0_usize.. {
        let line = match logs.next_entry()? {
            None => break,
            Some(LogEntry::Line(line)) => line,
            Some(LogEntry::End(end)) => {
                exits.entry(end.node.clone()).or_default().push_back((index, LogEntry::End(end)));
                continue;
            }
        };
        for line in grep.filter(line) {
            buffered_bytes += size_of(&line);
            let lines = kept_lines.entry(line.node.clone()).or_default();
            lines.push_back((index, line));
            if lines.len() > count
                && let Some((_, dropped)) = lines.pop_front()
            {
                buffered_bytes -= size_of(&dropped);
                // Also drop the exits that came before the oldest line that is kept.
                let first = lines.front().map_or(index, |(index, _)| *index);
                exits.entry(dropped.node).and_modify(|exits| {
                    drop(exits.drain(..exits.partition_point(|(at, _)| *at < first)))
                });
            }
        }
        if buffered_bytes > MAX_BUFFERED_BYTES {
            let limit = MAX_BUFFERED_BYTES >> 20;
            return Err(CliError::refused(format!(
                "the requested lines need more than {limit} MiB of memory\nhelp: use `-n all`"
            )));
        }
    }
    let lines =
        kept_lines.into_values().flatten().map(|(index, line)| (index, LogEntry::Line(line)));
    let mut entries: Vec<_> = lines.chain(exits.into_values().flatten()).collect();
    entries.sort_by_key(|(index, _)| *index);
    Ok(entries.into_iter().map(|(_, entry)| entry).collect())
}
