//! `upkeep fleet monitor`: the service that raises a fleet's alarms, and repairs NATS after a loss.

use std::env;

use upkeep_fleet::operator::Folder;
use upkeep_fleet::{monitor, runtime};

use crate::{CliError, CommandResult, ExitStatus, scope};

pub fn run(folder: Folder) -> CommandResult {
    let run = env::var("UPKEEP_RUN").ok().and_then(|run| run.parse().ok()).ok_or_else(|| {
        CliError::refused(format!(
            "the monitor runs only as a service, since its alarms go to its project's alerts\n\
             help: `upkeep up --file {}` starts it",
            folder.path().display()
        ))
    })?;
    runtime::run(monitor::run(folder, scope::client()?.run(&run)?))?;
    Ok(ExitStatus::SUCCESS)
}
