//! Runs a blocking handler for one HTTP API request, within the limits on bodies and concurrency.

use std::fmt::Display;
use std::io;
use std::io::PipeReader;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, Query, RawPathParams, Request};
use axum::http::StatusCode;
use axum::http::header::ACCEPT;
use axum::http::request::Parts;
use axum::response::Response;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time;
use upkeep_client::{Client, Run};
use upkeep_mcp::runtime::blocking;
use upkeep_os::poll::{Interest, wait_for};

use super::error::{ApiError, ApiResult};
use super::sse::{self, Producer};
use crate::fleet::{FleetReader, Reading};

/// The most requests in progress, and the most open streams. Each takes a thread.
const MAX_CALLS: usize = 128;
const MAX_STREAMS: usize = 64;

/// In bytes. The longest answer to a node's question fits, even if every character is escaped.
const MAX_BODY: usize = 512 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The most events or log lines in one page.
pub const MAX_PAGE_LEN: usize = 10_000;

pub type Handler = Arc<dyn Fn(&Call) -> ApiResult<Output> + Send + Sync>;

pub enum Output {
    Whole(Response),
    Stream(Producer),
}

#[derive(Clone)]
pub struct ApiState {
    client: Client,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

/// A request, as a handler sees it.
pub struct Call {
    pub client: Client,
    head: Parts,
    path_params: RawPathParams,
    body: Bytes,
    /// Becomes readable when the HTTP client disconnects.
    disconnected: PipeReader,
}

impl ApiState {
    pub fn new(client: Client) -> Self {
        let [calls, streams] = [MAX_CALLS, MAX_STREAMS].map(|max| Arc::new(Semaphore::new(max)));
        Self { client, calls, streams }
    }

    pub async fn call(self, handler: Handler, request: Request) -> ApiResult<Response> {
        let (mut head, body) = request.into_parts();
        let path_params = RawPathParams::from_request_parts(&mut head, &()).await;
        let path_params = path_params.map_err(ApiError::bad_request)?;
        let body = read_body(body).await?;
        let permit = acquire(&self.calls, MAX_CALLS, "requests")?;
        // hyper drops this future when the client disconnects, which closes the pipe.
        let (disconnected, _connected) = io::pipe()?;
        let call = Call { client: self.client, head, path_params, body, disconnected };
        let output = blocking(move || {
            let _permit = permit;
            handler(&call)
        });
        match output.await? {
            Output::Whole(response) => Ok(response),
            Output::Stream(produce) => {
                sse::open(produce, acquire(&self.streams, MAX_STREAMS, "streams")?)
            }
        }
    }
}

impl Call {
    /// The value of `{name}` in the route's path.
    pub fn path_param<T: FromStr<Err: Display>>(&self, name: &str) -> ApiResult<T> {
        let param = self.path_params.iter().find(|(key, _)| *key == name);
        parse(name, param.map_or("", |(_, value)| value))
    }

    pub fn run(&self) -> ApiResult<Run> {
        self.client.run(&self.path_param("run")?).map_err(ApiError::not_found)
    }

    /// The status of the listener's fleet, or `None` if it has no fleet.
    pub fn read_fleet(&self) -> Option<Reading> {
        self.head.extensions.get::<FleetReader>()?.read(&self.client)
    }

    pub fn query<Q: DeserializeOwned>(&self) -> ApiResult<Q> {
        // A log cursor contains `+` and no value contains a space, so `+` stands for itself.
        let query = self.head.uri.query().unwrap_or_default().replace('+', "%2B");
        let uri = format!("/?{query}").parse().map_err(ApiError::bad_request)?;
        Query::try_from_uri(&uri).map(|Query(query)| query).map_err(|rejection| {
            let cause = std::error::Error::source(&rejection).unwrap_or(&rejection);
            ApiError::bad_request(format!("invalid query: {cause}"))
        })
    }

    /// The JSON body. An empty body counts as `{}`.
    pub fn body<B: DeserializeOwned>(&self) -> ApiResult<B> {
        serde_json::from_slice(if self.body.is_empty() { b"{}" } else { &self.body })
            .map_err(|cause| ApiError::bad_request(format!("invalid body: {cause}")))
    }

    /// Where to resume. `Last-Event-ID` wins, since a client that reconnects repeats its old URL.
    pub fn cursor<T: FromStr<Err: Display>>(&self, in_query: Option<&str>) -> ApiResult<Option<T>> {
        match self.head.headers.get("last-event-id").filter(|id| !id.is_empty()) {
            Some(id) => parse("Last-Event-ID", &String::from_utf8_lossy(id.as_bytes())).map(Some),
            None => in_query.map(|cursor| parse("cursor", cursor)).transpose(),
        }
    }

    pub fn is_disconnected(&self) -> bool {
        wait_for(Interest::read(&self.disconnected), Duration::ZERO).unwrap_or(true)
    }

    pub fn wants_stream(&self) -> bool {
        let values = self.head.headers.get_all(ACCEPT).iter().flat_map(|value| value.to_str());
        values.flat_map(|value| value.split([',', ';'])).any(|kind| kind.trim() == sse::MEDIA_TYPE)
    }
}

pub fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> ApiResult<T> {
    text.parse().map_err(|cause| ApiError::bad_request(format!("invalid `{name}`: {cause}")))
}

/// Checks the parameter `name`, which counts events or log lines.
pub fn check_page_len(name: &str, len: Option<usize>) -> ApiResult<()> {
    let too_many = || ApiError::bad_request(format!("`{name}` may be at most {MAX_PAGE_LEN}"));
    (len <= Some(MAX_PAGE_LEN)).then_some(()).ok_or_else(too_many)
}

fn acquire(permits: &Arc<Semaphore>, limit: usize, what: &str) -> ApiResult<OwnedSemaphorePermit> {
    let full = |_| ApiError::unavailable(format!("{limit} {what} are open, which is the limit"));
    permits.clone().try_acquire_owned().map_err(full)
}

async fn read_body(body: Body) -> ApiResult<Bytes> {
    let too_long = || {
        let message = format!("a body may be at most {} KiB long", MAX_BODY >> 10);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(too_long());
    }
    match time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(too_long()),
        Ok(Err(cause)) => Err(ApiError::bad_request(cause)),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "timed out reading the body")),
    }
}
