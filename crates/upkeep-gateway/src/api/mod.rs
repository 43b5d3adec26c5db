//! `/api/v1` and `/metrics`.
//!
//! `routes` lists each route with its handler, and `openapi.json` describes them. A handler is plain
//! blocking code over `upkeep-client` that runs on a thread of its own: it takes a [`Call`], and gives
//! an [`Answer`] or a [`Fault`]. A stream keeps its thread, and sleeps there until there is news or
//! its reader hangs up.

mod call;
mod commands;
mod error;
mod events;
mod logs;
mod metrics;
mod routes;
mod sse;
mod status;

use std::{io, sync::Arc, time::Duration};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    StatusCode,
    body::{Body as _, Bytes, Incoming},
    header::{CACHE_CONTROL, HeaderValue, X_CONTENT_TYPE_OPTIONS},
};
use serde::Serialize;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time,
};
use upkeep_client::Client;
use upkeep_mcp::{
    http::{Body, Request, Response},
    runtime::blocking,
};

pub use call::Call;
pub use error::Fault;
pub use routes::Route;
pub use sse::{Feed, Sink};

/// The most requests that are worked on at a time, and the most streams. Each takes a thread.
const MAX_CALLS: usize = 128;
const MAX_STREAMS: usize = 64;

/// The longest body, in bytes. The longest reply fits even if all of it is escaped.
const MAX_BODY: usize = 512 << 10;

/// How long a client has to send a body.
const BODY_PATIENCE: Duration = Duration::from_secs(30);

const JSON: &str = "application/json";

pub struct Api {
    client: Client,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

/// What a handler gives.
pub enum Answer {
    Whole { status: StatusCode, kind: &'static str, bytes: Bytes },
    Stream(Feed),
}

pub type Answered = Result<Answer, Fault>;

impl Answer {
    fn json(value: &impl Serialize) -> Answered {
        Self::json_with(StatusCode::OK, value)
    }

    fn json_with(status: StatusCode, value: &impl Serialize) -> Answered {
        Ok(Self::Whole { status, kind: JSON, bytes: (serde_json::to_string(value)? + "\n").into() })
    }
}

impl Api {
    pub fn new(client: Client) -> Self {
        let [calls, streams] = [MAX_CALLS, MAX_STREAMS].map(|it| Arc::new(Semaphore::new(it)));
        Self { client, calls, streams }
    }

    /// Answers a request that has passed the guards. `path` is in its decoded parts.
    pub async fn answer(&self, path: &[String], request: Request) -> Response {
        let mut response = self.attempt(path, request).await.unwrap_or_else(Fault::into_response);
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    async fn attempt(&self, path: &[String], request: Request) -> Result<Response, Fault> {
        let (head, body) = request.into_parts();
        let (route, arguments) = routes::find(&head.method, path)?;
        let body = read(body).await?;
        let turn = take(&self.calls, MAX_CALLS, "requests")?;
        // hyper drops this future when the client hangs up, and the thread then finds the pipe closed.
        let (hangup, _presence) = io::pipe()?;
        let call = Call::new(self.client.clone(), route, arguments, head, body, hangup)?;
        let work = move || {
            let _turn = turn;
            (route.handler)(&call)
        };
        match blocking(work).await? {
            Answer::Whole { status, kind, bytes } => Ok(Body::whole(status, kind, bytes)),
            Answer::Stream(feed) => sse::open(feed, take(&self.streams, MAX_STREAMS, "streams")?),
        }
    }
}

fn take(places: &Arc<Semaphore>, limit: usize, what: &str) -> Result<OwnedSemaphorePermit, Fault> {
    let full = |_| Fault::unavailable(format!("{limit} {what} are open, which is the limit"));
    places.clone().try_acquire_owned().map_err(full)
}

async fn read(body: Incoming) -> Result<Bytes, Fault> {
    let too_long = || {
        let why = format!("a body may be at most {} KiB long", MAX_BODY >> 10);
        Fault::new(StatusCode::PAYLOAD_TOO_LARGE, why)
    };
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(too_long());
    }
    match time::timeout(BODY_PATIENCE, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(too_long()),
        Ok(Err(cause)) => Err(Fault::bad(cause)),
        Err(_) => Err(Fault::new(StatusCode::REQUEST_TIMEOUT, "the rest of the body never came")),
    }
}
