//! Streamable HTTP, in both eras.
//!
//! A request of the new era is a client of its server's shared desk for as long as it lasts. One of
//! the old era belongs to a `session`.

use std::{pin::Pin, rc::Rc, time::Duration};

use hyper::{
    HeaderMap, Method, StatusCode,
    header::{ALLOW, HeaderValue},
};

use super::{
    body::{self, Body, Request, Response, rejection},
    headers::{self, Accepts},
    param_headers::ParamHeaders,
    session::{self, Sessions},
    stream::{self, ResponseStream},
};
use crate::{
    driver::RelayDriver,
    protocol::{
        Message, Payload,
        spec::{self, Revision},
    },
    relay::ClientKind,
};

/// The two parts of a path that name a server.
pub type ServerPath = [String; 2];

/// A desk, or why there is no such server.
pub type LookupFuture<'a> = Pin<Box<dyn Future<Output = Result<RelayLookup, String>> + 'a>>;

/// Where a client is to sit.
pub struct RelayLookup {
    /// Its desk.
    pub driver: Rc<RelayDriver>,
    /// How long a session with no connection keeps its calls going, and a child of its own.
    pub away_timeout: Option<Duration>,
}

/// The servers behind an [`Endpoint`].
pub trait ServerDirectory {
    /// Finds the desk for a new session, or for a request of the new era, which must be shared.
    fn find<'a>(&'a self, address: &'a [String; 2], revision: Revision) -> LookupFuture<'a>;
}

/// The MCP endpoints of some servers. Dropping this ends their sessions.
pub struct Endpoint {
    directory: Rc<dyn ServerDirectory>,
    sessions: Sessions,
    param_headers: Rc<ParamHeaders>,
}

impl Endpoint {
    /// One with no sessions yet.
    pub fn new(directory: Rc<dyn ServerDirectory>) -> Self {
        Self { directory, sessions: Sessions::default(), param_headers: Rc::default() }
    }

    /// Answers a request for the server at `address`. The caller has checked who sent it.
    pub async fn answer(&self, address: [String; 2], request: Request) -> Response {
        let (head, body) = request.into_parts();
        let headers = &head.headers;
        match head.method {
            Method::POST => match headers::check_post(headers) {
                Ok(accepts) => match body::read(body).await.map(Payload::parse) {
                    Ok(Ok(payload)) => self.post(address, headers, accepts, payload).await,
                    Ok(Err(error)) => Body::message(StatusCode::BAD_REQUEST, error),
                    Err((status, why)) => rejection(status, why),
                },
                Err((status, why)) => rejection(status, why),
            },
            Method::GET | Method::DELETE if headers.contains_key(session::HEADER) => {
                match self.sessions.find(&address, headers) {
                    Err(refusal) => *refusal,
                    Ok(session) if head.method == Method::DELETE => self.sessions.end(&session),
                    Ok(session) if Accepts::parse(headers).events => session.listen(),
                    Ok(_) => rejection(
                        StatusCode::NOT_ACCEPTABLE,
                        "`Accept` must allow text/event-stream",
                    ),
                }
            }
            _ => {
                let why = "this takes POST, and within a session GET and DELETE";
                let mut response = rejection(StatusCode::METHOD_NOT_ALLOWED, why);
                response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                response
            }
        }
    }

    async fn post(
        &self,
        address: ServerPath,
        headers: &HeaderMap,
        accepts: Accepts,
        payload: Payload,
    ) -> Response {
        let mut messages = match payload.messages.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(messages) => messages,
            Err(error) => return Body::message(StatusCode::BAD_REQUEST, error),
        };
        let is_new = headers::is_stateless(headers)
            || messages.iter().any(|it| it.revision() == Revision::Stateless);
        let is_greeting =
            messages.iter().any(|it| it.has_method(spec::INITIALIZE) && it.id().is_some());
        if payload.is_batch && (is_new || is_greeting) {
            let why = "neither `initialize` nor a message of 2026-07-28 or later can be in a batch";
            return rejection(StatusCode::BAD_REQUEST, why);
        }
        // A client that falls back from the new era may leave that header on its greeting.
        let is_greeting =
            is_greeting && messages.iter().all(|it| it.revision() == Revision::Stateful);
        if is_greeting {
            return match self.directory.find(&address, Revision::Stateful).await {
                Ok(lookup) => self.sessions.initialize(address, lookup, messages, accepts).await,
                Err(why) => rejection(StatusCode::NOT_FOUND, why),
            };
        }
        let is_in_session = headers.contains_key(session::HEADER)
            && messages.iter().all(|it| it.revision() == Revision::Stateful);
        if let Some(message) = messages.pop_if(|_| is_new && !is_in_session) {
            return self.post_stateless(address, headers, accepts, message).await;
        }
        match self.sessions.find(&address, headers) {
            Ok(session) => session.post(messages, payload.is_batch, accepts).await,
            Err(refusal) => *refusal,
        }
    }

    /// Serves a message of the new era. If the client hangs up, this is dropped, which cancels the call.
    async fn post_stateless(
        &self,
        address: ServerPath,
        headers: &HeaderMap,
        accepts: Accepts,
        request: Message,
    ) -> Response {
        let driver = match self.directory.find(&address, Revision::Stateless).await {
            Ok(lookup) => lookup.driver,
            Err(why) => return rejection(StatusCode::NOT_FOUND, why),
        };
        if request.is_response() {
            return rejection(
                StatusCode::BAD_REQUEST,
                "in this protocol version a client sends no responses",
            );
        }
        // With no session there is nothing that a notification could be about.
        let Some(id) = request.id().cloned() else { return Body::empty(StatusCode::ACCEPTED) };
        if let Err(error) = headers::check_stateless(headers, &request)
            .and_then(|()| self.param_headers.check(&address, headers, &request))
        {
            return Body::message(StatusCode::BAD_REQUEST, error);
        }
        driver.wait_for_room().await;
        let stream = ResponseStream::new(Rc::default(), [id]);
        let client = driver.join(
            ClientKind::SingleRequest,
            self.param_headers.observe(address, &request, stream.clone()),
        );
        client.send(request);
        stream.respond(client, accepts, stream::RequestKind::Stateless).await
    }
}
