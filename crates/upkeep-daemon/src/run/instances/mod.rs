//! Carries out the model's actions on a run's instances, and turns what keepers report into the
//! model's inputs.
//!
//! [`Instances`] coordinates four parts, each with its own state: the connections to keepers, the
//! sockets of `listen`, the lookups of users, and the async tasks such as probes.

mod accounts;
mod exposed;
mod hook;
mod keeper_state;
mod keepers;
mod listen_sockets;
mod memory;
mod port_conflict;
mod spawn_request;
mod tasks;

use std::rc::Rc;
use std::time::Duration;

use upkeep_core::{InstanceId, RunState, SpawnInfo, Spec, StartFailure};
use upkeep_keeper::protocol::ReadyLine;
use upkeep_keeper::{RecoveryHint, Request};
use upkeep_model::{
    Action, Hook, Input, Notification, Now, ProbeId, ProbeKind, ProbeResult, Run, proxies,
};
use upkeep_os::account::{Account, AccountError};
use upkeep_os::launch::LaunchError;
use upkeep_os::listen_socket::Address;
use upkeep_os::port;
use upkeep_os::signal::Signal;

use self::accounts::Accounts;
use self::exposed::Exposed;
use self::keepers::Keepers;
use self::listen_sockets::{BindError, ListenSockets};
use self::tasks::{InstanceTasks, TaskKind};
use super::journal_writer::{JournalWriter, ReleasedLaunch};
use super::mcp_clients::McpClients;
use super::side_files::SideFiles;
use crate::handles::RunHandles;
use crate::keeper::connection::KeeperEvent;
use crate::keeper::log_expiry;
use crate::launch_context::{AccountName, ContextError, LaunchContext};
use crate::message::{PendingLaunch, RunMessage};
use crate::probe::output::{OutputWatch, Query};
use crate::probe::{self, PreparedProbe};

/// The other parts of the run's driver that [`Instances`] borrows for one call.
pub(super) struct Context<'a> {
    pub now: Now,
    pub model: &'a mut Run,
    pub files: &'a mut SideFiles,
    pub journal: &'a mut JournalWriter,
    pub mcp_clients: &'a McpClients,
}

impl Context<'_> {
    fn state(&self) -> &RunState {
        self.model.state()
    }

    fn process(&self, id: &InstanceId) -> Option<&SpawnInfo> {
        self.state().current(id)?.process.as_ref()
    }

    fn read_spec<T>(&mut self, id: &InstanceId, read: impl FnOnce(&Spec) -> T) -> Option<T> {
        self.files.read_spec(self.model.state(), id, read)
    }

    fn input(&mut self, id: &InstanceId, input: Input) {
        self.model.handle(self.now, id, input);
    }

    /// What the journal knows of the instance's process, for a keeper whose own record is damaged.
    fn recovery_hint(&mut self, id: &InstanceId) -> Option<RecoveryHint> {
        let process = self.process(id)?;
        let (incarnation, identity) = (process.incarnation, process.identity.parse().ok()?);
        let log = spawn_request::retention(self.read_spec(id, |spec| spec.log).unwrap_or_default());
        Some(RecoveryHint { incarnation, identity, log })
    }
}

pub(super) struct Instances {
    handles: RunHandles,
    keepers: Keepers,
    sockets: ListenSockets,
    accounts: Accounts,
    tasks: InstanceTasks,
}

impl Instances {
    pub fn new(handles: RunHandles) -> Self {
        let accounts = Accounts::new(handles.sender.clone());
        let tasks = InstanceTasks::new(handles.sender.clone());
        let (keepers, sockets) = (Keepers::default(), ListenSockets::default());
        Self { handles, keepers, sockets, accounts, tasks }
    }

    pub fn has_keeper(&self, id: &InstanceId) -> bool {
        self.keepers.contains(id)
    }

    pub fn has_any_keeper(&self) -> bool {
        !self.keepers.is_empty()
    }

    pub fn act(&mut self, cx: &mut Context, id: &InstanceId, action: Action) {
        match action {
            Action::ConnectKeeper => {
                let account = cx.read_spec(id, AccountName::of).flatten();
                if !account.is_some_and(|name| self.accounts.refresh_for(name, id)) {
                    self.connect(cx, id);
                }
            }
            Action::RetireKeeper => self.retire(cx, id),
            Action::Launch { incarnation, durably } => {
                let Some(connection) = self.keepers.connection(id) else { return };
                let launch =
                    PendingLaunch { id: id.clone(), incarnation, connection: connection.number };
                if !durably {
                    self.launch(cx, launch);
                } else if let Some(released) = cx.journal.launch_when_synced(launch) {
                    self.launch_after_sync(cx, released);
                }
            }
            Action::Probe { probe, kind, timeout } => self.probe(cx, id, probe, kind, timeout),
            Action::WatchOutput(incarnation) => {
                if let Err(error) = self.watch_output(cx, id, incarnation) {
                    tracing::error!("cannot watch the output of {id}: {error}");
                }
            }
            Action::RequestStop(incarnation) => self.request_stop(cx, id, incarnation),
            Action::SignalStop { incarnation, main_only } => {
                let signal = cx.read_spec(id, |spec| spec.stop_signal.parse().ok());
                let signal = signal.flatten().unwrap_or(Signal::TERM);
                self.keepers.send(id, Request::Terminate { incarnation, signal, main_only });
            }
            Action::Kill { incarnation, main_only } => {
                self.keepers.send(id, Request::Kill { incarnation, main_only });
            }
            Action::KeepLeftovers(incarnation) => {
                self.keepers.send(id, Request::Release { incarnation })
            }
            Action::Listen { pause } => self.listen(cx, id, pause),
            Action::CheckSocketUse(incarnation) => self.check_use(cx, id, incarnation),
            Action::MeasureMemory(incarnation) => {
                memory::measure(cx.state(), id, incarnation, self.handles.sender.clone());
            }
            Action::Drain { incarnation, streams } => self.drain(cx, id, incarnation, streams),
            Action::RunHook { incarnation, hook, timeout } => {
                self.run_hook(cx, id, incarnation, hook, timeout);
            }
            Action::CancelPending => self.tasks.cancel_all(id),
        }
    }

    fn launch_context(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
    ) -> Result<LaunchContext, ContextError> {
        self.accounts.launch_context(cx.files.layers(cx.model.state(), id)?)
    }

    pub fn on_account(
        &mut self,
        cx: &mut Context,
        name: AccountName,
        result: Option<Result<Account, AccountError>>,
    ) {
        self.accounts.on_result(name, result).iter().for_each(|id| self.connect(cx, id));
    }

    fn connect(&mut self, cx: &mut Context, id: &InstanceId) {
        if !self.keepers.contains(id) {
            self.keepers.connect(id, cx.recovery_hint(id), &self.handles);
        } else if !self.keepers.replace_if_outdated(cx.state(), id) {
            self.forward_keeper_state(cx, id, true);
        }
    }

    fn retire(&mut self, cx: &mut Context, id: &InstanceId) {
        if cx.read_spec(id, |spec| spec.log.max_age).flatten().is_some() {
            log_expiry::track(self.handles.dir.instance(id));
        }
        self.accounts.stop_waiting(id);
        self.sockets.release(id, &self.keepers);
        self.tasks.cancel_all(id);
        self.keepers.retire(id);
    }

    pub fn on_keeper_event(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        task: u64,
        event: KeeperEvent,
    ) {
        if !self.keepers.record(id, task, &event) {
            return;
        }
        match event {
            KeeperEvent::Connected(_) => {}
            KeeperEvent::Hello { holds, .. } => {
                self.accounts.stop_waiting(id);
                self.sockets.on_hello(cx.state(), id, holds, &self.keepers);
                self.forward_keeper_state(cx, id, true);
            }
            KeeperEvent::State(_) => self.forward_keeper_state(cx, id, false),
            KeeperEvent::Output => self.tasks.notify_output(id),
            KeeperEvent::Activity(is_used) => {
                if let Some(incarnation) = cx.state().current(id).map(|current| current.number) {
                    let notification = Notification::SocketUsed(is_used);
                    cx.input(id, Input::Notified { incarnation, notification });
                }
            }
            KeeperEvent::Disconnected => {
                let run = self.handles.dir.id();
                tracing::warn!("lost the keeper of {run}/{id}; starting another");
                cx.input(id, Input::KeeperLost);
            }
            KeeperEvent::Unavailable(reason) => cx.input(id, Input::KeeperUnavailable(reason)),
        }
    }

    fn forward_keeper_state(&mut self, cx: &mut Context, id: &InstanceId, is_hello: bool) {
        let Some((pid, keeper)) = self.keepers.last_state(id) else { return };
        let missing = self.keepers.connection(id).map_or(&[][..], |keeper| &keeper.missing);
        let pending = match missing {
            [] => None,
            _ => cx.read_spec(id, |spec| keeper_state::pending_settings(missing, spec)),
        };
        let (state, pending) = (cx.model.state(), pending.unwrap_or_default());
        let explain = |error: &LaunchError| {
            let layers = cx.files.layers(state, id).ok()?;
            let context = self.accounts.launch_context(layers).ok()?;
            Some(context.explain(error, &context.spec.run))
        };
        let report = keeper_state::process_report(state, id, *pid, keeper, pending, explain);
        let report =
            if is_hello { Some(Input::KeeperConnected(report)) } else { report.map(Input::Report) };
        let is_alive = keeper.incarnation.as_ref().is_some_and(|last| last.phase.is_alive());

        // A process's notifications come after the report of its start, and before that of its end.
        let notifications = self.keepers.take_notifications(state, id);
        let (before, after) = if is_alive { (report, None) } else { (None, report) };
        before.into_iter().chain(notifications).chain(after).for_each(|input| cx.input(id, input));
        self.keepers.set_hint(id, cx.recovery_hint(id));
    }

    pub fn launch_after_sync(&mut self, cx: &mut Context, (launch, failure): ReleasedLaunch) {
        let Some(failure) = failure else { return self.launch(cx, launch) };
        let failure =
            StartFailure::resource_shortage(format!("its start could not be recorded: {failure}"));
        cx.input(&launch.id, Input::LaunchFailed { incarnation: launch.incarnation, failure });
    }

    fn launch(&mut self, cx: &mut Context, launch: PendingLaunch) {
        let Some(port) = self.port_held_by_proxy(cx, &launch.id) else {
            return self.bind_and_launch(cx, launch);
        };
        tokio::task::spawn_local(self.send_once_released(port, RunMessage::PortReleased(launch)));
    }

    /// The instance's own port, if a proxy is listening on it. The proxy may be about to stop, as
    /// when `expose` has been changed to `port`.
    fn port_held_by_proxy(&mut self, cx: &mut Context, id: &InstanceId) -> Option<u16> {
        let port = match self.wanted_socket(cx, id).ok()? {
            Some((address, _)) => address.port(),
            None => cx.state().definition(id)?.port_of(id),
        };
        port.filter(|port| {
            !proxies::is_proxy_run(cx.state()) && self.handles.proxies.holds_port(*port)
        })
    }

    fn send_once_released(
        &self,
        port: u16,
        message: RunMessage,
    ) -> impl Future<Output = ()> + use<> {
        let RunHandles { proxies, sender, .. } = self.handles.clone();
        async move {
            proxies.wait_for_release(port).await;
            sender.send(message).await;
        }
    }

    /// Binds the instance's socket or checks its port, waits for its proxy, and then launches it.
    pub fn bind_and_launch(&mut self, cx: &mut Context, launch: PendingLaunch) {
        let id = &launch.id;
        if !self.is_current(cx, &launch) || is_stopping(cx.state(), id) {
            return self.finish_launch(cx, launch, Ok(()));
        }
        let definition = cx.state().definition(id).filter(|definition| !definition.policy.listens);
        let port = definition.and_then(|definition| definition.port_of(id));
        let busy_port = port.filter(|port| !port::is_free(*port));
        let (held, sender) = (self.hold_socket(cx, id), self.handles.sender.clone());
        let (exposed, since) = (Exposed::of(&self.handles, cx.state(), id), cx.now.wall);
        if held.is_ok() && busy_port.is_none() && exposed.is_none() {
            return self.finish_launch(cx, launch, Ok(()));
        }
        let cancelled = self.tasks.cancelled(id);
        tokio::task::spawn_local(async move {
            let result = match held {
                Err(error) => Err(error.explain().await),
                Ok(()) => port_conflict::find(busy_port).await.map_or(Ok(()), Err),
            };
            let result = match (result, exposed) {
                (Ok(()), Some(exposed)) => exposed.wait_to_launch(since, cancelled).await,
                (result, _) => result,
            };
            sender.send(RunMessage::PortChecked(launch, result)).await;
        });
    }

    /// Sends the launch to the keeper, unless it became out of date while it waited.
    pub fn finish_launch(
        &mut self,
        cx: &mut Context,
        launch: PendingLaunch,
        checked: Result<(), StartFailure>,
    ) {
        if self.is_current(cx, &launch) {
            let PendingLaunch { id, incarnation, .. } = launch;
            match checked.and_then(|()| self.spawn_request(cx, &id, incarnation)) {
                Ok(request) => self.keepers.send(&id, request),
                Err(failure) => cx.input(&id, Input::LaunchFailed { incarnation, failure }),
            }
        }
    }

    fn is_current(&self, cx: &Context, launch: &PendingLaunch) -> bool {
        let (connection, current) =
            (self.keepers.connection(&launch.id), cx.state().current(&launch.id));
        connection.is_some_and(|connection| connection.number == launch.connection)
            && current.is_some_and(|current| current.number == launch.incarnation)
    }

    fn spawn_request(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        incarnation: u64,
    ) -> Result<Request, StartFailure> {
        if is_stopping(cx.state(), id) {
            return Err(spawn_request::failure("it was stopped before it ran"));
        }
        if let Some(connection) = self.keepers.connection(id) {
            cx.read_spec(id, |spec| connection.check_supports(spec)).transpose()?;
        }
        let context = self.launch_context(cx, id)?;
        let definition =
            cx.state().definition(id).ok_or_else(|| ContextError::Incomplete(id.clone()))?;
        if context.spec.log.max_age.is_some() {
            log_expiry::track(self.handles.dir.instance(id));
        }
        spawn_request::build(&context, definition, incarnation, cx.mcp_clients.pipes(id))
    }

    /// The address of the instance's `listen`, and that address as it may be shown.
    fn wanted_socket(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
    ) -> Result<Option<(Address, String)>, ContextError> {
        let listens = cx.state().definition(id).is_some_and(|definition| definition.policy.listens);
        listens.then(|| self.launch_context(cx, id)?.listen_address()).transpose()
    }

    /// Makes the keeper hold the socket that the instance's config asks for now, or none.
    fn hold_socket(&mut self, cx: &mut Context, id: &InstanceId) -> Result<(), BindError> {
        let address = self.wanted_socket(cx, id).map_err(|error| BindError::Other(error.into()))?;
        self.sockets.hold(cx.state(), id, address, &self.keepers)
    }

    fn listen(&mut self, cx: &mut Context, id: &InstanceId, pause: Duration) {
        let Some(port) = self.port_held_by_proxy(cx, id) else {
            return self.bind_and_listen(cx, id, pause);
        };
        let wait = self.send_once_released(port, RunMessage::ListenPortReleased(id.clone(), pause));
        self.tasks.spawn(id, TaskKind::Listen, async move {
            wait.await;
            None
        });
    }

    /// Holds a dormant service's socket or address and, after `pause`, waits for a client.
    pub fn bind_and_listen(&mut self, cx: &mut Context, id: &InstanceId, pause: Duration) {
        if self.keepers.connection(id).is_none() || cx.state().current(id).is_some() {
            return;
        }
        if let Err(error) = self.hold_socket(cx, id) {
            let explain = async { Some(Input::Listening(Err(error.explain().await))) };
            return self.tasks.spawn(id, TaskKind::Listen, explain);
        }
        if let Some(exposed) = Exposed::of(&self.handles, cx.state(), id) {
            let (since, sender, instance) = (cx.now.wall, self.handles.sender.clone(), id.clone());
            return self.tasks.spawn(id, TaskKind::Listen, async move {
                if let Err(failure) = exposed.wait_until_serving(since).await {
                    return Some(Input::Listening(Err(failure)));
                }
                sender.send(RunMessage::Input(instance, Input::Listening(Ok(())))).await;
                tokio::time::sleep(pause).await;
                exposed.wait_for_request().await;
                Some(Input::ConnectionPending)
            });
        }
        if let Some(connection) = self.sockets.next_connection(id) {
            self.tasks.spawn(id, TaskKind::Listen, async move {
                tokio::time::sleep(pause).await;
                connection.await;
                Some(Input::ConnectionPending)
            });
        }
        cx.input(id, Input::Listening(Ok(())));
    }

    fn check_use(&mut self, cx: &Context, id: &InstanceId, incarnation: u64) {
        let Some(exposed) = Exposed::of(&self.handles, cx.state(), id) else {
            return self.keepers.send(id, Request::QueryActivity);
        };
        let last_arrived = self.tasks.last_arrived(id);
        self.tasks.spawn(id, TaskKind::UseCheck, async move {
            let notification = Notification::SocketUsed(exposed.is_used(&last_arrived).await);
            Some(Input::Notified { incarnation, notification })
        });
    }

    fn drain(&mut self, cx: &mut Context, id: &InstanceId, incarnation: u64, streams: bool) {
        let Some(exposed) = Exposed::of(&self.handles, cx.state(), id) else {
            return cx.input(id, Input::Drained { incarnation });
        };
        self.tasks.spawn(id, TaskKind::Drain, async move {
            exposed.drain(incarnation, streams).await;
            Some(Input::Drained { incarnation })
        });
    }

    /// A hook runs to its end even if its instance stops, so it is not one of the cancellable
    /// `tasks`.
    fn run_hook(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        incarnation: u64,
        hook: Hook,
        timeout: Duration,
    ) {
        let (context, pid) = (self.launch_context(cx, id), cx.process(id).map(|main| main.pid));
        let (handles, id) = (self.handles.clone(), id.clone());
        tokio::task::spawn_local(async move {
            let result = match context {
                Ok(context) => hook::run(&handles, &id, hook, context, pid, timeout).await,
                Err(error) => Err(hook::not_run(error)),
            };
            let finished = Input::HookFinished { incarnation, hook, result };
            handles.sender.send(RunMessage::Input(id, finished)).await;
        });
    }

    fn probe(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        probe: ProbeId,
        kind: ProbeKind,
        timeout: Duration,
    ) {
        let finished = move |result| Input::ProbeFinished { probe, result };
        let prepared = match self.tasks.cached_probe(id, kind) {
            Some(prepared) => Ok(prepared),
            None => (self.launch_context(cx, id))
                .and_then(|context| PreparedProbe::of_kind(kind, id, &context).map(Rc::new)),
        };
        let spawner = self.handles.spawner.clone();
        if kind == ProbeKind::PortConflict {
            // A proxy on the port is no conflict yet. It may be stopping, and the launch waits for
            // that.
            let proxy_port = self.port_held_by_proxy(cx, id);
            let is_held = |port| self.sockets.holds_port(port) || proxy_port == Some(port);
            let check = port_conflict::probe(prepared.ok(), cx.state(), &is_held, spawner, timeout);
            return match check.map(|check| async move { Some(finished(check.await)) }) {
                Ok(check) => self.tasks.spawn(id, TaskKind::Probe, check),
                Err(result) => cx.input(id, finished(result)),
            };
        }
        let prepared = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return cx.input(id, finished(ProbeResult::NotRun(error.to_string()))),
        };
        self.tasks.cache_probe(id, kind, Rc::clone(&prepared));
        // Without a `pidfile`, a pass does not count if the main process is about to daemonize.
        let must_confirm = kind == ProbeKind::Ready
            && cx.read_spec(id, |spec| spec.pidfile.is_none()) == Some(true);
        let main = cx.process(id).filter(|_| must_confirm).map(|process| process.pid);
        self.tasks.spawn(id, TaskKind::Probe, async move {
            let mut result = prepared.run(&spawner, timeout).await;
            if let Some(main) = main {
                result = probe::launcher::confirm(result, main).await;
            }
            Some(finished(result))
        });
    }

    /// Searches the log for `ready.output`, unless the keeper is already searching for that
    /// pattern.
    fn watch_output(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        incarnation: u64,
    ) -> Result<(), ContextError> {
        let pattern = self.launch_context(cx, id)?.ready_pattern()?;
        let (Some(pattern), Some(process), Some(connection)) =
            (pattern, cx.process(id), self.keepers.connection(id))
        else {
            return Ok(());
        };
        let keeper_search = connection.incarnation().and_then(|last| last.ready_line);
        if keeper_search == Some(ReadyLine::searching(&pattern)) {
            return Ok(());
        }
        let (log, from) = (self.handles.dir.log(id), process.log_start.into());
        let watch = OutputWatch {
            query: Query { pattern, log, from, assumes_ready_if_missed: keeper_search.is_none() },
            keeper: connection.requests.clone(),
            output_grew: self.tasks.subscribe_to_output(id),
        };
        self.tasks.spawn(id, TaskKind::OutputWatch, async move {
            if !keeper_search.is_some_and(|line| line.is_found) {
                watch.matched().await.inspect_err(|error| tracing::error!("{error}")).ok()?;
            }
            Some(Input::Notified { incarnation, notification: Notification::OutputMatched })
        });
        Ok(())
    }

    fn request_stop(&mut self, cx: &mut Context, id: &InstanceId, incarnation: u64) {
        let finished = move |delivered| Input::StopRequestFinished { incarnation, delivered };
        let can_be_asked =
            cx.read_spec(id, |spec| spec.stop_run.is_some() || spec.control.is_some());
        let context = (can_be_asked == Some(true)).then(|| self.launch_context(cx, id));
        let Some(Ok(context)) = context else { return cx.input(id, finished(false)) };
        let pid = cx.process(id).map(|process| process.pid);
        let (spawner, name) = (self.handles.spawner.clone(), id.clone());
        self.tasks.spawn(id, TaskKind::StopRequest, async move {
            let result = probe::stop_request::send(context, pid, &spawner).await;
            let result =
                result.inspect_err(|error| tracing::warn!("cannot ask {name} to stop: {error}"));
            Some(finished(result.is_ok()))
        });
    }
}

fn is_stopping(state: &RunState, id: &InstanceId) -> bool {
    state.current(id).is_some_and(|current| current.stopping.is_some())
}
