//! MCP's Streamable HTTP transport, for the gateway and the hub.

mod body;
mod endpoint;
pub mod guard;
mod headers;
mod mirror;
mod session;
mod sorter;
mod stream;

use std::{convert::Infallible, time::Duration};

pub use body::{Body, Request, Response, refusal};
pub use endpoint::{Directory, Endpoint, Found, Seating};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

/// How long a connection may go without a whole head. Clients drop their idle ones sooner.
const HEAD_PATIENCE: Duration = Duration::from_secs(120);

/// Answers the requests of one connection, until either side closes it or it is upgraded.
pub async fn serve<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl Fn(Request) -> F,
) {
    let service = service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE);
    // hyper has told the client of any error that it could.
    let _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}
