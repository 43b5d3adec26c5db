//! The rules of a device. There is no I/O or clock here.
//!
//! A [`Device`] takes [`Input`]s and gives [`Effect`]s. `link` keeps it connected, `server` takes each
//! server through its orders one at a time, and `recipe` says what a hub's word may start. An input
//! names the link or the child that it is about, so a late one is dropped.

mod handshake;
mod link;
mod recipe;
mod server;
#[cfg(test)]
mod simulation;

use std::{
    collections::BTreeMap,
    mem,
    time::{Instant, SystemTime},
};

use upkeep_mcp::{protocol::Message, relay::Loss};
use upkeep_store::secrets::Secrets;

use self::{
    link::Link,
    server::{Order, Server},
};
use super::{
    settings::{Tunnel, Values},
    status::Status,
};
use crate::wire::{
    frame::{Entry, Frame, Hello, MAX_SERVERS, Update, tame},
    socket::Closure,
};

pub use self::recipe::{Command, Recipe};

/// The time by two clocks. Only the second goes on while the machine is suspended.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub steady: Instant,
    pub wall: SystemTime,
}

/// One attempt to connect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LinkId(u64);

/// One attempt to start a server.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChildId {
    pub server: String,
    number: u64,
}

/// A process that exists.
pub struct Spawned {
    pub pid: u32,
    /// The values in its environment.
    pub secrets: Secrets,
}

pub enum Input {
    Opened(LinkId),
    /// `None` is anything else that shows the hub to be there.
    Heard(LinkId, Option<Frame>),
    Closed(LinkId, Closure),
    Spawned(ChildId, Result<Spawned, String>),
    Said(ChildId, Message),
    /// All of the last [`Effect::Write`] is in the child's stdin.
    Written(ChildId),
    Ended(ChildId, Loss),
    /// End the children, and then the link, for good.
    Leave,
    Tick,
}

pub enum Effect {
    Dial(LinkId),
    /// Queue this for the link that is open.
    Send(Frame),
    /// Drop the link, with all that is queued for it.
    HangUp,
    /// This is answered by one [`Input::Spawned`], within seconds.
    Spawn(ChildId, Recipe),
    Write(ChildId, String),
    /// This is answered by [`Input::Ended`] within seconds, whatever state the child's pipes are in.
    Kill(ChildId),
    /// [`Device::stored`] has changed.
    Store,
    /// The hub has refused the token, in these words. Raise the alarm.
    Revoked(String),
    Log(String),
}

/// What the parts of a device have in common.
struct Shared {
    stored: Tunnel,
    spawns: u64,
    /// Whether a frame that is made now has a link to go on.
    is_open: bool,
    effects: Vec<Effect>,
}

impl Shared {
    fn send(&mut self, frame: Frame) {
        if self.is_open {
            self.effects.push(Effect::Send(frame));
        }
    }

    fn log(&mut self, line: impl AsRef<str>) {
        self.effects.push(Effect::Log(self.secrets().scrub(line.as_ref())));
    }

    /// The token, and every stored value.
    fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add([&self.stored.login.token]);
        for values in self.stored.values.values() {
            secrets.add(values.env.values().chain(values.templated_args.values()));
        }
        secrets
    }
}

/// See the module's documentation.
pub struct Device {
    shared: Shared,
    link: Link,
    servers: BTreeMap<String, Server>,
    /// All of `client_hello` that never changes.
    hello: Hello,
    is_leaving: bool,
}

impl Device {
    /// Its first tick dials. `seed` is for the jitter.
    pub fn new(stored: Tunnel, hello: Hello, seed: u64, now: Now) -> Self {
        let shared = Shared { stored, spawns: 0, is_open: false, effects: Vec::new() };
        let link = Link::new(seed, now);
        Self { shared, link, servers: BTreeMap::new(), hello, is_leaving: false }
    }

    pub fn handle(&mut self, now: Now, input: Input) -> Vec<Effect> {
        let shared = &mut self.shared;
        self.link.check_for_suspend(now, shared);
        match input {
            Input::Opened(id) if self.link.open(now.steady, id, shared) => self.say_hello(),
            Input::Heard(id, frame) if self.link.hear(now.steady, id) => {
                frame.into_iter().for_each(|frame| self.obey(now.steady, frame));
            }
            Input::Opened(_) | Input::Heard(..) => {}
            Input::Closed(id, closure) => self.link.closed(now.steady, id, closure, shared),
            Input::Spawned(id, outcome) => self.tell(&id, |it, shared| it.spawned(outcome, shared)),
            Input::Said(id, message) => self.tell(&id, |it, shared| it.said(message, shared)),
            Input::Written(id) => self.tell(&id, |it, _| it.written()),
            Input::Ended(id, loss) => self.tell(&id, |it, shared| it.ended(&loss, shared)),
            Input::Leave => self.is_leaving = true,
            Input::Tick if self.is_leaving => {}
            Input::Tick => self.link.tick(now.steady, shared),
        }
        let is_halted = self.is_leaving || self.link.is_revoked();
        self.servers.retain(|_, server| {
            if is_halted {
                server.halt();
            }
            server.advance(now.steady, &mut self.shared);
            !server.is_forgotten()
        });
        mem::take(&mut self.shared.effects)
    }

    /// When [`Input::Tick`] is next of use.
    pub fn deadline(&self) -> Option<Instant> {
        let link = self.link.deadline().filter(|_| !self.is_leaving);
        self.servers.values().filter_map(Server::deadline).chain(link).min()
    }

    /// Whether the hub's next frame should wait. That passes by itself, within seconds.
    pub fn is_behind(&self) -> bool {
        self.servers.values().any(Server::is_behind)
    }

    /// Whether it has been told to leave, and has no child left.
    pub fn has_left(&self) -> bool {
        self.is_leaving && self.servers.is_empty()
    }

    pub fn stored(&self) -> &Tunnel {
        &self.shared.stored
    }

    pub fn status(&self) -> Status {
        let (state, error) = self.link.status();
        let servers = self.servers.values().map(Server::status).collect();
        Status { state, error, servers, ..Status::at_rest(Some(&self.shared.stored.login)) }
    }

    fn say_hello(&mut self) {
        let mut hello = self.hello.clone();
        for (id, server) in self.servers.iter().filter(|(_, it)| it.is_reported_running()) {
            hello.currently_running.push(id.clone());
            hello.upkeep_handshakes.extend(server.handshake().map(|it| (id.clone(), it.clone())));
        }
        self.shared.send(Frame::ClientHello(hello));
    }

    fn obey(&mut self, now: Instant, frame: Frame) {
        match frame {
            Frame::Ping => self.shared.send(Frame::Pong),
            _ if self.is_leaving => {}
            Frame::ServerHello { servers, .. } => {
                self.link.welcomed(now, &mut self.shared);
                let is_absent = |id: &String| servers.iter().all(|it| it.server_id != *id);
                let absent = self.servers.iter_mut().filter(|(id, _)| is_absent(id));
                absent.for_each(|(_, server)| server.order(Order::Drop));
                servers.into_iter().for_each(|entry| self.want(entry));
            }
            Frame::DesiredStateUpdate(Update { added, updated, removed }) => {
                removed.into_iter().for_each(|id| self.order(id, Order::Remove));
                added.into_iter().chain(updated).for_each(|entry| self.want(entry));
            }
            Frame::ServerEnvUpdate { server_id, env } => {
                self.order(server_id, Order::Merge(Values { env, ..Values::default() }));
            }
            Frame::ServerSpecUpdate { server_id, env, templated_args } => {
                self.order(server_id, Order::Merge(Values { env, templated_args }));
            }
            Frame::Mcp { server_id, message } => {
                if let Some(server) = self.servers.get_mut(&server_id) {
                    server.order(Order::Pass(message));
                }
            }
            Frame::TunnelError { server_id, code, message, .. } => {
                let said = tame(&self.shared.secrets().scrub(&format!("{code}: {message}")));
                match server_id {
                    Some(id) => self.shared.log(format!("the hub says of {}: {said}", tame(&id))),
                    None => self.link.retry(now, &format!("the hub said {said}"), &mut self.shared),
                }
            }
            Frame::Pong | Frame::ClientHello(_) | Frame::ServerSpawnResult { .. } => {}
        }
    }

    fn want(&mut self, entry: Entry) {
        let id = entry.server_id.clone();
        let wanted = self.servers.values().filter(|it| it.is_wanted());
        let is_new = !self.servers.get(&id).is_some_and(Server::is_wanted);
        if !is_new || wanted.count() < MAX_SERVERS {
            self.order(id, Order::Want(entry));
        } else if entry.enabled {
            let why = format!("this device has {MAX_SERVERS} servers already");
            server::report_failure(&id, &why, &mut self.shared);
        }
    }

    fn order(&mut self, id: String, order: Order) {
        self.servers.entry(id).or_insert_with_key(|id| Server::new(id.clone())).order(order);
    }

    fn tell(&mut self, child: &ChildId, news: impl FnOnce(&mut Server, &mut Shared)) {
        if let Some(server) = self.servers.get_mut(&child.server).filter(|it| it.has(child)) {
            news(server, &mut self.shared);
        }
    }
}
