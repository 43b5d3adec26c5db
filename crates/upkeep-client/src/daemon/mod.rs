//! Finding, judging, starting and stopping the daemon, all from outside.

mod alarm;
mod background;
mod connection;
mod halt;
mod install;
mod launcher;
mod reconnect;
mod shutdown;
pub mod upgrade;
mod watchdog;

use std::time::Duration;

use serde::Serialize;
use upkeep_core::{Accepted, Driver, Reply, Request, Timestamp};
use upkeep_os::{process::Snapshot, socket};
use upkeep_store::daemon_state::{self, DaemonState};

pub(crate) use self::{
    connection::{Connection, Trouble},
    launcher::{wake, wake_or_await},
};
use crate::{Client, Error};

/// How long a reader waits for the daemon before it calls it silent.
pub(crate) const READER_PATIENCE: Duration = Duration::from_secs(2);

/// How long a command may take to be accepted. That includes a sync to disk.
const COMMAND_PATIENCE: Duration = Duration::from_secs(120);

/// How many daemons may end under one command before it fails.
pub(crate) const ATTEMPTS: u32 = 5;

/// How the daemon looks from outside.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DaemonStatus {
    /// Whether there is one, answering or not.
    pub running: bool,
    /// Its process.
    pub pid: Option<u32>,
    /// Its release of upkeep.
    pub version: Option<String>,
    /// Whether it answers.
    pub driver: Driver,
    /// When it started.
    pub started_at: Option<Timestamp>,
    /// The service manager that started it, and would restart it: `systemd` or `launchd`.
    pub manager: Option<String>,
}

impl Client {
    /// Looks for the daemon, and starts none.
    ///
    /// If its socket is blocked there is no telling, and the error is
    /// [`Blocked`](crate::ErrorKind::Blocked).
    pub fn daemon(&self) -> Result<DaemonStatus, Error> {
        let recorded = || {
            let state = self.recorded_daemon();
            (state.as_ref().map(|it| it.pid), state.map(|it| it.version))
        };
        let (driver, (pid, version)) = match Connection::greet(&self.home, READER_PATIENCE) {
            Ok((_, pong)) => (Driver::Active, (pong.pid.or(recorded().0), Some(pong.version))),
            Err(Trouble::Silent) => {
                let (pid, version) = recorded();
                let listener = || socket::peer_pid(&socket::connect(self.home.socket()).ok()?);
                (Driver::Silent, (pid.or_else(listener), version))
            }
            Err(Trouble::Absent) => (Driver::Absent, (None, None)),
            Err(trouble) => return Err(trouble.explain(&self.home)),
        };
        let running = driver != Driver::Absent;
        let state = self.recorded_daemon().filter(|_| running);
        let (started_at, manager) =
            state.map_or((None, None), |it| (Some(it.started_at), it.manager));
        Ok(DaemonStatus { running, pid, version, driver, started_at, manager })
    }

    /// Starts the daemon, unless it runs.
    pub fn start_daemon(&self) -> Result<DaemonStatus, Error> {
        wake(self)?;
        self.daemon()
    }

    /// The daemon's state, and a connection that becomes readable when it ends.
    pub(crate) fn driver(&self) -> (Option<Driver>, Option<Connection>) {
        self.driver_within(READER_PATIENCE)
    }

    pub(crate) fn driver_within(&self, patience: Duration) -> (Option<Driver>, Option<Connection>) {
        match Connection::greet(&self.home, patience) {
            Ok((connection, _)) => (Some(Driver::Active), Some(connection)),
            Err(Trouble::Silent) => (Some(Driver::Silent), None),
            Err(Trouble::Absent) => (Some(Driver::Absent), None),
            Err(Trouble::Blocked(_) | Trouble::Other(_)) => (None, None),
        }
    }

    /// What the state file says, if the process that it names is alive.
    fn recorded_daemon(&self) -> Option<DaemonState> {
        daemon_state::read(&self.home).ok().flatten().filter(|state| state.identity.is_alive())
    }
}

/// Has the daemon accept a command, starting it if need be.
pub(crate) fn command(client: &Client, request: &Request) -> Result<(Connection, Accepted), Error> {
    // A signal that may have been sent is not sent again. The other commands say what is wanted.
    let attempts = if matches!(request, Request::Signal { .. }) { 1 } else { ATTEMPTS };
    for _ in 0..attempts {
        if let Some(accepted) = ask(client, wake(client)?, request)? {
            return Ok(accepted);
        }
    }
    Err(unanswered())
}

/// Sends a command once. `None` if the daemon ended before it answered.
pub(crate) fn ask(
    client: &Client,
    mut connection: Connection,
    request: &Request,
) -> Result<Option<(Connection, Accepted)>, Error> {
    if connection.is_outdated && request.has_settings() {
        connection = replace_outdated(client)?;
    }
    match connection
        .call_for(client.requester(), request, COMMAND_PATIENCE)
        .map(|message| message.body)
    {
        Ok(Some(Reply::Accepted(accepted))) => Ok(Some((connection, accepted))),
        Ok(Some(Reply::Refused { message })) => Err(Error::refused(message)),
        Ok(Some(Reply::Failed { message })) => Err(Error::failed(message)),
        Ok(_) => Err(Error::failed(format!(
            "this is upkeep {}, and it does not understand the daemon's answer\n\
             help: `upkeep daemon stop` makes way for this version; services keep running",
            env!("CARGO_PKG_VERSION")
        ))),
        Err(Trouble::Absent) => Ok(None),
        Err(trouble) => Err(trouble.explain(&client.home)),
    }
}

/// Replaces a daemon that was started before upkeep was upgraded. Services keep running.
fn replace_outdated(client: &Client) -> Result<Connection, Error> {
    // A node could not start the next one, and the end of one in the foreground may end a container.
    let is_detached = |pid| Snapshot::of(pid).is_some_and(|it| it.session == pid && pid != 1);
    let is_background =
        client.recorded_daemon().is_none_or(|it| it.manager.is_some() || is_detached(it.pid));
    if is_background && !background::is_inside_a_node(&client.home) {
        // Another command may have replaced it meanwhile.
        if wake(client)?.is_outdated {
            client.stop_daemon()?;
        }
        let connection = wake(client)?;
        if !connection.is_outdated {
            return Ok(connection);
        }
    }
    Err(Error::refused(
        "the daemon is of an older upkeep, and would ignore some settings\n\
                 help: run `upkeep daemon stop` and `upkeep daemon start` with the new binary, or \
                 `upkeep daemon install` if it is installed; services keep running",
    ))
}

pub(crate) fn unanswered() -> Error {
    Error::failed("the daemon ended before it answered\nhelp: `upkeep status` shows what was done")
}
