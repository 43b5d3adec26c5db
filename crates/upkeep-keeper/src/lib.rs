//! The processes that stand between upkeep's daemon and what it runs. This crate is internal, with
//! no stable API; the contract between its processes is in `docs/internals/keeper.md`.
//!
//! The daemon starts one [`Template`], a small process with one thread, and has it make copies of
//! itself. A copy shares nearly all of its memory, and is one of two things:
//!
//! - A **keeper** is the parent of each incarnation of one instance. It logs their output, records
//!   their ends, and outlives the daemon. It decides nothing: it obeys a [`Request`], and sends a
//!   [`Report`] of its whole [`State`] whenever that changes.
//! - An **errand** runs one [`Job`], such as a probe, and replies with its [`Outcome`].
//!
//! Both speak JSON lines over a socket, the *link*; see [`frame`].
//!
//! When the daemon dies or stops answering, the template or a keeper starts the `watchdog`.

pub mod copies;
pub mod discovery;
mod log_expiry;
pub mod protocol;
pub mod record;
mod stdio_access;
mod unix;

use std::io;
use std::path::Path;

use upkeep_os::socket::LocalStream;

pub use log_expiry::expire_log;
pub use protocol::{
    BackupHandle, Incarnation, Job, JobOutcome, KeeperState, Leftovers, Notified, Phase,
    RecoveryHint, RelayPipes, Report, Request, Spawn, Stdin, TreeMember,
};
pub use record::read_record;
pub use stdio_access::{add_to_log, open_stdin, open_terminal};
pub use unix::fork_server::{ForkServer, fork_server_main};

/// The first argument that makes the binary a template: its `main` then calls [`fork_server_main`].
pub const FORK_SERVER_ARG: &str = "__keeper";

/// The variable that marks every process of one incarnation.
pub const MARK_VARIABLE: &str = "UPKEEP_MARK";

const LOCK: &str = "keeper.lock";
const SOCKET: &str = "keeper.sock";
const TERMINAL: &str = "terminal.sock";

/// A link to the keeper of an instance folder, which drops the link that it had.
///
/// A keeper that is starting or ending holds its lock without listening. So when this fails after
/// [`Report::Busy`], or the link ends before its [`Report::Hello`], ask for a keeper again.
pub fn connect(dir: &Path) -> io::Result<LocalStream> {
    LocalStream::connect(dir.join(SOCKET))
}

/// Whether an instance folder has a keeper. Its process may run without one.
pub fn has_keeper(dir: &Path) -> bool {
    upkeep_os::lock::is_held(dir.join(LOCK)).unwrap_or(false)
}

/// Whether an instance folder has a keeper, or a live process on a keeper's record.
pub fn is_in_use(dir: &Path) -> bool {
    let recorded = || read_record(dir).ok()?.incarnation?.identity;
    has_keeper(dir) || recorded().is_some_and(|identity| identity.is_alive())
}

/// The release of upkeep that an instance folder's keeper is of, if it has one.
pub fn release_of(dir: &Path) -> Option<String> {
    record::read(dir).ok().flatten().filter(|_| has_keeper(dir))?.release
}
