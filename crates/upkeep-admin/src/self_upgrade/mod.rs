//! `upkeep daemon upgrade`: replacing upkeep's own binary and its daemon.
//!
//! The daemon cannot check its own successor, and the command may lose its terminal. So the command
//! only writes a plan, hands its lock to a detached `worker`, and follows the upgrade's record. The
//! worker swaps the binaries, runs the `health_check`, and rolls back if that fails.
//!
//! If the record is unfinished and nobody holds the lock, the upgrade has been abandoned. Whoever
//! sees that starts another worker, which learns from the files how far the last worker got.

mod binary_paths;
mod fetch;
mod health_check;
mod worker;

use std::time::Duration;
use std::{io, thread};

use upkeep_client_core::daemon::background::{background_command, is_inside_node, open_private};
use upkeep_client_core::daemon::start_upgrade_worker;
use upkeep_client_core::{Client, ClientExt, Error, ErrorExt, Result, now};
use upkeep_core::Timestamp;
use upkeep_core::upgrade::{UpgradeRecord, Version};
use upkeep_os::daemon::spawn_detached;
use upkeep_os::handle::AsHandle;
use upkeep_os::lock::{self, Lock};
use upkeep_store::daemon_upgrade::{UpgradeIntent, read_record, write_plan};

use self::binary_paths::{BinaryPaths, program_to_replace};
pub use self::worker::run_worker;
use self::worker::unfinished_record;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How many workers may exit with the upgrade unfinished before the command gives up.
const MAX_WORKERS: u32 = 3;

pub type OnProgress<'a> = &'a mut dyn FnMut(&UpgradeRecord);

pub fn run(
    client: &Client,
    source: String,
    sha256: Option<String>,
    public_key: Option<String>,
    version: Option<Version>,
    on_progress: OnProgress<'_>,
) -> Result<UpgradeRecord> {
    refuse_inside_node(client)?;
    client.home_dir().create()?;
    finish_abandoned(client, on_progress)?;
    let (lock, started_at) = store_plan(client, source, sha256, public_key, version)?;
    spawn_worker(client, lock)?;
    follow(client, started_at, on_progress)
}

/// Begins an upgrade for a service, which the daemon must start the worker for. It returns once the
/// upgrade has a record.
pub fn begin_through_daemon(
    client: &Client,
    source: String,
    sha256: Option<String>,
    public_key: Option<String>,
    version: Option<Version>,
) -> Result<()> {
    let (lock, started_at) = store_plan(client, source, sha256, public_key, version)?;
    drop(lock);
    start_upgrade_worker(client)?;
    loop {
        let is_worker_running = has_worker(client);
        if last_record(client)?.is_some_and(|record| record.started_at == started_at) {
            return Ok(());
        } else if !is_worker_running {
            return Err(no_result_error());
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Returns the upgrade lock, and the start time by which the upgrade's record is known.
fn store_plan(
    client: &Client,
    source: String,
    sha256: Option<String>,
    public_key: Option<String>,
    version: Option<Version>,
) -> Result<(Lock, Timestamp)> {
    let lock = lock_upgrades(client)?.ok_or_else(|| {
        Error::refused("another upgrade of upkeep is running")
            .with_help("`upkeep daemon upgrade --status` shows its progress")
    })?;
    let (program, started_at) = (program_to_replace(client)?, now());
    BinaryPaths::new(&program).check_writable()?;
    let plan =
        UpgradeIntent { source, sha256, public_key, version, program, started_at, launched: None };
    write_plan(client.home_dir(), &plan).map_err(Error::refused)?;
    Ok((lock, started_at))
}

pub fn last_record(client: &Client) -> Result<Option<UpgradeRecord>> {
    Ok(read_record(client.home_dir())?)
}

pub fn finish_abandoned(client: &Client, on_progress: OnProgress<'_>) -> Result<()> {
    let Some(started_at) = resume_abandoned(client)? else { return Ok(()) };
    follow(client, started_at, on_progress).map(drop)
}

/// As [`finish_abandoned`], without waiting. Returns the abandoned upgrade's start time.
pub fn resume_abandoned(client: &Client) -> Result<Option<Timestamp>> {
    if !is_abandoned(client) {
        return Ok(None);
    }
    refuse_inside_node(client)?;
    let (Some(lock), Some(record)) = (lock_upgrades(client)?, unfinished_record(client)) else {
        return Ok(None);
    };
    spawn_worker(client, lock).map(|()| Some(record.started_at))
}

pub(crate) fn is_abandoned(client: &Client) -> bool {
    // The record is read before and after the lock, since a worker may start or exit meanwhile.
    let is_unfinished = || unfinished_record(client).is_some();
    is_unfinished() && !has_worker(client) && is_unfinished()
}

fn has_worker(client: &Client) -> bool {
    lock::is_held(client.home_dir().upgrade_lock()).unwrap_or(false)
}

fn lock_upgrades(client: &Client) -> Result<Option<Lock>> {
    let path = client.home_dir().upgrade_lock();
    Lock::try_acquire(&path)
        .map_err(|cause| Error::refused(format!("cannot lock {}: {cause}", path.display())))
}

/// Passes the lock to the worker as its stdin, so that the lock is never free in between.
fn spawn_worker(client: &Client, lock: Lock) -> Result<()> {
    let spawn = || -> io::Result<()> {
        let mut command = background_command(client.program(), client.home_dir());
        command.args(["daemon", "upgrade", "--drive"]).stdin(lock.duplicate()?);
        spawn_detached(command.stderr(open_private(&client.home_dir().daemon_log())?))
    };
    spawn().map_err(|cause| Error::failed(format!("cannot start the upgrade: {cause}")))
}

fn follow(
    client: &Client,
    started_at: Timestamp,
    on_progress: OnProgress<'_>,
) -> Result<UpgradeRecord> {
    let (mut last_seen, mut workers_started) = (None::<UpgradeRecord>, 1);
    loop {
        let is_worker_running = has_worker(client);
        let record = read_record(client.home_dir()).ok().flatten();
        match record.filter(|record| record.started_at == started_at) {
            Some(ended) if ended.status.exit_code().is_some() && !is_worker_running => {
                return Ok(ended);
            }
            Some(record) if last_seen.as_ref() != Some(&record) => {
                if record.status.exit_code().is_none() {
                    on_progress(&record);
                }
                last_seen = Some(record);
            }
            _ if is_worker_running => thread::sleep(POLL_INTERVAL),
            Some(_) if workers_started < MAX_WORKERS => {
                workers_started += 1;
                resume_abandoned(client)?;
            }
            _ => return Err(no_result_error()),
        }
    }
}

fn no_result_error() -> Error {
    Error::failed("the upgrade stopped without recording a result")
        .with_help("see `upkeep daemon logs` and `upkeep daemon status`")
}

/// Refuses if this process descends from a service or task (a node) of this daemon.
fn refuse_inside_node(client: &Client) -> Result<()> {
    if !is_inside_node(client.home_dir()) {
        return Ok(());
    }
    let message = "upkeep cannot be upgraded from inside a node, whose stop would interrupt that";
    Err(Error::refused(message).with_help("run `upkeep daemon upgrade` outside the node"))
}
