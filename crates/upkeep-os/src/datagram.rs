//! Sending datagrams to a program on this machine, as journald and syslog take them.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

pub const JOURNALD_SOCKET: &str = "/run/systemd/journal/socket";
pub const SYSLOG_SOCKET: &str =
    if cfg!(target_os = "macos") { "/var/run/syslog" } else { "/dev/log" };

#[derive(Debug)]
pub struct DatagramSender(UnixDatagram);

impl DatagramSender {
    /// A send waits for up to `timeout` while the receiver's queue is full.
    pub fn connect(path: &Path, timeout: Duration) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.connect(path)?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Self(socket))
    }

    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        self.0.send(message).map(drop)
    }
}
