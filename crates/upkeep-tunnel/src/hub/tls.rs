//! Loads the hub's TLS certificate.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{Error, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Reads a certificate chain and its key, both in PEM. The error is the message of a diagnostic.
pub fn load(cert: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    // The parser's own errors quote the file, which may be a private key.
    let describe = |file: &Path, what: &str, error| match error {
        Error::Io(cause) => format!("cannot read {}: {cause}", file.display()),
        _ => format!("{} holds no {what} in PEM", file.display()),
    };
    let chain = CertificateDer::pem_file_iter(cert)
        .and_then(Iterator::collect)
        .and_then(|all: Vec<_>| if all.is_empty() { Err(Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| describe(cert, "certificate", error))?;
    let secret = PrivateKeyDer::from_pem_file(key);
    let secret = secret.map_err(|error| describe(key, "private key", error))?;
    upkeep_http::tls::server()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map(Arc::new)
        .map_err(|cause| format!("cannot use {} with {}: {cause}", cert.display(), key.display()))
}
