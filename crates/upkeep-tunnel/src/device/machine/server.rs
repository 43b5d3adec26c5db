//! One server: what the hub has ordered, and the child that it has now.
//!
//! Orders wait while a child is starting or ending. That is all there is to the order of reports: a
//! successor is spawned by an order, and so only once its forerunner's end has been reported.

use std::{
    collections::VecDeque,
    mem,
    time::{Duration, Instant},
};

use upkeep_mcp::{
    protocol::{MAX_MESSAGE, Message},
    relay::Loss,
};
use upkeep_store::secrets::Secrets;

use super::{ChildId, Effect, Shared, Spawned, handshake::Witness, recipe};
use crate::{
    device::{
        report,
        settings::Values,
        status::{ServerState, ServerStatus},
    },
    wire::frame::{Entry, Frame, Handshake, code, tame},
};

/// How many messages fill a child's queue. So do the bytes of one that is as long as can be.
const FULL: usize = 64;

/// How long a child whose queue is full has to take one message. A burst alone is no fault of its.
const READING_PATIENCE: Duration = Duration::from_secs(1);

/// How many orders may wait before the link is read no further.
const MAX_ORDERS: usize = 4096;

pub enum Order {
    Want(Entry),
    /// It is not wanted. Its values are kept.
    Drop,
    /// They are not.
    Remove,
    Merge(Values),
    /// A message for its child.
    Pass(String),
    /// The second half of a respawn.
    Spawn,
}

impl Order {
    fn bytes(&self) -> usize {
        match self {
            Self::Pass(text) => text.len(),
            Self::Want(entry) => recipe::size_of_entry(entry),
            Self::Merge(values) => recipe::size_of_values(values),
            Self::Drop | Self::Remove | Self::Spawn => 0,
        }
    }
}

enum Child {
    /// There is none, maybe because the last one failed or ended so.
    Absent(Option<(ServerState, String)>),
    Starting {
        id: ChildId,
        secrets: Secrets,
    },
    Running(Process),
    Ending(Process),
}

struct Process {
    id: ChildId,
    pid: u32,
    /// Those that it was started with, which may have been replaced since.
    secrets: Secrets,
    witness: Witness,
    queue: VecDeque<String>,
    queued_bytes: usize,
    /// Since when a message has been on its way into its stdin.
    writing: Option<Instant>,
}

impl Process {
    fn deadline(&self) -> Option<Instant> {
        let is_full = self.queue.len() >= FULL || self.queued_bytes > MAX_MESSAGE;
        Some(self.writing.filter(|_| is_full)? + READING_PATIENCE)
    }

    fn feed(&mut self, now: Instant, shared: &mut Shared) {
        if self.writing.is_none()
            && let Some(text) = self.queue.pop_front()
        {
            (self.writing, self.queued_bytes) = (Some(now), self.queued_bytes - text.len());
            self.witness.hub_said(&text);
            shared.effects.push(Effect::Write(self.id.clone(), text));
        }
    }
}

pub struct Server {
    id: String,
    /// As the hub sent it, with no stored value in it.
    entry: Option<Entry>,
    child: Child,
    orders: VecDeque<Order>,
    ordered_bytes: usize,
    /// Whether it will have an entry, once its orders have been carried out.
    is_wanted: bool,
}

impl Server {
    pub fn new(id: String) -> Self {
        let (child, orders) = (Child::Absent(None), VecDeque::new());
        Self { id, entry: None, child, orders, ordered_bytes: 0, is_wanted: false }
    }

    pub fn has(&self, child: &ChildId) -> bool {
        match &self.child {
            Child::Absent(_) => false,
            Child::Starting { id, .. } => id == child,
            Child::Running(it) | Child::Ending(it) => it.id == *child,
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Whether it has a child whose end is yet to be reported.
    pub fn is_reported_running(&self) -> bool {
        matches!(self.child, Child::Running(_) | Child::Ending(_))
    }

    pub fn is_forgotten(&self) -> bool {
        self.entry.is_none() && self.orders.is_empty() && matches!(self.child, Child::Absent(_))
    }

    pub fn is_behind(&self) -> bool {
        self.orders.len() > MAX_ORDERS
            || self.ordered_bytes > MAX_MESSAGE
            || matches!(&self.child, Child::Running(it)
                if it.queue.len() > MAX_ORDERS || it.queued_bytes > MAX_MESSAGE)
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Child::Running(process) = &self.child { process.deadline() } else { None }
    }

    pub fn handshake(&self) -> Option<&Handshake> {
        if let Child::Running(process) = &self.child { process.witness.handshake() } else { None }
    }

    pub fn status(&self) -> ServerStatus {
        let is_enabled = self.entry.as_ref().is_some_and(|it| it.enabled);
        let (state, pid, error) = match &self.child {
            Child::Absent(Some((state, why))) if is_enabled => (*state, None, Some(why.clone())),
            Child::Absent(_) => (ServerState::Disabled, None, None),
            Child::Starting { .. } => (ServerState::Starting, None, None),
            Child::Running(it) => (ServerState::Running, Some(it.pid), None),
            Child::Ending(it) => (ServerState::Stopping, Some(it.pid), None),
        };
        ServerStatus { name: self.id.clone(), state, pid, error }
    }

    pub fn order(&mut self, order: Order) {
        match order {
            Order::Want(_) => self.is_wanted = true,
            Order::Drop | Order::Remove => self.is_wanted = false,
            _ => {}
        }
        self.ordered_bytes += order.bytes();
        self.orders.push_back(order);
    }

    /// Has it stop, whatever else it was to do.
    pub fn halt(&mut self) {
        (self.orders, self.ordered_bytes) = (VecDeque::new(), 0);
        self.order(Order::Drop);
    }

    /// Does all that can be done now.
    pub fn advance(&mut self, now: Instant, shared: &mut Shared) {
        loop {
            match &mut self.child {
                Child::Starting { .. } | Child::Ending(_) => return,
                Child::Running(process) => process.feed(now, shared),
                Child::Absent(_) => {}
            }
            if let Some(order) = self.orders.pop_front() {
                self.ordered_bytes -= order.bytes();
                self.carry_out(order, shared);
            } else if self.deadline().is_some_and(|deadline| deadline <= now) {
                let why = "it stopped reading, and its queue is full";
                shared.log(format!("{}: {why}", tame(&self.id)));
                shared.send(Frame::error(&self.id, code::UNRESPONSIVE, why));
                self.respawn(shared);
            } else {
                return;
            }
        }
    }

    fn carry_out(&mut self, order: Order, shared: &mut Shared) {
        match (order, &mut self.child) {
            (Order::Want(entry), Child::Running(_)) if self.entry.as_ref() == Some(&entry) => {}
            (Order::Want(entry), _) => {
                let is_enabled = self.entry.insert(entry).enabled;
                if is_enabled { self.respawn(shared) } else { self.kill(shared) }
            }
            (order @ (Order::Drop | Order::Remove), _) => {
                if matches!(order, Order::Remove) && shared.stored.values.remove(&self.id).is_some()
                {
                    shared.effects.push(Effect::Store);
                }
                self.entry = None;
                self.kill(shared);
            }
            (Order::Merge(values), child) => {
                match recipe::merge(&mut shared.stored, &self.id, values) {
                    Ok(true) => shared.effects.push(Effect::Store),
                    Ok(false) => {}
                    Err(why) => shared.log(format!("ignored values for {}: {why}", tame(&self.id))),
                }
                if matches!(child, Child::Running(_)) {
                    self.respawn(shared);
                }
            }
            (Order::Pass(text), Child::Running(process)) => {
                process.queued_bytes += text.len();
                process.queue.push_back(text);
            }
            (Order::Pass(_), _) => {}
            (Order::Spawn, _) => self.spawn(shared),
        }
    }

    fn respawn(&mut self, shared: &mut Shared) {
        self.kill(shared);
        self.orders.push_front(Order::Spawn);
    }

    fn kill(&mut self, shared: &mut Shared) {
        self.child = match mem::replace(&mut self.child, Child::Absent(None)) {
            Child::Running(process) => {
                shared.effects.push(Effect::Kill(process.id.clone()));
                Child::Ending(Process { queue: VecDeque::new(), queued_bytes: 0, ..process })
            }
            other => other,
        };
    }

    fn spawn(&mut self, shared: &mut Shared) {
        let Some(entry) = &self.entry else { return };
        let mut secrets = shared.secrets();
        secrets.add(entry.env.values());
        match recipe::choose(&shared.stored, entry) {
            Ok(recipe) => {
                shared.spawns += 1;
                let id = ChildId { server: self.id.clone(), number: shared.spawns };
                shared.effects.push(Effect::Spawn(id.clone(), recipe));
                self.child = Child::Starting { id, secrets };
            }
            Err(why) => self.fail(why, shared),
        }
    }

    fn fail(&mut self, why: String, shared: &mut Shared) {
        report_failure(&self.id, &why, shared);
        self.child = Child::Absent(Some((ServerState::Failed, why)));
    }

    pub fn spawned(&mut self, outcome: Result<Spawned, String>, shared: &mut Shared) {
        let Child::Starting { id, secrets } = &mut self.child else { return };
        let (id, mut secrets) = (id.clone(), mem::take(secrets));
        match outcome {
            Ok(Spawned { pid, secrets: more }) => {
                secrets.extend(more);
                let (witness, queue, queued_bytes, writing) = Default::default();
                self.child = Child::Running(Process {
                    id,
                    pid,
                    secrets,
                    witness,
                    queue,
                    queued_bytes,
                    writing,
                });
                let server_id = self.id.clone();
                shared.send(Frame::ServerSpawnResult { server_id, ok: true, error: None });
            }
            Err(why) => self.fail(report::failure(&why, &secrets), shared),
        }
    }

    pub fn written(&mut self) {
        if let Child::Running(process) = &mut self.child {
            process.writing = None;
        }
    }

    pub fn said(&mut self, message: Message, shared: &mut Shared) {
        if let Child::Running(process) | Child::Ending(process) = &mut self.child {
            process.witness.child_said(&message);
            shared.send(Frame::Mcp { server_id: self.id.clone(), message: message.text().into() });
        }
    }

    pub fn ended(&mut self, loss: &Loss, shared: &mut Shared) {
        if let Child::Running(process) | Child::Ending(process) = &self.child {
            let why = report::ending(loss, &process.secrets);
            shared.send(Frame::error(&self.id, code::OFFLINE, &why));
            self.child = Child::Absent(Some((ServerState::Offline, why)));
        }
    }
}

pub fn report_failure(id: &str, why: &str, shared: &mut Shared) {
    shared.send(Frame::ServerSpawnResult {
        server_id: id.into(),
        ok: false,
        error: Some(why.into()),
    });
    shared.send(Frame::error(id, code::SPAWN_FAILED, why));
}
