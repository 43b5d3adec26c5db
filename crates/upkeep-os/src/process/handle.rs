use std::io;
use std::time::Duration;

use super::{Exit, Identity};
use crate::handle::AsHandle;
use crate::handle::BorrowedHandle;
use crate::poll::{self, Interest};
use crate::signal::Signal;
use crate::sys;

/// A handle on one process, which need not be a child. It polls as readable once that has ended.
#[derive(Debug)]
pub struct Process {
    handle: sys::ProcessHandle,
    identity: Identity,
}

impl Process {
    /// Opens the process, or gives `None` if it is gone, whoever has its PID now.
    ///
    /// A zombie can still be opened, to learn its [`exit`](Self::exit).
    pub fn open(identity: &Identity) -> io::Result<Option<Self>> {
        let Some(handle) = sys::ProcessHandle::open(identity.pid())? else { return Ok(None) };
        // Checked after opening: a process that had the PID before and after had it in between.
        match Identity::with_serial(identity.pid(), handle.serial()) {
            Ok(now) => Ok(identity.matches(&now).then_some(Self { handle, identity: *identity })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whom this is a handle on.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Sends a signal. It is no error if the process has ended.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        self.handle.signal(signal)
    }

    /// Waits for the process to end, and says whether it has.
    pub fn wait_timeout(&self, timeout: Duration) -> io::Result<bool> {
        poll::wait_for(Interest::read(self), timeout)
    }

    /// How it ended: [`Exit::UNKNOWN`] if it still runs, or if the system will not say.
    pub fn exit(&self) -> Exit {
        self.handle.wait_status(self.identity.pid()).map_or(Exit::UNKNOWN, Exit::from_wait_status)
    }
}

impl AsHandle for Process {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.handle.as_handle()
    }
}
