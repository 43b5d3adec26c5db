//! A parent process that adopts everything a lane starts, and kills it all when the lane ends.
//!
//! Services are built to outlive whoever started them, so a destructor in the lane could not find
//! them all, and would not run on Ctrl-C. The guard is a subreaper whose descendants are exactly
//! the lane's processes, so nothing else on the machine is ever signalled.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use upkeep_os::poll::{self, Interest};
use upkeep_os::process::{self, Exit, Snapshot};
use upkeep_os::signal::Signal;
use upkeep_os::unix::reaper::{Children, Reaper};

/// The variable that tells the lane its scratch folder, which the guard removes afterwards.
const SCRATCH: &str = "XTASK_SCRATCH";
/// If the user sets this variable, the scratch folder is kept.
const KEEP: &str = "XTASK_KEEP";
const TICK: Duration = Duration::from_millis(100);

/// Runs `lane` in a second copy of this program, with this one as its guard.
pub fn around(lane: impl FnOnce() -> ExitCode) -> ExitCode {
    if env::var_os(SCRATCH).is_some() {
        return lane();
    }
    guard().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// The scratch folder of this run. Other users may traverse it.
pub fn scratch() -> Result<PathBuf> {
    env::var_os(SCRATCH).map(PathBuf::from).context("the lane has no guard")
}

/// The guard's PID. Orphaned processes become its children.
pub fn pid() -> u32 {
    parent_id()
}

/// Every live process that the lane has started, directly or not.
pub fn processes() -> Vec<Snapshot> {
    live_descendants(pid()).filter(|process| process.pid != std::process::id()).collect()
}

/// Waits until every process that the lane has started has exited.
pub fn wait_until_alone() -> Result<()> {
    super::eventually(|| {
        let left: Vec<_> = processes()
            .iter()
            .map(|process| format!("{} ({})", process.name, process.pid))
            .collect();
        ensure!(left.is_empty(), "left running: {}", left.join(", "));
        Ok(())
    })
}

fn live_descendants(pid: u32) -> impl Iterator<Item = Snapshot> {
    process::descendants(pid).into_iter().filter_map(Snapshot::of).filter(|process| process.alive)
}

fn guard() -> Result<ExitCode> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    // Use `/tmp`, because `TMPDIR` may not be accessible to the users that services run as.
    let scratch = tempfile::Builder::new().prefix("upkeep-lane-").tempdir_in("/tmp")?;
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o711))?;
    let mut command = Command::new(env::current_exe()?);
    let lane = command.args(env::args_os().skip(1)).env(SCRATCH, scratch.path()).spawn()?.id();
    // Create the reaper after the spawn, or the lane would inherit a blocked SIGCHLD.
    let reaper = Reaper::new()?;

    let mut passed = None;
    loop {
        let on_exit =
            |pid, exit: Exit| passed = passed.or((pid == lane).then_some(exit.code == Some(0)));
        match reaper.reap_exited(on_exit) {
            Children::None => break,
            Children::Exited(..) => {}
            Children::Running => {
                if passed.is_some() || interrupted.load(Ordering::Relaxed) {
                    live_descendants(std::process::id())
                        .try_for_each(|process| process.signal(Signal::KILL))?;
                }
                poll::wait_for(Interest::read(&reaper), TICK)?;
            }
        }
    }
    if env::var_os(KEEP).is_some() {
        eprintln!("kept {}", scratch.keep().display());
    }
    Ok(if passed == Some(true) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
