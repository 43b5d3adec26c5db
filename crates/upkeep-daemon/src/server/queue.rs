//! Commands are carried out one at a time, in the order in which they came. While one waits for the
//! disk the loop goes on, so supervision and the answers to readers are not held up.

use std::{collections::VecDeque, pin::pin, time::Duration};

use tokio::sync::oneshot;
use upkeep_core::Requester;
use upkeep_ipc::daemon::{Reply, Request};
use upkeep_model::{Moment, Now};

use crate::{blocking, daemon::Daemon, prune::Expired, run::RunDriver};

/// How long a new daemon holds commands for a keeper that does not answer.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum Command {
    Request(Box<Request>, Option<Requester>, oneshot::Sender<Reply>),
    Prune(Vec<Expired>, oneshot::Sender<bool>),
}

#[derive(Default)]
pub(crate) struct CommandQueue {
    waiting: VecDeque<Command>,
    held_until: Option<Moment>,
    is_busy: bool,
}

impl CommandQueue {
    pub fn push(&mut self, command: Command) {
        self.waiting.push_back(command);
    }

    /// Holds commands until the keepers have been heard. The journal does not show what has ended since
    /// the last daemon did, so `up` would find nothing to do for a service that is dead.
    pub fn hold(&mut self, now: Now) {
        self.held_until = Some(now.moment + KEEPER_TIMEOUT);
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.held_until
    }

    /// Whether a command has begun and has not ended.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub fn has_work(&self) -> bool {
        self.is_busy || !self.waiting.is_empty()
    }
}

impl Daemon {
    pub fn review_hold(&mut self, now: Now) {
        let drivers = &self.drivers;
        self.queue
            .held_until
            .take_if(|until| *until <= now.moment || drivers.values().all(RunDriver::is_informed));
    }

    /// Carries out a loan that a task run asks for, or else the next command. Says whether there was either.
    pub async fn carry_out_next(&mut self) -> bool {
        let borrower = self.next_borrower();
        let may_go_on = borrower.is_none() && self.queue.held_until.is_none();
        let command = may_go_on.then(|| self.queue.waiting.pop_front()).flatten();
        self.queue.is_busy = borrower.is_some() || command.is_some();
        match (borrower, command) {
            (Some(run), _) => self.lend_to(&run).await,
            (_, Some(Command::Request(request, by, answer))) => {
                self.requester = by;
                self.answer(*request, answer).await;
            }
            (_, Some(Command::Prune(batch, answer))) => {
                let now = self.now();
                let _ = answer.send(self.release_expired(now, batch));
            }
            (None, None) => return false,
        }
        (self.queue.is_busy, self.requester) = (false, None);
        self.drivers.values_mut().for_each(RunDriver::end_command);
        let now = self.now();
        self.advance(now);
        true
    }

    /// Has a command wait for slow work, while the loop goes on. Any run may have changed by the end.
    pub async fn off_loop<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        // The events of the meantime are not the requester's.
        self.drivers.values_mut().for_each(|driver| driver.model().set_requester(None));
        let mut work = pin!(blocking::run(work));
        loop {
            tokio::select! {
                biased;
                result = &mut work => return result,
                () = self.turn() => {}
            }
        }
    }
}
