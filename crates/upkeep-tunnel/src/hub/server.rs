//! One server of a device, as a source of children for a relay.
//!
//! To the relay, a child is lost with its link. The process is not, so the next child may be the
//! same process, which has been greeted already. Its first answer is then given again from here.

use std::{cell::RefCell, future, rc::Rc, time::Duration};

use serde_json::Value;
use tokio::{sync::Notify, time};
use upkeep_mcp::{
    driver::{Desk, Life, Link, Parcel, Source},
    protocol::{
        Id, Message,
        lines::Outline,
        noise::{self, Piece},
        spec::{self, Era, code::NO_METHOD},
    },
    relay::{Loss, Role, Settings},
};

use crate::{
    device::{ServerState, ServerStatus},
    wire::{
        frame::{Entry, Frame, Handshake, Update, code, tame},
        socket::Outbox,
    },
};

/// How long a device has to report a start. It promises to within 10 s.
const SPAWN_PATIENCE: Duration = Duration::from_secs(15);

/// The most that is kept of a device's report, in bytes.
const MAX_REPORT: usize = 16 << 10;

/// What the device has said of its process.
enum Phase {
    Starting,
    Running(Use),
    Offline(String),
    Failed(String),
}

/// What a process has been through.
#[derive(Clone)]
enum Use {
    /// It has been sent nothing.
    Fresh,
    /// It was there before this link, and was greeted so if the device could tell.
    Inherited(Option<Handshake>),
    Spoken,
}

pub struct Server {
    /// `DEVICE/SERVER`.
    name: String,
    id: String,
    /// `None` once it has been removed from the config.
    entry: RefCell<Option<Entry>>,
    outbox: RefCell<Option<Rc<Outbox>>>,
    phase: RefCell<Phase>,
    /// The relay's child, while that is this process.
    tenant: RefCell<Option<Link>>,
    changed: Notify,
}

impl Server {
    pub fn new(device: &str, id: &str, outbox: Option<Rc<Outbox>>) -> (Rc<Self>, Rc<Desk>) {
        let name = format!("{device}/{id}");
        let (entry, tenant, changed) = Default::default();
        let (outbox, phase) = (outbox.into(), Phase::Starting.into());
        let server = Rc::new(Self {
            name: name.clone(),
            id: id.into(),
            entry,
            outbox,
            phase,
            tenant,
            changed,
        });
        // Translation loses some of the new era, so it waits until a client of the old one comes.
        let settings = Settings { name, role: Role::Shared, first: Era::New, is_resumed: true };
        (server.clone(), Desk::new(settings, server))
    }

    pub fn entry(&self) -> Option<Entry> {
        self.entry.borrow().clone()
    }

    /// `None` if it is not in the config.
    pub fn status(&self) -> Option<ServerStatus> {
        let is_enabled = self.entry.borrow().as_ref()?.enabled;
        let (state, error) = match &*self.phase.borrow() {
            _ if !is_enabled => (ServerState::Disabled, None),
            _ if self.outbox.borrow().is_none() => (ServerState::Unknown, None),
            Phase::Starting => (ServerState::Starting, None),
            Phase::Running(_) => (ServerState::Running, None),
            Phase::Offline(why) => (ServerState::Offline, Some(why.clone())),
            Phase::Failed(why) => (ServerState::Failed, Some(why.clone())),
        };
        Some(ServerStatus { name: self.id.clone(), state, pid: None, error })
    }

    /// Its entry has changed, and the device is about to be told.
    pub fn redefine(&self, entry: Option<Entry>) {
        self.entry.replace(entry);
        self.enter(Phase::Starting, &blameless("the hub's config for it has changed"));
    }

    pub fn attach(&self, outbox: Rc<Outbox>, is_running: bool, handshake: Option<Handshake>) {
        self.outbox.replace(Some(outbox));
        self.phase.replace(match is_running {
            true => Phase::Running(Use::Inherited(handshake)),
            false => Phase::Starting,
        });
    }

    pub fn detach(&self, why: &str) {
        self.outbox.take();
        self.enter(Phase::Starting, &blameless(&format!("the link to its device ended: {why}")));
    }

    pub fn spawned(&self, outcome: Result<(), String>) {
        let phase = match outcome {
            Ok(()) => Phase::Running(Use::Fresh),
            Err(why) => Phase::Failed(self.note("did not start", &why)),
        };
        self.enter(phase, &Loss::new("its device replaced it"));
    }

    pub fn troubled(&self, code: &str, message: &str, call: Option<Value>) {
        let is_running = matches!(*self.phase.borrow(), Phase::Running(_));
        match code {
            // One that is being replaced goes offline too.
            code::OFFLINE if is_running => {
                let why = self.note("is offline", message);
                self.enter(Phase::Offline(why.clone()), &Loss::new(why));
            }
            code::UNRESPONSIVE if is_running => {
                self.enter(Phase::Starting, &Loss::new(self.note("is unresponsive", message)));
            }
            _ => {
                let id = call.and_then(|id| Id::parse(&id.to_string()));
                let (outline, why) = (Outline { id, is_response: true }, tame(message));
                self.tenant().inspect(|link| link.mishear(&outline, &why));
            }
        }
    }

    pub fn said(&self, text: String) {
        let Some(link) = self.tenant() else { return };
        for piece in noise::sift(text.into()) {
            match piece {
                Piece::Message(message) => link.hear(message),
                Piece::Garbled(outline) => link.mishear(&outline, noise::GARBLED),
                Piece::Noise(_) => {}
            }
        }
    }

    fn tenant(&self) -> Option<Link> {
        self.tenant.borrow().clone()
    }

    /// The process that there was is of no more use. Its calls fail now, before any frame about the next.
    fn enter(&self, phase: Phase, loss: &Loss) {
        self.phase.replace(phase);
        self.tenant.take().inspect(|link| link.lost(loss));
        self.changed.notify_waiters();
    }

    /// Logs the first line of a device's report, and gives as much of it as is kept.
    fn note(&self, what: &str, report: &str) -> String {
        log!("{} {what}: {}", self.name, tame(report.lines().next().unwrap_or_default()));
        report[..report.floor_char_boundary(MAX_REPORT)].into()
    }

    /// Asks for a new process. An unchanged entry would leave one that lives alone.
    fn respawn(&self) {
        let (Some(entry), Some(outbox)) = (self.entry(), self.outbox.borrow().clone()) else {
            return;
        };
        let is_running = matches!(*self.phase.borrow(), Phase::Running(_));
        let off = is_running.then(|| Entry { enabled: false, ..entry.clone() });
        for entry in off.into_iter().chain([entry]) {
            let update = Update { updated: vec![entry], ..Update::default() };
            outbox.send(&Frame::DesiredStateUpdate(update));
        }
        self.phase.replace(Phase::Starting);
    }

    /// Waits for a process that can be sent `opening`, and asks for one if none is on its way.
    async fn process(&self, opening: &Message) -> Result<(Rc<Outbox>, Use), Loss> {
        let mut is_first = true;
        loop {
            match self.entry.borrow().as_ref().map(|it| it.enabled) {
                None => return Err(blameless("it is no longer in the hub's config")),
                Some(false) => return Err(blameless("it is disabled in the hub's config")),
                Some(true) => {}
            }
            let outbox = self.outbox.borrow().clone();
            let outbox = outbox.ok_or_else(|| blameless("its device is not connected"))?;
            let is_over = match &*self.phase.borrow() {
                Phase::Running(Use::Spoken) => true,
                Phase::Running(Use::Inherited(Some(past)))
                    if past.method == spec::DISCOVER && opening.is(spec::INITIALIZE) =>
                {
                    true
                }
                Phase::Running(it) => return Ok((outbox, it.clone())),
                Phase::Offline(why) | Phase::Failed(why) if !is_first => {
                    return Err(Loss::new(why));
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
    async fn forward(&self, link: &Link, outbox: &Outbox, opening: Message, past: Use) {
        let (mut next, mut is_confirmed) = (Some(opening), false);
        if let Use::Inherited(Some(handshake)) = past
            && let Some(opening) = next.take()
        {
            link.resumed();
            is_confirmed = true;
            link.hear(answer_again(handshake, &opening));
        }
        loop {
            if let Some(message) = next.filter(|it| !(is_confirmed && it.is(spec::INITIALIZED))) {
                self.phase.replace(Phase::Running(Use::Spoken));
                let (server_id, message) = (self.id.clone(), message.text().into());
                outbox.send(&Frame::Mcp { server_id, message });
                outbox.room().await;
            }
            let Some(parcel) = link.next().await else { return };
            next = Some(parcel.message);
        }
    }
}

/// What a process that has been greeted would have said. One of the old era turns the new down, at
/// which the relay tries the old.
fn answer_again(Handshake { method, answer }: Handshake, opening: &Message) -> Message {
    match (Message::parse(answer), opening.id()) {
        (Ok(answer), Some(id)) if opening.is(&method) => answer.with_id(id),
        (_, id) => Message::error(id, NO_METHOD, "it is of the old era"),
    }
}

impl Source for Server {
    fn host(self: Rc<Self>, link: Link) -> Life {
        Box::pin(async move {
            let Some(Parcel { message: opening, .. }) = link.next().await else {
                return blameless("it was stopped");
            };
            let (outbox, past) = match time::timeout(SPAWN_PATIENCE, self.process(&opening)).await {
                Ok(Ok(process)) => process,
                Ok(Err(loss)) => return loss,
                Err(_) => {
                    let why =
                        format!("its device reported no start in {}s", SPAWN_PATIENCE.as_secs());
                    self.phase.replace(Phase::Failed(why.clone()));
                    return Loss::new(why);
                }
            };
            self.tenant.replace(Some(link.clone()));
            link.started(None);
            let forward = async {
                self.forward(&link, &outbox, opening, past).await;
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
                _ = link.wish() => drop(self.tenant.take()),
                () = forward => {}
            }
            blameless("it was stopped")
        })
    }
}

/// A loss that is not the server's fault, and so no reason to wait before the next try.
fn blameless(why: &str) -> Loss {
    Loss { was_asked: true, ..Loss::new(why) }
}
