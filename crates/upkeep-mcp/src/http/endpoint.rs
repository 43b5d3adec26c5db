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
    body::{self, Body, Request, Response, refusal},
    headers::{self, Accepts},
    mirror::Mirrors,
    session::{self, Sessions},
    stream::{self, Stream},
};
use crate::{
    driver::Desk,
    protocol::{
        Message, Packet,
        spec::{self, Era},
    },
    relay::Stay,
};

/// The two parts of a path that name a server.
pub type Address = [String; 2];

/// A desk, or why there is no such server.
pub type Found<'a> = Pin<Box<dyn Future<Output = Result<Seating, String>> + 'a>>;

/// Where a client is to sit.
pub struct Seating {
    /// Its desk.
    pub desk: Rc<Desk>,
    /// How long a session with no connection keeps its calls going, and a child of its own.
    pub patience: Option<Duration>,
}

/// The servers behind an [`Endpoint`].
pub trait Directory {
    /// Finds the desk for a new session, or for a request of the new era, which must be shared.
    fn find<'a>(&'a self, address: &'a [String; 2], era: Era) -> Found<'a>;
}

/// The MCP endpoints of some servers. Dropping this ends their sessions.
pub struct Endpoint {
    directory: Rc<dyn Directory>,
    sessions: Sessions,
    mirrors: Rc<Mirrors>,
}

impl Endpoint {
    /// One with no sessions yet.
    pub fn new(directory: Rc<dyn Directory>) -> Self {
        Self { directory, sessions: Sessions::default(), mirrors: Rc::default() }
    }

    /// Answers a request for the server at `address`. The caller has checked who sent it.
    pub async fn answer(&self, address: [String; 2], request: Request) -> Response {
        let (head, body) = request.into_parts();
        let headers = &head.headers;
        match head.method {
            Method::POST => match headers::of_a_post(headers) {
                Ok(accepts) => match body::read(body).await.map(Packet::parse) {
                    Ok(Ok(packet)) => self.post(address, headers, accepts, packet).await,
                    Ok(Err(error)) => Body::message(StatusCode::BAD_REQUEST, error),
                    Err((status, why)) => refusal(status, why),
                },
                Err((status, why)) => refusal(status, why),
            },
            Method::GET | Method::DELETE if headers.contains_key(session::HEADER) => {
                match self.sessions.find(&address, headers) {
                    Err(refusal) => *refusal,
                    Ok(session) if head.method == Method::DELETE => self.sessions.end(&session),
                    Ok(session) if Accepts::of(headers).events => session.listen(),
                    Ok(_) => {
                        refusal(StatusCode::NOT_ACCEPTABLE, "`Accept` must allow text/event-stream")
                    }
                }
            }
            _ => {
                let why = "this takes POST, and within a session GET and DELETE";
                let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, why);
                response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                response
            }
        }
    }

    async fn post(
        &self,
        address: Address,
        headers: &HeaderMap,
        accepts: Accepts,
        packet: Packet,
    ) -> Response {
        let mut messages = match packet.messages.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(messages) => messages,
            Err(error) => return Body::message(StatusCode::BAD_REQUEST, error),
        };
        let is_new =
            headers::names_the_new_era(headers) || messages.iter().any(|it| it.era() == Era::New);
        let is_greeting = messages.iter().any(|it| it.is(spec::INITIALIZE) && it.id().is_some());
        if packet.is_batch && (is_new || is_greeting) {
            let why = "neither `initialize` nor a message of 2026-07-28 or later can be in a batch";
            return refusal(StatusCode::BAD_REQUEST, why);
        }
        // A client that falls back from the new era may leave that header on its greeting.
        let is_greeting = is_greeting && messages.iter().all(|it| it.era() == Era::Old);
        if is_greeting {
            return match self.directory.find(&address, Era::Old).await {
                Ok(seating) => self.sessions.begin(address, seating, messages, accepts).await,
                Err(why) => refusal(StatusCode::NOT_FOUND, why),
            };
        }
        let is_in_session =
            headers.contains_key(session::HEADER) && messages.iter().all(|it| it.era() == Era::Old);
        if let Some(message) = messages.pop_if(|_| is_new && !is_in_session) {
            return self.call(address, headers, accepts, message).await;
        }
        match self.sessions.find(&address, headers) {
            Ok(session) => session.post(messages, packet.is_batch, accepts).await,
            Err(refusal) => *refusal,
        }
    }

    /// Serves a message of the new era. If the client hangs up, this is dropped, which cancels the call.
    async fn call(
        &self,
        address: Address,
        headers: &HeaderMap,
        accepts: Accepts,
        request: Message,
    ) -> Response {
        let desk = match self.directory.find(&address, Era::New).await {
            Ok(seating) => seating.desk,
            Err(why) => return refusal(StatusCode::NOT_FOUND, why),
        };
        if request.is_response() {
            return refusal(
                StatusCode::BAD_REQUEST,
                "in this protocol version a client sends no responses",
            );
        }
        // With no session there is nothing that a notification could be about.
        let Some(id) = request.id().cloned() else { return Body::empty(StatusCode::ACCEPTED) };
        if let Err(error) = headers::check(headers, &request)
            .and_then(|()| self.mirrors.check(&address, headers, &request))
        {
            return Body::message(StatusCode::BAD_REQUEST, error);
        }
        desk.room().await;
        let stream = Stream::new(Rc::default(), [id]);
        let guest = desk.join(Stay::Passing, self.mirrors.watch(address, &request, stream.clone()));
        guest.say(request);
        stream.respond(guest, accepts, stream::Shape::New).await
    }
}
