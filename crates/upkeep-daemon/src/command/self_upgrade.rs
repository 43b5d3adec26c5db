//! Starts the worker that replaces upkeep's binary and this daemon, on behalf of the fleet's agent.
//! The agent is a service, and anything that it started itself would be stopped with it.

use std::io;
use std::process::Stdio;

use upkeep_os::daemon::{own_executable, spawn_detached, upkeep_command};
use upkeep_os::fs::private_file;
use upkeep_os::handle::AsHandle;
use upkeep_os::lock::Lock;
use upkeep_store::Home;

use crate::error::RequestError;

/// The worker gets the upgrade lock as its stdin, so that the lock is never free in between.
pub(super) fn start_worker(home: &Home) -> Result<(), RequestError> {
    let spawn = || -> io::Result<()> {
        let lock = Lock::try_acquire(home.upgrade_lock())?;
        let lock = lock.ok_or_else(|| io::Error::other("another upgrade of upkeep is running"))?;
        let log = private_file().append(true).create(true).open(home.daemon_log())?;
        let mut command = upkeep_command(own_executable());
        command.args(["daemon", "upgrade", "--drive"]).current_dir("/");
        command.env("UPKEEP_HOME", home.path()).env_remove("NOTIFY_SOCKET");
        spawn_detached(command.stdin(lock.duplicate()?).stdout(Stdio::null()).stderr(log))
    };
    spawn().map_err(|cause| RequestError::Refused(format!("cannot start the upgrade: {cause}")))
}
