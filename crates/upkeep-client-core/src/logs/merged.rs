//! [`Logs`]: the output of several instances and runs in order of time, as `upkeep logs` prints it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use upkeep_core::{InstanceId, LogOffsets};
use upkeep_os::handle::BorrowedHandle;
use upkeep_os::lock::Lock;
use upkeep_os::watch::Watcher;
use upkeep_store::RunDir;
use upkeep_store::log::Unfinished;

use super::cursor::LogCursor;
use super::instance_log::InstanceLog;
use super::line::LogLine;
use super::new_runs::{NewRuns, is_over};
use super::run_logs::{LogEntry, RunLogs};
use super::selection::{instances_on_disk, select};
use super::start::LogStart;
use crate::{Error, ErrorExt, Result, Run, RunExt};

const MAX_FOLLOWED_RUNS: usize = 32;

/// Lines of output, oldest first. The iterator ends at the lines that had been written when it was
/// opened, or when [`Logs::wait`] last returned.
pub struct Logs {
    names: Vec<InstanceId>,
    /// Whether the read is limited to the named nodes, which its cursor must then say.
    is_partial: bool,
    runs: Vec<RunLogs>,
    /// Set if runs that the project gets later are followed too.
    pub(super) new_runs: Option<NewRuns>,
    /// `None` until the caller chooses, or first waits.
    holds_partial_lines: Option<bool>,
    includes_ends: bool,
    /// The bytes that were missed in runs that have been dropped.
    missed: u64,
    watcher: Option<Watcher>,
    /// These locks keep the named nodes from being pruned automatically.
    _prune_locks: Vec<Lock>,
}

impl Run {
    /// The output of the named nodes, or of all nodes. This starts no daemon, and slows no writer.
    pub fn logs(&self, names: &[InstanceId], start: &LogStart) -> Result<Logs> {
        let (on_disk, state) = (instances_on_disk(&self.dir), self.state()?);
        let ids = select(&state, &on_disk, names);
        let unknown = names.iter().filter(|name| !ids.iter().any(|id| name.selects(id)));
        // Called only for its error about a name that does not exist.
        state.resolve(&unknown.cloned().collect::<Vec<_>>())?;
        let mut run = RunLogs::open(&self.dir, start.locate(self, &ids)?, &on_disk)?;
        if let LogStart::Cursor(cursor) = start {
            run.unread_positions = cursor.positions(self.id())?.clone();
        }
        Ok(Logs::new(names, start, vec![run]))
    }
}

impl Logs {
    pub(super) fn new(names: &[InstanceId], start: &LogStart, runs: Vec<RunLogs>) -> Self {
        let resumes_all = matches!(start, LogStart::Cursor(cursor) if !cursor.is_partial);
        let folders = runs.iter().flat_map(|run| {
            names.iter().filter(|id| run.sources.contains_key(id)).map(|id| run.dir.instance(id))
        });
        Self {
            _prune_locks: folders.filter_map(|folder| Lock::share_folder(folder).ok()).collect(),
            is_partial: !names.is_empty() && !resumes_all,
            names: names.to_vec(),
            runs,
            new_runs: None,
            holds_partial_lines: None,
            includes_ends: false,
            missed: 0,
            watcher: None,
        }
    }

    /// The instances being read. A replica's two ids, such as `web` and `web@b`, count as one.
    pub fn nodes(&self) -> impl Iterator<Item = &InstanceId> {
        let all = BTreeSet::from_iter(self.runs.iter().flat_map(|run| run.sources.keys()));
        let is_listed = |id: &&InstanceId| !id.is_alternate() || !all.contains(&id.primary());
        Vec::from_iter(all.iter().copied().filter(is_listed)).into_iter()
    }

    /// The folders of the runs being read.
    #[doc(hidden)]
    pub fn run_dirs(&self) -> impl Iterator<Item = &RunDir> {
        self.runs.iter().map(|run| &run.dir)
    }

    /// The position just after the last line that was returned.
    pub fn cursor(&self) -> LogCursor {
        // Omits replaced runs, or the cursor of a script that polls would grow with each task run.
        let is_needed = |run: &&RunLogs| !(run.is_superseded && run.is_caught_up());
        let of_run = |run: &RunLogs| {
            let mut positions = run.unread_positions.clone();
            positions.extend(run.positions());
            positions.retain(|_, at| self.is_partial || *at != LogOffsets::default());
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
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.wait_with_handles(timeout, &[]).map(drop)
    }

    fn sources(&self) -> impl Iterator<Item = &InstanceLog> {
        self.runs.iter().flat_map(|run| run.sources.values())
    }

    /// Stops following the oldest finished run, once too many runs are followed.
    fn drop_old_run(&mut self) {
        let is_finished = |run: &RunLogs| run.is_caught_up() && is_over(&run.dir);
        if self.runs.len() > MAX_FOLLOWED_RUNS
            && let Some(index) = self.runs.iter().take(MAX_FOLLOWED_RUNS).position(is_finished)
        {
            let dropped = self.runs.remove(index);
            self.missed += dropped.sources.values().map(|log| log.missed).sum::<u64>();
            // Dropping the watcher releases the OS's watches on the run's folders.
            self.watcher = None;
        }
    }
}

/// The parts of [`Logs`] that only upkeep's own crates may use.
pub trait LogsExt {
    /// As [`Logs::wait`], but also wakes if one of `extra_handles` is readable, and says if one is.
    fn wait_with_handles(
        &mut self,
        timeout: Option<Duration>,
        extra_handles: &[BorrowedHandle<'_>],
    ) -> Result<bool>;
    /// Whether to hold back a line with no newline yet. The default is yes, from the first wait on.
    fn hold_partial_lines(&mut self, hold: bool);
    /// Makes [`Self::next_entry`] return the ends of processes too. Call this before reading.
    fn include_ends(&mut self) -> Result<()>;
    /// The next line or end of a process, if there is one yet.
    fn next_entry(&mut self) -> Result<Option<LogEntry>>;
}

impl LogsExt for Logs {
    fn wait_with_handles(
        &mut self,
        timeout: Option<Duration>,
        extra_handles: &[BorrowedHandle<'_>],
    ) -> Result<bool> {
        let timeout = self.sources().filter_map(InstanceLog::retry_in).chain(timeout).min();
        let woken =
            self.watcher.as_mut().map(|watcher| watcher.wait(timeout, extra_handles)).transpose();
        let woken =
            woken.map_err(|cause| Error::failed(format!("cannot watch the logs: {cause}")))?;
        self.holds_partial_lines.get_or_insert(true);

        let watcher = self.watcher.get_or_insert_default();
        let has_changed =
            |dir: &Path| woken.as_ref().is_none_or(|woken| woken.changed.contains(dir));
        for run in &mut self.runs {
            run.refresh(&self.names, watcher, &has_changed)?;
        }
        let new_runs = self.new_runs.as_mut();
        let added =
            new_runs.map(|runs| runs.open(&self.names, watcher, &has_changed)).transpose()?;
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

    fn hold_partial_lines(&mut self, hold: bool) {
        self.holds_partial_lines = Some(hold);
    }

    fn include_ends(&mut self) -> Result<()> {
        self.includes_ends = true;
        self.runs.iter_mut().try_for_each(|run| run.include_ends(&self.names))
    }

    fn next_entry(&mut self) -> Result<Option<LogEntry>> {
        let is_held = self.holds_partial_lines == Some(true);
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
}

impl Iterator for Logs {
    type Item = Result<LogLine>;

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
