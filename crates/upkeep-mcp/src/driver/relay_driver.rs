//! Carrying out what a relay decides.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::{Rc, Weak},
    time::Instant,
};

use tokio::{sync::Notify, task};

use super::inbox::{ChildInbox, ChildLink, ChildSource, Outbound, StopMode};
use crate::{
    protocol::{Id, MAX_MESSAGE, Message, lines::MessageHead},
    relay::{ChildExit, ClientId, ClientKind, Effect, Relay, RelayConfig},
    runtime::{Backlog, HIGH_WATER, Timer},
};

/// How far a client of a shared child may fall behind. That child cannot wait for it.
const MAX_CLIENT_BACKLOG: usize = MAX_MESSAGE;

/// How much may pile up for a child. Clients wait long before, so this is answers to its own flood.
const MAX_CHILD_BACKLOG: usize = 4 * MAX_MESSAGE;

/// Where a client's messages go. No method may call back into the desk.
pub trait ClientSink {
    /// Queues a message, which may belong to one of the client's calls.
    fn deliver(&self, message: Message, call: Option<&Id>);

    /// How much is queued.
    fn backlog(&self) -> &Rc<Backlog>;

    /// Hangs up on the client, which has fallen too far behind.
    fn evict(&self);
}

/// One seat: its relay, its clients, and the child that is in it now.
///
/// It must be used inside a `LocalSet`. Dropping the last handle leaves a child to its idle timer.
pub struct RelayDriver {
    this: Weak<Self>,
    relay: RefCell<Relay>,
    source: Rc<dyn ChildSource>,
    clients: RefCell<BTreeMap<ClientId, Rc<dyn ClientSink>>>,
    inbox: RefCell<Option<Rc<ChildInbox>>>,
    timer: Timer,
    is_shared: bool,
    /// Whether the relay holds too much for a child that is not ready.
    is_backed_up: Cell<bool>,
    updated: Notify,
}

impl RelayDriver {
    /// An empty seat. The first request starts a child.
    pub fn new(settings: RelayConfig, source: Rc<dyn ChildSource>) -> Rc<Self> {
        let salt = upkeep_os::random::token().unwrap_or_default();
        let relay = Relay::new(settings, salt, Instant::now());
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            is_shared: relay.is_shared(),
            relay: relay.into(),
            source,
            clients: RefCell::default(),
            inbox: RefCell::default(),
            timer: Timer::default(),
            is_backed_up: Cell::default(),
            updated: Notify::new(),
        })
    }

    /// Adds a client.
    pub fn join(self: &Rc<Self>, stay: ClientKind, sink: Rc<dyn ClientSink>) -> ClientHandle {
        let id = self.relay.borrow_mut().join(stay);
        self.clients.borrow_mut().insert(id, sink);
        ClientHandle { driver: self.clone(), id }
    }

    /// Waits until the child is not far behind with its reading. One that never reads is replaced.
    pub async fn wait_for_room(&self) {
        while self.is_backed_up.get() {
            self.updated.notified().await;
        }
        let backlog = self.inbox.borrow().as_ref().map(|inbox| inbox.messages.backlog().clone());
        if let Some(backlog) = backlog {
            backlog.wait_for_room().await;
        }
    }

    /// The gauge of the one client whom the child has to wait for, unless it is shared.
    pub(super) fn sole_client_backlog(&self) -> Option<Rc<Backlog>> {
        let recipients = self.clients.borrow();
        recipients.values().next().filter(|_| !self.is_shared).map(|it| it.backlog().clone())
    }

    pub(super) fn update(&self, input: impl FnOnce(&mut Relay, Instant)) {
        let (effects, deadline) = {
            let mut relay = self.relay.borrow_mut();
            input(&mut relay, Instant::now());
            self.is_backed_up.set(relay.backlog() > HIGH_WATER);
            (relay.take_effects(), relay.deadline())
        };
        effects.into_iter().for_each(|effect| self.apply(effect));
        deadline.into_iter().for_each(|deadline| self.set_timer(deadline));
        self.updated.notify_waiters();
    }

    fn apply(&self, effect: Effect) {
        let inbox = self.inbox.borrow().clone();
        match (effect, inbox) {
            (Effect::ToClient { client, message, call }, _) => self.deliver(client, message, call),
            (Effect::Spawn, _) => self.spawn(),
            (Effect::Stop, Some(inbox)) => inbox.stop(StopMode::Graceful),
            (Effect::Kill, Some(inbox)) => inbox.stop(StopMode::Kill),
            (Effect::ToChild { .. }, Some(inbox))
                if inbox.messages.backlog().bytes() > MAX_CHILD_BACKLOG =>
            {
                inbox.stop(StopMode::Kill);
            }
            (Effect::ToChild { message, is_idle }, Some(inbox)) => {
                let bytes = message.text().len();
                inbox.messages.push(Outbound { message, is_idle }, bytes);
            }
            (_, None) => {}
        }
    }

    fn deliver(&self, client: ClientId, message: Message, call: Option<Id>) {
        match self.clients.borrow().get(&client) {
            Some(it) if self.is_shared && it.backlog().bytes() > MAX_CLIENT_BACKLOG => it.evict(),
            Some(it) => it.deliver(message, call.as_ref()),
            None => {}
        }
    }

    fn spawn(&self) {
        let Some(driver) = self.this.upgrade() else { return };
        let link = ChildLink { driver, inbox: Rc::new(ChildInbox::new()) };
        self.inbox.replace(Some(link.inbox.clone()));
        let source = self.source.clone();
        task::spawn_local(async move {
            let exit: ChildExit = source.run_child(link.clone()).await;
            link.lost(&exit);
            link.driver.inbox.take();
            link.driver.update(Relay::child_gone);
        });
    }

    fn set_timer(&self, deadline: Instant) {
        let this = self.this.clone();
        self.timer
            .set(deadline, move || this.upgrade().iter().for_each(|it| it.update(Relay::tick)));
    }
}

/// One client of a desk. Dropping this is its leaving.
pub struct ClientHandle {
    driver: Rc<RelayDriver>,
    id: ClientId,
}

impl ClientHandle {
    /// Its desk.
    pub fn driver(&self) -> &RelayDriver {
        &self.driver
    }

    /// Passes on a message of the client's.
    pub fn send(&self, message: Message) {
        self.driver.update(|relay, now| relay.on_client_message(now, self.id, message));
    }

    /// The client said something that cannot be passed on, for the reason given.
    pub fn send_invalid(&self, head: &MessageHead, why: &str) {
        self.driver.update(|relay, _| relay.on_client_invalid(self.id, head, why));
    }

    /// Gives up its calls, and a child of its own. Its next call starts another.
    pub fn suspend(&self) {
        self.driver.update(|relay, now| relay.abandon(now, self.id));
    }

    /// Ends a rest without a word.
    pub fn resume(&self) {
        self.driver.update(|relay, _| relay.client_seen(self.id));
    }

    /// Waits until each of its calls has been answered.
    pub async fn wait_for_responses(&self) {
        while self.driver.relay.borrow().has_open_calls(self.id) {
            self.driver.updated.notified().await;
        }
    }
}

impl Drop for ClientHandle {
    fn drop(&mut self) {
        self.driver.clients.borrow_mut().remove(&self.id);
        self.driver.update(|relay, now| relay.leave(now, self.id));
    }
}
