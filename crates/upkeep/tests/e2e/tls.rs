//! An https server for probes and webhooks.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, Stream};

/// A self-signed certificate for 127.0.0.1, and its key.
pub const LOOPBACK: &[u8] = include_bytes!("loopback.pem");

/// Starts a server that answers each request with 200, and returns its port.
pub fn serve() -> u16 {
    let certificate = CertificateDer::from_pem_slice(LOOPBACK).unwrap();
    let key = PrivateKeyDer::from_pem_slice(LOOPBACK).unwrap();
    #[allow(deprecated, reason = "there is only one provider to choose from")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut connection = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = Stream::new(&mut connection, &mut socket);
            // A client that distrusts the certificate hangs up.
            let _ = stream
                .read_exact(&mut [0])
                .and_then(|()| stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"))
                .and_then(|()| io::copy(&mut stream, &mut io::sink()));
        }
    });
    port
}
