//! Receiving HUP, which asks a keeper to recreate the files of its folder.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Becomes readable when this process receives HUP. For single-threaded processes.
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

    /// Not needed on macOS, where keepers cannot be found by name to be sent HUP.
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
