//! Sockets that upkeep listens on for a service, which then accepts from them itself.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, fs, io};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::net::{AddressFamily, Shutdown, sockopt};

use crate::errno::check;
use crate::{socket, sys};

/// Connections wait here while the service is replaced. The system lowers this to its own limit.
const BACKLOG: i32 = 65_535;

static HAS_NEW_CONNECTION: AtomicBool = AtomicBool::new(false);

/// Where to listen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    /// On a TCP port.
    Tcp(SocketAddr),
    /// On a Unix socket.
    Unix(PathBuf),
}

impl Address {
    /// Reads `PORT`, which is on loopback, `IP:PORT`, `localhost:PORT`, or a path with a `/` in it,
    /// which starts at `base`.
    pub fn parse(text: &str, base: &Path) -> Option<Self> {
        if text.contains('/') && !text.contains("://") {
            let path = text.strip_prefix("unix:").unwrap_or(text);
            return Some(Self::Unix(base.join(path).components().collect()));
        }
        let on_loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
        let address = port.map(on_loopback).or_else(|_| text.parse()).ok()?;
        (address.port() > 0).then_some(Self::Tcp(address))
    }

    /// Its port, if it has one.
    pub fn port(&self) -> Option<u16> {
        if let Self::Tcp(address) = self { Some(address.port()) } else { None }
    }

    /// Starts to listen. Any user can connect to a Unix socket whose folder lets them reach it.
    pub fn bind(&self) -> io::Result<OwnedFd> {
        match self {
            Self::Tcp(address) => {
                let family =
                    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
                let socket = sys::stream_socket(family)?;
                sockopt::set_socket_reuseaddr(&socket, true)?;
                rustix::net::bind(&socket, address)?;
                rustix::net::listen(&socket, BACKLOG)?;
                Ok(socket)
            }
            Self::Unix(path) => {
                check_replaceable(path)?;
                let socket = socket::bind(path)?;
                fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
                Ok(socket.into())
            }
        }
    }
}

/// Only a socket that nobody listens on may be replaced.
fn check_replaceable(path: &Path) -> io::Result<()> {
    match (fs::symlink_metadata(path), socket::connect(path)) {
        (Err(_), _) => Ok(()),
        (Ok(found), _) if !found.file_type().is_socket() => {
            Err(io::ErrorKind::AlreadyExists.into())
        }
        (_, Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(()),
        _ => Err(io::ErrorKind::AddrInUse.into()),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// Frees the address at once, where the system can, even while other processes hold the socket.
pub fn close(listener: &impl AsFd) {
    let _ = rustix::net::shutdown(listener, Shutdown::Both);
}

/// Has the system tell this process of each connection, for [`take_use`]. Polling would miss those
/// that the service accepts first.
pub fn track_connections(listener: &impl AsFd) -> io::Result<()> {
    extern "C" fn note(_: libc::c_int) {
        HAS_NEW_CONNECTION.store(true, Ordering::Relaxed);
    }
    // SAFETY: the action is plain data, and its handler only stores to an atomic.
    check(unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = note as extern "C" fn(libc::c_int) as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(libc::SIGIO, &action, std::ptr::null_mut())
    })?;
    let (descriptor, us) = (listener.as_fd().as_raw_fd(), std::process::id().cast_signed());
    // SAFETY: the descriptor is open, and the argument is a number.
    check(unsafe { libc::fcntl(descriptor, libc::F_SETOWN, us) })?;
    Ok(fcntl_setfl(listener, fcntl_getfl(listener)? | OFlags::ASYNC)?)
}

/// Whether a connection is open, or one has come since the last call.
pub fn take_activity(listener: &impl AsFd) -> bool {
    HAS_NEW_CONNECTION.swap(false, Ordering::Relaxed)
        || rustix::net::getsockname(listener).is_ok_and(sys::has_connections)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_port_is_on_loopback_and_a_path_has_a_slash() {
        let read = |text| Address::parse(text, "/app".as_ref()).map(|it| it.to_string());
        assert_eq!(read("8000").unwrap(), "127.0.0.1:8000");
        assert_eq!(read("localhost:80").unwrap(), "127.0.0.1:80");
        assert_eq!(read("[::]:443").unwrap(), "[::]:443");
        assert_eq!(read("./web.sock").unwrap(), "/app/web.sock");
        assert_eq!(read("unix:/run/web.sock").unwrap(), "/run/web.sock");
        for text in ["", "0", "65536", "web.sock", "shop.test:80", "http://127.0.0.1:80/"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
