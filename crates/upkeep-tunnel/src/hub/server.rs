//! One server of a device, as a source of children for a relay.
//!
//! To the relay, a child is lost with its link. The process is not, so the next child may be the
//! same process, which has been greeted already. Its first answer is then given again from here.

use std::{cell::RefCell, future, rc::Rc, time::Duration};

use serde_json::Value;
use tokio::{sync::Notify, time};
use upkeep_mcp::{
    driver::{ChildFuture, ChildLink, ChildSource, Outbound, RelayDriver},
    protocol::{
        Id, Message,
        lines::MessageHead,
        noise::{self, Piece},
        spec::{self, Revision, code::METHOD_NOT_FOUND},
    },
    relay::{ChildExit, RelayConfig, Role},
};

use crate::{
    device::{ServerState, ServerStatus},
    wire::{
        frame::{Frame, Handshake, ServerEntry, Update, code, sanitize},
        socket::FrameSender,
    },
};

/// How long a device has to report a start. It promises to within 10 s.
const SPAWN_TIMEOUT: Duration = Duration::from_secs(15);

/// The most that is kept of a device's report, in bytes.
const MAX_REPORT: usize = 16 << 10;

/// What the device has said of its process.
enum Phase {
    Starting,
    Running(History),
    Offline(String),
    Failed(String),
}

/// What a process has been through.
#[derive(Clone)]
enum History {
    /// It has been sent nothing.
    Fresh,
    /// It was there before this link, and was greeted so if the device could tell.
    Inherited(Option<Handshake>),
    InUse,
}

pub struct RemoteServer {
    /// `DEVICE/SERVER`.
    name: String,
    id: String,
    /// `None` once it has been removed from the config.
    entry: RefCell<Option<ServerEntry>>,
    sender: RefCell<Option<Rc<FrameSender>>>,
    phase: RefCell<Phase>,
    /// The relay's child, while that is this process.
    tenant: RefCell<Option<ChildLink>>,
    changed: Notify,
}

impl RemoteServer {
    pub fn new(
        device: &str,
        id: &str,
        sender: Option<Rc<FrameSender>>,
    ) -> (Rc<Self>, Rc<RelayDriver>) {
        let name = format!("{device}/{id}");
        let (entry, tenant, changed) = Default::default();
        let (sender, phase) = (sender.into(), Phase::Starting.into());
        let server = Rc::new(Self {
            name: name.clone(),
            id: id.into(),
            entry,
            sender,
            phase,
            tenant,
            changed,
        });
        // Translation loses some of the new era, so it waits until a client of the old one comes.
        let settings = RelayConfig {
            name,
            role: Role::Shared,
            first_revision: Revision::Stateless,
            is_resumed: true,
        };
        (server.clone(), RelayDriver::new(settings, server))
    }

    pub fn entry(&self) -> Option<ServerEntry> {
        self.entry.borrow().clone()
    }

    /// `None` if it is not in the config.
    pub fn status(&self) -> Option<ServerStatus> {
        let is_enabled = self.entry.borrow().as_ref()?.enabled;
        let (state, error) = match &*self.phase.borrow() {
            _ if !is_enabled => (ServerState::Disabled, None),
            _ if self.sender.borrow().is_none() => (ServerState::Unknown, None),
            Phase::Starting => (ServerState::Starting, None),
            Phase::Running(_) => (ServerState::Running, None),
            Phase::Offline(why) => (ServerState::Offline, Some(why.clone())),
            Phase::Failed(why) => (ServerState::Failed, Some(why.clone())),
        };
        Some(ServerStatus { name: self.id.clone(), state, pid: None, error })
    }

    /// Its entry has changed, and the device is about to be told.
    pub fn redefine(&self, entry: Option<ServerEntry>) {
        self.entry.replace(entry);
        self.enter(Phase::Starting, &expected_exit("the hub's config for it has changed"));
    }

    pub fn attach(&self, sender: Rc<FrameSender>, is_running: bool, handshake: Option<Handshake>) {
        self.sender.replace(Some(sender));
        self.phase.replace(match is_running {
            true => Phase::Running(History::Inherited(handshake)),
            false => Phase::Starting,
        });
    }

    pub fn detach(&self, why: &str) {
        self.sender.take();
        self.enter(
            Phase::Starting,
            &expected_exit(&format!("the link to its device ended: {why}")),
        );
    }

    pub fn on_spawn_result(&self, outcome: Result<(), String>) {
        let phase = match outcome {
            Ok(()) => Phase::Running(History::Fresh),
            Err(why) => Phase::Failed(self.log_report("did not start", &why)),
        };
        self.enter(phase, &ChildExit::new("its device replaced it"));
    }

    pub fn on_error(&self, code: &str, message: &str, call: Option<Value>) {
        let is_running = matches!(*self.phase.borrow(), Phase::Running(_));
        match code {
            // One that is being replaced goes offline too.
            code::OFFLINE if is_running => {
                let why = self.log_report("is offline", message);
                self.enter(Phase::Offline(why.clone()), &ChildExit::new(why));
            }
            code::UNRESPONSIVE if is_running => {
                self.enter(
                    Phase::Starting,
                    &ChildExit::new(self.log_report("is unresponsive", message)),
                );
            }
            _ => {
                let id = call.and_then(|id| Id::parse(&id.to_string()));
                let (head, why) = (MessageHead { id, is_response: true }, sanitize(message));
                self.tenant().inspect(|link| link.on_invalid(&head, &why));
            }
        }
    }

    pub fn on_message(&self, text: String) {
        let Some(link) = self.tenant() else { return };
        for piece in noise::split_line(text.into()) {
            match piece {
                Piece::Message(message) => link.on_message(message),
                Piece::Invalid(head) => link.on_invalid(&head, noise::INVALID_REASON),
                Piece::Noise(_) => {}
            }
        }
    }

    fn tenant(&self) -> Option<ChildLink> {
        self.tenant.borrow().clone()
    }

    /// The process that there was is of no more use. Its calls fail now, before any frame about the next.
    fn enter(&self, phase: Phase, exit: &ChildExit) {
        self.phase.replace(phase);
        self.tenant.take().inspect(|link| link.lost(exit));
        self.changed.notify_waiters();
    }

    /// Logs the first line of a device's report, and gives as much of it as is kept.
    fn log_report(&self, what: &str, report: &str) -> String {
        log!("{} {what}: {}", self.name, sanitize(report.lines().next().unwrap_or_default()));
        report[..report.floor_char_boundary(MAX_REPORT)].into()
    }

    /// Asks for a new process. An unchanged entry would leave one that lives alone.
    fn respawn(&self) {
        let (Some(entry), Some(sender)) = (self.entry(), self.sender.borrow().clone()) else {
            return;
        };
        let is_running = matches!(*self.phase.borrow(), Phase::Running(_));
        let off = is_running.then(|| ServerEntry { enabled: false, ..entry.clone() });
        for entry in off.into_iter().chain([entry]) {
            let update = Update { updated: vec![entry], ..Update::default() };
            sender.send(&Frame::DesiredStateUpdate(update));
        }
        self.phase.replace(Phase::Starting);
    }

    /// Waits for a process that can be sent `opening`, and asks for one if none is on its way.
    async fn wait_for_process(
        &self,
        opening: &Message,
    ) -> Result<(Rc<FrameSender>, History), ChildExit> {
        let mut is_first = true;
        loop {
            match self.entry.borrow().as_ref().map(|it| it.enabled) {
                None => return Err(expected_exit("it is no longer in the hub's config")),
                Some(false) => return Err(expected_exit("it is disabled in the hub's config")),
                Some(true) => {}
            }
            let sender = self.sender.borrow().clone();
            let sender = sender.ok_or_else(|| expected_exit("its device is not connected"))?;
            let is_over = match &*self.phase.borrow() {
                Phase::Running(History::InUse) => true,
                Phase::Running(History::Inherited(Some(past)))
                    if past.method == spec::DISCOVER && opening.has_method(spec::INITIALIZE) =>
                {
                    true
                }
                Phase::Running(it) => return Ok((sender, it.clone())),
                Phase::Offline(why) | Phase::Failed(why) if !is_first => {
                    return Err(ChildExit::new(why));
                }
                Phase::Offline(_) | Phase::Failed(_) => true,
                Phase::Starting => false,
            };
            if is_over {
                self.respawn();
            }
            is_first = false;
            self.changed.notified().await;
        }
    }

    /// Sends the relay's messages, for as long as it has any.
    async fn forward(
        &self,
        link: &ChildLink,
        sender: &FrameSender,
        opening: Message,
        past: History,
    ) {
        let (mut next, mut is_confirmed) = (Some(opening), false);
        if let History::Inherited(Some(handshake)) = past
            && let Some(opening) = next.take()
        {
            link.resumed();
            is_confirmed = true;
            link.on_message(replay_handshake(handshake, &opening));
        }
        loop {
            if let Some(message) =
                next.filter(|it| !(is_confirmed && it.has_method(spec::INITIALIZED)))
            {
                self.phase.replace(Phase::Running(History::InUse));
                let (server_id, message) = (self.id.clone(), message.text().into());
                sender.send(&Frame::Mcp { server_id, message });
                sender.wait_for_room().await;
            }
            let Some(parcel) = link.next().await else { return };
            next = Some(parcel.message);
        }
    }
}

/// What a process that has been greeted would have said. One of the old era turns the new down, at
/// which the relay tries the old.
fn replay_handshake(Handshake { method, answer }: Handshake, opening: &Message) -> Message {
    match (Message::parse(answer), opening.id()) {
        (Ok(answer), Some(id)) if opening.has_method(&method) => answer.with_id(id),
        (_, id) => Message::error(id, METHOD_NOT_FOUND, "it is of the old era"),
    }
}

impl ChildSource for RemoteServer {
    fn run_child(self: Rc<Self>, link: ChildLink) -> ChildFuture {
        Box::pin(async move {
            let Some(Outbound { message: opening, .. }) = link.next().await else {
                return expected_exit("it was stopped");
            };
            let (sender, past) =
                match time::timeout(SPAWN_TIMEOUT, self.wait_for_process(&opening)).await {
                    Ok(Ok(process)) => process,
                    Ok(Err(exit)) => return exit,
                    Err(_) => {
                        let why =
                            format!("its device reported no start in {}s", SPAWN_TIMEOUT.as_secs());
                        self.phase.replace(Phase::Failed(why.clone()));
                        return ChildExit::new(why);
                    }
                };
            self.tenant.replace(Some(link.clone()));
            link.started(None);
            let forward = async {
                self.forward(&link, &sender, opening, past).await;
                future::pending().await
            };
            let evicted = async {
                while self.tenant.borrow().is_some() {
                    self.changed.notified().await;
                }
            };
            // A process that the relay is done with is replaced when it wants another.
            tokio::select! {
                biased;
                () = evicted => {}
                _ = link.stop_requested() => drop(self.tenant.take()),
                () = forward => {}
            }
            expected_exit("it was stopped")
        })
    }
}

/// A loss that is not the server's fault, and so no reason to wait before the next try.
fn expected_exit(why: &str) -> ChildExit {
    ChildExit { was_requested: true, ..ChildExit::new(why) }
}
