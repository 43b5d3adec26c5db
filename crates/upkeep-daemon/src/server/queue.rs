//! The queue of commands, which run one at a time in the order of their arrival.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::oneshot;
use upkeep_core::{Requester, RunId, StartMode};
use upkeep_ipc::daemon::Request;
use upkeep_model::{Moment, Now};

use crate::message::{Expired, ReplySender};

/// How long a new daemon delays commands for a keeper that does not respond.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum Command {
    Request(Box<Request>, Option<Requester>, ReplySender),
    Prune(Vec<Expired>, oneshot::Sender<bool>),
    /// Starts the services that this task run needs from its project's standing run.
    Lease(RunId),
    StartProxy(SocketAddr, StartMode),
}

pub(crate) struct CommandQueue {
    waiting: VecDeque<Command>,
    paused_until: Option<Moment>,
    is_busy: bool,
}

impl CommandQueue {
    /// A new daemon's queue is paused until the keepers have reported. The journal lacks what
    /// happened while there was no daemon, so `up` would take a dead service for running.
    pub fn paused(now: Now) -> Self {
        let paused_until = Some(now.moment + KEEPER_TIMEOUT);
        Self { waiting: VecDeque::new(), paused_until, is_busy: false }
    }

    pub fn resume_if(&mut self, now: Now, have_keepers_reported: impl FnOnce() -> bool) {
        self.paused_until.take_if(|until| *until <= now.moment || have_keepers_reported());
    }

    pub fn push(&mut self, command: Command) {
        self.waiting.push_back(command);
    }

    /// Takes the next command. An `internal` command goes first, even while the queue is paused.
    pub fn begin(&mut self, internal: Option<Command>) -> Option<Command> {
        let command = match internal {
            None if self.paused_until.is_none() => self.waiting.pop_front(),
            internal => internal,
        };
        self.is_busy = command.is_some();
        command
    }

    pub fn end(&mut self) {
        self.is_busy = false;
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.paused_until
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub fn has_work(&self) -> bool {
        self.is_busy || !self.waiting.is_empty()
    }
}
