//! The daemon: the loop that feeds the model and carries out its effects. It decides nothing.
//!
//! Everything runs on one thread. Commands wait in the `queue`. Small tasks wait on sockets, keepers and probes, and post what
//! they learn as `Mail`. The loop in `daemon` hands each batch of mail to the `Driver` of its run,
//! which passes it to the model, appends the resulting events to the journal, and then acts. What
//! blocks, such as a sync to disk or a fork, is done on a thread of its own, through `blocking`.
//!
//! The crate is internal and has no stable API.

mod alert;
mod blocking;
mod clock;
mod command;
mod daemon;
mod descriptors;
mod exec;
mod file_watch;
mod home;
mod home_alarms;
mod keeper;
mod label;
mod launch_context;
mod message;
mod probe;
mod prune;
mod run;
mod server;
mod service_manager;

use std::{io, time::Duration};

use upkeep_manager::Manager;
use upkeep_os::launch::InheritedLimits;
use upkeep_store::home::{Home, HomeError};

pub use exec::{ExecError, exec};
pub use launch_context::{ContextError, LaunchContext};

/// How a daemon is to run.
#[derive(Debug, Clone)]
pub struct Options {
    /// Where its state is.
    pub home: Home,
    /// Whether it brings back what was wanted before the machine restarted. One that a command
    /// starts for its own sake does not.
    pub boots: bool,
    /// How long it stays with nothing to do; `None` is for good.
    pub idle_exit: Option<Duration>,
    /// The service manager that started it, if one did.
    pub manager: Option<Manager>,
    /// Whether its parent is upkeep as PID 1, which restarts it.
    pub is_under_init: bool,
    /// Which restart in a row this is; 0 unless the watchdog started it.
    pub restarts: u32,
}

/// Why a daemon could not run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The home has a daemon.
    #[error("a daemon already runs in this home{}", .pid.map_or(String::new(), |pid| format!(", with pid {pid}")))]
    AlreadyRunning {
        /// Its process, if it has said.
        pid: Option<u32>,
    },
    /// The home cannot be used.
    #[error(transparent)]
    Home(#[from] HomeError),
    /// The OS refused something.
    #[error("cannot {action}: {cause}")]
    Os {
        /// What was tried.
        action: String,
        /// Why it failed.
        cause: io::Error,
    },
}

impl Error {
    fn os(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Os { action: action.into(), cause }
    }
}

/// Runs a daemon until it is told to end or has been idle for long enough. Services go on.
pub fn run(options: Options) -> Result<(), Error> {
    let inherited = InheritedLimits::current();
    upkeep_os::daemon::raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::os("start the runtime"))?;
    // Before anyone can learn of this daemon, so that a request to end is never a death by signal.
    let signals = runtime.block_on(async { daemon::Signals::catch() })?;
    let Some((tenure, crash_watch, listener)) =
        home::singleton::DaemonGuard::acquire(&options, inherited)?
    else {
        return Ok(());
    };
    let serve = daemon::serve(options, crash_watch, listener, signals);
    let result = tokio::task::LocalSet::new().block_on(&runtime, serve);
    drop(runtime);
    tenure.release();
    result
}
