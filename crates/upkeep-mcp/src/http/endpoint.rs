//! Answers Streamable HTTP requests, in both protocol revisions.
//!
//! A stateless request is a client of its server's shared relay for as long as the request lasts. A
//! stateful request belongs to a session, which `initialize` creates.

use std::rc::Rc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::ALLOW;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};

use super::body;
use super::directory::{ServerDirectory, ServerPath};
use super::headers::{self, Accepts};
use super::param_headers::{ParamHeaders, ToolListObserver};
use super::response::{self, rejection};
use super::session::{self, Sessions};
use super::stream::{RequestKind, ResponseStream};
use crate::driver::ClientSink;
use crate::protocol::{Message, Payload, Revision};
use crate::relay::ClientKind;

/// The MCP endpoints of the servers in a directory. Dropping it ends their sessions.
pub struct Endpoint {
    directory: Rc<dyn ServerDirectory>,
    sessions: Sessions,
    param_headers: Rc<ParamHeaders>,
}

impl Endpoint {
    pub fn new(directory: Rc<dyn ServerDirectory>) -> Self {
        Self { directory, sessions: Sessions::default(), param_headers: Rc::default() }
    }

    /// Answers a request for the server at `path`. The caller has authorized the request.
    pub async fn answer(&self, path: ServerPath, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let headers = &head.headers;
        match head.method {
            Method::POST => self.post(path, headers, body).await,
            Method::GET | Method::DELETE if headers.contains_key(session::HEADER) => {
                match self.sessions.find(&path, headers) {
                    Err(rejection) => *rejection,
                    Ok(session) if head.method == Method::DELETE => self.sessions.end(&session),
                    Ok(session) if Accepts::parse(headers).events => session.listen(),
                    Ok(_) => rejection(
                        StatusCode::NOT_ACCEPTABLE,
                        "`Accept` must allow text/event-stream",
                    ),
                }
            }
            _ => {
                let reason = "this endpoint takes POST, and within a session GET and DELETE";
                ([(ALLOW, "POST")], rejection(StatusCode::METHOD_NOT_ALLOWED, reason))
                    .into_response()
            }
        }
    }

    async fn post(&self, path: ServerPath, headers: &HeaderMap, body: Body) -> Response {
        let accepts = match headers::check_post(headers) {
            Ok(accepts) => accepts,
            Err((status, reason)) => return rejection(status, reason),
        };
        let payload = match body::read(body).await.map(Payload::parse) {
            Ok(Ok(payload)) => payload,
            Ok(Err(error)) => return response::message(StatusCode::BAD_REQUEST, error),
            Err((status, reason)) => return rejection(status, reason),
        };
        let mut messages = match payload.messages.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(messages) => messages,
            Err(error) => return response::message(StatusCode::BAD_REQUEST, error),
        };
        let is_body_stateful =
            messages.iter().all(|message| message.revision() == Revision::Stateful);
        let is_stateless = headers::is_stateless(headers) || !is_body_stateful;
        let is_initialize = messages.iter().any(Message::is_initialize);
        if payload.is_batch && (is_stateless || is_initialize) {
            let reason = "a batch cannot hold `initialize`, or a message of 2026-07-28 or later";
            return rejection(StatusCode::BAD_REQUEST, reason);
        }
        // A client that falls back to `initialize` may leave the stateless version in its header.
        if is_initialize && is_body_stateful {
            return match self.directory.find(&path, Revision::Stateful).await {
                Ok(lookup) => self.sessions.initialize(path, lookup, messages, accepts).await,
                Err(reason) => rejection(StatusCode::NOT_FOUND, reason),
            };
        }
        let is_in_session = headers.contains_key(session::HEADER) && is_body_stateful;
        if let Some(message) = messages.pop_if(|_| is_stateless && !is_in_session) {
            return self.stateless(path, headers, message).await;
        }
        match self.sessions.find(&path, headers) {
            Ok(session) => session.post(messages, payload.is_batch, accepts).await,
            Err(rejection) => *rejection,
        }
    }

    /// If the client disconnects, this future is dropped, which cancels the call.
    async fn stateless(&self, path: ServerPath, headers: &HeaderMap, request: Message) -> Response {
        let driver = match self.directory.find(&path, Revision::Stateless).await {
            Ok(lookup) => lookup.driver,
            Err(reason) => return rejection(StatusCode::NOT_FOUND, reason),
        };
        if request.is_response() {
            let reason = "in this protocol version a client sends no responses";
            return rejection(StatusCode::BAD_REQUEST, reason);
        }
        // With no session there is nothing that a notification could be about.
        let Some(id) = request.id().cloned() else { return StatusCode::ACCEPTED.into_response() };
        if let Err(error) = headers::check_stateless(headers, &request)
            .and_then(|()| self.param_headers.check(&path, headers, &request))
        {
            return response::message(StatusCode::BAD_REQUEST, error);
        }
        driver.wait_for_room().await;
        let stream = ResponseStream::new(Rc::default(), [id]);
        let mut sink: Rc<dyn ClientSink> = stream.clone();
        if request.has_method("tools/list") {
            let params = self.param_headers.clone();
            sink = Rc::new(ToolListObserver { params, server: path, stream: stream.clone() });
        }
        let client = driver.join(ClientKind::SingleRequest, sink);
        client.send(request);
        stream.respond(client, Accepts::parse(headers), RequestKind::Stateless).await
    }
}
