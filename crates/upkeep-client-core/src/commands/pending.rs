//! Following a command from its acceptance to its result.
//!
//! The daemon remembers nothing about who waits. The result is read from the journal, so a command
//! outlives the daemon that accepted it. Only while the disk takes no events is the daemon asked.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use schemars::JsonSchema;
use serde::Serialize;
use upkeep_core::{
    Accepted, ChangeSet, Cursor, Event, InstanceId, Leftovers, NodeStatus, Request, RunId, RunState,
};
use upkeep_os::disk;
use upkeep_store::{RunDir, journal};

use super::{
    outcome::{Goal, NodeReport, Target},
    start_progress::StartProgress,
};
use crate::{
    Client, Error, ErrorExt, Run,
    daemon::{self, ConnectError, Connection},
    follower::Follower,
};

/// How often a quiet daemon is pinged, and how long it has to answer.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// How often the daemon is asked while it cannot write the journal.
const UNRECORDED_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How long the keepers of stopped instances are given to go too.
const KEEPER_EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A command that the daemon has accepted. Dropping this does not cancel it.
pub struct Pending {
    client: Client,
    connection: Connection,
    follower: Follower,
    open: BTreeMap<InstanceId, Target>,
    settled: Vec<NodeReport>,
    alarms: Vec<Event>,
    planned: ChangeSet,
    last_ping: Instant,
    /// Why the journal is behind, while it is. The follower's state is then the daemon's.
    unrecorded: Option<String>,
}

/// How a command went.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// Its run.
    pub run: RunId,
    /// Whether every instance got where it was sent.
    pub ok: bool,
    /// The place in the journal at which that was known.
    pub cursor: Cursor,
    /// Each instance, in the order in which they were settled.
    pub nodes: Vec<NodeReport>,
    /// The alarms that were raised meanwhile about instances which were not being waited for.
    pub alarms: Vec<Event>,
    /// Why this is not on disk yet, if it is not. It is lost if the daemon ends before it is.
    pub unrecorded: Option<String>,
    /// What it set out to do.
    #[serde(flatten)]
    pub planned: ChangeSet,
}

impl Pending {
    pub(crate) fn send(
        client: &Client,
        run: Option<&Run>,
        request: &Request,
    ) -> Result<Self, Error> {
        // Read before sending, so that no event after the command is folded away unseen.
        let held = run.and_then(|run| File::open(run.dir.path()).ok());
        let before = run.map(|run| journal::load(&run.dir)).transpose()?.unwrap_or_default();
        let (mut connection, accepted) = daemon::send_command(client, request)?;
        let Accepted { cursor, starting, stopping, unrecorded, planned } = accepted;
        let dir = client.home.run(cursor.run());
        // A prune may have taken the run meanwhile, and the command made a new one.
        let is_same = held.is_some_and(|held| disk::is_at(&held, dir.path()).unwrap_or(false));
        let before = if is_same { before } else { Default::default() };
        let follower = follow_up_to(&cursor, &dir, before, &mut connection)?;

        let goals = [(stopping, Goal::Down), (starting, Goal::Up)];
        let targets = goals.iter().flat_map(|(ids, goal)| ids.iter().map(move |id| (id, *goal)));
        let updated = BTreeSet::from_iter(planned.updated.iter().map(|it| &it.node));
        let target = |(id, goal): (&InstanceId, Goal)| {
            let mut target = Target::new(&follower.state, id, goal);
            target.is_updated = updated.contains(id.node());
            (id.clone(), target)
        };
        let open = targets.map(target).collect();
        let (client, last_ping) = (client.clone(), Instant::now());
        let (settled, alarms) = (Vec::new(), Vec::new());
        let mut pending = Self {
            client,
            connection,
            follower,
            open,
            settled,
            alarms,
            planned,
            last_ping,
            unrecorded,
        };
        if pending.unrecorded.is_some() {
            pending.check_daemon()?;
        }
        pending.settle_all();
        pending.settle_blocked();
        Ok(pending)
    }

    /// The run that the command is for.
    pub fn run(&self) -> &RunId {
        self.follower.dir.id()
    }

    /// What the command sets out to do.
    pub fn planned(&self) -> &ChangeSet {
        &self.planned
    }

    /// The instances that are settled so far, in that order.
    pub fn settled(&self) -> &[NodeReport] {
        &self.settled
    }

    /// The instances that are still on their way, as they are now.
    pub fn open(&self) -> impl Iterator<Item = NodeStatus> {
        self.open.keys().filter_map(|id| NodeStatus::of(&self.follower.state, id, crate::now()))
    }

    /// Whether every instance is settled.
    pub fn is_finished(&self) -> bool {
        self.open.is_empty()
    }

    /// Waits for news, but no longer than `timeout`. A daemon that has died is replaced.
    pub fn poll(&mut self, timeout: Duration) -> Result<(), Error> {
        if self.unrecorded.is_some() && !self.is_finished() {
            thread::sleep(timeout.min(UNRECORDED_POLL_INTERVAL));
            return self.check_daemon();
        }
        if self.catch_up()? || self.is_finished() {
            return Ok(());
        }
        let woken =
            match self.follower.sleep(Some(timeout.min(PING_INTERVAL)), &[self.connection.as_fd()])
            {
                Ok(woken) => woken,
                // If the journal has been deleted, a ping has the daemon write it again.
                Err(error) => {
                    self.connection.ping(PING_TIMEOUT).map_err(|_| error)?;
                    return self.follower.reset_watcher();
                }
            };
        self.catch_up()?;
        if !self.is_finished()
            && (!woken.ready.is_empty() || self.last_ping.elapsed() >= PING_INTERVAL)
        {
            self.check_daemon()?;
        }
        Ok(())
    }

    /// Makes sure that a daemon is at work, and takes its word over a journal that is behind.
    fn check_daemon(&mut self) -> Result<(), Error> {
        let dir = self.follower.dir.clone();
        let ahead = match (self.connection.unrecorded(dir.id(), PING_TIMEOUT), &self.unrecorded) {
            (Ok(ahead), _) => ahead,
            (Err(ConnectError::Absent), None) => {
                self.connection = daemon::connect_or_start(&self.client)?;
                None
            }
            (Err(ConnectError::Absent), Some(cause)) => {
                return Err(Error::failed(format!(
                    "the daemon ended before it could record the command: {cause}"
                ))
                .with_help("give the command again"));
            }
            (Err(trouble), _) => return Err(trouble.into_error(&self.client.home)),
        };
        self.last_ping = Instant::now();
        if ahead.is_some() || self.unrecorded.is_some() {
            self.follower = Follower::load(&dir)?;
            self.unrecorded = ahead.map(|ahead| {
                self.follower.state = ahead.state;
                ahead.cause
            });
            self.open.values_mut().for_each(Target::lose_track);
        }
        self.settle_all();
        self.settle_blocked();
        Ok(())
    }

    /// Waits until every instance is settled.
    pub fn finish(mut self) -> Result<Report, Error> {
        while !self.is_finished() {
            self.poll(Duration::MAX)?;
        }
        self.wait_for_keepers();
        let (cursor, ok) = (self.follower.cursor(), self.settled.iter().all(|node| node.ok));
        Ok(Report {
            run: cursor.run().clone(),
            ok,
            cursor,
            nodes: self.settled,
            alarms: self.alarms,
            unrecorded: self.unrecorded,
            planned: self.planned,
        })
    }

    /// Judges after each event, since a failure may be followed at once by a restart.
    fn catch_up(&mut self) -> Result<bool, Error> {
        let (before, mut may_block) = (self.follower.state.seq, false);
        while !self.is_finished()
            && let Some(event) = self.follower.next()?
        {
            may_block |= event.alarm || event.node.is_none();
            match event.node.as_ref().map(|id| (id, self.open.get_mut(id))) {
                Some((id, Some(target))) => {
                    target.has_changed = true;
                    self.settle(id);
                }
                Some(_) if event.alarm => self.alarms.push(event),
                Some(_) => {}
                None => self.settle_all(),
            }
        }
        if may_block {
            self.settle_blocked();
        }
        Ok(self.follower.state.seq != before)
    }

    fn settle(&mut self, id: &InstanceId) {
        let Follower { state, dir, .. } = &self.follower;
        if let Some(report) = self.open.get(id).and_then(|target| target.outcome(state, dir)) {
            self.open.remove(id);
            self.settled.push(report);
        }
    }

    fn settle_all(&mut self) {
        for id in self.open.keys().cloned().collect::<Vec<_>>() {
            self.settle(&id);
        }
    }

    fn settle_blocked(&mut self) {
        let state = &self.follower.state;
        let blockers = state.blockers();
        self.open.retain(|id, target| {
            let waits = target.goal == Goal::Up && state.current(id).is_none();
            let culprit = blockers.get(id.node()).filter(|_| waits);
            self.settled.extend(culprit.map(|culprit| target.blocked(state, culprit)));
            culprit.is_none()
        });
    }

    /// A keeper goes just after its instance's end is recorded. Nothing announces that.
    fn wait_for_keepers(&self) {
        let (Follower { state, dir, .. }, started) = (&self.follower, Instant::now());
        for node in self.settled.iter().filter(|node| node.goal == Goal::Down && node.ok) {
            let id = &node.status.name;
            let spares =
                state.definition(id).is_some_and(|it| it.policy.leftovers == Leftovers::Keep);
            while !spares
                && !node.status.wanted
                && upkeep_keeper::has_keeper(&dir.instance(id))
                && started.elapsed() < KEEPER_EXIT_TIMEOUT
            {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

/// The latest output and the open ports of an instance that a command is waiting for.
pub fn start_progress(pending: &Pending, id: &InstanceId) -> StartProgress {
    StartProgress::read(&pending.follower.state, &pending.follower.dir, id)
}

/// Folds the journal from `before` up to the command. If someone has deleted it since the daemon
/// answered, a ping has the daemon write it again.
fn follow_up_to(
    cursor: &Cursor,
    dir: &RunDir,
    before: (RunState, u64),
    connection: &mut Connection,
) -> Result<Follower, Error> {
    let follow = |from| {
        let mut follower = Follower::new(dir.clone(), from)?;
        while follower.offset() < cursor.byte() && follower.next()?.is_some() {}
        Ok::<_, Error>(follower)
    };
    match follow(before) {
        Ok(follower) if follower.offset() >= cursor.byte() => Ok(follower),
        behind if connection.ping(PING_TIMEOUT).is_err() => behind,
        _ => follow(journal::load(dir)?),
    }
}
