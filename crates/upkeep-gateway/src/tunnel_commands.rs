//! The command line's side of `tunnel login`, `status` and `logout`.

use upkeep_os::socket;
use upkeep_store::Home;
use upkeep_tunnel::device::{Login, TunnelStatus, read_settings, stop_hub_commands};

use crate::{
    GatewayClient,
    client::exchange,
    wire::{Reply, Request},
};

impl GatewayClient {
    /// Has the gateway store this, and keep a tunnel open with it.
    pub fn log_in(&self, login: Login) -> Result<TunnelStatus, String> {
        let is_trusting = login.trust.is_some();
        let status = status(self.request(&Request::Login(login))?.1)?;
        if !is_trusting {
            stop_hub_commands(&self.client)?;
        }
        Ok(status)
    }

    /// Ends the tunnel and its children, and says whether there was one.
    pub fn log_out(&self) -> Result<bool, String> {
        let is_absent = matches!(read_settings(&Home::at(self.client.home())), Ok(None));
        // A gateway keeps its tunnel open after the file was deleted.
        if is_absent && !self.is_running() {
            return Ok(false);
        }
        let had_tunnel = !matches!(self.request(&Request::Logout)?.1, Reply::NothingToDo);
        if had_tunnel {
            stop_hub_commands(&self.client)?;
        }
        Ok(had_tunnel)
    }

    /// How the tunnel is doing. This starts no gateway unless one runs and must be replaced.
    pub fn tunnel_status(&self) -> Result<TunnelStatus, String> {
        let home = Home::at(self.client.home());
        let login = read_settings(&home)?.map(|tunnel| tunnel.login);
        let path = home.gateway_socket();
        match socket::connect(&path).and_then(|it| exchange(it, &Request::TunnelStatus)) {
            Ok((_, Reply::NotUnderstood)) => status(self.request(&Request::TunnelStatus)?.1),
            Ok((_, reply)) => status(reply),
            // It runs, and its socket was deleted.
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound && self.is_running() => {
                status(self.request(&Request::TunnelStatus)?.1)
            }
            Err(cause) if is_disconnect(&cause) => Ok(TunnelStatus::not_running(login.as_ref())),
            Err(cause) => Err(format!("cannot ask the gateway at {}: {cause}", path.display())),
        }
    }
}

fn is_disconnect(cause: &std::io::Error) -> bool {
    use std::io::ErrorKind::{
        BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof,
    };
    [NotFound, ConnectionRefused, ConnectionReset, BrokenPipe, UnexpectedEof]
        .contains(&cause.kind())
}

fn status(reply: Reply) -> Result<TunnelStatus, String> {
    match reply {
        Reply::Tunnel(status) => Ok(status),
        Reply::Failed { message } => Err(message),
        _ => Err("the gateway is of another release, and does not understand this one".into()),
    }
}
