//! Noticing that an open file was deleted or moved, and being asked to open it again.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// Whether `path` still names this open file. If that cannot be learnt, it is taken to.
pub fn is_still_at(file: &impl AsFd, path: &Path) -> bool {
    use rustix::io::Errno;
    match (rustix::fs::fstat(file), rustix::fs::stat(path)) {
        (Ok(open), Ok(named)) => (open.st_dev, open.st_ino) == (named.st_dev, named.st_ino),
        (_, named) => !matches!(named, Err(Errno::NOENT | Errno::NOTDIR)),
    }
}

/// The path that an open file or folder has now. `None` if it has been deleted.
pub fn current_path(file: &impl AsFd) -> Option<PathBuf> {
    last_path(file.as_fd()).filter(|path| path.exists() && is_still_at(file, path))
}

#[cfg(target_os = "linux")]
fn last_path(file: BorrowedFd<'_>) -> Option<PathBuf> {
    use std::os::fd::AsRawFd;
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

#[cfg(not(target_os = "linux"))]
fn last_path(file: BorrowedFd<'_>) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStringExt;
    Some(std::ffi::OsString::from_vec(rustix::fs::getpath(file).ok()?.into_bytes()).into())
}

/// Polls as readable once this process has been sent HUP. For single-threaded processes.
#[derive(Debug)]
pub struct HangupSignal(OwnedFd);

impl HangupSignal {
    /// Blocks HUP, which keeps it pending even where it is ignored.
    #[cfg(target_os = "linux")]
    pub fn catch() -> io::Result<Self> {
        use std::os::fd::FromRawFd;

        use crate::errno::check;
        // SAFETY: the set is initialised before it is read, and the new descriptor has no owner.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGHUP);
            check(libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()))?;
            let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
            Ok(Self(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set, flags))?)))
        }
    }

    /// On macOS nobody can find a keeper to send it HUP.
    #[cfg(not(target_os = "linux"))]
    pub fn catch() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Takes the pending signal.
    pub fn clear(&self) {
        // The size of a `signalfd_siginfo`.
        let _ = rustix::io::read(&self.0, &mut [0; 128]);
    }
}

impl AsFd for HangupSignal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
