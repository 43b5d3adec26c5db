//! One run's model, and all that connects it to the world.

mod alerts;
mod draft;
mod file_watchers;
mod instances;
mod journal_writer;
mod mcp_spawn;
mod prune;
mod registry;
mod release_workers;
mod restore;
pub(crate) mod running_jobs;
mod side_files;
mod subscribers;
mod task_run;
mod time_zones;

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;
use upkeep_core::{Cursor, Event, InstanceId, NodeName, RunId, RunState, StartFailure};
use upkeep_ipc::daemon::{Accepted, EventWait, Reply, Unrecorded};
use upkeep_model::{Adoption, Effect, Moment, Now, Run, Targets};
use upkeep_os::{
    process::{self, Identity, Snapshot},
    signal::Signal,
};
use upkeep_store::{
    FileError,
    home::{Home, RunDir},
    journal,
    side_files::SideFileDir,
    spare_inodes,
};

use self::{
    alerts::Alerts,
    instances::{accounts, keepers::Keeper, probes::Helpers},
    journal_writer::{JournalWriter, Waiter},
    mcp_spawn::Tenants,
    running_jobs::RunningJobs,
    side_files::SideFiles,
    subscribers::{BatchSummary, Subscribers},
};
pub(crate) use self::{draft::Draft, prune::is_abandoned};
use crate::{
    Options,
    command::RequestError,
    keeper::spawner::Spawner,
    message::{RunMessage, RunSender},
};

pub(crate) struct RunDriver {
    home: Home,
    dir: RunDir,
    model: Run,
    recorder: JournalWriter,
    accounts: accounts::Accounts,
    audience: Subscribers,
    files: SideFiles,
    alerts: Alerts,
    keepers: BTreeMap<InstanceId, Keeper>,
    helpers: BTreeMap<InstanceId, Helpers>,
    tenants: Tenants,
    workers: BTreeMap<NodeName, release_workers::Worker>,
    lookouts: file_watchers::Lookouts,
    time_zones: time_zones::TimeZoneCache,
    running_jobs: RunningJobs,
    forge: Spawner,
    postbox: RunSender,
    /// Whether anything runs or is about to, as of the last event.
    is_active: bool,
    side_file_copies: restore::SideFileCopies,
}

impl RunDriver {
    /// Whether a run has anything that a daemon should look after. In doubt, it has.
    pub fn is_needed(dir: &RunDir) -> bool {
        journal::load(dir).map_or(true, |(state, _)| {
            !state.is_down()
                || state.instances().any(|(id, _)| is_kept(dir, id))
                || restore::has_unknown_process(dir, &state)
                || upkeep_store::alerts::any_undelivered(dir, &state)
                || state.alerts.saved.is_some()
                || state.has_deleted_files()
                    && SideFileDir::of(dir).stored().is_ok_and(|it| !it.is_empty())
        })
    }

    pub fn adopt(
        now: Now,
        options: &Options,
        run: &RunId,
        forge: Spawner,
        postbox: RunSender,
        running_jobs: RunningJobs,
    ) -> Result<Self, FileError> {
        let (dir, epoch) = (options.home.run(run), process::epoch());
        let (writer, state) =
            spare_inodes::retry_if_full(&options.home, || journal::Writer::open(&dir, &epoch))?;
        let alerts = Alerts::new(&dir, &state);
        let mut model = Run::new(run.clone(), state, fastrand::u64(..));
        restore::reconcile(now, &mut model, &dir);
        let instances = model.state().instances().map(|(id, _)| id);
        let kept = instances.filter(|id| is_kept(&dir, id)).cloned().collect();
        model.adopt(
            now,
            Adoption { pid: std::process::id(), epoch, is_boot: options.boots, alive: kept },
        );
        running_jobs.publish(run, &model);
        let mut driver = Self {
            home: options.home.clone(),
            accounts: accounts::Accounts::default(),
            audience: Subscribers::new(writer.end()),
            recorder: JournalWriter::new(writer, postbox.clone()),
            files: SideFiles::new(&dir),
            alerts,
            dir,
            model,
            keepers: BTreeMap::new(),
            helpers: BTreeMap::new(),
            tenants: Tenants::default(),
            workers: BTreeMap::new(),
            lookouts: file_watchers::Lookouts::default(),
            time_zones: Default::default(),
            running_jobs,
            forge,
            postbox,
            is_active: true,
            side_file_copies: BTreeMap::new(),
        };
        // On a full disk the run must still open, so that it can be stopped.
        let _ = driver.restore_small_files();
        Ok(driver)
    }

    pub fn model(&mut self) -> &mut Run {
        &mut self.model
    }

    pub fn as_model(&self) -> &Run {
        &self.model
    }

    pub fn id(&self) -> &RunId {
        self.dir.id()
    }

    pub fn state(&self) -> &RunState {
        self.model.state()
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.model
            .deadline()
            .into_iter()
            .chain(self.recorder.deadline())
            .chain(self.audience.deadline())
            .chain(self.alerts.deadline())
            .min()
    }

    pub fn has_work(&self) -> bool {
        self.is_active
            || self.lookouts.is_any_posted()
            || !self.recorder.is_idle()
            || self.alerts.has_work()
    }

    pub fn owes_replies(&self) -> bool {
        self.recorder.has_waiters() || self.alerts.couriers.is_saving()
    }

    pub fn is_informed(&self) -> bool {
        self.model.is_recovered()
    }

    /// What readers cannot learn from the journal, if it takes no events.
    pub fn unrecorded(&self) -> Option<Unrecorded> {
        Some(Unrecorded { cause: self.recorder.failure()?.into(), state: self.state().clone() })
    }

    /// Every port that the run has been given.
    pub fn ports(&self) -> BTreeSet<u16> {
        self.state().nodes.values().flat_map(|node| node.definition.ports()).collect()
    }

    pub fn receive(&mut self, now: Now, news: RunMessage) {
        match news {
            RunMessage::Input(id, input) => self.model.handle(now, &id, input),
            RunMessage::Keeper(id, number, event) => self.on_link(now, &id, number, *event),
            RunMessage::Alert(id, report) => self.on_alert(now, id, report),
            RunMessage::Files(node, sight) => self.on_sight(now, &node, sight),
            RunMessage::ReleaseOpDone(release, ticket, answer) => {
                self.model.finish_release_op(&release, ticket, answer)
            }
            RunMessage::PortChecked(order, checked) => self.launch_if_wanted(now, order, checked),
            RunMessage::Account(name, result) => self.on_account(now, name, result),
            RunMessage::Synced(result) => {
                for (waiter, trouble) in self.recorder.on_synced(now, result) {
                    self.release(now, waiter, trouble);
                }
            }
        }
    }

    /// Lets the model move, and carries out what it says: events first, so that each intent is
    /// written before its action. An action may have an answer at once, so this repeats.
    pub fn advance(&mut self, now: Now) {
        // What follows from a command is upkeep's own doing.
        self.model.set_requester(None);
        self.recorder.tick(now);
        self.time_zones.refresh(now, &mut self.model);
        self.running_jobs.inform(self.dir.id(), &mut self.model);
        loop {
            let (mut events, mut actions, mut deeds) = (Vec::new(), Vec::new(), Vec::new());
            for effect in self.model.advance(now) {
                match effect {
                    Effect::Record(event) => events.push(*event),
                    Effect::Act { instance, action } => actions.push((instance, action)),
                    Effect::ReleaseOp(deed) => deeds.push(*deed),
                }
            }
            if !events.is_empty() {
                let gist = BatchSummary::of(&events, self.state().task_run.is_some());
                self.lookouts.hear(&events);

                let is_edited = events.iter().any(task_run::may_reopen);
                let frees_files = events.iter().any(|event| self.may_free_environment(event));
                self.recorder.reopen_if_removed();
                self.recorder.append(now, events);
                if is_edited {
                    self.announce_edit();
                }
                self.audience.on_events(&gist, self.recorder.end());
                self.rest_if_over();
                if frees_files {
                    self.sweep_after_sync(now);
                }
            }
            deeds.into_iter().for_each(|deed| self.take_on_deed(now, deed));
            self.turn_away_blocked(now);
            self.post_lookouts(now);
            if actions.is_empty() && !self.model.has_effects() {
                break;
            }
            for (id, action) in actions {
                self.act(now, &id, action);
            }
        }
        self.running_jobs.publish(self.dir.id(), &self.model);
        self.answer_tenants();
        self.dismiss_idle_workers();
        self.audience.wake_due(now);
        self.tend_alerts(now);
        self.recorder.sync_if_needed(now, self.model.state());
        if self.recorder.is_durable()
            && let Some(cleanup) = self.alerts.couriers.cleanup(self.model.state())
        {
            self.files
                .sweep(&self.dir, self.model.state(), cleanup)
                .unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }

    /// Answers once there is news for a watch.
    pub fn listen(&mut self, now: Now, wish: EventWait, answer: oneshot::Sender<Reply>) {
        self.audience.subscribe(now, wish, self.recorder.end(), answer);
    }

    /// Refuses a command that could wait, if it cannot be recorded.
    pub fn check_room(&mut self) -> Result<(), RequestError> {
        self.recorder.check_room().map_err(|cause| {
            RequestError::Refused(format!(
                "the command cannot be recorded: {cause}\nhelp: `upkeep stop` still works"
            ))
        })
    }

    /// Answers a command once its events are on disk.
    pub fn acknowledge(&mut self, now: Now, targets: Targets, answer: oneshot::Sender<Reply>) {
        self.advance(now);
        self.copy_side_files();
        let cursor = Cursor::new(self.dir.id().clone(), self.recorder.end());
        let Targets { starting, stopping, planned } = targets;
        let accepted = Accepted { cursor, starting, stopping, planned, unrecorded: None };
        self.once_durable(now, Waiter::Reply(accepted, answer));
    }

    /// Signals programs directly, so that the reply can say that it was done.
    pub fn signal(
        &mut self,
        now: Now,
        name: &InstanceId,
        signal: &str,
    ) -> Result<Targets, RequestError> {
        let signal: Signal = signal.parse()?;
        let mut stopping = Vec::new();
        for id in self.state().resolve(std::slice::from_ref(name))? {
            let spawned = self.state().current(&id).and_then(|current| current.process.as_ref());
            let Some(identity) = spawned.and_then(|it| it.identity.parse::<Identity>().ok()) else {
                continue;
            };
            let failed = |error| RequestError::Failed(format!("cannot signal {id}: {error}"));
            let main = Snapshot::of(identity.pid()).filter(|_| identity.is_alive());
            if let Some(main) = main {
                main.signal_targets(signal)
                    .iter()
                    .try_for_each(|it| it.signal(signal))
                    .map_err(failed)?;
                self.model.record_signal(now, &id, signal.name().into());
                stopping.push(id);
            }
        }
        if stopping.is_empty() {
            return Err(RequestError::Failed(format!(
                "{name} has no process that upkeep can signal"
            )));
        }
        Ok(Targets { stopping, ..Targets::default() })
    }

    fn once_durable(&mut self, now: Now, waiter: Waiter) {
        if let Some((waiter, trouble)) = self.recorder.wait(waiter) {
            self.release(now, waiter, trouble);
        }
    }

    /// Goes on with what waited for the disk. `trouble` is why it waited in vain.
    fn release(&mut self, now: Now, waiter: Waiter, trouble: Option<String>) {
        match (waiter, trouble) {
            (Waiter::Reply(accepted, answer), unrecorded) => {
                let _ = answer.send(Reply::Accepted(Accepted { unrecorded, ..accepted }));
            }
            (Waiter::Task(go_on), trouble) => drop(go_on.send(trouble)),
            (Waiter::Launch(order), None) => self.launch(now, order),
            (Waiter::Launch(order), Some(trouble)) => {
                let message = format!("its start could not be recorded: {trouble}");
                self.not_launched(now, &order, StartFailure::resource_shortage(message));
            }
        }
    }

    /// A service that was borrowed has the environment of the task run's caller until it has been
    /// returned and its process has ended. The rest of the project may stay up for much longer.
    fn may_free_environment(&self, event: &Event) -> bool {
        let node = event.node.as_ref().and_then(|id| self.state().nodes.get(id.node()));
        let is_released = node.is_some_and(|it| it.environment.is_none() && !it.is_in_use());
        self.state().task_run.is_none() && (is_released || event.kind == "services-returned")
    }

    /// A run that comes to rest gives back its disk reserve, and the side files that it let go of.
    fn rest_if_over(&mut self) {
        self.is_active = self.state().is_active();
        if !self.is_active {
            self.recorder.release_reserve();
            self.files.request_sweep();
        }
    }
}

fn is_kept(dir: &RunDir, id: &InstanceId) -> bool {
    upkeep_keeper::is_in_use(&dir.instance(id))
}
