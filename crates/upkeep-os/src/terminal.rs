//! What can be done with the terminal, and with whoever reads our output.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use crate::poll::{Interest, wait_for};

/// Whether stdin is a terminal that we may read. A job in the background would be stopped for that.
pub fn can_read_stdin() -> bool {
    // SAFETY: neither call takes a pointer.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(libc::STDIN_FILENO), libc::getpgrp()) };
    // A terminal that does not control us has no job control for us either.
    io::IsTerminal::is_terminal(&io::stdin()) && (foreground == own || foreground < 0)
}

/// Whether stdout is a pipe that nobody reads any more. Asking writes nothing.
pub fn is_stdout_broken() -> bool {
    let stdout = io::stdout();
    let metadata = stdout.as_fd().try_clone_to_owned().and_then(|it| File::from(it).metadata());
    // The writing end of a pipe has nothing to read, so only its error can show.
    metadata.is_ok_and(|it| it.file_type().is_fifo())
        && wait_for(Interest::read(&stdout), Duration::ZERO).unwrap_or(false)
}

/// Stops this process as Ctrl-Z would, and returns once it is continued.
pub fn suspend() -> std::io::Result<()> {
    signal_hook::low_level::raise(libc::SIGTSTP)
}
