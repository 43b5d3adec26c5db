//! Launching an incarnation from what is stored of its node.

use upkeep_keeper::{
    Request, Spawn, Stdin,
    protocol::{PIDFILE_VERSION, Pidfile},
};
use upkeep_model::{Input, Now};
use upkeep_os::port;
use upkeep_protocol::{InstanceId, Kind, Layers, LogPolicy, Spec, StartFailure};
use upkeep_store::log::Retention;

use super::{Driver, helpers::ready_pattern};
use crate::{Site, SiteError};

impl Driver {
    /// Launches an incarnation, unless the wait for the disk has outlasted the decision.
    pub(super) fn launch_on(
        &mut self,
        now: Now,
        id: &InstanceId,
        incarnation: u64,
        connection: u64,
    ) {
        let current = self.state().current(id).filter(|current| current.number == incarnation);
        if self.connection(id).is_none_or(|it| it.number != connection) || current.is_none() {
            return;
        }
        let prepared = if current.is_some_and(|current| current.stopping.is_some()) {
            Err(failure("launch", "it was stopped before it ran"))
        } else {
            self.prepare(id, incarnation)
        };
        match prepared {
            Ok(spawn) => self.tell(id, Request::Spawn(Box::new(spawn))),
            Err(failure) => self.not_launched(now, id, incarnation, failure),
        }
    }

    pub(super) fn not_launched(
        &mut self,
        now: Now,
        id: &InstanceId,
        incarnation: u64,
        failure: StartFailure,
    ) {
        self.model.handle(now, id, Input::NotLaunched { incarnation, failure });
    }

    fn prepare(&mut self, id: &InstanceId, incarnation: u64) -> Result<Spawn, StartFailure> {
        let has_pidfile = self.with_spec(id, |spec| spec.pidfile.is_some()).unwrap_or(false);
        if has_pidfile && self.connection(id).is_some_and(|it| it.version < PIDFILE_VERSION) {
            let message = "its keeper is too old for `pidfile`, and stays until the processes that `leftovers = \"keep\"` spared have ended";
            return Err(failure("launch", message));
        }
        self.hold_socket(id)?;
        let definition = self.state().definition(id).filter(|it| !it.policy.listens);
        let port = definition.and_then(|it| it.port_of(id)).filter(|port| !port::is_free(*port));
        match port.and_then(port_owner) {
            Some(owner) => Err(failure("port-taken", owner)),
            None => self.spawn(id, incarnation).map_err(|error| failure("launch", error)),
        }
    }

    fn spawn(&mut self, id: &InstanceId, incarnation: u64) -> Result<Spawn, SiteError> {
        let site = self.site(id)?;
        let definition = self.state().definition(id).ok_or_else(|| unknown(id))?;
        let mut launch = site.launch_main(definition.kind)?;
        if let Some(period) = definition.policy.watchdog() {
            launch.env.insert("WATCHDOG_USEC".into(), period.as_micros().to_string().into());
        }
        if definition.policy.tty {
            launch.env.entry("TERM".into()).or_insert_with(|| "xterm-256color".into());
        }
        let pidfile =
            site.spec.pidfile.as_ref().map(|path| site.placement.path(path)).transpose()?;
        if site.spec.log.max_age.is_some() {
            crate::log_expiry::track(self.dir.instance(id));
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
    pub(super) fn with_spec<T>(
        &mut self,
        id: &InstanceId,
        read: impl FnOnce(&Spec) -> T,
    ) -> Result<T, SiteError> {
        let file = self.state().definition(id).ok_or_else(|| unknown(id))?.spec;
        self.files.recipes(file)?.specs.get(id.node()).map(read).ok_or_else(|| unknown(id))
    }

    pub(super) fn site(&mut self, id: &InstanceId) -> Result<Site, SiteError> {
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
        let layers = Layers::of(state, self.files.cached(), self.home.path(), self.dir.id(), id);
        Site::new(layers.ok_or_else(|| unknown(id))?)
    }
}

pub(super) fn retention(LogPolicy { max_size, keep, max_age }: LogPolicy) -> Retention {
    Retention { max_size, keep, max_age }
}

pub(super) fn unknown(id: &InstanceId) -> SiteError {
    SiteError::Spec(format!("what is stored of {id} is incomplete; `upkeep up` stores it again"))
}

pub(super) fn failure(reason: &str, message: impl ToString) -> StartFailure {
    StartFailure { reason: reason.into(), message: message.to_string() }
}

/// Says who has a port, if anyone listens on it.
pub(super) fn port_owner(port: u16) -> Option<String> {
    Some(match port::listener(port)? {
        port::Owner { pid: Some(pid), name } => {
            let name = name.unwrap_or_else(|| "a process".into());
            format!("port {port} is taken by {} (pid {pid})", name.escape_debug())
        }
        _ => format!("port {port} is taken by a process of another user"),
    })
}
