//! The `upkeep` binary. It parses arguments, calls the libraries, and renders the results.
//!
//! - `cli` declares the commands and dispatches to them, and `help` lays out `--help`.
//! - `commands` has a module for each command, and `scope` finds the project that it applies to.
//! - `render` formats results, `output` prints them, and `error` maps errors to exit codes.
//!
//! upkeep's helper processes are this binary too. A hidden first argument selects the fork server,
//! the alert sender, the release fetcher, the gateway, the proxy or a fleet's agent. Each is in a
//! library.

mod args;
mod cli;
mod commands;
mod error;
mod help;
mod import;
mod output;
mod pid1;
mod render;
mod scope;

use std::process::ExitCode;

use crate::args::GlobalArgs;
use crate::error::{CliError, CommandResult, ExitStatus};

fn main() -> ExitCode {
    // Each service's parent process is forked from the fork server, and inherits its memory. So the
    // fork server starts before anything allocates.
    if std::env::args_os().nth(1).is_some_and(|first| first == upkeep_keeper::FORK_SERVER_ARG) {
        upkeep_keeper::fork_server_main();
    }
    run()
}

#[inline(never)]
fn run() -> ExitCode {
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|first| first.to_str()) {
        Some(upkeep_core::alert::SENDER_ARG) => return upkeep_alert::sender_main(),
        Some(upkeep_core::upgrade::FetchRequest::ARG) => return upkeep_release::child_main(),
        Some(upkeep_gateway::ARG) => {
            upkeep_gateway::main().map(|()| ExitStatus::SUCCESS).map_err(CliError::failed)
        }
        Some(upkeep_proxy::ARG) => {
            upkeep_proxy::main().map(|()| ExitStatus::SUCCESS).map_err(CliError::failed)
        }
        Some(upkeep_client_core::forwarder::ARG) => {
            upkeep_forward::main().map(|()| ExitStatus::SUCCESS).map_err(CliError::failed)
        }
        Some(upkeep_fleet::host::service::ARG) => {
            upkeep_fleet::agent::main().map(|()| ExitStatus::SUCCESS).map_err(CliError::failed)
        }
        _ => cli::run(),
    };
    outcome.unwrap_or_else(CliError::report).code().into()
}
