//! Opening a link to a hub.

use std::{io, path::Path, sync::Arc};

use hyper::header::{AUTHORIZATION, HeaderValue};
use rustls::{
    CertificateError, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, client::IntoClientRequest, error::ProtocolError, handshake::client::Request,
    },
};

use super::{address::HubAddress, settings::Login};
use crate::wire::{
    frame::DEVICE_HEADER,
    socket::{self, LinkError},
};

pub trait Transport: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

/// All that one attempt needs.
pub struct Dialer {
    address: HubAddress,
    request: Request,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialer {
    /// This reads the certificates to trust.
    pub fn new(login: &Login) -> Result<Self, String> {
        let address = HubAddress::parse(&login.url)?;
        let mut request = (&address.url).into_client_request().map_err(|it| it.to_string())?;
        let is_word = |text: &str, limit| {
            (1..=limit).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_graphic())
        };
        let header = |text: &str| HeaderValue::from_str(text).ok();
        let bearer = header(&format!("Bearer {}", login.token));
        let bearer = bearer
            .filter(|_| is_word(&login.token, 8192))
            .ok_or("the token must be one word of ASCII, of at most 8192 bytes")?;
        let device = header(&login.device)
            .filter(|_| is_word(&login.device, 128))
            .ok_or("the device's id must be one word of ASCII, of at most 128 bytes")?;
        request.headers_mut().insert(AUTHORIZATION, bearer);
        request.headers_mut().insert(DEVICE_HEADER, device);

        let tls = address.is_secure.then(|| {
            let name = ServerName::try_from(address.host.clone());
            let name = name.map_err(|_| format!("`{}` is not a host's name", address.host))?;
            Ok::<_, String>((connector(login.ca_file.as_deref())?, name))
        });
        Ok(Self { tls: tls.transpose()?, address, request })
    }

    pub async fn dial(self) -> Result<WebSocketStream<Box<dyn Transport>>, LinkError> {
        let HubAddress { host, port, is_secure, .. } = self.address;
        let failed = |cause| {
            LinkError::Other(format!("cannot connect to {host}:{port}: {}", explain(&cause)))
        };
        let name = (host.clone(), port);
        let found =
            upkeep_mcp::runtime::blocking(move || std::net::ToSocketAddrs::to_socket_addrs(&name))
                .await
                .map_err(failed)?;
        // Nothing makes a resolver keep `localhost` on this machine.
        let found: Vec<_> = found.filter(|it| is_secure || it.ip().is_loopback()).collect();
        let stream = TcpStream::connect(&found[..]).await.map_err(failed)?;
        // Without this, a link is only slower.
        let _ = stream.set_nodelay(true);
        let stream: Box<dyn Transport> = match self.tls {
            Some((tls, name)) => Box::new(tls.connect(name, stream).await.map_err(failed)?),
            None => Box::new(stream),
        };
        let config = Some(socket::config());
        match tokio_tungstenite::client_async_with_config(self.request, stream, config).await {
            Ok((socket, _)) => Ok(socket),
            Err(Error::Http(response)) => Err(LinkError::Refused(response.status().as_u16())),
            Err(Error::Protocol(ProtocolError::HttparseError(_))) if !is_secure => {
                Err(LinkError::Other(format!(
                    "{host}:{port} does not answer in HTTP\nhelp: if the hub has `tls`, use `https://`"
                )))
            }
            Err(cause) => {
                Err(LinkError::Other(format!("{host}:{port} opened no WebSocket: {cause}")))
            }
        }
    }
}

/// Puts the usual mistakes with TLS in plain words.
fn explain(cause: &io::Error) -> String {
    use rustls::Error::{InvalidCertificate, InvalidMessage};
    match cause.get_ref().and_then(|it| it.downcast_ref()) {
        Some(InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "its certificate is not signed by anyone whom this device trusts\n\
             help: log in again, and name the signer's certificate with `--ca-file`"
                .into()
        }
        // rustls has no name of its own for this one.
        Some(InvalidCertificate(it)) if format!("{it:?}").contains("CaUsedAsEndEntity") => {
            "its certificate is marked as that of a CA\n\
             help: make the hub one with `basicConstraints=critical,CA:FALSE`"
                .into()
        }
        Some(InvalidMessage(_)) => {
            "it does not answer in TLS\nhelp: set `tls` in the hub's config".into()
        }
        _ => cause.to_string(),
    }
}

fn connector(ca_file: Option<&Path>) -> Result<TlsConnector, String> {
    let certificates = match ca_file {
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|cause| format!("cannot read {}: {cause}", file.display()))?,
        None => upkeep_http::tls::roots(&|name| std::env::var(name).ok()),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        let place = ca_file.map_or("this system".into(), |file| file.display().to_string());
        return Err(format!(
            "{place} has no certificate to trust\nhelp: name a PEM file with `--ca-file`"
        ));
    }
    let config = upkeep_http::tls::client().map_err(|cause| cause.to_string())?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}
