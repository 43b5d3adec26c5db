//! The socket over which `upkeep attach` and `upkeep run` receive the terminal of a process.

use std::fs;
use std::path::{Path, PathBuf};

use upkeep_os::handle::BorrowedHandle;
use upkeep_os::socket::LocalListener;

use crate::names::TERMINAL_SOCKET;

pub(crate) struct TerminalSocket {
    listener: LocalListener,
    path: PathBuf,
}

impl TerminalSocket {
    /// Returns `None` if the socket cannot be created, as on a full disk. The service still runs.
    pub fn open(dir: &Path) -> Option<Self> {
        let path = dir.join(TERMINAL_SOCKET);
        let listener = LocalListener::bind(&path).ok()?;
        listener.set_nonblocking(true).ok()?;
        Some(Self { listener, path })
    }

    /// Accepts a waiting connection from this user, and sends it the terminal's master.
    pub fn serve(&self, master: Option<BorrowedHandle<'_>>) {
        if let Ok(stream) = self.listener.accept()
            && stream.peer_is_owner()
        {
            let _ = stream.send(&[0], master.as_slice());
        }
    }
}

upkeep_os::delegate_handle!(TerminalSocket, listener);

impl Drop for TerminalSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
