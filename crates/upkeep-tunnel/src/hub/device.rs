//! One device, as its hub sees it: its link, and the frames on that.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future,
    rc::Rc,
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{self, Instant},
};
use tokio_tungstenite::WebSocketStream;
use upkeep_mcp::driver::Desk;

use super::{DeviceStatus, front::HELLO_PATIENCE, server::Server};
use crate::wire::{
    frame::{Entry, Frame, HEARTBEAT, Hello, SILENCE, Update, VERSION, reason, tame},
    socket::{self, Closure, Drops, Farewell, Outbox},
};

const OTHER_VERSION: &str = "this hub speaks only protocol_version 2";

type Seat = (Rc<Server>, Rc<Desk>);

pub struct Device {
    pub name: String,
    link: RefCell<Option<Link>>,
    /// Every server that has been in the config, with its desk. A session may outlast its removal.
    servers: RefCell<BTreeMap<String, Seat>>,
}

/// A link on which the device has said hello.
struct Link {
    outbox: Rc<Outbox>,
    hostname: String,
    os: String,
    version: String,
}

impl Device {
    pub fn new(name: String) -> Rc<Self> {
        Rc::new(Self { name, link: RefCell::default(), servers: RefCell::default() })
    }

    pub fn desk(&self, server: &str) -> Option<Rc<Desk>> {
        let servers = self.servers.borrow();
        servers.get(server).filter(|(it, _)| it.entry().is_some()).map(|(_, desk)| desk.clone())
    }

    pub fn status(&self, has_token: bool) -> DeviceStatus {
        let (link, servers) = (self.link.borrow(), self.servers.borrow());
        DeviceStatus {
            name: self.name.clone(),
            has_token,
            connected: link.is_some(),
            hostname: link.as_ref().map(|it| it.hostname.clone()),
            os: link.as_ref().map(|it| it.os.clone()),
            version: link.as_ref().map(|it| it.version.clone()),
            servers: servers.values().filter_map(|(it, _)| it.status()).collect(),
        }
    }

    /// Takes over the config's entries, and tells the device of those that have changed.
    pub fn configure(&self, entries: &BTreeMap<String, Entry>) {
        let (mut servers, mut update) = (self.servers.borrow_mut(), Update::default());
        let outbox = self.link.borrow().as_ref().map(|it| it.outbox.clone());
        for id in entries.keys() {
            servers
                .entry(id.clone())
                .or_insert_with(|| Server::new(&self.name, id, outbox.clone()));
        }
        for (id, (server, _)) in servers.iter() {
            let new = entries.get(id);
            match (server.entry(), new.cloned()) {
                (old, new) if old == new => continue,
                (None, Some(new)) => update.added.push(new),
                (_, Some(new)) => update.updated.push(new),
                (_, None) => update.removed.push(id.clone()),
            }
            server.redefine(new.cloned());
        }
        let is_news = update.added.len() + update.updated.len() + update.removed.len() > 0;
        if let Some(outbox) = outbox.filter(|_| is_news) {
            outbox.send(&Frame::DesiredStateUpdate(update));
        }
    }

    /// Ends its link, if it has one, and fails its calls in flight.
    pub fn hang_up(&self, farewell: Farewell) {
        let (Farewell::Normal(why) | Farewell::Policy(why)) = farewell;
        self.link.borrow().iter().for_each(|link| link.outbox.abandon(farewell));
        self.lose(why);
    }

    fn lose(&self, why: &str) {
        if self.link.take().is_some() {
            log!("{} is gone: {why}", self.name);
            self.servers.borrow().values().for_each(|(server, _)| server.detach(why));
        }
    }

    /// Runs a link to its end. `is_admitted` says whether its token still holds.
    pub async fn attend(
        &self,
        socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
        is_admitted: impl Fn() -> bool,
    ) {
        let (outbox, mut drops) = (Outbox::new(), Drops::default());
        let is_current =
            || self.link.borrow().as_ref().is_some_and(|it| Rc::ptr_eq(&it.outbox, &outbox));
        // When it last showed life, once it has said hello.
        let heard = Cell::new(None);
        let carry = socket::carry(socket, &outbox, async |frame| match (frame, heard.get()) {
            (Ok(Some(Frame::ClientHello(hello))), None) if !outbox.is_closed() => {
                if !is_admitted() {
                    outbox.abandon(Farewell::Policy(reason::CREDENTIAL_REVOKED));
                } else if hello.protocol_version != VERSION {
                    outbox.abandon(Farewell::Policy(OTHER_VERSION));
                } else {
                    heard.set(Some(Instant::now()));
                    self.welcome(hello, &outbox);
                }
            }
            (frame, since) => {
                heard.set(since.map(|_| Instant::now()));
                match frame {
                    Ok(frame) => frame
                        .into_iter()
                        .filter(|_| is_current())
                        .for_each(|it| self.hear(it, &outbox)),
                    Err(flaw) => drops.note(flaw).iter().for_each(|it| log!("{}: {it}", self.name)),
                }
            }
        });
        let mind = async {
            let farewell = Farewell::Normal(mind(&outbox, &heard).await);
            if is_current() {
                self.hang_up(farewell)
            } else {
                outbox.abandon(farewell)
            }
            future::pending().await
        };
        let closure = tokio::select! {
            closure = carry => closure,
            never = mind => never,
        };
        if is_current() {
            match closure {
                Closure::Policy(why) | Closure::Other(why) => self.lose(&why),
                Closure::Refused(status) => self.lose(&status.to_string()),
            }
        }
    }

    fn welcome(&self, mut hello: Hello, outbox: &Rc<Outbox>) {
        self.hang_up(Farewell::Normal("a newer link of this device took its place"));
        let servers = self.servers.borrow();
        let entries = servers.values().filter_map(|(it, _)| it.entry()).collect();
        outbox.send(&Frame::ServerHello { protocol_version: VERSION, servers: entries });
        for (id, (server, _)) in servers.iter() {
            let is_running = hello.currently_running.contains(id);
            server.attach(outbox.clone(), is_running, hello.upkeep_handshakes.remove(id));
        }
        let [hostname, os, version] =
            [hello.hostname, hello.os, hello.client_version].map(|it| tame(&it));
        log!("{} is connected", self.name);
        self.link.replace(Some(Link { outbox: outbox.clone(), hostname, os, version }));
    }

    fn hear(&self, frame: Frame, outbox: &Outbox) {
        let server = |id: &str| self.servers.borrow().get(id).map(|(it, _)| it.clone());
        match frame {
            Frame::Ping => outbox.send(&Frame::Pong),
            Frame::Mcp { server_id, message } => {
                if let Some(server) = server(&server_id) {
                    server.said(message);
                }
            }
            Frame::ServerSpawnResult { server_id, ok, error } => {
                let outcome = if ok { Ok(()) } else { Err(error.unwrap_or_default()) };
                server(&server_id).inspect(|it| it.spawned(outcome));
            }
            Frame::TunnelError { server_id: Some(id), related_jsonrpc_id, code, message } => {
                server(&id).inspect(|it| it.troubled(&code, &message, related_jsonrpc_id));
            }
            _ => {}
        }
    }
}

/// Pings, until there is a reason to give the link up.
async fn mind(outbox: &Outbox, heard: &Cell<Option<Instant>>) -> &'static str {
    let mut pinged = Instant::now();
    time::sleep(HELLO_PATIENCE).await;
    loop {
        let (Some(heard), now) = (heard.get(), Instant::now()) else {
            return "no hello came in time";
        };
        if heard + SILENCE <= now {
            return "it has been silent for too long";
        } else if pinged + HEARTBEAT <= now {
            pinged = now;
            outbox.send(&Frame::Ping);
        }
        time::sleep_until((heard + SILENCE).min(pinged + HEARTBEAT)).await;
    }
}
