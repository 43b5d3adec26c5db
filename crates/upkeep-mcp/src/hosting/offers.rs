//! Asking `mcp connect` to offer its server again, after the daemon has exited or forgotten it.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    time::Duration,
};

use tokio::{sync::broadcast, time};
use upkeep_client::{NodeName, RunId};

use crate::{connect::ControlLine, stdio::LineSink};

/// How long a command has to start a daemon, and offer a server.
const OFFER_TIMEOUT: Duration = Duration::from_secs(30);

/// What names a server.
pub type ServerKey = (RunId, NodeName);

pub struct Offers {
    commands: RefCell<Vec<(ServerKey, Weak<LineSink>)>>,
    offers: broadcast::Sender<ServerKey>,
}

impl Offers {
    pub fn new() -> Self {
        Self { commands: RefCell::default(), offers: broadcast::Sender::new(64) }
    }

    /// Notes that an `mcp connect` for a server can be reached through `outbox`.
    pub fn register(&self, server: ServerKey, sink: &Rc<LineSink>) {
        let mut commands = self.commands.borrow_mut();
        commands.retain(|(_, it)| it.strong_count() > 0);
        commands.push((server, Rc::downgrade(sink)));
    }

    /// Has a server's commands offer it again, and says whether one has tried.
    pub async fn request_offer(&self, server: &ServerKey) -> bool {
        let mut offers = self.offers.subscribe();
        let is_asked = {
            let commands = self.commands.borrow();
            let outboxes =
                commands.iter().filter(|(it, _)| it == server).filter_map(|(_, it)| it.upgrade());
            outboxes.map(|sink| sink.send(ControlLine::Offer.line())).count() > 0
        };
        let offered = async { while offers.recv().await.is_ok_and(|it| it != *server) {} };
        is_asked && time::timeout(OFFER_TIMEOUT, offered).await.is_ok()
    }

    /// One has.
    pub fn offered(&self, server: ServerKey) {
        // Nobody waits if another command was quicker.
        let _ = self.offers.send(server);
    }
}
