//! Pipes that carry a child's stdio. A named one outlives its reader, and can be opened again.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};

use crate::account::{self, Account};
use crate::errno::check;
use crate::sys;

/// Makes a named pipe that only its owner can open.
pub fn create(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `path` is a C string.
    check(unsafe { libc::mkfifo(path.as_ptr(), 0o600) })?;
    Ok(())
}

/// Opens the reading end, which never blocks.
pub fn open_reader(path: &Path) -> io::Result<OwnedFd> {
    open(path, OFlags::RDONLY | OFlags::NONBLOCK)
}

/// Opens the writing end, which blocks when the pipe is full. Open a reader first.
pub fn open_writer(path: &Path) -> io::Result<OwnedFd> {
    open(path, OFlags::WRONLY)
}

/// Opens a writing end that never blocks, or fails if the pipe has no reader.
pub fn open_nonblocking_writer(path: &Path) -> io::Result<OwnedFd> {
    open(path, OFlags::WRONLY | OFlags::NONBLOCK)
}

/// Opens both ends as one handle, so that reading it waits for ever rather than ends.
pub fn open_read_write(path: &Path) -> io::Result<OwnedFd> {
    open(path, OFlags::RDWR)
}

fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let pipe = rustix::fs::open(path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty())?;
    if FileType::from_raw_mode(rustix::fs::fstat(&pipe)?.st_mode) != FileType::Fifo {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a named pipe"));
    }
    Ok(pipe)
}

/// Lets another user open the pipe again, as `>/dev/stdout` does.
pub fn chown(pipe: &impl AsFd, account: Option<&Account>) -> io::Result<()> {
    match account {
        Some(account) if account::is_root() => {
            match std::os::unix::fs::fchown(pipe, Some(account.uid), Some(account.gid)) {
                // On macOS an unnamed pipe has no owner, and needs none.
                Err(error)
                    if error.raw_os_error() == Some(libc::EINVAL) && cfg!(target_os = "macos") =>
                {
                    Ok(())
                }
                given => given,
            }
        }
        _ => Ok(()),
    }
}

/// Makes reads and writes through this handle, and its copies, fail rather than wait.
pub fn set_nonblocking(pipe: &impl AsFd) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(pipe, true)?)
}

/// Makes them wait, as programs expect of their stdio.
pub fn set_blocking(pipe: &impl AsFd) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(pipe, false)?)
}

/// How many bytes wait to be read.
pub fn unread_bytes(pipe: &impl AsFd) -> usize {
    rustix::io::ioctl_fionread(pipe).map_or(0, |bytes| bytes as usize)
}

/// Asks for the pipe to hold this many bytes. The system may decline, as when the user's quota
/// is spent; the pipe then works as before.
pub fn resize(pipe: &impl AsFd, bytes: usize) {
    sys::resize_pipe(pipe.as_fd(), bytes);
}
