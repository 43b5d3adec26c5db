//! Sending a command to the daemon, and sending it again if the daemon exits before it answers.

use std::time::Duration;

use upkeep_core::alert::HomeAlarm;
use upkeep_ipc::daemon::{Accepted, Envelope, Reply, Request};
use upkeep_os::process::Snapshot;
use upkeep_store::pending_alarms;

use super::background;
use super::connection::{ConnectError, Connection, recorded_daemon};
use super::launcher::connect_or_start;
use super::status::READER_TIMEOUT;
use crate::{Client, Error, ErrorExt, Result};

/// How long the daemon has to accept a command, which includes a sync to disk.
pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) const ATTEMPTS: u32 = 5;

/// Sends a command until a daemon accepts it, and starts a daemon if necessary.
pub fn send_command(client: &Client, request: &Request) -> Result<(Connection, Accepted)> {
    // A signal must not be sent twice. The other commands are idempotent.
    let attempts = if matches!(request, Request::Signal { .. }) { 1 } else { ATTEMPTS };
    for _ in 0..attempts {
        if let Some(accepted) = try_command(client, connect_or_start(client)?, request)? {
            return Ok(accepted);
        }
    }
    Err(no_answer_error())
}

/// Sends a command once. `None` if the daemon exited before it answered.
pub(crate) fn try_command(
    client: &Client,
    mut connection: Connection,
    request: &Request,
) -> Result<Option<(Connection, Accepted)>> {
    if connection.is_outdated && request.needs_current_daemon() {
        connection = replace_outdated(client)?;
    }
    let message = Envelope { by: client.requester(), ..Envelope::new(request) };
    match connection.exchange(&message, COMMAND_TIMEOUT).map(|(reply, _)| reply) {
        Ok(Some(Reply::Accepted(accepted))) => Ok(Some((connection, accepted))),
        Ok(reply) => Err(reply_error(reply)),
        Err(ConnectError::Absent) => Ok(None),
        Err(error) => Err(error.into_error(&client.home)),
    }
}

/// Replaces a daemon of an older version of upkeep. Services keep running.
fn replace_outdated(client: &Client) -> Result<Connection> {
    // A service or task (node) may not start a daemon, and stopping a foreground daemon may end its
    // container. `manager` is the service manager, such as systemd, that runs the daemon.
    let is_detached =
        |pid| Snapshot::of(pid).is_some_and(|process| process.session == pid && pid != 1);
    let is_background = recorded_daemon(&client.home)
        .is_none_or(|state| state.manager.is_some() || is_detached(state.pid));
    if is_background && !background::is_inside_node(&client.home) {
        // Another command may have replaced the daemon meanwhile.
        if connect_or_start(client)?.is_outdated {
            client.stop_daemon()?;
        }
        let connection = connect_or_start(client)?;
        if !connection.is_outdated {
            return Ok(connection);
        }
    }
    let message = "the daemon is an older version of upkeep, and would ignore some settings";
    Err(Error::refused(message).with_help(
        "run `upkeep daemon stop` and `upkeep daemon start` with the new binary, or \
         `upkeep daemon install` if it is installed; services keep running",
    ))
}

pub(crate) fn no_answer_error() -> Error {
    Error::failed("the daemon exited before it answered")
        .with_help("`upkeep status` shows what was done")
}

/// The error for a reply other than the expected one. `None` is a reply that could not be parsed.
pub(crate) fn reply_error(reply: Option<Reply>) -> Error {
    let version = env!("CARGO_PKG_VERSION");
    let help = "`upkeep daemon stop` lets this version start its own daemon; services keep running";
    match reply {
        Some(Reply::Refused { message }) => Error::refused(message),
        Some(Reply::Failed { message }) => Error::failed(message),
        _ => Error::failed(format!("upkeep {version} does not understand the daemon's answer"))
            .with_help(help),
    }
}

/// Has the daemon start the process that carries out, or resumes, the stored upgrade of upkeep.
pub fn start_upgrade_worker(client: &Client) -> Result<()> {
    let reply = connect_or_start(client)?.call(&Request::StartUpgradeWorker, COMMAND_TIMEOUT);
    match reply.map_err(|error| error.into_error(&client.home))? {
        Some(Reply::Done { .. }) => Ok(()),
        other => Err(reply_error(other)),
    }
}

/// Stores an alarm in the home, and tells the daemon. If none runs, the next daemon finds it.
pub fn raise_alarm(client: &Client, alarm: HomeAlarm) {
    // If the disk is full, the alarm travels in the request instead.
    let unstored = pending_alarms::write(&client.home, &alarm).is_err().then(|| Box::new(alarm));
    if let Ok(mut connection) = Connection::open(&client.home, READER_TIMEOUT) {
        // A daemon that answers too late still raises the alarm.
        let _ = connection.call(&Request::RaiseAlarms { unstored }, READER_TIMEOUT);
    }
}
