//! Drives one run for the event loop: gives inputs to its model, a pure state machine, records the
//! model's events, and hands the model's other effects to the parts that carry them out.
//!
//! Side files hold the run's commands and environments; a *sweep* deletes those no longer in use.
//! The journal's *reserve* is disk space that is set aside so that a stop can always be recorded.

use std::cell::RefCell;
use std::rc::Rc;

use upkeep_core::{Cursor, Event, InstanceId, Route, RunId, RunState};
use upkeep_ipc::daemon::{Accepted, EventWait, Unrecorded};
use upkeep_keeper::discovery::running_instances;
use upkeep_model::cross_run::RunningTasks;
use upkeep_model::daemon_policy::{
    BatchSummary, OtherAddresses, Subscribers, Subscription, may_free_environment, may_reopen_run,
};
use upkeep_model::plan::Request;
use upkeep_model::{Adoption, Effect, Moment, Now, Run, Targets, routes};
use upkeep_os::process;
use upkeep_store::journal::{self, SyncJob};
use upkeep_store::{FileError, discard, projects, spare_inodes};

use super::draft::Draft;
use super::file_watchers::FileWatchers;
use super::instances::{Context, Instances};
use super::journal_writer::JournalWriter;
use super::mcp_clients::McpClients;
use super::side_files::SideFiles;
use super::time_zones::TimeZoneCache;
use crate::alert::Alerts;
use crate::error::RequestError;
use crate::handles::RunHandles;
use crate::keeper;
use crate::message::{self, AlertResult, ReplySender, RunMessage};
use crate::upgrade::{self, ReleaseWorkers};

pub(crate) struct RunDriver {
    pub model: Run,
    pub files: SideFiles,
    pub mcp_clients: McpClients,
    pub release_workers: ReleaseWorkers,
    handles: RunHandles,
    journal: JournalWriter,
    instances: Instances,
    subscribers: Subscribers<ReplySender>,
    alerts: Alerts,
    file_watchers: FileWatchers,
    time_zones: TimeZoneCache,
    running_tasks: Rc<RefCell<RunningTasks>>,
    /// Caches [`RunState::is_active`] as of the last recorded event.
    is_active: bool,
    /// What the proxies need to reach this run's exposed services, as of the last recorded event.
    pub routes: Vec<Route>,
}

impl RunDriver {
    /// Opens or creates the run's journal, and has the model take over whatever is running.
    pub fn adopt(
        now: Now,
        handles: RunHandles,
        is_boot: bool,
        running_tasks: Rc<RefCell<RunningTasks>>,
    ) -> Result<Self, FileError> {
        let (RunHandles { home, dir, sender, .. }, epoch) = (&handles, process::epoch());
        let (writer, state) =
            spare_inodes::retry_if_full(home, || journal::Writer::open(dir, &epoch))?;
        let alerts = Alerts::new(handles.clone(), &state);
        let mut model = Run::new(dir.id().clone(), state, fastrand::u64(..));

        // A journal that was lost or restored from a backup may lack some running instances.
        if model.state().task_run.is_none() {
            let running = running_instances(dir);
            if !running.is_empty() {
                model.define_missing_nodes(now, projects::recorded_project(dir), &running);
            }
        }
        upgrade::recover(now, &mut model);
        let ids = model.state().instances().map(|(id, _)| id);
        let alive = ids.filter(|id| keeper::is_alive(dir, id)).cloned().collect();
        model.adopt(now, Adoption { pid: std::process::id(), epoch, is_boot, alive });
        running_tasks.borrow_mut().publish(dir.id(), &model);

        let mut files = SideFiles::new(home, dir);
        // On a full disk the run must still open, so that it can be stopped.
        let _ = files.restore(model.state());
        Ok(Self {
            model,
            subscribers: Subscribers::new(writer.end()),
            journal: JournalWriter::new(writer, sender.clone()),
            files,
            instances: Instances::new(handles.clone()),
            mcp_clients: McpClients::default(),
            alerts,
            release_workers: ReleaseWorkers::new(handles.clone()),
            file_watchers: FileWatchers::default(),
            time_zones: TimeZoneCache::default(),
            running_tasks,
            is_active: true,
            routes: Vec::new(),
            handles,
        })
    }

    pub fn id(&self) -> &RunId {
        self.handles.dir.id()
    }

    pub fn state(&self) -> &RunState {
        self.model.state()
    }

    pub fn deadline(&self) -> Option<Moment> {
        let parts = [self.journal.deadline(), self.subscribers.deadline(), self.alerts.deadline()];
        parts.into_iter().flatten().chain(self.model.deadline()).min()
    }

    pub fn has_work(&self) -> bool {
        self.is_active
            || self.file_watchers.is_watching()
            || !self.journal.is_idle()
            || self.alerts.has_work()
    }

    pub fn has_process(&self) -> bool {
        let mut incarnations = self.state().instances().flat_map(|(_, instance)| &instance.current);
        incarnations.any(|incarnation| incarnation.process.is_some())
    }

    pub fn has_pending_replies(&self) -> bool {
        self.journal.has_waiters() || self.alerts.dispatcher.is_saving()
    }

    /// Whether the run's folder must stay. Even a pending sync could write to a new run's folder.
    pub fn is_in_use(&self) -> bool {
        self.has_work()
            || self.instances.has_any_keeper()
            || !keeper::is_abandoned(&self.handles.dir, self.state())
    }

    /// Deleting the folder of a run that is down is a way to forget its project.
    pub fn was_deleted_while_down(&self) -> bool {
        let is_deleted = || matches!(self.handles.dir.path().try_exists(), Ok(false));
        !self.has_work() && self.state().is_down() && is_deleted()
    }

    /// The run's true state, if the journal cannot be written and so is out of date.
    pub fn unrecorded(&self) -> Option<Unrecorded> {
        Some(Unrecorded { cause: self.journal.failure()?.to_string(), state: self.state().clone() })
    }

    pub fn receive(&mut self, now: Now, message: RunMessage) {
        let (instances, mut cx) = self.instances(now);
        match message {
            RunMessage::Input(id, input) => self.model.handle(now, &id, input),
            RunMessage::Keeper(id, task, event) => {
                instances.on_keeper_event(&mut cx, &id, task, *event)
            }
            RunMessage::SecretsRead(launch, result) => {
                instances.on_secrets_read(&mut cx, launch, result)
            }
            RunMessage::SecretsReadForCache(check, result) => {
                instances.on_secrets_read_for_cache(&mut cx, check, result)
            }
            RunMessage::SecretsReread(id, result) => instances.on_secrets_reread(&id, result),
            RunMessage::PortReleased(launch) => instances.bind_and_launch(&mut cx, launch),
            RunMessage::ListenPortReleased(id, pause) => {
                instances.bind_and_listen(&mut cx, &id, pause)
            }
            RunMessage::PortChecked(launch, result) => {
                instances.finish_launch(&mut cx, launch, result)
            }
            RunMessage::Account(name, result) => instances.on_account(&mut cx, name, result),
            RunMessage::Synced(result) => {
                for released in cx.journal.on_synced(now, result) {
                    instances.launch_after_sync(&mut cx, released);
                }
            }
            RunMessage::Alert(id, result) => {
                if matches!(result, AlertResult::Saved(_)) {
                    // Side files may have been kept only for the events that are now delivered.
                    self.sweep_after_sync();
                }
                self.alerts.on_result(now, &mut self.model, id, result);
            }
            RunMessage::Files(node, event) => {
                self.file_watchers.on_event(now, &mut self.model, &node, event);
            }
            RunMessage::ReleaseOpDone(release, step, result) => {
                self.model.finish_release_op(&release, step, result);
            }
        }
    }

    pub fn advance(&mut self, now: Now) {
        // Only a command's own events name its requester, and not the events that follow from them.
        self.model.set_requester(None);
        self.journal.tick(now);
        self.time_zones.refresh(now, &mut self.model);
        // Runs share which scheduled tasks are running, so that no task runs twice at a time.
        self.running_tasks.borrow().inform(self.handles.dir.id(), &mut self.model);
        while self.step(now) {}
        self.running_tasks.borrow_mut().publish(self.id(), &self.model);

        self.mcp_clients.reply_to_finished(self.model.state());
        self.release_workers.unlock_finished(self.model.state());
        for client in self.subscribers.take_due(now) {
            let _ = client.send(message::done());
        }
        self.advance_alerts(now);
        let state = self.model.state();
        self.journal.sync_if_needed(now, state);
        if self.journal.is_durable() {
            let has_undelivered = self.alerts.dispatcher.has_work();
            self.files
                .sweep(state, has_undelivered)
                .unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }

    /// Carries out one batch of effects. Events go first, so that each intent is written before its
    /// action. Returns whether to repeat, since an action can give the model an input at once.
    fn step(&mut self, now: Now) -> bool {
        let (mut events, mut actions, mut release_ops) = (Vec::new(), Vec::new(), Vec::new());
        for effect in self.model.advance(now) {
            match effect {
                Effect::Record(event) => events.push(*event),
                Effect::Act { instance, action } => actions.push((instance, action)),
                Effect::ReleaseOp(op) => release_ops.push(*op),
            }
        }
        if !events.is_empty() {
            self.record(now, events);
        }
        for op in release_ops {
            self.release_workers.queue(op, self.journal.when_synced());
        }
        self.mcp_clients.cancel_blocked(now, &mut self.model);
        self.file_watchers.update(now, &mut self.model, &mut self.files, &self.handles);
        let must_repeat = !actions.is_empty() || self.model.has_effects();
        let (instances, mut cx) = self.instances(now);
        actions.into_iter().for_each(|(id, action)| instances.act(&mut cx, &id, action));
        must_repeat
    }

    fn record(&mut self, now: Now, events: Vec<Event>) {
        let summary = BatchSummary::of(&events, self.state().task_run.is_some());
        let may_reopen = events.iter().any(may_reopen_run);
        let may_free_files = events.iter().any(|event| may_free_environment(self.state(), event));
        self.file_watchers.on_events(&events);
        self.journal.reopen_if_removed();
        self.journal.append(now, events);
        // `top` and the dashboard do not follow a finished run, so they must be told if it reopens.
        if may_reopen
            && let Err(error) = projects::announce_edit(&self.handles.home, &self.handles.dir)
        {
            tracing::warn!("{error}");
        }
        self.subscribers.on_events(&summary, self.journal.end());
        if self.state().task_run.is_none() {
            self.routes = routes::of_run(self.id(), self.state());
        }
        self.is_active = self.state().is_active();
        if !self.is_active {
            self.journal.release_reserve();
            self.files.request_sweep();
        }
        if may_free_files {
            self.sweep_after_sync();
        }
    }

    fn advance_alerts(&mut self, now: Now) {
        self.alerts.report_incidents(now, &mut self.model);
        // A report must be in the journal before its delivery begins.
        if self.model.has_effects() {
            return self.advance(now);
        }
        let (is_active, end) = (self.is_active, self.journal.end());
        self.alerts.advance(now, &mut self.model, is_active, end, || self.journal.when_synced());
        if self.model.has_effects() {
            self.advance(now);
            self.sweep_after_sync();
        }
    }

    /// Starts a sync of the journal, after which unused side files are deleted.
    fn sweep_after_sync(&mut self) {
        self.files.request_sweep();
        drop(self.journal.when_synced());
    }

    fn instances(&mut self, now: Now) -> (&mut Instances, Context<'_>) {
        let Self { instances, model, files, journal, mcp_clients, .. } = self;
        (instances, Context { now, model, files, journal, mcp_clients })
    }

    /// Refuses a command that cannot be recorded. Stops skip this check, and use the disk reserve.
    pub fn check_room(&mut self) -> Result<(), RequestError> {
        let Err(cause) = self.journal.check_room() else { return Ok(()) };
        let help = "help: `upkeep stop` still works";
        Err(RequestError::Refused(format!("the command cannot be recorded: {cause}\n{help}")))
    }

    pub fn draft(
        &mut self,
        now: Now,
        request: Request<'_>,
        others: OtherAddresses,
    ) -> Result<Draft, RequestError> {
        self.check_room()?;
        let is_alert_failing = self.alerts.dispatcher.is_failing();
        Draft::new(now, self.model.state(), &mut self.files, request, others, is_alert_failing)
    }

    /// Replies to a command once its events are synced.
    pub fn acknowledge(&mut self, now: Now, targets: Targets, reply: ReplySender) {
        self.advance(now);
        self.files.update_backups(self.model.state());
        let cursor = Cursor::new(self.id().clone(), self.journal.end());
        let Targets { starting, stopping, planned } = targets;
        let accepted = Accepted { cursor, starting, stopping, planned, unrecorded: None };
        self.journal.reply_when_synced(accepted, reply);
    }

    pub fn subscribe(&mut self, now: Now, request: EventWait, reply: ReplySender) {
        let EventWait { after, timeout, any_node, nodes } = request;
        let request = Subscription { read: after.byte(), timeout, any_node, nodes };
        self.subscribers.subscribe(now, request, self.journal.end(), reply);
    }

    /// Moves the folders of these instances to the trash, skipping any that are in use.
    pub fn prune(&mut self, now: Now, mut ids: Vec<InstanceId>) -> Result<(), FileError> {
        let dir = &self.handles.dir;
        ids.retain(|id| {
            let has_keeper = || self.instances.has_keeper(id) || keeper::is_alive(dir, id);
            self.state().is_prunable(id) && !has_keeper()
        });
        ids.iter().try_for_each(|id| discard::move_to_trash(&dir.instance(id)))?;
        self.model.prune_nodes(now, &ids);
        self.files.request_sweep();
        Ok(())
    }

    pub fn trim_journal(&mut self, offset: u64) -> Result<SyncJob, FileError> {
        self.journal.trim_before(offset)
    }

    /// Writes the run's deleted files again from memory, so that readers see what the daemon knows.
    pub fn restore_files(&mut self, now: Now) {
        if !self.journal.is_readable() {
            self.journal.reopen_if_removed();
            // The snapshot must not be ahead of the journal.
            self.advance(now);
            self.journal.save_snapshot_now(self.model.state());
        }
        // On a full disk this fails every time, which is not worth logging.
        let _ = self.files.restore(self.model.state());
    }
}

impl std::borrow::Borrow<Run> for RunDriver {
    fn borrow(&self) -> &Run {
        &self.model
    }
}
