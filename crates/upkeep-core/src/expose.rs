//! `expose`: the public address at which upkeep's proxy serves a service.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{NodeName, RunId, is_default};

/// An `expose` key as the config has it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expose {
    /// `None` means the loopback port that the home's projects share.
    pub listen: Option<SocketAddr>,
    /// In lower case. `None` means any host or, on the shared port, `NODE.RUN.localhost`.
    pub host: Option<String>,
    /// A prefix of whole segments, such as `/api`, with no slash at its end. `None` means any path.
    pub path: Option<String>,
    pub tls: Option<TlsFiles>,
    pub protocol: Protocol,
}

/// The absolute paths of a certificate chain and of its key, both in PEM.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    #[default]
    Http,
    Tcp,
}

/// An [`Expose`] whose address and host have been chosen.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub listen: SocketAddr,
    /// Whether `listen` is the port that the home's projects share.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_shared: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<TlsFiles>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Protocol,
}

impl Expose {
    pub fn endpoint(&self, node: &NodeName, run: &RunId, shared_port: u16) -> Endpoint {
        let Self { listen, host, path, tls, protocol } = self.clone();
        let local_name = || format!("{}.{}.localhost", label(node.as_str()), label(run.as_str()));
        Endpoint {
            listen: listen.unwrap_or((Ipv4Addr::LOCALHOST, shared_port).into()),
            is_shared: listen.is_none(),
            host: host.or_else(|| listen.is_none().then(local_name)),
            path,
            tls,
            protocol,
        }
    }

    /// The URL that reaches the service's process at `port`, without the proxy.
    pub fn direct_url(&self, port: u16) -> String {
        let scheme = if self.protocol == Protocol::Tcp { "tcp" } else { "http" };
        format!("{scheme}://localhost:{port}{}", self.path.as_deref().unwrap_or_default())
    }
}

impl Endpoint {
    /// The URL at which a client on this machine reaches the service.
    pub fn url(&self) -> String {
        let (scheme, default_port) = match (self.protocol, self.tls.is_some()) {
            (Protocol::Http, false) => ("http", Some(80)),
            (Protocol::Http, true) => ("https", Some(443)),
            (Protocol::Tcp, false) => ("tcp", None),
            (Protocol::Tcp, true) => ("tls", None),
        };
        let host = self.host.clone().unwrap_or_else(|| match self.listen {
            SocketAddr::V4(v4) if v4.ip().is_unspecified() => Ipv4Addr::LOCALHOST.to_string(),
            SocketAddr::V6(v6) if v6.ip().is_unspecified() => format!("[{}]", Ipv6Addr::LOCALHOST),
            SocketAddr::V4(v4) => v4.ip().to_string(),
            SocketAddr::V6(v6) => format!("[{}]", v6.ip()),
        });
        let port = Some(self.listen.port()).filter(|port| Some(*port) != default_port);
        let port = port.map_or(String::new(), |port| format!(":{port}"));
        format!("{scheme}://{host}{port}{}", self.path.as_deref().unwrap_or_default())
    }

    /// Why two services cannot be exposed at these endpoints at once, if they cannot.
    pub fn conflict(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (self.listen, other.listen);
        let overlaps = ours.ip().is_unspecified() || theirs.ip().is_unspecified();
        if ours != theirs {
            (ours.port() == theirs.port() && overlaps)
                .then_some("services that share a port must write the same `listen` address")
        } else if self.protocol == Protocol::Tcp || other.protocol == Protocol::Tcp {
            Some("a port with `protocol = \"tcp\"` cannot be shared")
        } else if self.tls.is_some() != other.tls.is_some() {
            Some("services that share a port must all have `tls`, or none")
        } else {
            ((&self.host, &self.path) == (&other.host, &other.path))
                .then_some("services that share a port must differ in `host` or `path`")
        }
    }
}

/// The name of the service that is the proxy at `address`, such as `tcp-127-0-0-1-8000`.
pub fn proxy_name(address: SocketAddr) -> String {
    format!("tcp-{address}").replace(['[', ']'], "").replace(['.', ':', '%'], "-")
}

/// The file name, in the home, of the control socket of the proxy at `address`.
pub fn proxy_socket_name(address: SocketAddr) -> String {
    format!("proxy-{}.sock", proxy_name(address))
}

/// Makes a name fit for one label of a host name.
fn label(name: &str) -> String {
    let fit = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let label: String = name.chars().map(fit).collect();
    let label = label.trim_matches('-');
    if label.is_empty() { "app" } else { label }.into()
}
