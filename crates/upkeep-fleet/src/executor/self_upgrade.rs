//! The agent's part in an upgrade of upkeep itself. A detached *worker* replaces the binary and the
//! daemon, and keeps a record of its progress, as for `upkeep daemon upgrade`.

use std::path::PathBuf;
use std::{fs, process};

use upkeep_client_core::ClientExt;
use upkeep_client_core::daemon::start_upgrade_worker;
use upkeep_core::upgrade::UpgradeRecord;
use upkeep_os::process::Snapshot;
use upkeep_os::{disk, lock};
use upkeep_store::daemon_upgrade::read_record;
use upkeep_store::{IoContext, files};

use super::project::Project;
use crate::host::service;
use crate::{Error, ErrorExt, Result};

pub(super) const COMMAND: [&str; 3] = ["daemon", "upgrade", "--through-daemon"];

/// The record of the latest upgrade. If that upgrade's worker has died, another is started.
pub(super) fn last_record(project: &Project) -> Result<Option<UpgradeRecord>> {
    let home = project.client.home_dir();
    // The lock is read first, because a worker holds it from before its first record until after
    // its last.
    let has_worker = lock::is_held(home.upgrade_lock()).unwrap_or(false);
    let record = read_record(home)?;
    match record.as_ref().is_some_and(|record| record.status.exit_code().is_none()) {
        true if !has_worker => start_upgrade_worker(&project.client)?,
        false if has_worker => return Err(Error::failed("an upgrade of upkeep is in progress")),
        _ => {}
    }
    Ok(record)
}

/// The binary from before the fleet's last upgrade of upkeep, to take that upgrade back with.
pub(super) fn kept_binary(project: &Project) -> PathBuf {
    project.state_dir.join("previous-upkeep")
}

pub(super) fn keep_binary(project: &Project) -> Result<()> {
    let daemon = project.client.daemon()?.pid.and_then(Snapshot::of);
    let (program, _) = daemon.and_then(|daemon| daemon.program()).ok_or_else(|| {
        Error::refused("cannot find the binary of the host's daemon, to keep a copy of it")
    })?;
    let copy = kept_binary(project);
    let synced = files::remove(&copy)
        .and_then(|()| fs::copy(&program, &copy))
        .and_then(|_| disk::sync(&fs::File::open(&copy)?));
    Ok(synced.context("copy", &program)?)
}

/// Has the daemon restart this agent, if its binary has been replaced. The next agent then reports
/// the end of the order together with its own version.
pub(super) fn restart_agent_if_replaced(project: &Project) {
    let program = Snapshot::of(process::id()).and_then(|agent| agent.program());
    if program.is_some_and(|(_, is_current)| is_current) {
        return;
    }
    if let Err(error) = service::restart_as_defined(&project.client) {
        eprintln!("cannot restart the agent on the new binary: {error}");
    }
}
