//! Builds the transport's responses: a JSON body, or a stream of server-sent events.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{Stream, StreamExt};
use send_wrapper::SendWrapper;

use crate::protocol::{Message, code};

/// The longest silence on a stream of events. Proxies and clients close a connection that is idle.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub fn json(status: StatusCode, text: String) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], text).into_response()
}

pub fn message(status: StatusCode, message: Message) -> Response {
    json(status, message.into_line())
}

/// An HTTP error, whose body is a JSON-RPC error with no id.
pub fn rejection(status: StatusCode, reason: impl Display) -> Response {
    message(status, Message::error(None, code::INVALID_REQUEST, reason))
}

pub fn events(messages: impl Stream<Item = Message> + 'static) -> Response {
    let event =
        |message: Message| Event::default().event("message").data(message.text().trim_end());
    // axum requires `Send`, but the response never leaves the runtime's only thread.
    let events = SendWrapper::new(messages.map(event).map(Ok::<_, Infallible>));
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE));
    ([("x-accel-buffering", "no")], events).into_response()
}
