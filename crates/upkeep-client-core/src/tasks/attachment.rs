//! Following a task run closely: its events, with each task's output ahead of the news of its end.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use upkeep_core::{Event, EventData, InstanceId, RunState};
use upkeep_os::lock::Lock;
use upkeep_store::log::{Position, Start, Unfinished};

use crate::{
    Client, Error, LogLine, Run,
    daemon::{self, Connection, Trouble},
    follower::Follower,
    logs::Source,
};

/// How often a quiet daemon is pinged, and how long it has to answer.
const PING_EVERY: Duration = Duration::from_secs(3);
const PING_PATIENCE: Duration = Duration::from_secs(15);

/// How many ended tasks' folders stay watched before the watches are made afresh.
const MAX_STALE: usize = 256;

/// How the tasks' output is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// Not at all.
    None,
    /// In whole lines, unless the rest of one is long in coming.
    Lines,
    /// As soon as it is written.
    Bytes,
}

/// Something that happened in a task run.
#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    /// An event. The state has it already.
    Event(Event),
    /// A task printed something.
    Line(LogLine),
}

/// A task run, from its first event on.
pub struct Attachment {
    client: Client,
    follower: Follower,
    connection: Connection,
    last_ping: Instant,
    output: Output,
    missed: u64,
    sources: BTreeMap<InstanceId, Source>,
    /// The sources that may have more, and whether to give their unfinished lines too.
    unread: Vec<(InstanceId, Unfinished)>,
    /// An end that is held back until its task's output has been given.
    ending: Option<Event>,
    /// How far each ended task's log was read, since that may reach into its next attempt.
    read: BTreeMap<InstanceId, Position>,
    stale: usize,
    _presence: Option<Lock>,
}

impl Attachment {
    /// Follows the run, which counts as watched meanwhile.

    pub fn open(run: &Run, output: Output) -> Result<Self, Error> {
        Ok(Self {
            client: run.client.clone(),
            follower: Follower::new(run.dir.clone(), Default::default())?,
            connection: daemon::wake(&run.client)?,
            last_ping: Instant::now(),
            output,
            missed: 0,
            sources: BTreeMap::new(),
            unread: Vec::new(),
            ending: None,
            read: BTreeMap::new(),
            stale: 0,
            _presence: run.mark_watched(),
        })
    }
    /// The run as of the last event that was given.
    pub fn state(&self) -> &RunState {
        &self.follower.state
    }

    /// How many bytes of ended tasks' output were rotated away before they could be read.
    pub fn missed_bytes(&self) -> u64 {
        self.missed
    }

    /// The next update, if there is one yet.
    pub fn update(&mut self) -> Result<Option<Update>, Error> {
        loop {
            if let Some(line) = self.line()? {
                return Ok(Some(Update::Line(line)));
            }
            if let Some(event) = self.ending.take() {
                let ended = event.node.as_ref().and_then(|id| self.sources.remove_entry(id));
                self.missed += ended.as_ref().map_or(0, |(_, source)| source.missed);
                self.read.extend(ended.map(|(id, source)| (id, source.position)));
                self.stale += 1;
                return Ok(Some(Update::Event(event)));
            }
            let Some(event) = self.follower.next()? else { return Ok(None) };
            match event.node.clone().zip(event.parse_data()).filter(|_| self.output != Output::None)
            {
                Some((id, EventData::NodeStarted(process))) => {
                    self.open_log(id, process.log_start.into())?
                }
                Some((id, fact)) if fact.exit_details().is_some() => {
                    self.look_at(id, true);
                    self.ending = Some(event);
                    continue;
                }
                _ => {}
            }
            return Ok(Some(Update::Event(event)));
        }
    }

    /// Sleeps until there may be updates, and gives the places in `also` of those that are
    /// readable. A daemon that has died is replaced.
    pub fn sleep(
        &mut self,
        longest: Duration,
        also: &[BorrowedFd<'_>],
    ) -> Result<Vec<usize>, Error> {
        let patience = self.sources.values().filter_map(Source::patience);
        let longest = patience.fold(longest.min(PING_EVERY), Duration::min);
        let is_fresh = self.stale > MAX_STALE || !self.follower.is_watching();
        if is_fresh {
            self.stale = 0;
            self.follower.watch_afresh()?;
        }
        let handles: Vec<_> = also.iter().copied().chain([self.connection.as_fd()]).collect();
        let mut woken =
            self.follower.sleep(Some(if is_fresh { Duration::ZERO } else { longest }), &handles)?;

        let is_due = |source: &Source| {
            is_fresh
                || source.dir.ancestors().take(2).any(|dir| woken.changed.contains(dir))
                || source.patience().is_some()
        };
        let due = self.sources.iter().filter(|(_, source)| is_due(source));
        for id in due.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.look_at(id, false);
        }
        let has_hung_up = woken.ready.pop_if(|place| *place == also.len()).is_some();
        if has_hung_up || self.last_ping.elapsed() >= PING_EVERY {
            self.ping()?;
        }
        Ok(woken.ready)
    }

    fn ping(&mut self) -> Result<(), Error> {
        match self.connection.ping(PING_PATIENCE) {
            Ok(_) => {}
            Err(Trouble::Absent) => self.connection = daemon::wake_or_await(&self.client)?,
            Err(trouble) => return Err(trouble.explain(&self.client.home)),
        }
        self.last_ping = Instant::now();
        Ok(())
    }

    fn open_log(&mut self, id: InstanceId, start: Position) -> Result<(), Error> {
        let dir = self.follower.dir.log(&id);
        let start = self.read.remove(&id).unwrap_or(start);
        self.sources.insert(id.clone(), Source::open(dir, Start::At(start))?);
        self.look_at(id, false);
        Ok(())
    }

    fn look_at(&mut self, id: InstanceId, has_ended: bool) {
        if let Some(source) = self.sources.get_mut(&id) {
            if !has_ended {
                // The log's folder is made with the first output, in that of the instance.
                self.follower.watch_too(&self.follower.dir.instance(&id));
                self.follower.watch_too(&source.dir);
            }
            source.extend();
            let is_whole = has_ended || self.output == Output::Bytes;
            self.unread.push((id, if is_whole { Unfinished::Yield } else { Unfinished::Hold }));
        }
    }

    fn line(&mut self) -> Result<Option<LogLine>, Error> {
        while let Some((id, unfinished)) = self.unread.last() {
            if let Some(source) = self.sources.get_mut(id)
                && source.peek(*unfinished)?.is_some()
            {
                return Ok(source.pop().map(|line| LogLine::new(id.clone(), line)));
            }
            self.unread.pop();
        }
        Ok(None)
    }
}
