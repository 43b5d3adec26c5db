//! The HTTP client for talking to other hosts. It parses what they send, so it runs in short-lived
//! children and never in the daemon.
//!
//! Certificates are checked against the system's roots, or those of `SSL_CERT_FILE` and
//! `SSL_CERT_DIR`. A URL may be a secret, so no [`Error`] holds any part of one.
//!
//! The crate is internal and has no stable API.

mod get;
mod retry_after;
mod url;

use std::{env, io, path::Path, sync::Arc};

pub use get::get;
pub use retry_after::retry_after;
use ureq::{
    Agent, Proxy,
    config::ConfigBuilder,
    http::Uri,
    tls::{Certificate, RootCerts, TlsConfig},
    typestate::AgentScope,
};
pub use ureq::{AsSendBody, Body, http};
pub use url::Url;

/// Why a request got no response.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the URL or a header is not valid")]
    Request,
    /// Holds the name of the environment variable.
    #[error("{0} is not the URL of an http or https proxy")]
    ProxyVariable(String),
    #[error("the proxy refused the connection")]
    Proxy,
    #[error("this system has no root certificates; install ca-certificates, or set SSL_CERT_FILE")]
    NoRoots,
    #[error("the host was not found")]
    Host,
    #[error("the server's certificate {0}")]
    Certificate(&'static str),
    #[error("the TLS handshake failed")]
    Tls,
    #[error("the connection failed: {0}")]
    Connection(io::ErrorKind),
    #[error("the server's redirect {0}")]
    Redirect(&'static str),
    #[error("the answer is not valid HTTP")]
    Protocol,
}

/// Looks up an environment variable. Alerts use their own environment, not this process's.
pub type EnvLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The client settings for requests to `url`, with the proxy and root certificates that the
/// environment selects. An error status is returned as a normal response.
pub fn config(url: &Uri, env_var: EnvLookup<'_>) -> Result<ConfigBuilder<AgentScope>, Error> {
    let (proxy, roots) = (proxy(url, env_var)?, roots(env_var));
    if roots.is_empty() && url.scheme_str() == Some("https") {
        return Err(Error::NoRoots);
    }
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and needs no cmake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::new_with_certs(&roots));
    Ok(Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy)
        .http_status_as_error(false)
        .user_agent(concat!("upkeep/", env!("CARGO_PKG_VERSION"))))
}

/// One file that cannot be read does not spoil the others.
fn roots(env_var: EnvLookup<'_>) -> Vec<Certificate<'static>> {
    let (file, dirs) = (env_var("SSL_CERT_FILE"), env_var("SSL_CERT_DIR"));
    let load = rustls_native_certs::load_certs_from_paths;
    let found = if file.is_none() && dirs.is_none() {
        rustls_native_certs::load_native_certs().certs
    } else {
        let in_dirs = dirs.iter().flat_map(env::split_paths).map(|dir| load(None, Some(&dir)));
        let in_file = load(file.as_deref().map(Path::new), None);
        in_dirs.chain([in_file]).flat_map(|found| found.certs).collect()
    };
    found.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

/// Picks the proxy by curl's rules. ureq alone would take the first variable that is set, whatever
/// the URL's scheme.
fn proxy(url: &Uri, env_var: EnvLookup<'_>) -> Result<Option<Proxy>, Error> {
    let setting = |prefix: &str| {
        let name = format!("{prefix}_proxy");
        let names = [name.clone(), name.to_uppercase()].into_iter();
        names.filter_map(|name| Some((env_var(&name)?, name))).find(|(value, _)| !value.is_empty())
    };
    if setting("no").is_some_and(|(list, _)| is_exempt(url.host().unwrap_or_default(), &list)) {
        return Ok(None);
    }
    let chosen = url.scheme_str().and_then(setting).or_else(|| setting("all"));
    let open = |(value, name): (String, String)| {
        let proxy = Proxy::new(&value).ok().filter(|_| !value.starts_with("socks"));
        proxy.ok_or(Error::ProxyVariable(name))
    };
    chosen.map(open).transpose()
}

/// Whether a `no_proxy` list contains `host` or one of its parent domains.
fn is_exempt(host: &str, list: &str) -> bool {
    let plain = |name: &str| name.trim_matches(['[', ']', '.', '*']).to_lowercase();
    let host = format!(".{}", plain(host));
    list.split([',', ' '])
        .any(|entry| entry == "*" || host.ends_with(&format!(".{}", plain(entry))))
}

/// The messages of ureq and rustls may quote the URL or its host, so they are never passed on.
impl From<ureq::Error> for Error {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error as Ureq;
        match error {
            Ureq::Http(_) | Ureq::BadUri(_) => Self::Request,
            Ureq::ConnectProxyFailed(_) => Self::Proxy,
            Ureq::HostNotFound => Self::Host,
            Ureq::Rustls(error) => Self::from_tls(&error),
            Ureq::Tls(_) => Self::Tls,
            Ureq::Timeout(_) => Self::Connection(io::ErrorKind::TimedOut),
            Ureq::ConnectionFailed => Self::Connection(io::ErrorKind::ConnectionRefused),
            Ureq::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(tls) => Self::from_tls(tls),
                // The standard library gives a failed DNS lookup no error kind and no error code.
                None if error.to_string().starts_with("failed to lookup") => Self::Host,
                None => Self::Connection(error.kind()),
            },
            _ => Self::Protocol,
        }
    }
}

/// For errors from reading a [`Body`].
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        ureq::Error::from(error).into()
    }
}

impl Error {
    fn from_tls(error: &rustls::Error) -> Self {
        use rustls::CertificateError as Cause;
        let rustls::Error::InvalidCertificate(why) = error else { return Self::Tls };
        Self::Certificate(match why {
            Cause::Expired | Cause::ExpiredContext { .. } => "has expired",
            Cause::NotValidYet | Cause::NotValidYetContext { .. } => "is not valid yet",
            Cause::NotValidForName | Cause::NotValidForNameContext { .. } => "is for another name",
            Cause::UnknownIssuer => "is not signed by a root that this system trusts",
            _ => "is not valid",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_port(url: &str, no_proxy: &str) -> Option<u16> {
        let env_var = |name: &str| match name {
            "HTTPS_PROXY" => Some("http://127.0.0.1:1".into()),
            "all_proxy" => Some("127.0.0.1:2".into()),
            "no_proxy" => Some(no_proxy.into()),
            _ => None,
        };
        proxy(&url.parse().unwrap(), &env_var).unwrap().map(|proxy| proxy.port())
    }

    #[test]
    fn the_proxy_goes_by_the_scheme_and_spares_the_listed_domains() {
        assert_eq!(proxy_port("https://hooks.test/", ""), Some(1));
        assert_eq!(proxy_port("http://hooks.test/", "ooks.test,,"), Some(2));
        for list in ["*", "a, test", ".test", "*.test", "HOOKS.test"] {
            assert_eq!(proxy_port("https://hooks.test/", list), None, "{list}");
        }
    }
}
