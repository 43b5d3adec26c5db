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
    body::{Body, Response, refusal},
    endpoint::{Address, Seating},
    guard::only,
    headers::{Accepts, REVISION},
    sorter::{Answer, Sorter},
    stream::Shape,
};
use crate::{
    driver::Guest,
    protocol::{Id, Message, spec},
    relay::Stay,
};

pub const HEADER: &str = "mcp-session-id";

/// The most sessions. A new one then takes the place of that which has been away longest.
const MAX_SESSIONS: usize = 1024;

/// How long a client that kept a stream open, and has none now, has to show that it is still there.
const RETURN_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sessions(RefCell<BTreeMap<String, Rc<Session>>>);

pub struct Session {
    id: String,
    address: Address,
    sorter: Rc<Sorter>,
    /// `None` once it has ended.
    guest: RefCell<Option<Rc<Guest>>>,
    /// How many requests are being answered.
    visits: Cell<usize>,
    last_visit: Cell<Instant>,
    patience: Cell<Option<Duration>>,
    went_away: Rc<Notify>,
    minder: AbortHandle,
}

impl Sessions {
    /// Opens one with `initialize`. It lasts only if that succeeds.
    pub async fn begin(
        &self,
        address: Address,
        seating: Seating,
        greeting: Vec<Message>,
        accepts: Accepts,
    ) -> Response {
        let id = random::secret().ok();
        let Some((header, id)) = id.and_then(|id| Some((HeaderValue::from_str(&id).ok()?, id)))
        else {
            return refusal(
                StatusCode::INTERNAL_SERVER_ERROR,
                "there are no random bytes to be had",
            );
        };
        if !self.make_room() {
            return refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{MAX_SESSIONS} sessions are in use"),
            );
        }
        let session = Session::new(id.clone(), address, seating);
        self.0.borrow_mut().insert(id, session.clone());
        let mut response = session.post(greeting, false, accepts).await;
        if session.sorter.last_answer.get() == Some(Answer::Error) {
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
        let away = sessions.values().filter(|it| it.visits.get() == 0);
        let longest = away.min_by_key(|it| it.last_visit.get()).cloned();
        drop(sessions);
        longest.map(|session| self.end(&session)).is_some()
    }

    /// The session that a request names, or else the refusal.
    pub fn find(
        &self,
        address: &Address,
        headers: &HeaderMap,
    ) -> Result<Rc<Session>, Box<Response>> {
        let revision = headers.get(REVISION).map(|it| String::from_utf8_lossy(it.as_bytes()));
        if let Some(revision) = revision.filter(|it| !is_old_revision(it)) {
            let supported = [&spec::OLD_REVISIONS[..], &[spec::NEW_REVISION]].concat();
            let error = Message::unsupported(None, &revision, &supported);
            return Err(Body::message(StatusCode::BAD_REQUEST, error).into());
        }
        let Some(id) = only(headers, HEADER) else {
            let why = "the request needs the `Mcp-Session-Id` that `initialize` gave";
            return Err(refusal(StatusCode::BAD_REQUEST, why).into());
        };
        let session = self.0.borrow().get(id).filter(|it| it.address == *address).cloned();
        if let Some(session) = session.as_ref().filter(|it| it.sorter.is_evicted.get()) {
            self.end(session);
        }
        session.filter(|it| !it.sorter.is_evicted.get()).ok_or_else(|| ended().into())
    }

    pub fn end(&self, session: &Session) -> Response {
        self.0.borrow_mut().remove(&session.id);
        session.end();
        Body::empty(StatusCode::OK)
    }
}

/// Servers agree to 2024-10-07 too, which was never published.
fn is_old_revision(revision: &str) -> bool {
    spec::OLD_REVISIONS.contains(&revision) || revision == "2024-10-07"
}

fn ended() -> Response {
    refusal(StatusCode::NOT_FOUND, "there is no such session: begin another with `initialize`")
}

impl Session {
    fn new(id: String, address: Address, Seating { desk, patience }: Seating) -> Rc<Self> {
        let (sorter, went_away) = (Rc::new(Sorter::default()), Rc::new(Notify::new()));
        Rc::new_cyclic(|this| Self {
            id,
            address,
            guest: Some(Rc::new(desk.join(Stay::Lasting, sorter.clone()))).into(),
            sorter,
            visits: Cell::new(0),
            last_visit: Instant::now().into(),
            patience: patience.into(),
            minder: task::spawn_local(mind(this.clone(), went_away.clone())).abort_handle(),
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
        let Some(guest) = self.guest.borrow().clone() else { return ended() };
        let visit = Visit::new(self);
        let ids: Vec<Id> = messages.iter().filter_map(Message::request_id).cloned().collect();
        if !ids.is_empty() {
            self.sorter.gauge.room().await;
        }
        guest.desk().room().await;
        if let Some(id) = ids.iter().find(|id| self.sorter.stream_of(id).is_some()) {
            return refusal(
                StatusCode::BAD_REQUEST,
                format!("the id {id} belongs to a call that is still open"),
            );
        }
        let stream = (!ids.is_empty()).then(|| self.sorter.open(ids, accepts.events));
        for message in messages {
            let cancelled =
                message.cancels().and_then(|id| Some((self.sorter.stream_of(&id)?, id)));
            cancelled.into_iter().for_each(|(stream, id)| stream.tick_off(&id));
            guest.say(message);
        }
        drop(guest);
        match stream {
            Some(stream) => {
                stream
                    .respond(visit, accepts, if is_batch { Shape::Batch } else { Shape::Old })
                    .await
            }
            None => Body::empty(StatusCode::ACCEPTED),
        }
    }

    /// Answers a GET with the stream for all that belongs to no call. It replaces an earlier one.
    pub fn listen(self: &Rc<Self>) -> Response {
        let stream = self.sorter.open_standing();
        self.guest.borrow().iter().for_each(|guest| guest.wake());
        self.patience.update(|it| Some(it.map_or(RETURN_PATIENCE, |it| it.min(RETURN_PATIENCE))));
        stream.events(Visit::new(self), None)
    }

    fn end(&self) {
        self.guest.take();
        self.sorter.streams().iter().for_each(|stream| stream.close());
    }

    /// When it has been away for too long, if it is away.
    fn deadline(&self) -> Option<Instant> {
        // A client that hangs up on its own `initialize` has no session to come back to.
        let is_greeted = self.sorter.last_answer.get().is_some();
        let patience = if is_greeted { self.patience.get() } else { Some(Duration::ZERO) };
        self.last_visit.get().checked_add(patience.filter(|_| self.visits.get() == 0)?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.minder.abort();
    }
}

/// Puts a session to rest each time that it has been away for too long.
async fn mind(session: Weak<Session>, went_away: Rc<Notify>) {
    loop {
        let Some(session) = session.upgrade() else { return };
        match session.deadline() {
            // In steps, since its patience may get shorter meanwhile.
            Some(deadline) if deadline > Instant::now() => {
                drop(session);
                time::sleep_until(deadline.min(Instant::now() + RETURN_PATIENCE)).await;
            }
            deadline => {
                session
                    .guest
                    .borrow()
                    .iter()
                    .filter(|_| deadline.is_some())
                    .for_each(|it| it.rest());
                drop(session);
                went_away.notified().await;
            }
        }
    }
}

/// Lasts while a request is being answered.
struct Visit(Rc<Session>);

impl Visit {
    fn new(session: &Rc<Session>) -> Self {
        session.visits.update(|count| count + 1);
        Self(session.clone())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.visits.update(|count| count - 1);
        self.0.last_visit.set(Instant::now());
        if self.0.visits.get() == 0 {
            self.0.went_away.notify_one();
        }
    }
}
