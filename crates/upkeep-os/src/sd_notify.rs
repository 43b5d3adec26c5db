//! Telling systemd how the daemon is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;
use std::{env, io};

use rustix::net::{SendFlags, SocketAddrUnix};

/// How many signs of life are sent in the time that the manager allows for one.
const PINGS_PER_TIMEOUT: u32 = 3;

/// The sending side of `sd_notify`. With no manager listening it does nothing.
#[derive(Debug)]
pub struct Notifier(Option<(UnixDatagram, SocketAddrUnix)>);

impl Notifier {
    /// For the manager that `NOTIFY_SOCKET` names.
    pub fn from_env() -> Self {
        Self(env::var_os("NOTIFY_SOCKET").and_then(|address| open(&address).ok()))
    }

    /// How often to call [`alive`](Self::alive), if the manager wants that of this process.
    pub fn watchdog_interval(&self) -> Option<Duration> {
        self.0.as_ref()?;
        let is_ours =
            env::var("WATCHDOG_PID").map_or(true, |pid| pid.parse() == Ok(std::process::id()));
        let timeout = Duration::from_micros(env::var("WATCHDOG_USEC").ok()?.parse().ok()?);
        (is_ours && !timeout.is_zero()).then(|| timeout / PINGS_PER_TIMEOUT)
    }

    /// Says that the daemon answers.
    pub fn ready(&self) {
        self.send("READY=1");
    }

    /// Says that it has not hung.
    pub fn ping_watchdog(&self) {
        self.send("WATCHDOG=1");
    }

    /// Says that it is on its way out, so that a start which is asked for now is not lost.
    pub fn stopping(&self) {
        self.send("STOPPING=1");
    }

    /// A manager that does not listen must not hold up the daemon, so this may be lost.
    fn send(&self, message: &str) {
        if let Some((socket, address)) = &self.0 {
            let _ = rustix::net::sendto(socket, message.as_bytes(), SendFlags::DONTWAIT, address);
        }
    }
}

fn open(address: &OsStr) -> io::Result<(UnixDatagram, SocketAddrUnix)> {
    let address = match address.as_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => SocketAddrUnix::new_abstract_name(name)?,
        _ => SocketAddrUnix::new(address)?,
    };
    Ok((UnixDatagram::unbound()?, address))
}
