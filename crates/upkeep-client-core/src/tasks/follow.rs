//! Following a task run for `upkeep run`: its events, with each task's output before its exit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use upkeep_core::{Event, EventData, InstanceId, LogOffsets, RunState};
use upkeep_os::handle::{AsHandle, BorrowedHandle};
use upkeep_os::lock::Lock;
use upkeep_os::poll::{self, Interest};
use upkeep_os::watch::Woken;
use upkeep_store::log::{Start, Unfinished};

use crate::daemon::{self, ConnectError, Connection};
use crate::follower::{Follower, watch_error};
use crate::logs::InstanceLog;
use crate::{Client, LogLine, Result, Run};

const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// For how long the run's files are polled before they are watched. Linux takes 10 to 20 ms to close
/// a file watcher, which is longer than a short run takes.
const POLLING_PERIOD: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// How many folders of finished tasks stay watched before the watcher is reset.
const MAX_STALE_WATCHES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskOutput {
    None,
    /// In whole lines, unless the rest of a line takes too long.
    Lines,
    /// As soon as it is written.
    Bytes,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TaskRunUpdate {
    /// An event, which has already been applied to the state.
    Event(Event),
    Line(LogLine),
}

pub struct TaskRunFollower {
    client: Client,
    follower: Follower,
    connection: Connection,
    last_ping: Instant,
    opened_at: Instant,
    output: TaskOutput,
    /// How many bytes of finished tasks' output were rotated away before they could be read.
    pub missed_bytes: u64,
    sources: BTreeMap<InstanceId, InstanceLog>,
    /// The logs that may have more lines, and whether to return their partial lines too.
    unread: Vec<(InstanceId, Unfinished)>,
    /// An exit that is held back until the task's output has been returned.
    held_event: Option<Event>,
    /// How far each finished task's log was read, which may reach into the task's next attempt.
    read_positions: BTreeMap<InstanceId, LogOffsets>,
    stale_watches: usize,
    _watch_lock: Option<Lock>,
}

impl TaskRunFollower {
    /// While the follower lives, it holds a lock that keeps the daemon from pruning the run.
    pub fn open(run: &Run, output: TaskOutput) -> Result<Self> {
        Ok(Self {
            client: run.client.clone(),
            follower: Follower::new(run.dir.clone(), Default::default())?,
            connection: daemon::connect_or_start(&run.client)?,
            last_ping: Instant::now(),
            opened_at: Instant::now(),
            output,
            missed_bytes: 0,
            sources: BTreeMap::new(),
            unread: Vec::new(),
            held_event: None,
            read_positions: BTreeMap::new(),
            stale_watches: 0,
            _watch_lock: run.mark_watched(),
        })
    }

    /// The run's state, as of the last event that was returned.
    pub fn state(&self) -> &RunState {
        &self.follower.state
    }

    /// Whether the task's terminal is meant for the user's. Its output is then never held back.
    pub fn has_relayed_terminal(&self, id: &InstanceId) -> bool {
        self.state().definition(id).is_some_and(|task| task.policy.relayed_terminal.is_some())
    }

    /// The next event or line of output, or `None` until [`Self::sleep`] has found more.
    pub fn update(&mut self) -> Result<Option<TaskRunUpdate>> {
        loop {
            if let Some(line) = self.next_line()? {
                return Ok(Some(TaskRunUpdate::Line(line)));
            }
            if let Some(event) = self.held_event.take() {
                let ended = event.node.as_ref().and_then(|id| self.sources.remove_entry(id));
                self.missed_bytes += ended.as_ref().map_or(0, |(_, source)| source.missed);
                self.read_positions.extend(ended.map(|(id, source)| (id, source.position)));
                self.stale_watches += 1;
                return Ok(Some(TaskRunUpdate::Event(event)));
            }
            let Some(event) = self.follower.next()? else { return Ok(None) };
            let node = event.node.clone().filter(|_| self.output != TaskOutput::None);
            match node.zip(event.parse_data()) {
                Some((id, EventData::NodeStarted(process))) => {
                    let start = self.read_positions.remove(&id).unwrap_or(process.log_start);
                    let log = InstanceLog::open(self.follower.dir.log(&id), Start::At(start))?;
                    self.sources.insert(id.clone(), log);
                    self.watch_log(id);
                }
                Some((id, data)) if data.exit_details().is_some() => {
                    self.refresh_log(id, Unfinished::Yield);
                    self.held_event = Some(event);
                    continue;
                }
                _ => {}
            }
            return Ok(Some(TaskRunUpdate::Event(event)));
        }
    }

    /// Sleeps until there may be updates, and returns the indexes of the readable `extra_handles`.
    /// Starts another daemon if the daemon has died.
    pub fn sleep(
        &mut self,
        longest: Duration,
        extra_handles: &[BorrowedHandle<'_>],
    ) -> Result<Vec<usize>> {
        let retries = self.sources.values().filter_map(InstanceLog::retry_in);
        let longest = retries.fold(longest.min(PING_INTERVAL), Duration::min);
        let handles: Vec<_> =
            extra_handles.iter().copied().chain([self.connection.as_handle()]).collect();
        let is_polling = self.opened_at.elapsed() < POLLING_PERIOD;
        let needs_watcher = self.stale_watches > MAX_STALE_WATCHES || !self.follower.is_watching();
        let mut woken = if is_polling {
            Woken { ready: wait_for_any(&handles, longest.min(POLL_INTERVAL))?, ..Woken::default() }
        } else if needs_watcher {
            self.stale_watches = 0;
            self.follower.reset_watcher()?;
            self.follower.sleep(Some(Duration::ZERO), &handles)?
        } else {
            self.follower.sleep(Some(longest), &handles)?
        };

        // Without a watcher from before the sleep, any log may have grown.
        let is_due = |source: &InstanceLog| {
            needs_watcher
                || source.dir.ancestors().take(2).any(|dir| woken.changed.contains(dir))
                || source.retry_in().is_some()
        };
        let due = self.sources.iter().filter(|(_, source)| is_due(source));
        for id in due.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.watch_log(id);
        }
        let has_hung_up = woken.ready.pop_if(|index| *index == extra_handles.len()).is_some();
        if has_hung_up || self.last_ping.elapsed() >= PING_INTERVAL {
            match self.connection.ping(PING_TIMEOUT) {
                Ok(_) => {}
                Err(ConnectError::Absent) => {
                    self.connection = daemon::connect_or_wait(&self.client)?
                }
                Err(error) => return Err(error.into_error(&self.client.home)),
            }
            self.last_ping = Instant::now();
        }
        Ok(woken.ready)
    }

    /// Watches the log of a running task, and queues its new output.
    fn watch_log(&mut self, id: InstanceId) {
        // The log's folder is created with the first output, inside the instance's folder.
        self.follower.add_watch(&self.follower.dir.instance(&id));
        self.follower.add_watch(&self.follower.dir.log(&id));
        let is_raw = self.output == TaskOutput::Bytes || self.has_relayed_terminal(&id);
        self.refresh_log(id, if is_raw { Unfinished::Yield } else { Unfinished::Hold });
    }

    fn refresh_log(&mut self, id: InstanceId, unfinished: Unfinished) {
        if let Some(source) = self.sources.get_mut(&id) {
            source.refresh();
            self.unread.push((id, unfinished));
        }
    }

    fn next_line(&mut self) -> Result<Option<LogLine>> {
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

/// Returns the indexes of the readable handles, or none after `timeout`.
fn wait_for_any(handles: &[BorrowedHandle<'_>], timeout: Duration) -> Result<Vec<usize>> {
    let interests = handles.iter().map(Interest::read).enumerate();
    poll::wait(interests, Some(Instant::now() + timeout)).map_err(watch_error)
}
