//! `upkeep fleet logs`: prints, searches or follows a deployed project's output on many hosts. The
//! lines come straight from each host that is online, and NATS stores none.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Stdout, Write};
use std::time::SystemTime;

use clap::Args;
use serde::Serialize;
use upkeep_client::{ErrorKind, InstanceId, RunId};
use upkeep_fleet::operator::{Fleet, Folder, select};
use upkeep_fleet::query::log_reader::{LogReader, LogSink};
use upkeep_fleet::query::logs::{Line, LogQuery, Start};
use upkeep_fleet::{Error, runtime};
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::order::daemon_project;
use upkeep_fleet_model::roster::{Host, Roster};
use upkeep_store::log::Pattern;
use upkeep_text::local_time;
use upkeep_text::style::{DIM, HINT, has_colour, paint};

use super::OnArg;
use super::rollout::project::find_name;
use crate::commands::logs::{DEFAULT_LINES, parse_lines, parse_since};
use crate::help::examples;
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

/// A host may hold the last N lines in memory to find where they start, so N is limited there.
const MAX_LINES_FOUND_BY_HOST: usize = 10_000;

#[derive(Debug, Args)]
#[command(after_help = examples(&["fleet logs api -f", "fleet logs --on role=web --since 10m --grep timeout"]))]
pub struct LogsArgs {
    /// Show only these services or tasks
    #[arg(value_name = "NAME")]
    names: Vec<InstanceId>,
    #[command(flatten)]
    on: OnArg,
    /// Keep showing new lines
    #[arg(short, long)]
    follow: bool,
    /// Show the last N lines of each service or task on each host, or `all` [default: 100]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_lines)]
    lines: Option<usize>,
    /// Show lines since a time such as 09:30 or 2027-01-05T10:00, or a duration ago such as 10m
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<SystemTime>,
    /// Show only lines that match this regular expression
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern)]
    grep: Option<String>,
    /// Show the time of each line
    #[arg(short, long)]
    timestamps: bool,
}

fn parse_pattern(text: &str) -> Result<String, String> {
    Pattern::new(text).map(|_| text.into()).map_err(|error| error.to_string())
}

impl LogsArgs {
    pub fn run(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        runtime::run(self.print(folder, global))
    }

    async fn print(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        let fleet = Fleet::connect(folder).await?;
        let (roster, selector) = (fleet.roster().await?, self.on.selector());
        let mut hosts = select(&roster, &selector)?;
        let project = find_project(&roster, global)?;
        hosts.retain(|host| may_have_project(host, &project));
        if hosts.is_empty() {
            return Err(not_deployed(&project, &roster));
        }
        // A follower asks an unreachable host too, and shows its lines once it is back.
        let (asked, skipped): (Vec<Host<'_>>, Vec<Host<'_>>) =
            hosts.into_iter().partition(|host| host.is_online || self.follow);
        let asked = Vec::from_iter(asked.iter().map(|host| host.name().clone()));
        let (asked_count, (start, last)) = (asked.len(), self.range());
        let mut printer = Printer::new(global.json, self.timestamps);
        let (names, grep, holds_partial_lines) = (self.names, self.grep, self.follow);
        let query = LogQuery { project, names, start, until: None, grep, holds_partial_lines };

        let mut reader = LogReader::new(&fleet, asked, &query);
        reader.read(last, &mut printer).await?;
        if asked_count > 0 && printer.refusals == asked_count {
            return Ok(ExitStatus::REFUSED);
        }
        if self.follow {
            reader.follow(&mut printer).await?;
        }
        if !skipped.is_empty() {
            let names = upkeep_text::list(skipped.iter().map(Host::name));
            output::warning(&format!("unreachable, and so not shown: {names}"));
        }
        Ok(match (printer.has_failed, skipped.is_empty()) {
            (true, _) => ExitStatus::FAILED,
            (false, false) => ExitStatus::TIMED_OUT,
            (false, true) => ExitStatus::SUCCESS,
        })
    }

    /// Where each host starts to read, and how many of the last lines from there are shown, if not
    /// all. The flags mean what they do in `upkeep logs`.
    fn range(&self) -> (Start, Option<usize>) {
        let last = self.lines.filter(|count| *count != usize::MAX);
        match (self.since, self.lines) {
            (Some(time), _) => (Start::Since(time.into()), last),
            _ if self.grep.is_some() => (Start::Beginning, last),
            (None, None) => (Start::Last(DEFAULT_LINES), None),
            (None, Some(count @ ..=MAX_LINES_FOUND_BY_HOST)) => (Start::Last(count), None),
            (None, Some(_)) => (Start::Beginning, last),
        }
    }
}

/// The project that `--run` names, or that of the config, or else the fleet's only project.
fn find_project(roster: &Roster, global: &GlobalArgs) -> Result<RunId, CliError> {
    if let Some(name) = find_name(global)? {
        return Ok(name);
    }
    let help = match Vec::from_iter(deployed_projects(roster)).as_slice() {
        [only] => return Ok((*only).clone()),
        [] => "name one with --file or --run".into(),
        several => format!("name one with --run: the fleet has {}", upkeep_text::list(several)),
    };
    Err(CliError::refused(format!("there is no project in this folder\nhelp: {help}")))
}

fn deployed_projects(roster: &Roster) -> BTreeSet<&RunId> {
    let reports = roster.hosts().filter_map(|host| host.last_report);
    let projects = reports.flat_map(|stored| stored.report.orders.keys());
    projects.filter(|project| **project != daemon_project()).collect()
}

/// A host that has joined and has no report, as just after NATS was wiped, may have any project.
fn may_have_project(host: &Host<'_>, project: &RunId) -> bool {
    let Some(stored) = host.last_report else { return host.has_joined() };
    let has_run = stored.report.runs.iter().any(|status| status.run == *project);
    has_run || stored.report.orders.get(project).is_some_and(|order| order.run.is_some())
}

fn not_deployed(project: &RunId, roster: &Roster) -> CliError {
    let help = match deployed_projects(roster) {
        others if others.iter().all(|other| *other == project) => {
            "`upkeep fleet deploy` deploys it".into()
        }
        others => format!("name another with --run: the fleet has {}", upkeep_text::list(others)),
    };
    CliError::refused(format!("none of the chosen hosts has the project {project}\nhelp: {help}"))
}

struct Printer {
    out: BufWriter<Stdout>,
    is_json: bool,
    has_timestamps: bool,
    has_colour: bool,
    has_failed: bool,
    /// How many hosts have refused the query, as for a name that does not exist.
    refusals: usize,
}

impl Printer {
    fn new(is_json: bool, has_timestamps: bool) -> Self {
        let (out, has_colour) = (BufWriter::new(io::stdout()), has_colour(&io::stdout()));
        Self { out, is_json, has_timestamps, has_colour, has_failed: false, refusals: 0 }
    }
}

impl LogSink for Printer {
    fn line(&mut self, host: &HostName, line: &Line) -> io::Result<()> {
        #[derive(Serialize)]
        struct HostLine<'a> {
            host: &'a HostName,
            #[serde(flatten)]
            line: &'a Line,
        }
        if self.is_json {
            serde_json::to_writer(&mut self.out, &HostLine { host, line })?;
            return writeln!(self.out);
        }
        let time =
            if self.has_timestamps { paint(DIM, local_time(line.ts)) + " " } else { String::new() };
        let label = paint(HINT, format_args!("{host} {} |", line.node));
        // A host's output is not trusted with the operator's terminal, or to start a line.
        let text = line.line.trim_end_matches('\r').replace('\n', " ");
        let text = output::escape_except_colour(format_args!("{time}{label} {text}"));
        if self.has_colour {
            writeln!(self.out, "{text}")
        } else {
            writeln!(self.out, "{}", anstream::adapter::strip_str(&text))
        }
    }

    fn missed(&mut self, host: &HostName, bytes: u64) {
        output::warning(&format!("{host}: {bytes} bytes of output were lost to log rotation"));
    }

    fn failed(&mut self, host: &HostName, error: &Error) {
        self.has_failed = true;
        self.refusals += usize::from(error.kind() == ErrorKind::Refused);
        output::error(&format!("{host}: {error}"));
    }

    /// Fails once a pipe's reader has gone, which ends `--follow` even if no more lines come.
    fn flush(&mut self) -> io::Result<()> {
        if upkeep_os::terminal::is_stdout_broken() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.out.flush()
    }
}
