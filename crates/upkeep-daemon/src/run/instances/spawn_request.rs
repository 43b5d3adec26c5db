//! Builds the request that makes an instance's keeper, its parent process, launch the main process.
//! `incarnation` numbers that launch, and the spec has the node's launch settings from the config.

use upkeep_core::{Definition, Kind, LogPolicy, StartFailure};
use upkeep_keeper::protocol::{MAX_MESSAGE, Pidfile};
use upkeep_keeper::{RelayPipes, Request, Spawn, Stdin};
use upkeep_os::shortage::is_shortage;
use upkeep_store::log::Retention;

use crate::launch_context::{ContextError, LaunchContext};

/// `relay` has the pipes of the client, if the process is an MCP server.
pub(super) fn build(
    context: &LaunchContext,
    Definition { kind, policy, .. }: &Definition,
    incarnation: u64,
    relay: Option<RelayPipes>,
) -> Result<Request, StartFailure> {
    let mut launch = context.launch_main(*kind, policy)?;
    if let Some(period) = policy.watchdog() {
        launch.env.insert("WATCHDOG_USEC".into(), period.as_micros().to_string().into());
    }
    if policy.tty {
        launch.env.entry("TERM".into()).or_insert_with(|| "xterm-256color".into());
    }
    let pidfile = context.spec.pidfile.as_ref().map(|path| context.env.path(path));
    let request = Request::Spawn(Box::new(Spawn {
        incarnation,
        launch,
        stdin: match kind {
            _ if policy.tty => Stdin::Terminal,
            Kind::Service => Stdin::Open,
            _ => Stdin::Empty,
        },
        terminal_size: policy.relayed_terminal,
        relay,
        pidfile: pidfile.transpose().map_err(failure)?.map(|path| Pidfile { path }),
        notify: policy.uses_notify(),
        // A Node.js cluster reports on its workers to the daemon through this file.
        report_file: context.spec.nodejs.as_ref().is_some_and(|nodejs| nodejs.cluster.is_some()),
        ready_pattern: context.ready_pattern()?,
        secrets: context.secrets.clone(),
        log: retention(context.spec.log),
    }));
    // A request that is too large to send would break the connection on every attempt.
    upkeep_ipc::encode(&request, MAX_MESSAGE).map_err(|error| {
        failure(format!("its command and environment cannot be sent to its keeper: {error}"))
    })?;
    Ok(request)
}

pub(super) fn retention(LogPolicy { max_size, keep, max_age }: LogPolicy) -> Retention {
    Retention { max_size, keep, max_age }
}

/// A failure to launch that counts against the service, unlike a shortage of resources.
pub(super) fn failure(message: impl ToString) -> StartFailure {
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
