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
    relay::ChildExit,
};
use upkeep_store::secrets::Secrets;

use super::{ChildId, Context, Effect, Spawned, handshake::HandshakeObserver, launch_source};
use crate::{
    device::{
        report,
        settings::HubValues,
        status::{ServerState, ServerStatus},
    },
    wire::frame::{Frame, Handshake, ServerEntry, code, sanitize},
};

/// How many messages fill a child's queue. So do the bytes of one that is as long as can be.
const FULL_QUEUE: usize = 64;

/// How long a child whose queue is full has to take one message. A burst alone is no fault of its.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// How many orders may wait before the link is read no further.
const MAX_QUEUED: usize = 4096;

pub enum Operation {
    Want(ServerEntry),
    /// It is not wanted. Its values are kept.
    Stop,
    /// They are not.
    Remove,
    Merge(HubValues),
    /// A message for its child.
    Write(String),
    /// The second half of a respawn.
    Spawn,
}

impl Operation {
    fn bytes(&self) -> usize {
        match self {
            Self::Write(text) => text.len(),
            Self::Want(entry) => launch_source::size_of_entry(entry),
            Self::Merge(values) => launch_source::size_of_values(values),
            Self::Stop | Self::Remove | Self::Spawn => 0,
        }
    }
}

enum ChildState {
    /// There is none, maybe because the last one failed or ended so.
    Absent(Option<(ServerState, String)>),
    Starting {
        id: ChildId,
        secrets: Secrets,
    },
    Running(Process),
    Stopping(Process),
}

struct Process {
    id: ChildId,
    pid: u32,
    /// Those that it was started with, which may have been replaced since.
    secrets: Secrets,
    observer: HandshakeObserver,
    queue: VecDeque<String>,
    queued_bytes: usize,
    /// Since when a message has been on its way into its stdin.
    writing: Option<Instant>,
}

impl Process {
    fn deadline(&self) -> Option<Instant> {
        let is_full = self.queue.len() >= FULL_QUEUE || self.queued_bytes > MAX_MESSAGE;
        Some(self.writing.filter(|_| is_full)? + STALL_TIMEOUT)
    }

    fn feed(&mut self, now: Instant, context: &mut Context) {
        if self.writing.is_none()
            && let Some(text) = self.queue.pop_front()
        {
            (self.writing, self.queued_bytes) = (Some(now), self.queued_bytes - text.len());
            self.observer.on_hub_message(&text);
            context.effects.push(Effect::Write(self.id.clone(), text));
        }
    }
}

pub struct ServerSlot {
    id: String,
    /// As the hub sent it, with no stored value in it.
    entry: Option<ServerEntry>,
    child: ChildState,
    operations: VecDeque<Operation>,
    operation_bytes: usize,
    /// Whether it will have an entry, once its orders have been carried out.
    is_wanted: bool,
}

impl ServerSlot {
    pub fn new(id: String) -> Self {
        let (child, operations) = (ChildState::Absent(None), VecDeque::new());
        Self { id, entry: None, child, operations, operation_bytes: 0, is_wanted: false }
    }

    pub fn has(&self, child: &ChildId) -> bool {
        match &self.child {
            ChildState::Absent(_) => false,
            ChildState::Starting { id, .. } => id == child,
            ChildState::Running(it) | ChildState::Stopping(it) => it.id == *child,
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Whether it has a child whose end is yet to be reported.
    pub fn is_reported_running(&self) -> bool {
        matches!(self.child, ChildState::Running(_) | ChildState::Stopping(_))
    }

    pub fn is_unused(&self) -> bool {
        self.entry.is_none()
            && self.operations.is_empty()
            && matches!(self.child, ChildState::Absent(_))
    }

    pub fn is_behind(&self) -> bool {
        self.operations.len() > MAX_QUEUED
            || self.operation_bytes > MAX_MESSAGE
            || matches!(&self.child, ChildState::Running(it)
                if it.queue.len() > MAX_QUEUED || it.queued_bytes > MAX_MESSAGE)
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let ChildState::Running(process) = &self.child { process.deadline() } else { None }
    }

    pub fn handshake(&self) -> Option<&Handshake> {
        if let ChildState::Running(process) = &self.child {
            process.observer.handshake()
        } else {
            None
        }
    }

    pub fn status(&self) -> ServerStatus {
        let is_enabled = self.entry.as_ref().is_some_and(|it| it.enabled);
        let (state, pid, error) = match &self.child {
            ChildState::Absent(Some((state, why))) if is_enabled => {
                (*state, None, Some(why.clone()))
            }
            ChildState::Absent(_) => (ServerState::Disabled, None, None),
            ChildState::Starting { .. } => (ServerState::Starting, None, None),
            ChildState::Running(it) => (ServerState::Running, Some(it.pid), None),
            ChildState::Stopping(it) => (ServerState::Stopping, Some(it.pid), None),
        };
        ServerStatus { name: self.id.clone(), state, pid, error }
    }

    pub fn enqueue(&mut self, operation: Operation) {
        match operation {
            Operation::Want(_) => self.is_wanted = true,
            Operation::Stop | Operation::Remove => self.is_wanted = false,
            _ => {}
        }
        self.operation_bytes += operation.bytes();
        self.operations.push_back(operation);
    }

    /// Has it stop, whatever else it was to do.
    pub fn halt(&mut self) {
        (self.operations, self.operation_bytes) = (VecDeque::new(), 0);
        self.enqueue(Operation::Stop);
    }

    /// Does all that can be done now.
    pub fn advance(&mut self, now: Instant, context: &mut Context) {
        loop {
            match &mut self.child {
                ChildState::Starting { .. } | ChildState::Stopping(_) => return,
                ChildState::Running(process) => process.feed(now, context),
                ChildState::Absent(_) => {}
            }
            if let Some(operation) = self.operations.pop_front() {
                self.operation_bytes -= operation.bytes();
                self.apply(operation, context);
            } else if self.deadline().is_some_and(|deadline| deadline <= now) {
                let why = "it stopped reading, and its queue is full";
                context.log(format!("{}: {why}", sanitize(&self.id)));
                context.send(Frame::error(&self.id, code::UNRESPONSIVE, why));
                self.respawn(context);
            } else {
                return;
            }
        }
    }

    fn apply(&mut self, operation: Operation, context: &mut Context) {
        match (operation, &mut self.child) {
            (Operation::Want(entry), ChildState::Running(_))
                if self.entry.as_ref() == Some(&entry) => {}
            (Operation::Want(entry), _) => {
                let is_enabled = self.entry.insert(entry).enabled;
                if is_enabled { self.respawn(context) } else { self.kill(context) }
            }
            (operation @ (Operation::Stop | Operation::Remove), _) => {
                if matches!(operation, Operation::Remove)
                    && context.settings.values.remove(&self.id).is_some()
                {
                    context.effects.push(Effect::SaveSettings);
                }
                self.entry = None;
                self.kill(context);
            }
            (Operation::Merge(values), child) => {
                match launch_source::merge(&mut context.settings, &self.id, values) {
                    Ok(true) => context.effects.push(Effect::SaveSettings),
                    Ok(false) => {}
                    Err(why) => {
                        context.log(format!("ignored values for {}: {why}", sanitize(&self.id)))
                    }
                }
                if matches!(child, ChildState::Running(_)) {
                    self.respawn(context);
                }
            }
            (Operation::Write(text), ChildState::Running(process)) => {
                process.queued_bytes += text.len();
                process.queue.push_back(text);
            }
            (Operation::Write(_), _) => {}
            (Operation::Spawn, _) => self.spawn(context),
        }
    }

    fn respawn(&mut self, context: &mut Context) {
        self.kill(context);
        self.operations.push_front(Operation::Spawn);
    }

    fn kill(&mut self, context: &mut Context) {
        self.child = match mem::replace(&mut self.child, ChildState::Absent(None)) {
            ChildState::Running(process) => {
                context.effects.push(Effect::Kill(process.id.clone()));
                ChildState::Stopping(Process { queue: VecDeque::new(), queued_bytes: 0, ..process })
            }
            other => other,
        };
    }

    fn spawn(&mut self, context: &mut Context) {
        let Some(entry) = &self.entry else { return };
        let mut secrets = context.secrets();
        secrets.add(entry.env.values());
        match launch_source::choose(&context.settings, entry) {
            Ok(source) => {
                context.spawns += 1;
                let id = ChildId { server: self.id.clone(), number: context.spawns };
                context.effects.push(Effect::Spawn(id.clone(), source));
                self.child = ChildState::Starting { id, secrets };
            }
            Err(why) => self.fail(why, context),
        }
    }

    fn fail(&mut self, why: String, context: &mut Context) {
        report_failure(&self.id, &why, context);
        self.child = ChildState::Absent(Some((ServerState::Failed, why)));
    }

    pub fn spawned(&mut self, outcome: Result<Spawned, String>, context: &mut Context) {
        let ChildState::Starting { id, secrets } = &mut self.child else { return };
        let (id, mut secrets) = (id.clone(), mem::take(secrets));
        match outcome {
            Ok(Spawned { pid, secrets: more }) => {
                secrets.extend(more);
                let (observer, queue, queued_bytes, writing) = Default::default();
                self.child = ChildState::Running(Process {
                    id,
                    pid,
                    secrets,
                    observer,
                    queue,
                    queued_bytes,
                    writing,
                });
                let server_id = self.id.clone();
                context.send(Frame::ServerSpawnResult { server_id, ok: true, error: None });
            }
            Err(why) => self.fail(report::spawn_failure(&why, &secrets), context),
        }
    }

    pub fn written(&mut self) {
        if let ChildState::Running(process) = &mut self.child {
            process.writing = None;
        }
    }

    pub fn on_message(&mut self, message: Message, context: &mut Context) {
        if let ChildState::Running(process) | ChildState::Stopping(process) = &mut self.child {
            process.observer.on_child_message(&message);
            context.send(Frame::Mcp { server_id: self.id.clone(), message: message.text().into() });
        }
    }

    pub fn exited(&mut self, exit: &ChildExit, context: &mut Context) {
        if let ChildState::Running(process) | ChildState::Stopping(process) = &self.child {
            let why = report::exit(exit, &process.secrets);
            context.send(Frame::error(&self.id, code::OFFLINE, &why));
            self.child = ChildState::Absent(Some((ServerState::Offline, why)));
        }
    }
}

pub fn report_failure(id: &str, why: &str, context: &mut Context) {
    context.send(Frame::ServerSpawnResult {
        server_id: id.into(),
        ok: false,
        error: Some(why.into()),
    });
    context.send(Frame::error(id, code::SPAWN_FAILED, why));
}
