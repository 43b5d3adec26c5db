//! The output of several instances as one series of lines, in order of time.

mod cursor;
mod patience;
mod source;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    fs,
    os::fd::BorrowedFd,
    time::{Duration, SystemTime},
};

use serde::{Serialize, Serializer, ser::SerializeStruct};
use upkeep_os::watch::Watcher;
use upkeep_protocol::{InstanceId, Timestamp};
use upkeep_store::{
    RunDir,
    log::{self, Start, Unfinished},
};

pub use self::cursor::LogCursor;
pub(crate) use self::source::Source;
use crate::{Error, Run};

/// Where a reading of logs begins.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogStart {
    /// With the oldest line that is kept.
    Beginning,
    /// This many lines before the end of each instance's log.
    Last(usize),
    /// With the first line from this time on.
    Since(SystemTime),
    /// Where an earlier reading ended.
    Cursor(LogCursor),
}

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

/// Lines of output, oldest first. It ends where the logs did when it was opened, or when
/// [`Logs::wait`] last returned.
pub struct Logs {
    dir: RunDir,
    names: Vec<InstanceId>,
    sources: BTreeMap<InstanceId, Source>,
    /// The instances that had a folder at the start, and are not followed.
    ignored: BTreeSet<InstanceId>,
    /// The sources that have a line ready, by its time.
    next: BinaryHeap<Reverse<(SystemTime, InstanceId)>>,
    /// The sources that may have one.
    unread: BTreeSet<InstanceId>,
    /// Whether the rest of a line that has no end yet is waited for, if the caller has said.
    awaits_ends: Option<bool>,
    /// The places of instances that an earlier cursor named, and that are not read now.
    carried: BTreeMap<InstanceId, log::Position>,
    watcher: Option<Watcher>,
}

impl Run {
    /// The output of the named nodes, or of all. It starts no daemon, and slows no writer.
    pub fn logs(&self, names: &[InstanceId], start: &LogStart) -> Result<Logs, Error> {
        let (state, on_disk) = (self.state()?, instances_on_disk(&self.dir));
        let mut ids: BTreeSet<InstanceId> = state.instances().map(|(id, _)| id.clone()).collect();
        if !names.is_empty() {
            // A node that has left the config can still be asked for by name.
            ids.extend(on_disk.iter().cloned());
            ids.retain(|id| names.iter().any(|name| name.selects(id)));
            let unknown = names.iter().filter(|name| !ids.iter().any(|id| name.selects(id)));
            state.resolve(&unknown.cloned().collect::<Vec<_>>())?;
        }
        let mut carried = match start {
            LogStart::Cursor(LogCursor { run, .. }) if run != self.id() => {
                return Err(Error::refused(format!(
                    "the cursor is of the run {run}, not {}",
                    self.id()
                )));
            }
            LogStart::Cursor(cursor) => cursor.positions.clone(),
            _ => BTreeMap::new(),
        };
        let mut sources = BTreeMap::new();
        for id in &ids {
            let start = match start {
                LogStart::Beginning => Start::Beginning,
                LogStart::Last(count) => Start::Last(*count),
                LogStart::Since(time) => Start::Since(*time),
                LogStart::Cursor(_) => Start::At(carried.remove(id).unwrap_or_default()),
            };
            sources.insert(id.clone(), Source::open(self.dir.log(id), start)?);
        }
        Ok(Logs {
            dir: self.dir.clone(),
            names: names.to_vec(),
            sources,
            ignored: &on_disk - &ids,
            next: BinaryHeap::new(),
            unread: ids,
            awaits_ends: None,
            carried,
            watcher: None,
        })
    }
}

impl Logs {
    /// The instances that are being read.
    pub fn nodes(&self) -> impl Iterator<Item = &InstanceId> {
        self.sources.keys()
    }

    /// The place just after the last line that was given.
    pub fn cursor(&self) -> LogCursor {
        let mut positions = self.carried.clone();
        positions.extend(self.sources.iter().map(|(id, source)| (id.clone(), source.position)));
        positions.retain(|_, position| *position != log::Position::default());
        LogCursor { run: self.dir.id().clone(), positions }
    }

    /// How many bytes were rotated away before they could be read.
    pub fn missed_bytes(&self) -> u64 {
        self.sources.values().map(|source| source.missed).sum()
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
        let timeout = self.sources.values().filter_map(Source::patience).chain(timeout).min();
        let woken = self.watcher.as_mut().map(|watcher| watcher.wait(timeout, also)).transpose();
        let woken =
            woken.map_err(|cause| Error::failed(format!("cannot watch the logs: {cause}")))?;
        self.awaits_ends.get_or_insert(true);

        // Each folder is watched before it is read, so nothing falls between the two.
        let watcher = self.watcher.get_or_insert_default();
        let has_changed =
            |dir: &std::path::Path| woken.as_ref().is_none_or(|it| it.changed.contains(dir));
        let has_newcomers = has_changed(self.dir.path()) || has_changed(&self.dir.instances_dir());
        if has_newcomers {
            let _ = watcher.add(self.dir.path());
            let _ = watcher.add(&self.dir.instances_dir());
            for id in &instances_on_disk(&self.dir) - &self.ignored {
                let is_asked_for =
                    self.names.is_empty() || self.names.iter().any(|it| it.selects(&id));
                if is_asked_for && !self.sources.contains_key(&id) {
                    let source = Source::open(self.dir.log(&id), Start::Beginning)?;
                    self.sources.insert(id, source);
                }
            }
        }
        for (id, source) in &mut self.sources {
            let folder = self.dir.instance(id);
            if has_newcomers
                || has_changed(&folder)
                || has_changed(&source.dir)
                || source.patience().is_some()
            {
                let _ = watcher.add(&folder);
                let _ = watcher.add(&source.dir);
                source.extend();
                self.unread.insert(id.clone());
            }
        }
        self.next.retain(|Reverse((_, id))| !self.unread.contains(id));
        Ok(woken.is_some_and(|woken| !woken.ready.is_empty()))
    }

    /// Whether a line that has no end yet is held back for a while. Unless this is
    /// called, it is from the first wait on.
    #[doc(hidden)]
    pub fn await_ends(&mut self, awaits: bool) {
        self.awaits_ends = Some(awaits);
    }

    fn read(&mut self) -> Result<Option<LogLine>, Error> {
        while let Some(id) = self.unread.pop_first() {
            let Some(source) = self.sources.get_mut(&id) else { continue };
            let is_held = self.awaits_ends == Some(true);
            let time = source.peek(if is_held { Unfinished::Hold } else { Unfinished::Yield })?;
            self.next.extend(time.map(|time| Reverse((time, id))));
        }
        let Some(Reverse((_, node))) = self.next.pop() else { return Ok(None) };
        self.unread.insert(node.clone());
        Ok(self.sources.get_mut(&node).and_then(Source::pop).map(|line| LogLine::new(node, line)))
    }
}

impl Iterator for Logs {
    type Item = Result<LogLine, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

fn instances_on_disk(dir: &RunDir) -> BTreeSet<InstanceId> {
    let entries = fs::read_dir(dir.instances_dir()).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
