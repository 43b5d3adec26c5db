//! Waiting until a run ends or needs a person, as `upkeep watch` does: a gate awaits approval, or a
//! surface, which is a node's message, awaits a reply.
//!
//! A watch reads the journal, and sleeps on the daemon's socket, which also reveals a dead daemon.

mod condition;
mod frame;
mod standstill;

use std::fmt;
use std::time::{Duration, Instant};

use upkeep_core::{Driver, Event, EventData, Filter, InstanceId, Progress};
use upkeep_ipc::daemon::{EventWait, Reply, Request};
use upkeep_os::lock::Lock;
use upkeep_store::journal;

pub use self::condition::Condition;
pub use self::frame::{Ending, Failed, Frame, Heartbeat, Return, Standstill, Unread, UnreadKind};
use crate::daemon::{self, ConnectError, Connection};
use crate::follower::Follower;
use crate::{Client, Error, ErrorExt, Events, Result, Run, Since};

/// The kinds of event that a watch shows, besides alarms. Only a new kind of event may be added.
pub const WATCHED_KINDS: &[&str] = &[
    "service-started",
    "service-recovered",
    "service-stopped",
    "upgrade-succeeded",
    "node-settled",
    "edit-committed",
    "command-accepted",
    "edit-rejected",
    "surface-queued",
    "decision-pending",
    "decision-cleared",
    "completion-requested",
    "run-stopped",
];

/// The longest sleep, after which the daemon must answer to show that it is alive.
const PING_INTERVAL: Duration = Duration::from_secs(3);

const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// What a watch waits for, and shows. The defaults are those of `upkeep watch`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WatchOptions {
    /// What ends the wait, besides the run being done or unable to go further.
    pub until: Vec<Condition>,
    /// How long to wait. `None` waits for ever, and zero reads once.
    pub timeout: Option<Duration>,
    /// How long the watch may be quiet before it returns a heartbeat. `None` for no heartbeats.
    pub tick: Option<Duration>,
    /// Where to start. With [`Since::Start`], events from before the project last went down and
    /// came up again are shown, but do not end the wait.
    pub since: Since,
    /// Which events are shown. The filter has no effect on when the wait ends.
    pub filter: Filter,
}

impl Default for WatchOptions {
    fn default() -> Self {
        Self {
            until: vec![Condition::Surface],
            timeout: Some(Duration::from_secs(90)),
            tick: Some(Duration::from_secs(30)),
            since: Since::Start,
            filter: Filter::default(),
        }
    }
}

/// A wait on a run. It yields [`Frame`]s, of which the last is a [`Frame::Return`].
pub struct Watch {
    client: Client,
    options: WatchOptions,
    /// The events that were already in the follower's state when the watch began.
    past: Option<Events>,
    follower: Follower,
    /// Whether the daemon is active, silent or absent, if that is known.
    driver: Option<Driver>,
    connection: Option<Connection>,
    deadline: Option<Instant>,
    last_frame: Instant,
    /// The first alarm, and the first finished node, that end the wait.
    alarm: Option<Event>,
    finished_node: Option<InstanceId>,
    /// Whether the project is down, as of the past events read so far.
    was_down: bool,
    has_returned: bool,
    /// Makes the run count as watched, so that `upkeep prune` keeps a finished task run.
    _watch_lock: Option<Lock>,
}

impl Run {
    /// Starts a watch. This starts no daemon, and changes nothing in the run.
    ///
    /// An unusable cursor is refused, and so is a condition that can never be met.
    pub fn watch(&self, options: WatchOptions) -> Result<Watch> {
        let now = Instant::now();
        let too_long = || Error::refused("the timeout is too long");
        let deadline = options.timeout.map(|timeout| now.checked_add(timeout).ok_or_else(too_long));
        let deadline = deadline.transpose()?;
        let (state, offset) = journal::load(&self.dir).map_err(Error::refused)?;
        let events = self.events_since(&options.since)?;
        let unread = || self.events(Some(&events.cursor()));
        options.until.iter().try_for_each(|condition| condition.check(&state, unread))?;
        let follower = Follower::read_until(&self.dir, (state, offset), &events.cursor())?;

        let watch_lock = self.mark_watched();
        // The daemon is pinged first, so that the last events of a daemon that exits are seen.
        let (driver, connection) = daemon::probe_with_timeout(&self.client, PING_TIMEOUT);
        Ok(Watch {
            client: self.client.clone(),
            options,
            past: Some(events),
            follower,
            driver,
            connection,
            deadline,
            last_frame: Instant::now(),
            alarm: None,
            finished_node: None,
            was_down: false,
            has_returned: false,
            _watch_lock: watch_lock,
        })
    }
}

impl Watch {
    /// Waits for the end of the watch, and discards the frames before it.
    pub fn finish(mut self) -> Result<Return> {
        loop {
            if let Some(Frame::Return(end)) = self.poll()? {
                return Ok(end);
            }
        }
    }

    /// Returns the next frame if there is one. Otherwise it sleeps for a few seconds at most.
    pub fn poll(&mut self) -> Result<Option<Frame>> {
        let frame = self.next_frame()?;
        match frame {
            Some(_) => self.last_frame = Instant::now(),
            None => self.sleep()?,
        }
        Ok(frame)
    }

    fn next_frame(&mut self) -> Result<Option<Frame>> {
        while let Some(event) = self.next_event()? {
            if self.alarm.is_none() && event.alarm && self.waits_for(&Condition::Alarm) {
                self.alarm = Some(event.clone());
            }
            let is_awaited = |until: &Condition| until.is_met_by(&event);
            if self.finished_node.is_none() && self.options.until.iter().any(is_awaited) {
                self.finished_node.clone_from(&event.node);
            }
            let is_watched = event.alarm || WATCHED_KINDS.contains(&event.kind.as_str());
            if is_watched && event.is_own() && self.options.filter.shows(&event) {
                return Ok(Some(Frame::Event { event }));
            }
        }
        if let Some(end) = self.end() {
            self.has_returned = true;
            return Ok(Some(Frame::Return(end)));
        }
        let is_quiet = self.next_tick().is_some_and(|tick| tick <= Instant::now());
        Ok(is_quiet.then(|| {
            let (run_id, driver) = (self.follower.dir.id().clone(), self.driver);
            Frame::Heartbeat(Heartbeat { run_id, driver, unread: self.unread() })
        }))
    }

    fn next_event(&mut self) -> Result<Option<Event>> {
        let end = self.follower.offset();
        if let Some(past) = &mut self.past {
            if let Some(event) = past.next_before(end)? {
                if self.options.since == Since::Start {
                    self.reset_after_down(&event);
                }
                return Ok(Some(event));
            }
            self.past = None;
        }
        self.follower.next()
    }

    /// Once a past event brings the project up again, earlier events no longer end the wait.
    fn reset_after_down(&mut self, event: &Event) {
        if event.node.is_some() {
            return;
        }
        match event.parse_data() {
            Some(
                EventData::StopRequested { down: true, .. }
                | EventData::MachineRestarted { resume: false }
                | EventData::HomeCopied { .. },
            ) => self.was_down = true,
            Some(
                EventData::StartRequested { .. }
                | EventData::SchedulesArmed { .. }
                | EventData::ServersOffered { .. }
                | EventData::ServicesLeased { .. }
                | EventData::UpgradeRequested { .. },
            ) if self.was_down => {
                (self.was_down, self.alarm, self.finished_node) = (false, None, None);
            }
            _ => {}
        }
    }

    /// The last frame, if any of the endings applies now.
    fn end(&mut self) -> Option<Return> {
        let state = &self.follower.state;
        let is_over = state.task_run.as_ref().is_some_and(|run| run.progress != Progress::Running);
        let has_succeeded = is_over && !state.nodes.is_empty() && state.are_all_tasks_done();
        let reason = standstill::of(state, self.driver).filter(|_| !has_succeeded);
        let applies = |ending: &Ending| match ending {
            Ending::Settled => has_succeeded,
            Ending::NothingDriving => reason.is_some(),
            Ending::SurfaceWaiting => {
                state.inbox.awaits_decision() && self.waits_for(&Condition::Surface)
            }
            Ending::Alarm => self.alarm.is_some(),
            Ending::NodeSettled => self.finished_node.is_some(),
            Ending::Elapsed => self.deadline.is_some_and(|deadline| deadline <= Instant::now()),
        };
        let condition = Ending::ALL.iter().copied().find(applies)?;
        let is_failed = reason == Some(Standstill::Failed);
        let is_waiting = condition == Ending::SurfaceWaiting;
        Some(Return {
            run_id: self.follower.dir.id().clone(),
            condition,
            exit: condition.exit(),
            reason,
            failed: if is_failed { standstill::failed(state) } else { Vec::new() },
            waiting: if is_waiting { state.inbox.decisions() } else { Vec::new() },
            alarm: self.alarm.clone().filter(|_| condition == Ending::Alarm).map(Box::new),
            node: self.finished_node.clone().filter(|_| condition == Ending::NodeSettled),
            cursor: self.follower.cursor(),
            unread: self.unread(),
        })
    }

    fn sleep(&mut self) -> Result<()> {
        let wake = self.deadline.into_iter().chain(self.next_tick()).min();
        let longest = wake.map_or(PING_INTERVAL, |at| at.saturating_duration_since(Instant::now()));
        let longest = longest.min(PING_INTERVAL);
        let named = |until: &Condition| match until {
            Condition::Node(name) => Some(name.clone()),
            _ => None,
        };
        let request = Request::WaitForEvents(EventWait {
            after: self.follower.cursor(),
            timeout: longest,
            any_node: self.waits_for(&Condition::NodeSettled),
            nodes: self.options.until.iter().filter_map(named).collect(),
        });
        match self.connection.as_mut().map(|daemon| daemon.call(&request, longest + PING_TIMEOUT)) {
            Some(Ok(Some(Reply::Done { .. }))) => return Ok(()),
            Some(Err(ConnectError::Silent)) => {
                (self.driver, self.connection) = (Some(Driver::Silent), None);
                return Ok(());
            }
            Some(Err(_)) => {}
            // The socket is blocked, or the daemon has not loaded the run, so watch the journal.
            Some(Ok(_)) | None => drop(self.follower.sleep(Some(longest), &[])?),
        }
        (self.driver, self.connection) = daemon::probe_with_timeout(&self.client, PING_TIMEOUT);
        Ok(())
    }

    fn waits_for(&self, condition: &Condition) -> bool {
        self.options.until.contains(condition)
    }

    fn next_tick(&self) -> Option<Instant> {
        self.last_frame.checked_add(self.options.tick.filter(|tick| !tick.is_zero())?)
    }

    fn unread(&self) -> Unread {
        Unread::of(&self.follower.state.inbox, crate::now())
    }
}

impl Iterator for Watch {
    type Item = Result<Frame>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.has_returned {
            if let Some(frame) = self.poll().transpose() {
                self.has_returned |= frame.is_err();
                return Some(frame);
            }
        }
        None
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("cursor", &self.follower.cursor()).finish_non_exhaustive()
    }
}
