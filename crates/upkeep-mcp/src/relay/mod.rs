//! The rules of relaying between clients and one child at a time. There is no I/O or clock here.
//!
//! A [`Relay`] is told what its clients and its child say, and gives [`Effect`]s. A client's
//! message waits until a child can take it. `opening` starts and greets children, `life` sees to
//! their ends, `calls` passes requests and their answers, `asks` does so for the child's own requests,
//! and `news` delivers notifications. `bridge` lets a client of the new era use a child of the old.

mod bridge;
mod calls;
mod exit;
mod handshake;
mod lifecycle;
mod notifications;
mod server_requests;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::{Duration, Instant},
};

pub use self::exit::ChildExit;
use self::{
    bridge::Interlude, calls::Call, lifecycle::Child, notifications::Listen, server_requests::Ask,
};
use crate::protocol::{
    Id, Message,
    lines::MessageHead,
    spec::{self, Revision, code},
};

/// The most calls and subscriptions that one relay has open, waiting ones included.
const MAX_OPEN: usize = 16_384;

/// Whom a relay serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// One client, whose messages the child gets as they are.
    Dedicated,
    /// Any number of clients. The relay greets the child, and keeps their ids apart.
    Shared,
    /// One client, in front of another relay. That speaks both eras, so it need not be asked.
    Proxy,
}

/// How a relay is set up.
#[derive(Debug, Clone)]
pub struct RelayConfig {
    /// What errors call the child.
    pub name: String,
    /// Whom it serves.
    pub role: Role,
    /// The era that a child is tried in first, when only clients of the new one are waiting.
    pub first_revision: Revision,
    /// Whether its client or its child may have met another relay.
    pub is_resumed: bool,
}

/// One client of a relay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(u64);

/// How long a client stays.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ClientKind {
    /// For a connection or a session.
    #[default]
    Session,
    /// For one request, so it can be asked nothing.
    SingleRequest,
}

/// What a relay wants done.
#[derive(Debug)]
pub enum Effect {
    /// Start a child. The last one is gone.
    Spawn,
    /// Ask the child to end.
    Stop,
    /// End the child at once.
    Kill,
    /// Send the child a message. If it `is_idle`, it has no reason not to read that at once.
    ToChild { message: Message, is_idle: bool },
    /// Send a client a message, which may belong to one of its calls.
    ToClient { client: ClientId, message: Message, call: Option<Id> },
}

#[derive(Debug, Default)]
struct Client {
    stay: ClientKind,
    /// Whether it may have gone. Its subscriptions are kept, but keep no child alive.
    is_away: bool,
    /// What it declared in `initialize`. Only a client of the old era has.
    capabilities: Option<String>,
    /// The ids by which the child knows its calls.
    calls: BTreeMap<Id, Id>,
    /// The resources that it has subscribed to, in the way of the old era.
    uris: BTreeSet<String>,
    /// The least severe level of log message that it wants, in that way too.
    level: Option<usize>,
}

/// Messages for which no child is ready yet.
#[derive(Debug, Default)]
struct Waiting {
    queue: VecDeque<(ClientId, Message)>,
}

impl Waiting {
    fn requests(&self) -> impl Iterator<Item = (ClientId, &Message)> {
        self.queue.iter().filter(|(_, it)| it.id().is_some()).map(|(client, it)| (*client, it))
    }

    fn take_if(&mut self, test: impl Fn(ClientId, &Message) -> bool) -> Vec<(ClientId, Message)> {
        let (taken, kept): (Vec<_>, Vec<_>) =
            self.queue.drain(..).partition(|(client, it)| test(*client, it));
        self.queue = kept.into();
        taken
    }
}

/// See the module's documentation.
#[derive(Debug)]
pub struct Relay {
    settings: RelayConfig,
    child: Child,
    past: lifecycle::Past,
    clients: BTreeMap<ClientId, Client>,
    waiting: Waiting,
    /// By the id that the child knows.
    calls: BTreeMap<Id, Call>,
    /// By the id that the client knows.
    asks: BTreeMap<Id, Ask>,
    listens: Vec<Listen>,
    /// By the `requestState` that the client was given.
    interludes: BTreeMap<String, Interlude>,
    users: server_requests::Users,
    idle_stop: Option<Duration>,
    last_use: Instant,
    counter: u64,
    /// Keeps this relay's ids apart from those of any other that its clients have met.
    salt: String,
    effects: Vec<Effect>,
}

impl Relay {
    pub fn new(settings: RelayConfig, salt: String, now: Instant) -> Self {
        Self {
            settings,
            child: Child::Absent,
            past: lifecycle::Past::default(),
            clients: BTreeMap::new(),
            waiting: Waiting::default(),
            calls: BTreeMap::new(),
            asks: BTreeMap::new(),
            listens: Vec::new(),
            interludes: BTreeMap::new(),
            users: server_requests::Users::Nobody,
            idle_stop: None,
            last_use: now,
            counter: 0,
            salt,
            effects: Vec::new(),
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    pub fn is_shared(&self) -> bool {
        self.settings.role == Role::Shared
    }

    /// Whether a client has a call that is yet to be answered.
    pub fn has_open_calls(&self, client: ClientId) -> bool {
        self.clients.get(&client).is_some_and(|it| !it.calls.is_empty())
            || self.waiting.requests().any(|(sender, _)| sender == client)
    }

    /// The bytes that wait for a child to be ready.
    pub fn backlog(&self) -> usize {
        self.waiting.queue.iter().map(|(_, message)| message.text().len()).sum()
    }

    pub fn join(&mut self, stay: ClientKind) -> ClientId {
        let client = ClientId(self.count());
        self.clients.insert(client, Client { stay, ..Client::default() });
        client
    }

    /// The client has gone for good.
    pub fn leave(&mut self, now: Instant, client: ClientId) {
        self.abandon(now, client);
        self.end_subscriptions(client);
        self.clients.remove(&client);
    }

    /// Nobody waits for the client's calls any more, though it may come back.
    pub fn abandon(&mut self, now: Instant, client: ClientId) {
        self.clients.entry(client).and_modify(|it| it.is_away = true);
        self.waiting.take_if(|sender, _| sender == client);
        self.abandon_calls(now, client);
        self.abandon_asks(client);
        if !self.is_shared() {
            self.dismiss("its client has gone");
        }
    }

    /// The client has shown that it is there.
    pub fn client_seen(&mut self, client: ClientId) {
        self.clients.entry(client).and_modify(|it| it.is_away = false);
    }

    pub fn on_client_message(&mut self, now: Instant, client: ClientId, message: Message) {
        if !self.clients.contains_key(&client) {
            return;
        }
        self.client_seen(client);
        if message.is_response() {
            return self.answer_ask(client, message);
        }
        if let Some(id) = message.cancelled_id() {
            return self.cancel(now, client, &id, message);
        }
        let is_full = self.waiting.queue.len() + self.calls.len() + self.listens.len() >= MAX_OPEN;
        if let Some(id) = message.id() {
            if let Some(error) = fault(&message) {
                return self.answer(client, error);
            }
            if is_full {
                let why = format!("{} has {MAX_OPEN} calls open already", self.settings.name);
                return self.refuse(client, id, code::INTERNAL, why);
            }
            self.last_use = now;
        } else if is_full || !self.child.is_there() && self.waiting.queue.is_empty() {
            // A notification is no reason to start a child.
            return;
        }
        self.waiting.queue.push_back((client, message));
        self.advance(now);
    }

    /// The client sent something that cannot be passed on.
    pub fn on_client_invalid(&mut self, client: ClientId, head: &MessageHead, why: &str) {
        let error = Message::error(head.id.as_ref(), code::INVALID_REQUEST, why);
        if head.is_response { self.answer_ask(client, error) } else { self.answer(client, error) }
    }

    pub fn on_child_message(&mut self, now: Instant, message: Message) {
        match (message.is_response(), message.id().cloned()) {
            (true, Some(id)) if self.child.awaits(&id) => self.opened(now, message),
            (true, Some(id)) => self.settle(now, &id, message),
            (false, Some(id)) => self.ask(now, id, message),
            (_, None) => self.spread(message),
        }
    }

    /// The child sent something that cannot be passed on.
    pub fn on_child_invalid(&mut self, now: Instant, head: &MessageHead, why: &str) {
        let Some(id) = &head.id else { return };
        if head.is_response {
            let why = format!("the answer of {} was dropped: {why}", self.settings.name);
            self.on_child_message(now, Message::error(Some(id), code::INTERNAL, why));
        } else {
            self.tell_child(Message::error(Some(id), code::INVALID_REQUEST, why));
        }
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// An id that no client's message has. A shared child gets no ids but these.
    fn fresh_id(&mut self) -> Id {
        // A child that outlived another relay may still answer that one's numbers.
        let is_alone = self.is_shared() && !self.settings.is_resumed;
        if is_alone { Id::number(self.count()) } else { Id::string(&self.fresh_name()) }
    }

    fn fresh_name(&mut self) -> String {
        let count = self.count();
        format!("upkeep-{}-{count}", self.salt)
    }

    fn tell_child(&mut self, message: Message) {
        if self.child.is_there() {
            let is_idle = self.child.has_spoken() && self.calls.is_empty();
            self.effects.push(Effect::ToChild { message, is_idle });
        }
    }

    fn tell(&mut self, client: ClientId, message: Message, call: Option<Id>) {
        self.effects.push(Effect::ToClient { client, message, call });
    }

    fn answer(&mut self, client: ClientId, response: Message) {
        let call = response.id().cloned();
        self.tell(client, response, call);
    }

    fn refuse(&mut self, client: ClientId, id: &Id, code: i64, why: String) {
        self.answer(client, Message::error(Some(id), code, why));
    }
}

/// What any server of the new era would refuse a request for.
fn fault(request: &Message) -> Option<Message> {
    let method = request.method().filter(|_| request.revision() == Revision::Stateless)?;
    request.missing_meta_error().or_else(|| {
        let why =
            format!("there is no `{method}` since protocol version {}", spec::STATELESS_VERSION);
        spec::STATEFUL_ONLY
            .contains(&method)
            .then(|| Message::error(request.id(), code::METHOD_NOT_FOUND, why))
    })
}
