//! A hub's certificate.

use std::{path::Path, sync::Arc};

use rustls::{
    ServerConfig,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{Error, PemObject},
    },
};

/// From a chain and its key, both in PEM.
pub fn load(cert: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    // The parser's own errors quote the file.
    let unread = |file: &Path, what: &str, error| match error {
        Error::Io(cause) => format!("cannot read {}: {cause}", file.display()),
        _ => format!("{} holds no {what} in PEM", file.display()),
    };
    let chain = CertificateDer::pem_file_iter(cert)
        .and_then(Iterator::collect)
        .and_then(|it: Vec<_>| if it.is_empty() { Err(Error::NoItemsFound) } else { Ok(it) })
        .map_err(|error| unread(cert, "certificate", error))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|it| unread(key, "private key", it))?;
    let config = upkeep_http::tls::server()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    let config = config.map_err(|cause| {
        format!("cannot use {} with {}: {cause}", cert.display(), key.display())
    })?;
    Ok(Arc::new(config))
}
