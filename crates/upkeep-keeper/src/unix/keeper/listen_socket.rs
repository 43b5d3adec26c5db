//! The socket that a keeper listens on for its service, from one incarnation to the next.

use std::os::fd::OwnedFd;

use upkeep_os::unix::socket_activity;

use super::{Keeper, daemon_connection::DaemonConnection};

pub(super) struct HeldSocket {
    pub address: String,
    pub socket: OwnedFd,
}

impl Keeper {
    pub(super) fn hold(&mut self, address: Option<String>, is_gauged: bool) {
        self.held = address.and_then(|address| {
            Some(HeldSocket {
                address,
                socket: self.link.as_mut().and_then(DaemonConnection::take_handle)?,
            })
        });
        if let Some(held) = self.held.as_ref().filter(|_| is_gauged) {
            // Without that, only the connections that are open at a look count as use.
            let _ = socket_activity::track_connections(&held.socket);
        }
    }

    /// With no socket there is no telling, and a service in use must not be stopped.
    pub(super) fn report_use(&mut self) {
        let is_used =
            self.held.as_ref().is_none_or(|held| socket_activity::take_activity(&held.socket));
        self.link.iter_mut().for_each(|link| link.queue_activity(is_used));
    }
}
