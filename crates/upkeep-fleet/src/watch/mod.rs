//! Waiting until something happens in a fleet, as `fleet watch` does. A *frame* is one item of the
//! output: a host's event, a change of a host or a rollout, a heartbeat, or the final return.
//!
//! The watch reads events as soon as NATS says that it has stored some. A `survey` of the hosts and
//! rollouts runs beside that about once a second, and each is followed by a read of the events too.

mod contact;
mod ending;
mod frame;
mod survey;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::{FutureExt, StreamExt};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep_until};
use upkeep_client_core::WATCHED_KINDS;
use upkeep_core::Filter;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::events::Entry;
use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::selector::Selector;

use self::contact::Contact;
use self::ending::Situation;
pub use self::ending::Until;
pub use self::frame::{Frame, HostChange, HostEvent, HostState, Notice, Reason, Return};
use self::survey::{Survey, Surveyor};
use crate::events::{EventFeed, FeedError, NewEvents, Since};
use crate::nats::{NatsError, StreamKind};
use crate::operator::{Fleet, select};
use crate::{Error, ErrorExt, Result};

/// The longest sleep, after which the caller can check that its output is still open.
const MAX_SLEEP: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct WatchOptions {
    pub until: Vec<Until>,
    /// `None` waits for ever, and zero reads once.
    pub timeout: Option<Duration>,
    /// How long the watch may be quiet before a heartbeat. Zero means no heartbeats.
    pub tick: Duration,
    pub since: Since,
    /// The hosts whose events and states are shown, and whose alarms end the wait.
    pub selector: Selector,
    /// Which events are shown. It has no effect on when the wait ends.
    pub filter: Filter,
    /// Whether to show every kind of event, and not only the alarms and the watched kinds.
    pub shows_all: bool,
}

#[derive(Debug)]
pub struct Watch {
    fleet: Rc<Fleet>,
    options: WatchOptions,
    feed: EventFeed,
    /// Has a message for each batch of events that NATS stores.
    stored_events: Subscriber,
    next_survey: JoinHandle<Survey>,
    /// Whether the selector chooses each host that has been seen.
    is_chosen: BTreeMap<HostName, bool>,
    situation: Situation,
    contact: Contact,
    /// The frames of the last survey. They follow the events that were published before it.
    surveyed: Vec<Frame>,
    /// Whether NATS may have events that have not been read.
    is_reading: bool,
    deadline: Option<Instant>,
    last_frame: Instant,
}

impl Watch {
    /// An unusable cursor is refused, and so is a selector that chooses no host.
    pub async fn start(fleet: Fleet, options: WatchOptions) -> Result<Self> {
        let (fleet, now) = (Rc::new(fleet), Instant::now());
        let too_long = || Error::refused("the timeout is too long");
        let deadline = options.timeout.map(|timeout| now.checked_add(timeout).ok_or_else(too_long));
        let deadline = deadline.transpose()?;
        let connection = &fleet.connection;
        let stored_events =
            connection.subscribe(connection.subjects.stored(StreamKind::Events)).await?;
        let mut feed = EventFeed::open(&fleet, &options.since).await?;
        let surveyor = Surveyor::start(Rc::clone(&fleet)).await?;
        if !options.selector.is_everything() {
            select(surveyor.roster(), &options.selector)?;
        }
        if options.since == Since::Now {
            feed.bookmark.read_roster(surveyor.roster());
        }
        let mut watch = Self {
            contact: Contact::new(fleet.settings.heartbeat()),
            // The first survey is taken in just like the later ones.
            next_survey: spawn_local(async { Survey { surveyor, outcome: Ok(()) } }),
            fleet,
            options,
            feed,
            stored_events,
            is_chosen: BTreeMap::new(),
            situation: Situation::default(),
            surveyed: Vec::new(),
            is_reading: true,
            deadline,
            last_frame: now,
        };
        let first_survey = (&mut watch.next_survey).await.map_err(Error::failed)?;
        watch.take_survey(first_survey)?;
        Ok(watch)
    }

    /// The next frames, which may be none after a short sleep. The last of all is a return.
    pub async fn poll(&mut self) -> Result<Vec<Frame>> {
        let frames = if self.is_reading { self.read().await? } else { self.sleep().await? };
        if !frames.is_empty() {
            self.last_frame = Instant::now();
        }
        Ok(frames)
    }

    /// Reads one page of events or, if all have been read, decides whether the wait is over.
    async fn read(&mut self) -> Result<Vec<Frame>> {
        match self.feed.next_page(&self.fleet).await {
            Ok(Some(page)) => return Ok(self.frames_of(page).await),
            Ok(None) => self.contact.succeeded(),
            Err(FeedError::Nats(error)) => self.note_failure(error)?,
            Err(error) => return Err(error.into()),
        }
        self.is_reading = false;
        let mut frames = std::mem::take(&mut self.surveyed);
        let now = Instant::now();
        let has_elapsed = self.deadline.is_some_and(|deadline| deadline <= now);
        let outage = self.contact.outage(now);
        if let Some(end) = self.situation.end(&self.options.until, outage, has_elapsed) {
            let cursor = self.feed.save(&self.fleet.folder)?;
            frames.push(Frame::Return(Box::new(end.into_return(cursor))));
        }
        Ok(frames)
    }

    async fn frames_of(&mut self, page: Vec<NewEvents>) -> Vec<Frame> {
        let mut frames = Vec::new();
        for NewEvents { source, journal, unread } in page {
            if !self.chooses(&source.host).await {
                continue;
            }
            if let Some(gap) = unread.gap {
                let notice = Notice::Gap { source: source.clone(), journal, gap };
                self.situation.note(&notice);
                frames.push(Frame::Notice(notice));
            }
            for entry in unread.entries {
                let is_shown = self.shows(&entry);
                let event = HostEvent { source: source.clone(), journal, entry };
                let notice = Notice::Event(Box::new(event));
                self.situation.note(&notice);
                frames.extend(is_shown.then_some(Frame::Notice(notice)));
            }
        }
        frames
    }

    fn shows(&self, Entry { event, .. }: &Entry) -> bool {
        let is_watched = event.alarm || WATCHED_KINDS.contains(&event.kind.as_str());
        (self.options.shows_all || (is_watched && event.is_own()))
            && self.options.filter.shows(event)
    }

    async fn chooses(&mut self, host: &HostName) -> bool {
        if self.options.selector.is_everything() {
            return true;
        }
        if let Some(is_chosen) = self.is_chosen.get(host) {
            return *is_chosen;
        }
        // The host has been invited since the last survey. In doubt, its events are not dropped.
        let Ok(record) = self.fleet.read::<Member>(host.as_str()).await else { return true };
        let is_chosen = record.value.is_some_and(|member| self.options.selector.matches(&member));
        self.is_chosen.insert(host.clone(), is_chosen);
        is_chosen
    }

    /// Waits until there may be something to read, or a heartbeat is due.
    async fn sleep(&mut self) -> Result<Vec<Frame>> {
        let tick = Some(self.options.tick).filter(|tick| !tick.is_zero());
        let next_tick = tick.and_then(|tick| self.last_frame.checked_add(tick));
        if next_tick.is_some_and(|tick| tick <= Instant::now()) {
            let connected = self.contact.outage(Instant::now()).is_none();
            return Ok(vec![Frame::Heartbeat { connected }]);
        }
        let wake_at = [self.deadline, next_tick].into_iter().flatten();
        let wake_at = wake_at.fold(Instant::now() + MAX_SLEEP, Instant::min);
        tokio::select! {
            survey = &mut self.next_survey => self.take_survey(survey.map_err(Error::failed)?)?,
            Some(_) = self.stored_events.next() => {}
            () = sleep_until(wake_at) => {}
        }
        // One read covers all the batches that have been announced so far.
        while let Some(Some(_)) = self.stored_events.next().now_or_never() {}
        self.is_reading = true;
        Ok(Vec::new())
    }

    /// Notes what a survey found, and starts the next.
    fn take_survey(&mut self, Survey { surveyor, outcome }: Survey) -> Result<()> {
        match outcome {
            Ok(()) => self.compare_with(&surveyor),
            Err(error) => self.note_failure(error)?,
        }
        self.next_survey = spawn_local(surveyor.survey_again());
        Ok(())
    }

    /// Queues a frame for each host and rollout that has changed.
    fn compare_with(&mut self, surveyor: &Surveyor) {
        let (roster, selector) = (surveyor.roster(), &self.options.selector);
        for (name, member) in &roster.members {
            self.is_chosen.insert(name.clone(), selector.matches(member));
        }
        if self.contact.have_hosts_had_time(Instant::now()) {
            let changed = self.feed.bookmark.read_roster(roster).into_iter();
            for host in changed.filter(|host| selector.matches(host.member)) {
                let notice = Notice::Host(host.into());
                self.situation.note(&notice);
                self.surveyed.push(Frame::Notice(notice));
            }
        }
        let rollouts = surveyor.rollouts(self.contact.have_hosts_had_time(Instant::now()));
        let changed = self.situation.update_rollouts(rollouts).into_iter();
        self.surveyed.extend(changed.map(|rollout| Frame::Rollout { rollout: Box::new(rollout) }));
    }

    /// The watch waits for NATS to come back, unless waiting cannot help.
    fn note_failure(&mut self, error: NatsError) -> Result<()> {
        if !error.is_temporary() {
            return Err(Error::failed(error));
        }
        self.contact.failed(Instant::now());
        Ok(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.next_survey.abort();
    }
}
