//! The client's errors. A URL may be a secret, so no error contains any part of the URL.

use std::io;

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
    #[error("the response is not valid HTTP")]
    Protocol,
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
