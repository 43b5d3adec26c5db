//! What a long-lived process needs in order to start, and be started by, others of its kind.

use std::borrow::BorrowMut;
use std::ffi::CStr;
use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::errno::check;
use crate::{descriptors, sys};

/// The descriptor limit that we were started with, once we have raised it.
static ORIGINAL_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// A command that runs `program`, a binary of upkeep, under the name `upkeep`.
pub fn upkeep_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.arg0("upkeep");
    command
}

/// Makes `command` start in a session of its own, with no descriptor of ours but its stdio, and
/// with the descriptor limit that we were started with.
pub fn isolate(command: &mut Command) -> &mut Command {
    let original = ORIGINAL_LIMIT.get().copied();
    let prepare = move || {
        rustix::process::setsid()?;
        descriptors::inherit_only_stdio();
        Ok(original.map_or(Ok(()), |limit| setrlimit(Resource::Nofile, limit))?)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) }
}

/// Starts `command` [isolated](isolate), and not as our child, so that it leaves us no zombie.
/// A program that cannot be run is still an error here.
pub fn spawn_detached(mut command: impl BorrowMut<Command>) -> io::Result<()> {
    let command = command.borrow_mut();
    let leave_parent = || {
        // SAFETY: this is already a single-threaded child; one copy exits and the other goes on.
        unsafe {
            if check(libc::fork())? != 0 {
                libc::_exit(0);
            }
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(leave_parent) };
    // This fails only if the caller reaps its children by some other means.
    let _ = isolate(command).spawn()?.wait();
    Ok(())
}

/// Raises our soft limit on descriptors as far as we may, and gives the limit now in force.
/// [Isolated](isolate) children get the old one, since programs that use `select` break above it.
pub fn raise_open_file_limit() -> u64 {
    let original = *ORIGINAL_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    let wanted = original.maximum.unwrap_or(u64::MAX).min(sys::MAX_DESCRIPTORS);
    if original.current.is_some_and(|current| current < wanted) {
        // A refusal leaves the old limit, which is what the caller is then told.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..original });
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// A path that runs this very program, even after its file has been replaced or removed.
/// macOS has none, so there it is the program's own path.
///
/// A process started from it is listed as `exe` until it calls [`set_name`].
pub fn own_executable() -> PathBuf {
    sys::own_executable()
}

/// Sets the name that `ps` and `top` show. Call it on the main thread; 15 bytes are kept.
/// macOS has no way to.
pub fn set_name(name: &CStr) {
    sys::set_name(name);
}

/// What this machine calls itself.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
