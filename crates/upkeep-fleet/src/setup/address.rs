//! The address of a NATS server, as `--server` gives it, and which sets of them make a cluster.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::num::NonZeroU16;
use std::str::FromStr;

use rustls::pki_types::DnsName;

const DEFAULT_PORT: u16 = 4222;

/// A cluster's servers talk to each other this far above the port of their clients.
const CLUSTER_PORT_OFFSET: u16 = 2000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerAddress {
    /// An IP address without brackets, or a DNS name in lower case.
    host: String,
    port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("an address is HOST or HOST:PORT, with brackets around an IPv6 address")]
    BadHost,
    #[error("a port is a number from 1 to 65535")]
    BadPort,
    #[error("hosts connect to this address, so it must be one that names the server's machine")]
    Unspecified,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum ClusterError {
    #[error("a fleet has 1, 3 or 5 servers, not {0}: a cluster needs a majority of them to be up")]
    Size(usize),
    #[error("servers with a loopback address cannot be reached by the servers that have another")]
    PartlyLoopback,
    #[error("{0} leaves no room for its cluster port, which is {CLUSTER_PORT_OFFSET} higher")]
    PortTooHigh(ServerAddress),
    #[error(
        "{0} is needed twice; each server also uses the port {CLUSTER_PORT_OFFSET} above its own"
    )]
    Repeated(ServerAddress),
}

impl ServerAddress {
    pub(super) fn host(&self) -> &str {
        &self.host
    }

    /// Where the other servers reach this one. [`check_cluster`] makes sure that there is room.
    pub(super) fn for_cluster(&self) -> Self {
        Self { host: self.host.clone(), port: self.port.saturating_add(CLUSTER_PORT_OFFSET) }
    }

    /// Where the server listens: on loopback only, or else on every interface, because a machine
    /// behind NAT does not have the address by which it is known.
    pub(super) fn listen(&self) -> SocketAddr {
        SocketAddr::new(self.loopback_ip().unwrap_or(Ipv4Addr::UNSPECIFIED.into()), self.port)
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.loopback_ip().is_some()
    }

    /// Whether one of this machine's interfaces has the address. It may look up the name.
    pub(super) fn is_this_machine(&self) -> bool {
        let can_bind = |address| UdpSocket::bind::<SocketAddr>(address).is_ok();
        self.is_loopback()
            || (self.host(), 0_u16).to_socket_addrs().is_ok_and(|mut found| found.any(can_bind))
    }

    fn loopback_ip(&self) -> Option<IpAddr> {
        if self.host == "localhost" || self.host.ends_with(".localhost") {
            return Some(Ipv4Addr::LOCALHOST.into());
        }
        self.host.parse().ok().filter(IpAddr::is_loopback)
    }
}

/// Checks the addresses of the servers that `init` is to configure.
pub(super) fn check_cluster(servers: &[ServerAddress]) -> Result<(), ClusterError> {
    match servers.len() {
        1 => return Ok(()),
        3 | 5 => {}
        size => return Err(ClusterError::Size(size)),
    }
    if servers.iter().any(|server| server.is_loopback() != servers[0].is_loopback()) {
        return Err(ClusterError::PartlyLoopback);
    }
    let mut used = BTreeSet::new();
    for server in servers {
        if server.port.checked_add(CLUSTER_PORT_OFFSET).is_none() {
            return Err(ClusterError::PortTooHigh(server.clone()));
        }
        for address in [server.clone(), server.for_cluster()] {
            if let Some(repeated) = used.replace(address) {
                return Err(ClusterError::Repeated(repeated));
            }
        }
    }
    Ok(())
}

impl FromStr for ServerAddress {
    type Err = AddressError;

    /// Also takes the URLs that the tools of NATS take.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        let without_scheme = ["nats://", "tls://"].iter().find_map(|it| text.strip_prefix(it));
        let text = without_scheme.unwrap_or(text);
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port)),
            None => (text, None),
        };
        let ip = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) => inner.parse().map(IpAddr::V6),
            None => host.parse().map(IpAddr::V4),
        };
        let host = match ip.map(|ip| ip.to_canonical()) {
            Ok(ip) if ip.is_unspecified() => return Err(AddressError::Unspecified),
            Ok(ip) => ip.to_string(),
            Err(_) if DnsName::try_from(host).is_ok() => host.trim_end_matches('.').to_lowercase(),
            Err(_) => return Err(AddressError::BadHost),
        };
        let port = port.map_or(Ok(DEFAULT_PORT), |port| port.parse().map(NonZeroU16::get));
        Ok(Self { host, port: port.map_err(|_| AddressError::BadPort)? })
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> ServerAddress {
        text.parse().unwrap()
    }

    #[test]
    fn an_address_is_a_name_or_an_ip_with_an_optional_port() {
        for (text, shown, listen) in [
            ("A.example.", "a.example:4222", "0.0.0.0:4222"),
            ("tls://192.0.2.1:443", "192.0.2.1:443", "0.0.0.0:443"),
            ("localhost:5000", "localhost:5000", "127.0.0.1:5000"),
            ("127.0.0.2", "127.0.0.2:4222", "127.0.0.2:4222"),
            ("[::1]", "[::1]:4222", "[::1]:4222"),
        ] {
            assert_eq!(address(text).to_string(), shown);
            assert_eq!(address(text).listen().to_string(), listen);
        }
    }

    #[test]
    fn what_hosts_could_not_connect_to_is_refused() {
        for (text, error) in [
            ("", AddressError::BadHost),
            ("::1", AddressError::BadHost),
            ("a\"b:4222", AddressError::BadHost),
            ("nats://me:secret@a.example:4222", AddressError::BadHost),
            ("a.example:0", AddressError::BadPort),
            ("0.0.0.0:4222", AddressError::Unspecified),
        ] {
            assert_eq!(text.parse::<ServerAddress>(), Err(error), "{text}");
        }
    }

    #[test]
    fn a_cluster_has_an_odd_size_and_ports_that_do_not_collide() {
        let check = |list: &str| check_cluster(&Vec::from_iter(list.split(' ').map(address)));
        assert_eq!(check("a:65535"), Ok(()));
        assert_eq!(check("a b c"), Ok(()));
        assert_eq!(check("a b"), Err(ClusterError::Size(2)));
        assert_eq!(check("a b localhost"), Err(ClusterError::PartlyLoopback));
        assert_eq!(check("a b c:65000"), Err(ClusterError::PortTooHigh(address("c:65000"))));
        assert_eq!(check("a b a:6222"), Err(ClusterError::Repeated(address("a:6222"))));
    }
}
