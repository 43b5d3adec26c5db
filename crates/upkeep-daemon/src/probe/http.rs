//! The HTTP probe: one request on a new connection, and one more for each redirect that it follows.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::time::Duration;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::header::{CONNECTION, HOST, HeaderName, HeaderValue, LOCATION, USER_AGENT};
use hyper::{HeaderMap, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use upkeep_core::{ResolvedEnv, Template};
use upkeep_os::shortage::is_shortage;
use url::{Position, Url};

use super::address::{self, Address};
use super::tls;
use crate::label;
use crate::launch_context::ContextError;

const MAX_BODY: usize = 64 * 1024;
const MAX_REDIRECTS: usize = 10;

/// How long a probe waits for a body that it does not need. Closing the connection at once would
/// fill the service's log with broken pipe errors.
const BODY_TIMEOUT: Duration = Duration::from_millis(50);

pub(super) struct HttpProbe {
    pub address: Address,
    is_https: bool,
    path: Uri,
    headers: HeaderMap,
    /// The statuses that pass. If this is empty, any 2xx does.
    statuses: Vec<u16>,
    /// The URL against which a `Location` is resolved. `None` if redirects are not followed.
    redirect_base: Option<Url>,
}

impl HttpProbe {
    /// Also returns the URL as it may be shown, without secrets.
    pub fn new(
        env: &ResolvedEnv,
        url: &Template,
        statuses: &[u16],
        extra: &BTreeMap<String, Template>,
        follow_redirects: bool,
    ) -> Result<(String, Self), ContextError> {
        let (mut text, mut label) =
            (env.expand(url)?.to_string_lossy().into_owned(), label::url(env, url));
        if text.starts_with('/') {
            let port = env.env.get("PORT").unwrap_or_default().to_string_lossy();
            text = format!("http://localhost:{port}{text}");
            label = format!("http://localhost:{port}{label}");
        }
        let invalid =
            |what: &str| ContextError::Spec(format!("{what} of the probe {label} is not valid"));
        let uri: Uri = text.parse().map_err(|_| invalid("the URL"))?;
        let is_https = uri.scheme_str() == Some("https");
        let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'));
        let authority = authority.ok_or_else(|| invalid("the host"))?;
        let port = authority.port_u16().unwrap_or(if is_https { 443 } else { 80 });

        let mut headers = HeaderMap::new();
        headers.insert(HOST, authority.as_str().parse().map_err(|_| invalid("the host"))?);
        for (name, value) in extra {
            let value = HeaderValue::from_bytes(env.expand_with_secrets(value)?.as_encoded_bytes());
            let header = name.parse::<HeaderName>().ok().zip(value.ok());
            let (name, value) = header.ok_or_else(|| invalid(&format!("the header {name}")))?;
            headers.insert(name, value);
        }
        let path = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let address = Address::new(authority.host(), port);
        let redirect_base = follow_redirects.then(|| Url::parse(&text)).transpose();
        let redirect_base = redirect_base.map_err(|_| invalid("the URL"))?;
        let statuses = statuses.to_vec();
        Ok((label, Self { address, is_https, path, headers, statuses, redirect_base }))
    }

    pub fn accepts(&self, status: StatusCode) -> bool {
        if self.statuses.is_empty() {
            status.is_success()
        } else {
            self.statuses.contains(&status.as_u16())
        }
    }

    /// Sends the request on `stream`, and returns the status after any redirects that are followed.
    pub async fn final_status(&self, stream: TcpStream) -> io::Result<StatusCode> {
        let mut response = self.send(stream).await?;
        let mut next = self.redirected_by(&response)?;
        for _ in 0..MAX_REDIRECTS {
            let Some(probe) = next else { break };
            let stream = async { address::connect(&probe.address.resolve().await?).await }.await;
            let unreachable = |error| io::Error::other(format!("after a redirect: {error}"));
            let stream = stream
                .map_err(|error| if is_shortage(&error) { error } else { unreachable(error) })?;
            response = probe.send(stream).await?;
            next = probe.redirected_by(&response)?;
        }
        match self.redirect_base.as_ref().and(location(&response)) {
            Some(_) => {
                Err(io::Error::other(format!("it redirects more than {MAX_REDIRECTS} times")))
            }
            None => Ok(response.status()),
        }
    }

    /// The request that `response` redirects this one to, if redirects are followed.
    fn redirected_by(&self, response: &Response<Option<Bytes>>) -> io::Result<Option<Self>> {
        let (Some(base), Some(location)) = (&self.redirect_base, location(response)) else {
            return Ok(None);
        };
        let invalid = || io::Error::other("it redirects to something that is not an http URL");
        let url =
            base.join(&String::from_utf8_lossy(location.as_bytes())).map_err(|_| invalid())?;
        let (Some(host), Some(port), "http" | "https") =
            (url.host_str(), url.port_or_known_default(), url.scheme())
        else {
            return Err(invalid());
        };
        // The configured headers may hold secrets, which no other server may see.
        let headers = if url.origin() == base.origin() {
            self.headers.clone()
        } else {
            let authority = url[Position::BeforeHost..Position::AfterPort].parse::<HeaderValue>();
            HeaderMap::from_iter([(HOST, authority.map_err(|_| invalid())?)])
        };
        Ok(Some(Self {
            address: Address::new(host, port),
            is_https: url.scheme() == "https",
            path: url[Position::BeforePath..Position::AfterQuery].parse().map_err(|_| invalid())?,
            headers,
            statuses: Vec::new(),
            redirect_base: Some(url),
        }))
    }

    async fn send(&self, stream: TcpStream) -> io::Result<Response<Option<Bytes>>> {
        let mut request = Request::new(Empty::new());
        (*request.uri_mut(), *request.headers_mut()) = (self.path.clone(), self.headers.clone());
        if self.is_https {
            exchange(tls::secure(stream, &self.address.host).await?, request, BODY_TIMEOUT).await
        } else {
            exchange(stream, request, BODY_TIMEOUT).await
        }
    }
}

fn location<B>(response: &Response<B>) -> Option<&HeaderValue> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    response.headers().get(LOCATION).filter(|_| is_redirect)
}

/// The response has its body if that is within the limit and arrives within `body_timeout`.
pub(super) async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    mut request: Request<Empty<Bytes>>,
    body_timeout: Duration,
) -> io::Result<Response<Option<Bytes>>> {
    let headers = request.headers_mut();
    headers.entry(HOST).or_insert(HeaderValue::from_static("localhost"));
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("upkeep"));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));

    let mut builder = hyper::client::conn::http1::Builder::new();
    let handshake = builder.title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let mut response = pin!(async {
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_BODY).collect();
        let body = tokio::time::timeout(body_timeout, body).await.ok().and_then(Result::ok);
        Ok(Response::from_parts(head, body.map(|body| body.to_bytes())))
    });
    tokio::select! {
        response = &mut response => return response,
        _ = connection => {}
    }
    // The connection has closed, but what it received can still be read.
    response.await
}
