//! What can be done with the terminal, and with whoever reads our output.

use std::fs::File;
use std::io;
use std::time::Duration;

use rustix::termios::{self, OptionalActions, Termios};

use crate::{
    fs::MetadataExt,
    handle::AsHandle,
    poll::{Interest, wait_for},
};

/// Whether stdin is a terminal that we may read. A job in the background would be stopped for that.
pub fn can_read_stdin() -> bool {
    // SAFETY: neither call takes a pointer.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(libc::STDIN_FILENO), libc::getpgrp()) };
    // A terminal that does not control us has no job control for us either.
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

/// Gives a terminal the size of our own, which tells its program if that is a change.
pub fn copy_size_to(master: &impl AsHandle) -> io::Result<()> {
    let size = termios::tcgetwinsize(io::stdin())?;
    // A serial line, or a terminal that nobody has measured, says 0.
    if size.ws_row > 0 && size.ws_col > 0 {
        termios::tcsetwinsize(master.as_handle(), size)?;
    }
    Ok(())
}

/// While this lives, our terminal passes each key on as it is, Ctrl-C too, and echoes none.
#[derive(Debug)]
pub struct RawMode(Termios);

impl RawMode {
    /// Fails if stdin is no terminal.
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
