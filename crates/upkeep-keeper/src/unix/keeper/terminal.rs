//! The socket at which `upkeep attach` is passed an incarnation's terminal.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use upkeep_os::{handle::AsHandle, socket::LocalListener};

use super::Keeper;
use crate::TERMINAL;

pub(super) struct TerminalSocket {
    listener: LocalListener,
    path: PathBuf,
}

impl TerminalSocket {
    /// `None` if it cannot be made, as on a full disk. The process runs all the same.
    pub fn open(dir: &Path) -> Option<Self> {
        let path = dir.join(TERMINAL);
        let listener = LocalListener::bind(&path).ok()?;
        listener.set_nonblocking(true).ok()?;
        Some(Self { listener, path })
    }
}

impl AsFd for TerminalSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_handle()
    }
}

impl Drop for TerminalSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Keeper {
    pub(super) fn open_terminal_socket(&mut self) {
        if let Some(live) = self.live.as_mut().filter(|_| self.output.terminal().is_some()) {
            live.hatch = TerminalSocket::open(&self.dir);
        }
    }

    pub(super) fn pass_terminal(&self) {
        let hatch = self.live.as_ref().and_then(|live| live.hatch.as_ref());
        if let Some(Ok(stream)) = hatch.map(|hatch| hatch.listener.accept())
            && stream.peer_is_owner()
        {
            let _ = stream.send(&[0], self.output.terminal().as_slice());
        }
    }
}
