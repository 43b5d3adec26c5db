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
use upkeep_mcp::driver::RelayDriver;

use super::{DeviceStatus, listener::HELLO_TIMEOUT, server::RemoteServer};
use crate::wire::{
    frame::{
        Frame, Hello, PING_INTERVAL, SILENCE_TIMEOUT, ServerEntry, Update, VERSION, reason,
        sanitize,
    },
    socket::{self, CloseReason, DroppedFrames, FrameSender, LinkError},
};

const OTHER_VERSION: &str = "this hub speaks only protocol_version 2";

type ServerRelay = (Rc<RemoteServer>, Rc<RelayDriver>);

pub struct RemoteDevice {
    pub name: String,
    link: RefCell<Option<ActiveLink>>,
    /// Every server that has been in the config, with its desk. A session may outlast its removal.
    servers: RefCell<BTreeMap<String, ServerRelay>>,
}

/// A link on which the device has said hello.
struct ActiveLink {
    sender: Rc<FrameSender>,
    hostname: String,
    os: String,
    version: String,
}

impl RemoteDevice {
    pub fn new(name: String) -> Rc<Self> {
        Rc::new(Self { name, link: RefCell::default(), servers: RefCell::default() })
    }

    pub fn relay(&self, server: &str) -> Option<Rc<RelayDriver>> {
        let servers = self.servers.borrow();
        servers.get(server).filter(|(it, _)| it.entry().is_some()).map(|(_, relay)| relay.clone())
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
    pub fn configure(&self, entries: &BTreeMap<String, ServerEntry>) {
        let (mut servers, mut update) = (self.servers.borrow_mut(), Update::default());
        let sender = self.link.borrow().as_ref().map(|it| it.sender.clone());
        for id in entries.keys() {
            servers
                .entry(id.clone())
                .or_insert_with(|| RemoteServer::new(&self.name, id, sender.clone()));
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
        if let Some(sender) = sender.filter(|_| is_news) {
            sender.send(&Frame::DesiredStateUpdate(update));
        }
    }

    /// Ends its link, if it has one, and fails its calls in flight.
    pub fn disconnect(&self, close_reason: CloseReason) {
        let (CloseReason::Normal(why) | CloseReason::Policy(why)) = close_reason;
        self.link.borrow().iter().for_each(|link| link.sender.abort(close_reason));
        self.on_disconnect(why);
    }

    fn on_disconnect(&self, why: &str) {
        if self.link.take().is_some() {
            log!("{} is gone: {why}", self.name);
            self.servers.borrow().values().for_each(|(server, _)| server.detach(why));
        }
    }

    /// Runs a link to its end. `is_admitted` says whether its token still holds.
    pub async fn run_link(
        &self,
        socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
        is_admitted: impl Fn() -> bool,
    ) {
        let (sender, mut drops) = (FrameSender::new(), DroppedFrames::default());
        let is_current =
            || self.link.borrow().as_ref().is_some_and(|it| Rc::ptr_eq(&it.sender, &sender));
        // When it last showed life, once it has said hello.
        let heard = Cell::new(None);
        let carry = socket::run(socket, &sender, async |frame| match (frame, heard.get()) {
            (Ok(Some(Frame::ClientHello(hello))), None) if !sender.is_closed() => {
                if !is_admitted() {
                    sender.abort(CloseReason::Policy(reason::CREDENTIAL_REVOKED));
                } else if hello.protocol_version != VERSION {
                    sender.abort(CloseReason::Policy(OTHER_VERSION));
                } else {
                    heard.set(Some(Instant::now()));
                    self.on_hello(hello, &sender);
                }
            }
            (frame, since) => {
                heard.set(since.map(|_| Instant::now()));
                match frame {
                    Ok(frame) => frame
                        .into_iter()
                        .filter(|_| is_current())
                        .for_each(|it| self.on_frame(it, &sender)),
                    Err(error) => {
                        drops.note(error).iter().for_each(|it| log!("{}: {it}", self.name))
                    }
                }
            }
        });
        let mind = async {
            let close_reason = CloseReason::Normal(keep_alive(&sender, &heard).await);
            if is_current() {
                self.disconnect(close_reason)
            } else {
                sender.abort(close_reason)
            }
            future::pending().await
        };
        let error = tokio::select! {
            error = carry => error,
            never = mind => never,
        };
        if is_current() {
            match error {
                LinkError::Policy(why) | LinkError::Other(why) => self.on_disconnect(&why),
                LinkError::Refused(status) => self.on_disconnect(&status.to_string()),
            }
        }
    }

    fn on_hello(&self, mut hello: Hello, sender: &Rc<FrameSender>) {
        self.disconnect(CloseReason::Normal("a newer link of this device took its place"));
        let servers = self.servers.borrow();
        let entries = servers.values().filter_map(|(it, _)| it.entry()).collect();
        sender.send(&Frame::ServerHello { protocol_version: VERSION, servers: entries });
        for (id, (server, _)) in servers.iter() {
            let is_running = hello.currently_running.contains(id);
            server.attach(sender.clone(), is_running, hello.upkeep_handshakes.remove(id));
        }
        let [hostname, os, version] =
            [hello.hostname, hello.os, hello.client_version].map(|it| sanitize(&it));
        log!("{} is connected", self.name);
        self.link.replace(Some(ActiveLink { sender: sender.clone(), hostname, os, version }));
    }

    fn on_frame(&self, frame: Frame, sender: &FrameSender) {
        let server = |id: &str| self.servers.borrow().get(id).map(|(it, _)| it.clone());
        match frame {
            Frame::Ping => sender.send(&Frame::Pong),
            Frame::Mcp { server_id, message } => {
                if let Some(server) = server(&server_id) {
                    server.on_message(message);
                }
            }
            Frame::ServerSpawnResult { server_id, ok, error } => {
                let outcome = if ok { Ok(()) } else { Err(error.unwrap_or_default()) };
                server(&server_id).inspect(|it| it.on_spawn_result(outcome));
            }
            Frame::TunnelError { server_id: Some(id), related_jsonrpc_id, code, message } => {
                server(&id).inspect(|it| it.on_error(&code, &message, related_jsonrpc_id));
            }
            _ => {}
        }
    }
}

/// Pings, until there is a reason to give the link up.
async fn keep_alive(sender: &FrameSender, heard: &Cell<Option<Instant>>) -> &'static str {
    let mut pinged = Instant::now();
    time::sleep(HELLO_TIMEOUT).await;
    loop {
        let (Some(heard), now) = (heard.get(), Instant::now()) else {
            return "no hello came in time";
        };
        if heard + SILENCE_TIMEOUT <= now {
            return "it has been silent for too long";
        } else if pinged + PING_INTERVAL <= now {
            pinged = now;
            sender.send(&Frame::Ping);
        }
        time::sleep_until((heard + SILENCE_TIMEOUT).min(pinged + PING_INTERVAL)).await;
    }
}
