//! Where a TCP or HTTP probe connects.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use tokio::net::TcpStream;

#[derive(Debug, Clone)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.trim_matches(['[', ']']).into(), port }
    }

    /// Reads `PORT` or `HOST:PORT`.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
        Some(Self::new(host, port.trim().parse().ok()?))
    }

    /// The port, if the host is this machine's loopback. Connecting to the wildcard address reaches that.
    pub fn loopback_port(&self) -> Option<u16> {
        let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        (self.host == "localhost" || self.host.parse().is_ok_and(is_local)).then_some(self.port)
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        let stream = if self.host == "localhost" {
            // Servers that are told to bind `localhost` pick either family.
            match TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await {
                Ok(stream) => stream,
                Err(error) => {
                    TcpStream::connect((Ipv6Addr::LOCALHOST, self.port)).await.or(Err(error))?
                }
            }
        } else {
            TcpStream::connect((self.host.as_str(), self.port)).await?
        };
        // Given the very port that it calls as its own, a socket connects to itself.
        if stream.peer_addr().is_ok_and(|peer| stream.local_addr().is_ok_and(|own| own == peer)) {
            stream.set_zero_linger()?;
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        Ok(stream)
    }
}
