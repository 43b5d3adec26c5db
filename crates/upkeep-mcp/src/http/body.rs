//! The bodies of requests and responses.

use std::{
    convert::Infallible,
    fmt::Display,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::{
    StatusCode,
    body::{Body as _, Bytes, Frame, Incoming, SizeHint},
    header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue},
};
use tokio::time::{self, Instant, Sleep};

use crate::protocol::{MAX_MESSAGE, Message, lines::too_long_reason, spec::code};

/// How long a stream of events stays quiet, at most. Proxies and clients hang up on a quiet one.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// How long a client may pause in the middle of a body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// How much of a body over the limit is read and dropped, so that its sender gets to see the answer.
const MAX_DISCARDED: u64 = 4 * MAX_MESSAGE as u64;

/// A request whose body is yet to be read.
pub type Request = hyper::Request<Incoming>;

pub type Response = hyper::Response<Body>;

type Events = Box<dyn FnMut(&mut Context<'_>) -> Poll<Option<Bytes>>>;

/// The body of a response.
pub struct Body(Content);

enum Content {
    Whole(Option<Bytes>),
    Events { next: Events, quiet: Pin<Box<Sleep>> },
}

impl Body {
    /// A response with no body.
    pub fn empty(status: StatusCode) -> Response {
        let mut response = Response::new(Self(Content::Whole(None)));
        *response.status_mut() = status;
        response
    }

    /// A response with a body of this media type.
    pub fn whole(status: StatusCode, kind: &'static str, bytes: impl Into<Bytes>) -> Response {
        let mut response = Self::empty(status).map(|_| Self(Content::Whole(Some(bytes.into()))));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response
    }

    /// A response with a message.
    pub fn message(status: StatusCode, message: Message) -> Response {
        Self::whole(status, "application/json", message.into_line())
    }

    /// A stream of server-sent events. `next` gives the data of each, which must be one line.
    pub fn events(
        mut next: impl FnMut(&mut Context<'_>) -> Poll<Option<String>> + 'static,
    ) -> Response {
        let frame = |data: String| ["event: message\ndata: ", data.trim_end(), "\n\n"].concat();
        Self::stream(move |context| next(context).map(|data| Some(frame(data?).into())))
    }

    /// The same, where `next` gives whole events.
    pub fn stream(next: impl FnMut(&mut Context<'_>) -> Poll<Option<Bytes>> + 'static) -> Response {
        let content =
            Content::Events { next: Box::new(next), quiet: Box::pin(time::sleep(KEEP_ALIVE)) };
        let mut response = Response::new(Self(content));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = match &mut self.0 {
            Content::Whole(bytes) => bytes.take(),
            Content::Events { next, quiet } => {
                let bytes = match next(context) {
                    Poll::Ready(event) => event,
                    Poll::Pending => Some(std::task::ready!(
                        quiet.as_mut().poll(context).map(|()| ":\n\n".into())
                    )),
                };
                quiet.as_mut().reset(Instant::now() + KEEP_ALIVE);
                bytes
            }
        };
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.0, Content::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Whole(bytes) => {
                SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64)
            }
            Content::Events { .. } => SizeHint::new(),
        }
    }
}

/// A refusal, with its reason as a JSON-RPC error that has no id.
pub fn rejection(status: StatusCode, why: impl Display) -> Response {
    Body::message(status, Message::error(None, code::INVALID_REQUEST, why))
}

/// Reads a body that may be as long as a message. The error is the status and the reason to give.
pub(super) async fn read(mut body: Incoming) -> Result<Vec<u8>, (StatusCode, String)> {
    let (announced, mut bytes, mut total) = (body.size_hint().lower(), Vec::new(), 0);
    let is_too_long = |total: u64| announced.max(total) > MAX_MESSAGE as u64;
    while announced.max(total) <= MAX_DISCARDED {
        // A client that announces too much, and then waits to be told, is told soon.
        let timeout = if is_too_long(total) { Duration::from_secs(1) } else { READ_TIMEOUT };
        match time::timeout(timeout, body.frame()).await {
            Ok(Some(Ok(frame))) => {
                let data = frame.into_data().unwrap_or_default();
                total += data.len() as u64;
                if is_too_long(total) { bytes = Vec::new() } else { bytes.extend_from_slice(&data) }
            }
            _ if is_too_long(total) => break,
            Ok(None) => return Ok(bytes),
            Ok(Some(Err(cause))) => return Err((StatusCode::BAD_REQUEST, cause.to_string())),
            Err(_) => {
                return Err((
                    StatusCode::REQUEST_TIMEOUT,
                    "the rest of the body never came".into(),
                ));
            }
        }
    }
    Err((StatusCode::PAYLOAD_TOO_LARGE, too_long_reason()))
}
