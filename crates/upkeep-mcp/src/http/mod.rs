//! MCP's Streamable HTTP transport, for the gateway and the hub.

mod body;
mod endpoint;
pub mod guard;
mod headers;
mod param_headers;
mod router;
mod session;
mod stream;

use std::{convert::Infallible, time::Duration};

pub use body::{Body, Request, Response, rejection};
pub use endpoint::{Endpoint, LookupFuture, RelayLookup, ServerDirectory};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

/// How long a connection may go without a whole head. Clients drop their idle ones sooner.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);

/// Answers the requests of one connection, until either side closes it or it is upgraded.
pub async fn serve<B, F>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl Fn(Request) -> F,
) where
    F: Future<Output = hyper::Response<B>>,
    B: hyper::body::Body<Error: Into<axum::BoxError>> + 'static,
{
    let service = service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    // hyper has told the client of any error that it could.
    let _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}
