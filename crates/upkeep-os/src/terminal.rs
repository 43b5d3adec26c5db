//! This process's own terminal and stdout: job control, raw mode, size, and a closed reader.

use std::fs::File;
use std::io;
use std::time::Duration;

use rustix::termios::{self, LocalModes, OptionalActions, Termios};

use crate::fs::MetadataExt;
use crate::handle::AsHandle;
use crate::poll::{Interest, wait_for};

/// Whether stdin is a terminal that this process may read. A read would suspend a background job.
pub fn can_read_stdin() -> bool {
    // SAFETY: neither call takes a pointer.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(libc::STDIN_FILENO), libc::getpgrp()) };
    // Job control applies only to the controlling terminal. For any other, `tcgetpgrp` fails.
    io::IsTerminal::is_terminal(&io::stdin()) && (foreground == own || foreground < 0)
}

/// A handle to stdout, if stdout is a pipe. It becomes ready when its reader has gone.
pub fn stdout_pipe() -> Option<File> {
    let stdout = File::from(io::stdout().duplicate().ok()?);
    stdout.metadata().ok()?.is_named_pipe().then_some(stdout)
}

/// Whether stdout is a pipe that has lost its reader. The check writes nothing.
pub fn is_stdout_broken() -> bool {
    // The writing end of a pipe never has data to read, so it is ready only on an error.
    stdout_pipe()
        .is_some_and(|pipe| wait_for(Interest::read(&pipe), Duration::ZERO).unwrap_or(false))
}

/// Stops this process as Ctrl-Z would, and returns once it is continued.
pub fn suspend() -> std::io::Result<()> {
    signal_hook::low_level::raise(libc::SIGTSTP)
}

/// The columns and rows of this process's terminal. A serial line, for example, has no size.
pub fn size() -> Option<(u16, u16)> {
    let size = termios::tcgetwinsize(io::stdin()).ok()?;
    (size.ws_col > 0 && size.ws_row > 0).then_some((size.ws_col, size.ws_row))
}

/// Gives a pseudo-terminal the size of this process's terminal. On a change its program gets WINCH.
pub fn copy_size_to(master: &impl AsHandle) -> io::Result<()> {
    let size = termios::tcgetwinsize(io::stdin())?;
    // A serial line, or a terminal whose size was never set, reports 0.
    if size.ws_row > 0 && size.ws_col > 0 {
        termios::tcsetwinsize(master.as_handle(), size)?;
    }
    Ok(())
}

/// Until this is dropped, the terminal passes on every key, even Ctrl-C, and echoes none.
#[derive(Debug)]
pub struct RawMode {
    /// `None` if another process, such as a second `upkeep run`, had made the terminal raw. That
    /// process may restore the terminal first, and this one must not make it raw again.
    to_restore: Option<Termios>,
}

impl RawMode {
    /// Fails if stdin is not a terminal.
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let was_raw = !before.local_modes.intersects(LocalModes::ICANON | LocalModes::ISIG);
        Ok(Self { to_restore: (!was_raw).then_some(before) })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if let Some(before) = &self.to_restore {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, before);
        }
    }
}
