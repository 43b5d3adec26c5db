//! The query for a page of a project's logs, and how a host answers it. The host keeps nothing
//! between pages: each ends with the cursor from which the next one starts.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use upkeep_client_core::{LatestRuns, LogLine, LogStart, Logs, LogsExt, RunExt, now};
use upkeep_core::{InstanceId, RunId, Timestamp};
use upkeep_store::log::Pattern;

use crate::host::{HostContext, all_secrets_of};
use crate::{Error, ErrorExt, Result, executor};

/// A page ends with the line that takes it past this. An operator may hold one for each host.
const PAGE_BYTES: usize = 128 << 10;

/// A search that finds little ends its page after this long.
const PAGE_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogQuery {
    pub project: RunId,
    /// The services and tasks, or none for all.
    pub names: Vec<InstanceId>,
    pub start: Start,
    /// Ends the read at the first later line, so that it does not chase a fast writer for ever.
    pub until: Option<Timestamp>,
    /// A regular expression that each line must match.
    pub grep: Option<String>,
    /// Whether a line with no newline yet is left for a later page.
    pub holds_partial_lines: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Start {
    Beginning,
    /// This many lines before the end of each instance's log.
    Last(usize),
    Since(Timestamp),
    /// The `cursor` of the page before.
    Cursor(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page {
    pub lines: Vec<Line>,
    pub cursor: String,
    /// Whether the page ended before the logs did.
    pub has_more: bool,
    /// How many bytes were rotated away before they could be read.
    pub missed_bytes: u64,
    /// When the logs were opened, by the host's clock.
    pub read_at: Timestamp,
}

/// As `upkeep logs --json` prints a line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Line {
    pub ts: Timestamp,
    pub node: InstanceId,
    pub stream: Stream,
    pub line: String,
    /// Whether no newline followed.
    pub partial: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Line {
    /// About how much memory the line takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.line.len()
    }
}

impl From<LogLine> for Line {
    fn from(line: LogLine) -> Self {
        let is_stdout = line.stream == upkeep_client_core::Stream::Stdout;
        Self {
            ts: line.ts,
            node: line.node,
            stream: if is_stdout { Stream::Stdout } else { Stream::Stderr },
            line: String::from_utf8_lossy(&line.bytes).into(),
            partial: !line.terminated,
        }
    }
}

/// Reads one page on the host. It blocks.
pub(crate) fn read_page(host: &HostContext, query: &LogQuery) -> Result<Page> {
    let pattern = query.grep.as_deref().map(Pattern::new).transpose().map_err(Error::refused)?;
    let (started, read_at) = (Instant::now(), now());
    let mut logs = open(host, query)?;
    logs.hold_partial_lines(query.holds_partial_lines);
    let (mut lines, mut size, mut has_more) = (Vec::new(), 0, false);
    while !has_more && let Some(line) = logs.next().transpose()? {
        let is_last = query.until.is_some_and(|until| line.ts > until);
        if pattern.as_ref().is_none_or(|pattern| pattern.is_match(&line.bytes)) {
            let line = Line::from(line);
            size += line.size();
            lines.push(line);
        }
        if is_last {
            break;
        }
        has_more = size >= PAGE_BYTES || started.elapsed() >= PAGE_TIME;
    }
    mask(&mut lines, &logs)?;
    let (cursor, missed_bytes) = (logs.cursor().to_string(), logs.missed_bytes());
    Ok(Page { lines, cursor, has_more, missed_bytes, read_at })
}

/// The secrets are collected after the lines were read, so they include any that the lines quote.
fn mask(lines: &mut [Line], logs: &Logs) -> Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    for run in logs.run_dirs() {
        let unknown =
            |cause| Error::failed(format!("cannot mask the secrets in its logs: {cause}"));
        let secrets = all_secrets_of(run).map_err(unknown)?;
        for line in lines.iter_mut() {
            line.line = secrets.scrub(&line.line);
        }
    }
    Ok(())
}

/// Opens what `upkeep logs` would in the project's folder, which must be under the host's root.
fn open(host: &HostContext, query: &LogQuery) -> Result<Logs> {
    let start = match &query.start {
        Start::Beginning => LogStart::Beginning,
        Start::Last(count) => LogStart::Last(*count),
        Start::Since(time) => LogStart::Since((*time).into()),
        Start::Cursor(cursor) => LogStart::Cursor(cursor.parse()?),
    };
    let run = executor::project_run(host, &query.project)?;
    let key = run.state()?.project.map(|project| project.key).unwrap_or_default();
    let latest = LatestRuns::find(&host.client, &key, &query.names)?.logs(&query.names, &start)?;
    latest.map_or_else(|| run.logs(&query.names, &start), Ok)
}
