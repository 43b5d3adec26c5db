//! The sessions of the old era.
//!
//! Many clients never end theirs. So one with no connection loses its calls and its child after a
//! while, and is itself kept for much longer, in case the client comes back.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::{Rc, Weak},
    time::Duration,
};

use hyper::{HeaderMap, StatusCode, header::HeaderValue};
use tokio::{
    sync::Notify,
    task::{self, AbortHandle},
    time::{self, Instant},
};
use upkeep_os::random;

use super::{
    body::{Body, Response, rejection},
    endpoint::{RelayLookup, ServerPath},
    guard::single_header,
    headers::{Accepts, VERSION},
    router::{ResponseKind, ResponseRouter},
    stream::RequestKind,
};
use crate::{
    driver::ClientHandle,
    protocol::{Id, Message, spec},
    relay::ClientKind,
};

pub const HEADER: &str = "mcp-session-id";

/// The most sessions. A new one then takes the place of that which has been away longest.
const MAX_SESSIONS: usize = 1024;

/// How long a client that kept a stream open, and has none now, has to show that it is still there.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sessions(RefCell<BTreeMap<String, Rc<Session>>>);

pub struct Session {
    id: String,
    address: ServerPath,
    router: Rc<ResponseRouter>,
    /// `None` once it has ended.
    client: RefCell<Option<Rc<ClientHandle>>>,
    /// How many requests are being answered.
    open_requests: Cell<usize>,
    last_request: Cell<Instant>,
    away_timeout: Cell<Option<Duration>>,
    went_away: Rc<Notify>,
    watcher: AbortHandle,
}

impl Sessions {
    /// Opens one with `initialize`. It lasts only if that succeeds.
    pub async fn initialize(
        &self,
        address: ServerPath,
        lookup: RelayLookup,
        greeting: Vec<Message>,
        accepts: Accepts,
    ) -> Response {
        let id = random::secret().ok();
        let Some((header, id)) = id.and_then(|id| Some((HeaderValue::from_str(&id).ok()?, id)))
        else {
            return rejection(
                StatusCode::INTERNAL_SERVER_ERROR,
                "there are no random bytes to be had",
            );
        };
        if !self.make_room() {
            return rejection(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{MAX_SESSIONS} sessions are in use"),
            );
        }
        let session = Session::new(id.clone(), address, lookup);
        self.0.borrow_mut().insert(id, session.clone());
        let mut response = session.post(greeting, false, accepts).await;
        if session.router.last_response.get() == Some(ResponseKind::Error) {
            self.end(&session);
        } else {
            response.headers_mut().insert(HEADER, header);
        }
        response
    }

    fn make_room(&self) -> bool {
        let sessions = self.0.borrow();
        if sessions.len() < MAX_SESSIONS {
            return true;
        }
        let away = sessions.values().filter(|it| it.open_requests.get() == 0);
        let longest = away.min_by_key(|it| it.last_request.get()).cloned();
        drop(sessions);
        longest.map(|session| self.end(&session)).is_some()
    }

    /// The session that a request names, or else the refusal.
    pub fn find(
        &self,
        address: &ServerPath,
        headers: &HeaderMap,
    ) -> Result<Rc<Session>, Box<Response>> {
        let version = headers.get(VERSION).map(|it| String::from_utf8_lossy(it.as_bytes()));
        if let Some(version) = version.filter(|it| !is_stateful_version(it)) {
            let supported = [&spec::STATEFUL_VERSIONS[..], &[spec::STATELESS_VERSION]].concat();
            let error = Message::unsupported_version(None, &version, &supported);
            return Err(Body::message(StatusCode::BAD_REQUEST, error).into());
        }
        let Some(id) = single_header(headers, HEADER) else {
            let why = "the request needs the `Mcp-Session-Id` that `initialize` gave";
            return Err(rejection(StatusCode::BAD_REQUEST, why).into());
        };
        let session = self.0.borrow().get(id).filter(|it| it.address == *address).cloned();
        if let Some(session) = session.as_ref().filter(|it| it.router.is_evicted.get()) {
            self.end(session);
        }
        session.filter(|it| !it.router.is_evicted.get()).ok_or_else(|| no_such_session().into())
    }

    pub fn end(&self, session: &Session) -> Response {
        self.0.borrow_mut().remove(&session.id);
        session.end();
        Body::empty(StatusCode::OK)
    }
}

/// Servers agree to 2024-10-07 too, which was never published.
fn is_stateful_version(version: &str) -> bool {
    spec::STATEFUL_VERSIONS.contains(&version) || version == "2024-10-07"
}

fn no_such_session() -> Response {
    rejection(StatusCode::NOT_FOUND, "there is no such session: begin another with `initialize`")
}

impl Session {
    fn new(
        id: String,
        address: ServerPath,
        RelayLookup { driver, away_timeout }: RelayLookup,
    ) -> Rc<Self> {
        let (router, went_away) = (Rc::new(ResponseRouter::default()), Rc::new(Notify::new()));
        Rc::new_cyclic(|this| Self {
            id,
            address,
            client: Some(Rc::new(driver.join(ClientKind::Session, router.clone()))).into(),
            router,
            open_requests: Cell::new(0),
            last_request: Instant::now().into(),
            away_timeout: away_timeout.into(),
            watcher: task::spawn_local(suspend_when_away(this.clone(), went_away.clone()))
                .abort_handle(),
            went_away,
        })
    }

    /// Answers a POST. If the client hangs up, its calls go on.
    pub async fn post(
        self: &Rc<Self>,
        messages: Vec<Message>,
        is_batch: bool,
        accepts: Accepts,
    ) -> Response {
        let Some(client) = self.client.borrow().clone() else { return no_such_session() };
        let request = RequestGuard::new(self);
        let ids: Vec<Id> = messages.iter().filter_map(Message::request_id).cloned().collect();
        if !ids.is_empty() {
            self.router.backlog.wait_for_room().await;
        }
        client.driver().wait_for_room().await;
        if let Some(id) = ids.iter().find(|id| self.router.stream_of(id).is_some()) {
            return rejection(
                StatusCode::BAD_REQUEST,
                format!("the id {id} belongs to a call that is still open"),
            );
        }
        let stream = (!ids.is_empty()).then(|| self.router.open(ids, accepts.events));
        for message in messages {
            let cancelled =
                message.cancelled_id().and_then(|id| Some((self.router.stream_of(&id)?, id)));
            cancelled.into_iter().for_each(|(stream, id)| stream.stop_awaiting(&id));
            client.send(message);
        }
        drop(client);
        match stream {
            Some(stream) => {
                stream
                    .respond(
                        request,
                        accepts,
                        if is_batch { RequestKind::Batch } else { RequestKind::Stateful },
                    )
                    .await
            }
            None => Body::empty(StatusCode::ACCEPTED),
        }
    }

    /// Answers a GET with the stream for all that belongs to no call. It replaces an earlier one.
    pub fn listen(self: &Rc<Self>) -> Response {
        let stream = self.router.open_standalone();
        self.client.borrow().iter().for_each(|client| client.resume());
        self.away_timeout
            .update(|it| Some(it.map_or(RECONNECT_TIMEOUT, |it| it.min(RECONNECT_TIMEOUT))));
        stream.events(RequestGuard::new(self), None)
    }

    fn end(&self) {
        self.client.take();
        self.router.streams().iter().for_each(|stream| stream.close());
    }

    /// When it has been away for too long, if it is away.
    fn deadline(&self) -> Option<Instant> {
        // A client that hangs up on its own `initialize` has no session to come back to.
        let is_greeted = self.router.last_response.get().is_some();
        let away_timeout = if is_greeted { self.away_timeout.get() } else { Some(Duration::ZERO) };
        self.last_request.get().checked_add(away_timeout.filter(|_| self.open_requests.get() == 0)?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

/// Puts a session to rest each time that it has been away for too long.
async fn suspend_when_away(session: Weak<Session>, went_away: Rc<Notify>) {
    loop {
        let Some(session) = session.upgrade() else { return };
        match session.deadline() {
            // In steps, since its patience may get shorter meanwhile.
            Some(deadline) if deadline > Instant::now() => {
                drop(session);
                time::sleep_until(deadline.min(Instant::now() + RECONNECT_TIMEOUT)).await;
            }
            deadline => {
                session
                    .client
                    .borrow()
                    .iter()
                    .filter(|_| deadline.is_some())
                    .for_each(|it| it.suspend());
                drop(session);
                went_away.notified().await;
            }
        }
    }
}

/// Lasts while a request is being answered.
struct RequestGuard(Rc<Session>);

impl RequestGuard {
    fn new(session: &Rc<Session>) -> Self {
        session.open_requests.update(|count| count + 1);
        Self(session.clone())
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.open_requests.update(|count| count - 1);
        self.0.last_request.set(Instant::now());
        if self.0.open_requests.get() == 0 {
            self.0.went_away.notify_one();
        }
    }
}
