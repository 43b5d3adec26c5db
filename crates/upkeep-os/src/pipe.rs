//! Pipes that carry a child's stdio. A named pipe outlives its reader, and can be opened again.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};

use crate::errno::check;
use crate::handle::{AsHandle, OwnedHandle};

/// Creates a named pipe that only its owner can open.
pub fn create(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `path` is a C string.
    check(unsafe { libc::mkfifo(path.as_ptr(), 0o600) })?;
    Ok(())
}

/// Opens the reading end of a named pipe, in non-blocking mode.
pub fn open_reader(path: &Path) -> io::Result<OwnedHandle> {
    open(path, OFlags::RDONLY | OFlags::NONBLOCK)
}

/// Opens the writing end of a named pipe. Fails if the pipe has no reader.
pub fn open_nonblocking_writer(path: &Path) -> io::Result<OwnedHandle> {
    open(path, OFlags::WRONLY | OFlags::NONBLOCK)
}

pub(crate) fn open(path: &Path, flags: OFlags) -> io::Result<OwnedHandle> {
    let pipe = rustix::fs::open(path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty())?;
    if FileType::from_raw_mode(rustix::fs::fstat(&pipe)?.st_mode) != FileType::Fifo {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a named pipe"));
    }
    Ok(pipe)
}

/// Makes reads and writes through this handle and its duplicates fail instead of waiting.
pub fn set_nonblocking(pipe: &impl AsHandle) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(pipe.as_handle(), true)?)
}

pub fn unread_bytes(pipe: &impl AsHandle) -> usize {
    rustix::io::ioctl_fionread(pipe.as_handle()).map_or(0, |bytes| bytes as usize)
}
