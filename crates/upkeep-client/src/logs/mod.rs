//! The output of several instances as one series of lines, in order of time.

mod cursor;
mod ends;
mod latest_runs;
mod patience;
mod project;
mod run_logs;
mod source;
mod start;

use std::{collections::BTreeSet, os::fd::BorrowedFd, path::Path, time::Duration};

use serde::{Serialize, Serializer, ser::SerializeStruct};
use upkeep_core::{InstanceId, RunState, Timestamp};
use upkeep_os::{lock::Lock, watch::Watcher};
use upkeep_store::log::{self, Unfinished};

pub(crate) use self::source::Source;
pub use self::{cursor::LogCursor, ends::ProcessEnd, latest_runs::LatestRuns, start::LogStart};
use self::{
    project::NewRuns,
    run_logs::{RunLogs, instances_on_disk},
};
use crate::{Error, Run};

/// How many runs a follower reads before it lets go of those that are over.
const MAX_FOLLOWED_RUNS: usize = 32;

/// One of a process's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// A line of output, or a piece of one that is longer than 64 KiB or was not finished.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogLine {
    /// Who wrote it.
    pub node: InstanceId,
    /// When its last byte was logged.
    pub ts: Timestamp,
    /// Where it was written.
    pub stream: Stream,
    /// What was written, without the newline.
    pub bytes: Vec<u8>,
    /// Whether a newline followed.
    pub terminated: bool,
}

impl LogLine {
    pub(crate) fn new(node: InstanceId, line: log::Line) -> Self {
        let stream = if line.stream == log::Stream::Out { Stream::Stdout } else { Stream::Stderr };
        Self { node, ts: line.time.into(), stream, bytes: line.bytes, terminated: line.terminated }
    }
}

/// As `logs --json` prints it.
impl Serialize for LogLine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut record = serializer.serialize_struct("LogLine", 5)?;
        record.serialize_field("ts", &self.ts)?;
        record.serialize_field("node", &self.node)?;
        record.serialize_field("stream", &self.stream)?;
        record.serialize_field("line", &String::from_utf8_lossy(&self.bytes))?;
        record.serialize_field("partial", &!self.terminated)?;
        record.end()
    }
}

/// A line, or the end of a process between two lines.
#[derive(Debug, Clone, PartialEq)]
pub enum LogEntry {
    /// A line.
    Line(LogLine),
    /// An end, after [`Logs::include_ends`].
    End(Box<ProcessEnd>),
}

/// Lines of output, oldest first. It ends where the logs did when it was opened, or when
/// [`Logs::wait`] last returned.
pub struct Logs {
    names: Vec<InstanceId>,
    /// Whether its cursor leaves out nodes that may have printed something.
    is_partial: bool,
    runs: Vec<RunLogs>,
    /// Set if the project's later runs are followed too.
    new_runs: Option<NewRuns>,
    /// Whether the rest of a line that has no end yet is waited for, if the caller has said.
    awaits_ends: Option<bool>,
    includes_ends: bool,
    /// The bytes that were missed in runs that are no longer read.
    missed: u64,
    watcher: Option<Watcher>,
    /// They keep the nodes that were asked for by name from being pruned by themselves.
    _holds: Vec<Lock>,
}

impl Run {
    /// The output of the named nodes, or of all. It starts no daemon, and slows no writer.
    pub fn logs(&self, names: &[InstanceId], start: &LogStart) -> Result<Logs, Error> {
        let (on_disk, state) = (instances_on_disk(&self.dir), self.state()?);
        let ids = select(&state, &on_disk, names);
        let unknown = names.iter().filter(|name| !ids.iter().any(|id| name.selects(id)));
        state.resolve(&unknown.cloned().collect::<Vec<_>>())?;
        let mut run = RunLogs::open(&self.dir, start.locate(self, &ids)?, &on_disk)?;
        if let LogStart::Cursor(cursor) = start {
            run.carried = cursor.positions(self.id())?.clone();
        }
        Ok(Logs::new(names, start, vec![run]))
    }
}

/// The instances of a run that `names` mean, or with no names all that it has.
fn select(
    state: &RunState,
    on_disk: &BTreeSet<InstanceId>,
    names: &[InstanceId],
) -> BTreeSet<InstanceId> {
    // A node that has left the config can still be asked for by name.
    let former = on_disk.iter().filter(|_| !names.is_empty());
    let all = state.instances().map(|(id, _)| id).chain(former);
    all.filter(|id| is_asked_for(names, id)).cloned().collect()
}

fn is_asked_for(names: &[InstanceId], id: &InstanceId) -> bool {
    names.is_empty() || names.iter().any(|name| name.selects(id))
}

impl Logs {
    fn new(names: &[InstanceId], start: &LogStart, runs: Vec<RunLogs>) -> Self {
        let resumes_all = matches!(start, LogStart::Cursor(cursor) if !cursor.is_partial);
        let folders = runs.iter().flat_map(|run| {
            names.iter().filter(|id| run.sources.contains_key(id)).map(|id| run.dir.instance(id))
        });
        Self {
            _holds: folders.filter_map(|folder| Lock::share_folder(folder).ok()).collect(),
            is_partial: !names.is_empty() && !resumes_all,
            names: names.to_vec(),
            runs,
            new_runs: None,
            awaits_ends: None,
            includes_ends: false,
            missed: 0,
            watcher: None,
        }
    }

    /// The instances that are being read.
    pub fn nodes(&self) -> impl Iterator<Item = &InstanceId> {
        self.runs.iter().flat_map(|run| run.sources.keys()).collect::<BTreeSet<_>>().into_iter()
    }

    /// The place just after the last line that was given.
    pub fn cursor(&self) -> LogCursor {
        // Otherwise the cursor of a script that polls would grow with each task run.
        let is_needed = |run: &&RunLogs| !(run.is_replaced && run.is_caught_up());
        let of_run = |run: &RunLogs| {
            let mut positions = run.cursor();
            positions.retain(|_, at| self.is_partial || *at != log::Position::default());
            (run.dir.id().clone(), positions)
        };
        let runs = self.runs.iter().filter(is_needed).map(of_run).collect();
        LogCursor { runs, is_partial: self.is_partial }
    }

    /// How many bytes were rotated away before they could be read.
    pub fn missed_bytes(&self) -> u64 {
        self.missed + self.sources().map(|source| source.missed).sum::<u64>()
    }

    /// Sleeps until more may have been written, or `timeout` passes. Then iterate again.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        self.wait_or(timeout, &[]).map(drop)
    }

    /// As [`Self::wait`], and also until one of `also` is readable. Says whether one is.
    #[doc(hidden)]
    pub fn wait_or(
        &mut self,
        timeout: Option<Duration>,
        also: &[BorrowedFd<'_>],
    ) -> Result<bool, Error> {
        let timeout = self.sources().filter_map(Source::patience).chain(timeout).min();
        let woken = self.watcher.as_mut().map(|watcher| watcher.wait(timeout, also)).transpose();
        let woken =
            woken.map_err(|cause| Error::failed(format!("cannot watch the logs: {cause}")))?;
        self.awaits_ends.get_or_insert(true);

        let watcher = self.watcher.get_or_insert_default();
        let has_changed = |dir: &Path| woken.as_ref().is_none_or(|it| it.changed.contains(dir));
        for run in &mut self.runs {
            run.refresh(&self.names, watcher, &has_changed)?;
        }
        let new_runs = self.new_runs.as_mut();
        let added = new_runs.map(|it| it.open(&self.names, watcher, &has_changed)).transpose()?;
        for mut run in added.into_iter().flatten() {
            if self.includes_ends {
                run.include_ends(&self.names)?;
            }
            run.refresh(&self.names, self.watcher.get_or_insert_default(), &|_| true)?;
            self.runs.retain(|old| old.dir.id() != run.dir.id());
            self.runs.push(run);
            self.drop_old_run();
        }
        Ok(woken.is_some_and(|woken| !woken.ready.is_empty()))
    }

    /// Whether a line that has no end yet is held back for a while. Unless this is
    /// called, it is from the first wait on.
    #[doc(hidden)]
    pub fn await_ends(&mut self, awaits: bool) {
        self.awaits_ends = Some(awaits);
    }

    /// Has [`Self::next_entry`] give the ends of processes too. Call it before anything is read.
    #[doc(hidden)]
    pub fn include_ends(&mut self) -> Result<(), Error> {
        self.includes_ends = true;
        self.runs.iter_mut().try_for_each(|run| run.include_ends(&self.names))
    }

    /// The next line or end, if there is one yet.
    #[doc(hidden)]
    pub fn next_entry(&mut self) -> Result<Option<LogEntry>, Error> {
        let is_held = self.awaits_ends == Some(true);
        let unfinished = if is_held { Unfinished::Hold } else { Unfinished::Yield };
        let mut oldest = None;
        for run in &mut self.runs {
            if let Some(time) = run.peek(unfinished)?
                && oldest.as_ref().is_none_or(|(earliest, _)| time < *earliest)
            {
                oldest = Some((time, run));
            }
        }
        Ok(oldest.and_then(|(_, run)| run.pop()))
    }

    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.runs.iter().flat_map(|run| run.sources.values())
    }

    fn drop_old_run(&mut self) {
        let is_spent = |run: &RunLogs| run.is_caught_up() && project::is_over(&run.dir);
        if self.runs.len() > MAX_FOLLOWED_RUNS
            && let Some(index) = self.runs.iter().take(MAX_FOLLOWED_RUNS).position(is_spent)
        {
            self.missed +=
                self.runs.remove(index).sources.values().map(|it| it.missed).sum::<u64>();
            // Only a new watcher gives the watches on its folders back to the OS.
            self.watcher = None;
        }
    }
}

impl Iterator for Logs {
    type Item = Result<LogLine, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.next_entry().transpose()? {
                Ok(LogEntry::Line(line)) => return Some(Ok(line)),
                Ok(LogEntry::End(_)) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
