//! The socket that a service sends `sd_notify` datagrams to.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::RecvFlags;

use crate::sys;

/// Receives datagrams from a service, each with its sender. It never blocks.
#[derive(Debug)]
pub struct NotifySocket(OwnedFd);

/// Who sent a datagram, according to the system. Where the system does not say, only those whom
/// we would believe can reach the socket, and each passes for our own user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sender {
    /// Its PID, or 0 if it is unknown, as outside our PID namespace.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
}

impl Sender {
    /// Whether it is root or our own user, either of whom could control us anyway.
    pub fn is_owner(&self) -> bool {
        self.uid == 0 || self.uid == rustix::process::geteuid().as_raw()
    }
}

impl NotifySocket {
    /// The address, as `NOTIFY_SOCKET` holds it, for a token that is unique on this machine.
    pub fn address(token: &str) -> String {
        sys::notify_address(token)
    }

    /// Listens at an [`address`](Self::address).
    pub fn bind(address: &str) -> io::Result<Self> {
        sys::bind_notify(address).map(Self)
    }

    /// Lets a service that runs as this user reach it.
    pub fn allow_user(&self, uid: Option<u32>) -> io::Result<()> {
        uid.map_or(Ok(()), |uid| sys::chown_notify(self.0.as_fd(), uid))
    }

    /// Takes back a copy of a socket that was bound earlier.
    pub fn from_backup(spare: OwnedFd) -> Self {
        Self(spare)
    }

    /// Where it listens.
    pub fn bound_address(&self) -> Option<String> {
        sys::notify_address_of(self.0.as_fd())
    }

    /// The oldest datagram and its sender; `WouldBlock` if there is none. One that is too long for
    /// `buffer`, or has no sender, is `None`. It stays queued until it is discarded.
    pub fn peek<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<(&'a [u8], Sender)>> {
        let received = sys::receive_notify(self.0.as_fd(), buffer, RecvFlags::PEEK)?;
        Ok(received.and_then(|(length, sender)| Some((buffer.get(..length)?, sender))))
    }

    /// Drops the oldest datagram, and closes the handles that came with it.
    pub fn discard(&self) {
        let _ = sys::receive_notify(self.0.as_fd(), &mut [0], RecvFlags::empty());
    }
}

impl Drop for NotifySocket {
    fn drop(&mut self) {
        sys::unbind_notify(self.0.as_fd());
    }
}

impl AsFd for NotifySocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
