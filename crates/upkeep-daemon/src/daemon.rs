//! The main loop.

mod restore;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use tokio::sync::mpsc;
use upkeep_core::{Requester, RunId};
use upkeep_model::{Moment, Now};
use upkeep_os::{
    async_io::{AsyncLocalListener, SignalReceiver},
    signal::Signal,
    socket::LocalListener,
};
use upkeep_store::{FileError, projects};

use crate::{
    Error, Options,
    clock::Clock,
    home::{crash_files::CrashFiles, folder::HomeFolder},
    keeper::spawner::Spawner,
    message::{AbortOnDrop, CHANNEL_CAPACITY, Message, RunSender},
    prune::Pruner,
    run::{RunDriver, running_jobs::RunningJobs},
    server::{
        self,
        keepalive::ClientCount,
        queue::{Command, CommandQueue},
    },
    service_manager::ManagerNotifier,
};

/// How long commands that were accepted have to reach the disk when the daemon is told to end.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long after a command, a burst of events or the end of a task run its work is taken to be over.
pub(crate) const QUIET_PERIOD: Duration = Duration::from_millis(500);

pub(crate) struct Daemon {
    pub options: Options,
    pub drivers: BTreeMap<RunId, RunDriver>,
    pub queue: CommandQueue,
    /// Who made the request that is being carried out.
    pub requester: Option<Requester>,
    pub running_jobs: RunningJobs,
    pub pruner: Pruner,
    forge: Spawner,
    crash_watch: CrashFiles,
    mail: mpsc::Sender<Message>,
    inbox: mpsc::Receiver<Message>,
    clock: Clock,
    attendees: ClientCount,
    /// Since when it has had nothing to do.
    idle_since: Option<Moment>,
    /// When to try again to write the state file, after a failure.
    retry_write_at: Option<Moment>,
    server: Option<AbortOnDrop>,
    folder: HomeFolder,
    /// Whether the home has been deleted, and no command has asked for it since.
    is_home_missing: bool,
    next_file_check: Moment,
}

/// The signals that end the daemon gracefully, and the one that has it restore its files.
pub(crate) struct Signals([SignalReceiver; 3]);

impl Signals {
    pub fn catch() -> Result<Self, Error> {
        let catch = |kind| SignalReceiver::new(kind).map_err(Error::os("handle signals"));
        // Caught for good and never read: a file size limit fails a write and no more.
        drop(catch(Signal::XFSZ)?);
        Ok(Self([catch(Signal::TERM)?, catch(Signal::INT)?, catch(Signal::HUP)?]))
    }
}

pub(crate) async fn serve(
    options: Options,
    crash_watch: CrashFiles,
    listener: LocalListener,
    signals: Signals,
) -> Result<(), Error> {
    let Signals([mut terminate, mut interrupt, mut hangup]) = signals;
    let listener = AsyncLocalListener::new(listener).map_err(Error::os("listen"))?;

    let (mail, inbox) = mpsc::channel(CHANNEL_CAPACITY);
    let hangups = mail.clone();
    let _hangups = AbortOnDrop::spawn(async move {
        while hangup.recv().await.is_some() && hangups.send(Message::Hangup).await.is_ok() {}
    });
    let (forge, _template) =
        Spawner::start(&options.home).map_err(Error::os("start the keeper template"))?;
    let attendees = ClientCount::default();
    let server = AbortOnDrop::spawn(server::accept(listener, mail.clone(), attendees.downgrade()));
    let _log_expiry = AbortOnDrop::spawn(crate::keeper::log_expiry::run(options.home.clone()));
    let (drivers, clock) = (BTreeMap::new(), Clock::new());
    let pruner = Pruner::start(options.home.clone(), mail.clone(), attendees.downgrade());
    let folder = HomeFolder::open(&options.home).map_err(Error::os("open the home"))?;
    let mut daemon = Daemon {
        options,
        drivers,
        queue: CommandQueue::default(),
        requester: None,
        running_jobs: RunningJobs::default(),
        pruner,
        forge,
        crash_watch,
        mail,
        inbox,
        clock,
        attendees,
        idle_since: None,
        retry_write_at: None,
        server: Some(server),
        folder,
        is_home_missing: false,
        next_file_check: Moment::default(),
    };
    daemon.adopt_all();
    let mut oversight = ManagerNotifier::notify_ready();

    tokio::select! {
    () = daemon.run_until_idle() => {}
    () = oversight.send_heartbeats() => {}
    _ = terminate.recv() => {}
    _ = interrupt.recv() => {}
    }

    daemon.crash_watch.remove();
    drop((daemon.server.take(), oversight));
    let part = async {
        while daemon.drivers.values().any(RunDriver::owes_replies) {
            daemon.turn().await;
        }
        tokio::task::yield_now().await;
    };
    let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, part).await;
    Ok(())
}

impl Daemon {
    /// The driver of a run, which is adopted first if it has none yet.
    pub fn driver(&mut self, now: Now, run: &RunId) -> Result<&mut RunDriver, FileError> {
        let driver = match self.drivers.entry(run.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let postbox = RunSender::new(run.clone(), self.mail.clone());
                entry.insert(RunDriver::adopt(
                    now,
                    &self.options,
                    run,
                    self.forge.clone(),
                    postbox,
                    self.running_jobs.clone(),
                )?)
            }
        };
        driver.model().set_requester(self.requester.clone());
        Ok(driver)
    }

    /// Takes charge of each run that needs a daemon. One that cannot be read spares the others.
    fn adopt_all(&mut self) {
        let runs =
            projects::runs(&self.options.home).inspect_err(|error| tracing::error!("{error}"));
        let crashed = self.crash_watch.previous_crash.take();
        for run in runs.unwrap_or_default() {
            let now = self.clock.wake(None);
            if RunDriver::is_needed(&self.options.home.run(&run)) {
                match self.driver(now, &run) {
                    Ok(driver) => {
                        if let Some(it) = &crashed {
                            driver.model().record_daemon_crash(now, it.identity.pid(), it.hung);
                        }
                        tracing::info!("took charge of {run}");
                    }
                    Err(error) => tracing::error!("cannot take charge of {run}: {error}"),
                }
            }
        }
        let now = self.clock.wake(None);
        self.raise_home_alarms(now, None);
        self.queue.hold(now);
        self.schedule_write_retry(now);
        self.advance(now);
    }

    async fn run_until_idle(&mut self) {
        while !self.has_idled_out() {
            if self.is_home_missing || !self.carry_out_next().await {
                self.turn().await;
            }
        }
    }

    pub fn now(&mut self) -> Now {
        self.clock.wake(self.deadline())
    }

    fn deadline(&self) -> Option<Moment> {
        let deadlines =
            self.drivers.values().filter_map(RunDriver::deadline).chain(self.queue.deadline());
        deadlines
            .chain(self.retry_write_at)
            .chain(self.idle_deadline())
            .min()
            .filter(|_| !self.is_home_missing)
    }

    /// Sleeps until there is mail or a deadline, and deals with all that there is by then. Cancelling the
    /// sleep loses nothing.
    pub async fn turn(&mut self) {
        let deadline = self.deadline();
        let mut batch = Vec::new();
        let deadline_instant = deadline.map(|at| self.clock.instant(at));
        let receive = self.inbox.recv_many(&mut batch, CHANNEL_CAPACITY);
        match deadline_instant {
            Some(at) => drop(tokio::time::timeout_at(at.into(), receive).await),
            None => drop(receive.await),
        }

        let now = self.clock.wake(deadline);
        self.check_home(now, &mut batch);
        for mail in batch {
            match mail {
                Message::Request(request, by, answer) => self.receive(now, request, by, answer),
                Message::Hangup => self.on_hangup(now),
                Message::ClientLeft => {}
                Message::Expired(batch, answer) => self.queue.push(Command::Prune(batch, answer)),
                Message::Run(run, news) => {
                    if let Some(driver) = self.drivers.get_mut(&run) {
                        driver.receive(now, news);
                    }
                }
            }
        }
        if self.is_home_missing { self.exit_unless_anything_runs() } else { self.advance(now) }
    }

    pub fn advance(&mut self, now: Now) {
        self.review_hold(now);
        let runs = self.drivers.len();
        self.advance_runs(now);
        if self.drivers.len() < runs {
            self.schedule_write_retry(now);
        }
        if self.retry_write_at.take_if(|at| *at <= now.moment).is_some() {
            self.crash_watch.retry_failed_write();
        }
        self.crash_watch.set_shutting_down(self.is_shutting_down());
        let has_work = self.attendees.any()
            || self.queue.has_work()
            || self.drivers.values().any(RunDriver::has_work);
        self.idle_since = if has_work { None } else { self.idle_since.or(Some(now.moment)) };
    }

    /// Whether a shutdown has halted some run, and every other is halted too or has no work.
    fn is_shutting_down(&self) -> bool {
        let is_halted = |driver: &RunDriver| driver.state().halted;
        self.drivers.values().any(is_halted)
            && self.drivers.values().all(|driver| is_halted(driver) || !driver.has_work())
    }

    /// Counts a command as work, even if it is over at once.
    pub fn stay_awake(&mut self, now: Now) {
        self.idle_since = None;
        self.schedule_write_retry(now);
    }

    /// Recent work may have freed the disk space that the state file lacked.

    fn schedule_write_retry(&mut self, now: Now) {
        self.retry_write_at = self.crash_watch.is_stale().then(|| now.moment + QUIET_PERIOD);
    }

    fn idle_deadline(&self) -> Option<Moment> {
        Some(self.idle_since? + self.options.idle_exit?)
    }

    fn has_idled_out(&mut self) -> bool {
        let has = self.idle_deadline().is_some_and(|at| at <= self.clock.wake(None).moment);
        if has {
            tracing::info!("nothing to do");
        }
        has
    }
}
