//! Where commands wait while a new daemon hears from the keepers.
//!
//! The journal does not show what has ended since the last daemon did. Answered from that alone,
//! `up` would find nothing to do for a service that is dead.

use std::time::Duration;

use tokio::sync::oneshot;
use upkeep_model::{Moment, Now};
use upkeep_protocol::{Reply, Request, Requester};

use crate::{daemon::Daemon, driver::Driver};

/// How long a keeper that does not answer may hold up every command.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Lobby {
    pub closes: Moment,
    waiting: Vec<(Request, Option<Requester>, oneshot::Sender<Reply>)>,
}

impl Lobby {
    pub fn open(now: Now) -> Self {
        Self { closes: now.moment + PATIENCE, waiting: Vec::new() }
    }

    pub fn hold(
        &mut self,
        request: Request,
        by: Option<Requester>,
        answer: oneshot::Sender<Reply>,
    ) {
        self.waiting.push((request, by, answer));
    }
}

impl Daemon {
    /// Answers those who wait, in order, once there is no reason to wait any longer.
    pub fn clear_lobby(&mut self, now: Now) {
        let is_over = |lobby: &mut Lobby| {
            lobby.closes <= now.moment || self.drivers.values().all(Driver::is_informed)
        };
        for (request, by, answer) in
            self.lobby.take_if(is_over).into_iter().flat_map(|it| it.waiting)
        {
            self.answer_for(now, request, by, answer);
        }
    }
}
