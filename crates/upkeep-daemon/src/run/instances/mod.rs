//! Carries out the model's actions on a run's instances: its nodes and their replicas. Each has a
//! keeper, which is the parent of its process. An incarnation is one such process, by number.
//!
//! [`Instances`] coordinates six parts, each with its own state: connections to keepers, `listen`
//! sockets, lookups of users, secrets, reports of Node.js clusters, and async tasks such as probes.

mod accounts;
mod cache;
mod clusters;
mod connect;
mod context;
mod exposed;
mod held_secrets;
mod hook;
mod keeper_state;
mod keepers;
mod launch;
mod listen;
mod listen_sockets;
mod memory;
mod port_conflict;
mod probes;
mod secrets;
mod spawn_request;
mod stop;
mod tasks;

use upkeep_core::{CommandLine, InstanceId, Leftovers};
use upkeep_keeper::{Capability, Request};
use upkeep_model::Action;
use upkeep_os::signal::Signal;

use self::accounts::Accounts;
use self::clusters::Clusters;
pub(super) use self::context::Context;
use self::held_secrets::HeldSecrets;
use self::keepers::Keepers;
use self::listen_sockets::ListenSockets;
use self::tasks::InstanceTasks;
use crate::handles::RunHandles;
use crate::launch_context::{AccountName, ContextError, LaunchContext};
use crate::message::{CacheCheck, PendingLaunch};

pub(super) struct Instances {
    handles: RunHandles,
    keepers: Keepers,
    sockets: ListenSockets,
    accounts: Accounts,
    secrets: HeldSecrets,
    clusters: Clusters,
    tasks: InstanceTasks,
}

impl Instances {
    pub fn new(handles: RunHandles) -> Self {
        let accounts = Accounts::new(handles.sender.clone());
        let tasks = InstanceTasks::new(handles.sender.clone());
        let (keepers, sockets) = (Keepers::default(), ListenSockets::default());
        let (secrets, clusters) = (HeldSecrets::default(), Clusters::default());
        Self { handles, keepers, sockets, accounts, secrets, clusters, tasks }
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
                // Once the lookup of the user ends, `on_account` connects those that waited.
                let must_wait = account.is_some_and(|name| self.accounts.refresh_for(name, id));
                if !must_wait {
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
            Action::ReuseSecrets(incarnation) => self.reuse_secrets(cx, id, incarnation),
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
                let main_only = main_only && !self.would_signal_only_shell(cx, id);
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
            Action::CheckCache { incarnation, may_reuse } => {
                self.check_cache(cx, CacheCheck { id: id.clone(), incarnation, may_reuse })
            }
            Action::StoreResult(incarnation) => self.store_result(cx, id, incarnation),
            Action::CancelPending => self.tasks.cancel_all(id),
        }
    }

    /// Whether `stop.to = "main"` would miss the program, because its keeper cannot look behind the
    /// shell that runs it. The group is then signalled, unless `leftovers` asks to spare the group.
    fn would_signal_only_shell(&self, cx: &mut Context, id: &InstanceId) -> bool {
        let keeper = self.keepers.connection(id);
        let definition = cx.state().definition(id);
        keeper.is_some_and(|keeper| keeper.missing.contains(&Capability::ProgramSignal))
            && definition.is_some_and(|node| node.policy.leftovers != Leftovers::Keep)
            && cx.read_spec(id, |spec| matches!(spec.run, CommandLine::Shell(_))) == Some(true)
    }

    fn launch_context(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
    ) -> Result<LaunchContext, ContextError> {
        let layers = self.layers(cx, id)?;
        self.accounts.launch_context(layers)
    }
}
