//! Whether a daemon runs and responds. Nothing here starts one.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use upkeep_core::{Driver, Timestamp};
use upkeep_os::socket;
use upkeep_store::daemon_state::{self, DaemonState};

use super::connection::{ConnectError, Connection};
use crate::{Client, Error};

/// How long a reader waits for the daemon before it calls it silent.
pub const READER_TIMEOUT: Duration = Duration::from_secs(2);

/// How the daemon looks from outside.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Daemon")]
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
            let state = recorded_daemon(self);
            (state.as_ref().map(|it| it.pid), state.map(|it| it.version))
        };
        let (driver, (pid, version)) =
            match Connection::connect_and_ping(&self.home, READER_TIMEOUT) {
                Ok((_, pong)) => (Driver::Active, (pong.pid.or(recorded().0), Some(pong.version))),
                Err(ConnectError::Silent) => {
                    let (pid, version) = recorded();
                    let listener = || socket::peer_pid(&socket::connect(self.home.socket()).ok()?);
                    (Driver::Silent, (pid.or_else(listener), version))
                }
                Err(ConnectError::Absent) => (Driver::Absent, (None, None)),
                Err(trouble) => return Err(trouble.into_error(&self.home)),
            };
        let running = driver != Driver::Absent;
        let state = recorded_daemon(self).filter(|_| running);
        let (started_at, manager) =
            state.map_or((None, None), |it| (Some(it.started_at), it.manager));
        Ok(DaemonStatus { running, pid, version, driver, started_at, manager })
    }
}

/// The daemon's state, and a connection that becomes readable when it ends.
pub fn probe(client: &Client) -> (Option<Driver>, Option<Connection>) {
    probe_with_timeout(client, READER_TIMEOUT)
}

pub(crate) fn probe_with_timeout(
    client: &Client,
    patience: Duration,
) -> (Option<Driver>, Option<Connection>) {
    match Connection::connect_and_ping(&client.home, patience) {
        Ok((connection, _)) => (Some(Driver::Active), Some(connection)),
        Err(ConnectError::Silent) => (Some(Driver::Silent), None),
        Err(ConnectError::Absent) => (Some(Driver::Absent), None),
        Err(ConnectError::Blocked(_) | ConnectError::Other(_)) => (None, None),
    }
}

/// What the state file says, if the process that it names is alive.
pub(super) fn recorded_daemon(client: &Client) -> Option<DaemonState> {
    daemon_state::read(&client.home).ok().flatten().filter(|state| state.identity.is_alive())
}
