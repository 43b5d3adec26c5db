//! Carrying out what a relay decides.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::{Rc, Weak},
    time::Instant,
};

use tokio::{sync::Notify, task};

use super::source::{Link, Parcel, Source, Tray, Wish};
use crate::{
    protocol::{Id, MAX_MESSAGE, Message, lines::Outline},
    relay::{ClientId, Effect, Loss, Relay, Settings, Stay},
    runtime::{Gauge, HIGH_WATER, Timer},
};

/// How far a client of a shared child may fall behind. That child cannot wait for it.
const MAX_ARREARS: usize = MAX_MESSAGE;

/// How much may pile up for a child. Clients wait long before, so this is answers to its own flood.
const MAX_UNREAD: usize = 4 * MAX_MESSAGE;

/// Where a client's messages go. No method may call back into the desk.
pub trait Recipient {
    /// Queues a message, which may belong to one of the client's calls.
    fn deliver(&self, message: Message, call: Option<&Id>);

    /// How much is queued.
    fn gauge(&self) -> &Rc<Gauge>;

    /// Hangs up on the client, which has fallen too far behind.
    fn evict(&self);
}

/// One seat: its relay, its clients, and the child that is in it now.
///
/// It must be used inside a `LocalSet`. Dropping the last handle leaves a child to its idle timer.
pub struct Desk {
    this: Weak<Self>,
    relay: RefCell<Relay>,
    source: Rc<dyn Source>,
    recipients: RefCell<BTreeMap<ClientId, Rc<dyn Recipient>>>,
    tray: RefCell<Option<Rc<Tray>>>,
    timer: Timer,
    is_shared: bool,
    /// Whether the relay holds too much for a child that is not ready.
    is_backed_up: Cell<bool>,
    acted: Notify,
}

impl Desk {
    /// An empty seat. The first request starts a child.
    pub fn new(settings: Settings, source: Rc<dyn Source>) -> Rc<Self> {
        let salt = upkeep_os::random::token().unwrap_or_default();
        let relay = Relay::new(settings, salt, Instant::now());
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            is_shared: relay.is_shared(),
            relay: relay.into(),
            source,
            recipients: RefCell::default(),
            tray: RefCell::default(),
            timer: Timer::default(),
            is_backed_up: Cell::default(),
            acted: Notify::new(),
        })
    }

    /// Adds a client.
    pub fn join(self: &Rc<Self>, stay: Stay, recipient: Rc<dyn Recipient>) -> Guest {
        let id = self.relay.borrow_mut().join(stay);
        self.recipients.borrow_mut().insert(id, recipient);
        Guest { desk: self.clone(), id }
    }

    /// Waits until the child is not far behind with its reading. One that never reads is replaced.
    pub async fn room(&self) {
        while self.is_backed_up.get() {
            self.acted.notified().await;
        }
        let gauge = self.tray.borrow().as_ref().map(|tray| tray.parcels.gauge().clone());
        if let Some(gauge) = gauge {
            gauge.room().await;
        }
    }

    /// The gauge of the one client whom the child has to wait for, unless it is shared.
    pub(super) fn pace(&self) -> Option<Rc<Gauge>> {
        let recipients = self.recipients.borrow();
        recipients.values().next().filter(|_| !self.is_shared).map(|it| it.gauge().clone())
    }

    pub(super) fn act(&self, input: impl FnOnce(&mut Relay, Instant)) {
        let (effects, deadline) = {
            let mut relay = self.relay.borrow_mut();
            input(&mut relay, Instant::now());
            self.is_backed_up.set(relay.backlog() > HIGH_WATER);
            (relay.take_effects(), relay.deadline())
        };
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        deadline.into_iter().for_each(|deadline| self.arm(deadline));
        self.acted.notify_waiters();
    }

    fn carry_out(&self, effect: Effect) {
        let tray = self.tray.borrow().clone();
        match (effect, tray) {
            (Effect::ToClient { client, message, call }, _) => self.deliver(client, message, call),
            (Effect::Spawn, _) => self.spawn(),
            (Effect::Stop, Some(tray)) => tray.wish(Wish::Stop),
            (Effect::Kill, Some(tray)) => tray.wish(Wish::Kill),
            (Effect::ToChild { .. }, Some(tray)) if tray.parcels.gauge().bytes() > MAX_UNREAD => {
                tray.wish(Wish::Kill);
            }
            (Effect::ToChild { message, is_idle }, Some(tray)) => {
                let bytes = message.text().len();
                tray.parcels.push(Parcel { message, is_idle }, bytes);
            }
            (_, None) => {}
        }
    }

    fn deliver(&self, client: ClientId, message: Message, call: Option<Id>) {
        match self.recipients.borrow().get(&client) {
            Some(it) if self.is_shared && it.gauge().bytes() > MAX_ARREARS => it.evict(),
            Some(it) => it.deliver(message, call.as_ref()),
            None => {}
        }
    }

    fn spawn(&self) {
        let Some(desk) = self.this.upgrade() else { return };
        let link = Link { desk, tray: Rc::new(Tray::new()) };
        self.tray.replace(Some(link.tray.clone()));
        let source = self.source.clone();
        task::spawn_local(async move {
            let loss: Loss = source.host(link.clone()).await;
            link.lost(&loss);
            link.desk.tray.take();
            link.desk.act(Relay::child_gone);
        });
    }

    fn arm(&self, deadline: Instant) {
        let this = self.this.clone();
        self.timer.set(deadline, move || this.upgrade().iter().for_each(|it| it.act(Relay::tick)));
    }
}

/// One client of a desk. Dropping this is its leaving.
pub struct Guest {
    desk: Rc<Desk>,
    id: ClientId,
}

impl Guest {
    /// Its desk.
    pub fn desk(&self) -> &Desk {
        &self.desk
    }

    /// Passes on a message of the client's.
    pub fn say(&self, message: Message) {
        self.desk.act(|relay, now| relay.client_said(now, self.id, message));
    }

    /// The client said something that cannot be passed on, for the reason given.
    pub fn garble(&self, outline: &Outline, why: &str) {
        self.desk.act(|relay, _| relay.client_garbled(self.id, outline, why));
    }

    /// Gives up its calls, and a child of its own. Its next call starts another.
    pub fn rest(&self) {
        self.desk.act(|relay, now| relay.abandon(now, self.id));
    }

    /// Ends a rest without a word.
    pub fn wake(&self) {
        self.desk.act(|relay, _| relay.client_seen(self.id));
    }

    /// Waits until each of its calls has been answered.
    pub async fn answered(&self) {
        while self.desk.relay.borrow().owes(self.id) {
            self.desk.acted.notified().await;
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.desk.recipients.borrow_mut().remove(&self.id);
        self.desk.act(|relay, now| relay.leave(now, self.id));
    }
}
