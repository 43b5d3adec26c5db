//! Launching an incarnation from what is stored of its node.

use upkeep_core::{EnvLayers, InstanceId, Kind, LogPolicy, Spec, StartFailure};
use upkeep_keeper::{
    Request, Spawn, Stdin,
    protocol::{MAX_MESSAGE, PIDFILE_VERSION, Pidfile},
};
use upkeep_model::{Input, Now};
use upkeep_os::{port, shortage::is_shortage};
use upkeep_store::log::Retention;

use super::{port_owner, probes::ready_pattern};
use crate::{
    ContextError, LaunchContext,
    launch_context::AccountName,
    message::{PendingLaunch, RunMessage},
    run::RunDriver,
};

impl RunDriver {
    /// Launches an incarnation, once its socket is held or its port has been found free.
    pub(crate) fn launch(&mut self, now: Now, order: PendingLaunch) {
        let id = &order.id;
        if !self.is_current(&order) || self.is_stopping(id) {
            return self.launch_if_wanted(now, order, Ok(()));
        }
        let definition = self.state().definition(id).filter(|it| !it.policy.listens);
        let busy = definition.and_then(|it| it.port_of(id)).filter(|port| !port::is_free(*port));
        let (held, postbox) = (self.hold_socket(id), self.postbox.clone());
        if held.is_ok() && busy.is_none() {
            return self.launch_if_wanted(now, order, Ok(()));
        }
        tokio::task::spawn_local(async move {
            let checked = match (held, busy) {
                (Err(error), _) => Err(error.explain().await),
                (Ok(()), Some(port)) => port_owner::check(port).await,
                (Ok(()), None) => Ok(()),
            };
            postbox.send(RunMessage::PortChecked(order, checked)).await;
        });
    }

    /// Ends a launch, unless the waits before it have outlasted the decision.
    pub(crate) fn launch_if_wanted(
        &mut self,
        now: Now,
        order: PendingLaunch,
        checked: Result<(), StartFailure>,
    ) {
        if !self.is_current(&order) {
            return;
        }
        match checked.and_then(|()| self.request(&order)) {
            Ok(request) => self.tell(&order.id, request),
            Err(failure) => self.not_launched(now, &order, failure),
        }
    }

    pub(crate) fn not_launched(&mut self, now: Now, order: &PendingLaunch, failure: StartFailure) {
        let incarnation = order.incarnation;
        self.model.handle(now, &order.id, Input::LaunchFailed { incarnation, failure });
    }

    fn is_current(&self, PendingLaunch { id, incarnation, connection }: &PendingLaunch) -> bool {
        self.connection(id).is_some_and(|it| it.number == *connection)
            && self.state().current(id).is_some_and(|current| current.number == *incarnation)
    }

    fn is_stopping(&self, id: &InstanceId) -> bool {
        self.state().current(id).is_some_and(|current| current.stopping.is_some())
    }

    fn request(&mut self, order: &PendingLaunch) -> Result<Request, StartFailure> {
        let id = &order.id;
        if self.is_stopping(id) {
            return Err(failure("it was stopped before it ran"));
        }
        let has_pidfile = self.with_spec(id, |spec| spec.pidfile.is_some()).unwrap_or(false);
        if has_pidfile && self.connection(id).is_some_and(|it| it.version < PIDFILE_VERSION) {
            return Err(failure(
                "its keeper is too old for `pidfile`, and stays until the processes that `leftovers = \"keep\"` spared have ended",
            ));
        }
        let request = Request::Spawn(Box::new(self.spawn(id, order.incarnation)?));
        // A request that cannot be sent would break the link, on every try.
        upkeep_ipc::encode(&request, MAX_MESSAGE).map_err(|error| {
            failure(format!("its command and environment cannot be passed on: {error}"))
        })?;
        Ok(request)
    }

    fn spawn(&mut self, id: &InstanceId, incarnation: u64) -> Result<Spawn, ContextError> {
        let site = self.site(id)?;
        let definition = self.state().definition(id).ok_or_else(|| unknown(id))?;
        let mut launch = site.launch_main(definition.kind)?;
        if let Some(period) = definition.policy.watchdog() {
            launch.env.insert("WATCHDOG_USEC".into(), period.as_micros().to_string().into());
        }
        if definition.policy.tty {
            launch.env.entry("TERM".into()).or_insert_with(|| "xterm-256color".into());
        }
        let pidfile = site.spec.pidfile.as_ref().map(|path| site.env.path(path)).transpose()?;
        if site.spec.log.max_age.is_some() {
            crate::keeper::log_expiry::track(self.dir.instance(id));
        }
        Ok(Spawn {
            incarnation,
            launch,
            stdin: match definition.kind {
                Kind::Service if definition.policy.tty => Stdin::Terminal,
                Kind::Service => Stdin::Open,
                _ => Stdin::Empty,
            },
            relay: self.relay_of(id),
            pidfile: pidfile.map(|path| Pidfile { path }),
            notify: definition.policy.uses_notify(),
            ready_pattern: ready_pattern(&site)?,
            log: retention(site.spec.log),
        })
    }

    /// Reads from the spec that an instance's process runs under.
    pub(crate) fn with_spec<T>(
        &mut self,
        id: &InstanceId,
        read: impl FnOnce(&Spec) -> T,
    ) -> Result<T, ContextError> {
        let file = self.state().definition(id).ok_or_else(|| unknown(id))?.spec;
        self.files.recipes(file)?.nodes.get(id.node()).map(read).ok_or_else(|| unknown(id))
    }

    pub(crate) fn site(&mut self, id: &InstanceId) -> Result<LaunchContext, ContextError> {
        let state = self.model.state();
        let definition = state.definition(id).ok_or_else(|| unknown(id))?;
        self.files.recipes(definition.spec)?;
        if let Some(file) = state.current(id).and_then(|current| current.environment) {
            self.files.environment(file)?;
        }
        if let Some(file) = state.nodes.get(id.node()).and_then(|node| node.environment) {
            // It only stands in for what a client of an MCP server lacks, so it may be damaged.
            let _ = self.files.environment(file);
        }
        let layers = EnvLayers::for_instance(
            state,
            self.files.cached(),
            self.home.path(),
            self.dir.id(),
            id,
        );
        let layers = layers.ok_or_else(|| unknown(id))?;
        let account =
            AccountName::of(&layers.spec).map(|name| self.accounts.get(name, &self.postbox));
        LaunchContext::with_account(layers, account.transpose()?)
    }
}

pub(crate) fn retention(LogPolicy { max_size, keep, max_age }: LogPolicy) -> Retention {
    Retention { max_size, keep, max_age }
}

pub(crate) fn unknown(id: &InstanceId) -> ContextError {
    ContextError::Spec(format!("what is stored of {id} is incomplete; `upkeep up` stores it again"))
}

pub(crate) fn failure(message: impl ToString) -> StartFailure {
    StartFailure { reason: "launch".into(), message: message.to_string() }
}

impl From<ContextError> for StartFailure {
    fn from(error: ContextError) -> Self {
        match &error {
            ContextError::Stored(stored) if is_shortage(&stored.cause) => {
                Self::resource_shortage(error)
            }
            ContextError::AccountUnavailable(_) => Self::resource_shortage(error),
            _ => failure(error),
        }
    }
}
