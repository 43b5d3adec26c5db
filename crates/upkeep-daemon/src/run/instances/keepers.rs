//! The driver's end of each link: what a keeper reports becomes the model's input.

use std::{
    cell::Cell,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use upkeep_core::InstanceId;
use upkeep_keeper::{
    Incarnation, KeeperState, Notified, RecoveryHint, Request, protocol::ReadyLine,
};
use upkeep_model::{Input, Notification, Now};

use super::spawn_request::retention;
use crate::{
    keeper::connection::{ConnectionTask, KeeperEvent, ListenSocket, RequestSender},
    run::RunDriver,
};

/// An instance's link, and the last that came over it.
pub(crate) struct Keeper {
    link: u64,
    /// The link's task reads this when it needs a new keeper, and ends once it is dropped.
    hint: Rc<Cell<Option<RecoveryHint>>>,
    connection: Option<Connection>,
    /// What its incarnation had said by the last report, to tell what is new.
    heard: Option<(u64, Notified)>,
    /// A second handle on the socket that it holds, so that it takes nothing with it if it dies.
    pub socket: Option<ListenSocket>,
}

pub(crate) struct Connection {
    /// Tells it from every other connection.
    pub number: u64,
    pub requests: RequestSender,
    /// The keeper's PID and state, once it has said hello.
    said: Option<(u32, KeeperState)>,
    /// The version of the protocol that the keeper speaks, once it has said hello.
    pub version: u32,
}

impl Connection {
    /// How the keeper's own search for the ready line stands, if it makes one.
    pub fn ready_line(&self) -> Option<ReadyLine> {
        self.said.as_ref()?.1.incarnation.as_ref()?.ready_line
    }
}

/// Unique in this daemon, since a run that is adopted anew may still get mail for its last driver.
fn fresh_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl RunDriver {
    pub(crate) fn attach(&mut self, now: Now, id: &InstanceId) {
        if self.replace_outdated_keeper(id) {
            return;
        }
        if self.keepers.contains_key(id) {
            return self.relay(now, id, true);
        }
        let (number, hint) = (fresh_number(), Rc::new(Cell::new(self.hint(id))));
        let link = ConnectionTask {
            instance: id.clone(),
            number,
            dir: self.dir.instance(id),
            hint: Rc::downgrade(&hint),
            spawner: self.forge.clone(),
            sender: self.postbox.clone(),
        };
        tokio::task::spawn_local(link.run());
        self.keepers.insert(
            id.clone(),
            Keeper { link: number, hint, connection: None, heard: None, socket: None },
        );
    }

    /// Ends an older upkeep's keeper between two incarnations, since it would skip new settings. The
    /// link then gets another, whose greeting goes to the model.
    fn replace_outdated_keeper(&mut self, id: &InstanceId) -> bool {
        let next = self.state().current(id).map(|current| current.number);
        let is_over = |last: &Incarnation| {
            !last.phase.is_alive() && next.is_some_and(|next| next > last.number)
        };
        let is_idle =
            |(_, state): &mut (u32, KeeperState)| state.incarnation.as_ref().is_some_and(is_over);
        let connection = self.keepers.get_mut(id).and_then(|keeper| keeper.connection.as_mut());
        let outdated = connection.filter(|it| it.version < upkeep_keeper::protocol::VERSION);
        let Some(connection) = outdated else { return false };
        connection.said.take_if(is_idle).is_some()
            && connection.requests.send((Request::Retire, None)).is_ok()
    }

    pub(crate) fn retire(&mut self, id: &InstanceId) {
        if self.with_spec(id, |spec| spec.log.max_age.is_some()).unwrap_or(false) {
            crate::keeper::log_expiry::track(self.dir.instance(id));
        }
        self.accounts.stop_waiting(id);
        self.let_go_of_socket(id);
        self.helpers.remove(id);
        self.tell(id, Request::Retire);
        self.keepers.remove(id);
    }

    pub(crate) fn connection(&self, id: &InstanceId) -> Option<&Connection> {
        self.keepers.get(id)?.connection.as_ref().filter(|connection| connection.said.is_some())
    }

    /// With no keeper listening this does nothing. The model repeats itself to the next.
    pub(crate) fn tell(&self, id: &InstanceId, request: Request) {
        if let Some(connection) = self.connection(id) {
            let _ = connection.requests.send((request, None));
        }
    }

    pub(crate) fn on_link(&mut self, now: Now, id: &InstanceId, link: u64, event: KeeperEvent) {
        let Some(keeper) = self.keepers.get_mut(id).filter(|keeper| keeper.link == link) else {
            return;
        };
        match (event, &mut keeper.connection) {
            (KeeperEvent::Connected(requests), connection) => {
                *connection =
                    Some(Connection { number: fresh_number(), requests, said: None, version: 0 });
            }
            (KeeperEvent::Hello { version, pid, state, holds }, Some(connection)) => {
                connection.version = version;
                connection.said = Some((pid, state));
                keeper.socket = holds.or(keeper.socket.take());
                self.accounts.stop_waiting(id);
                self.pass_socket(id);
                self.relay(now, id, true);
            }
            (KeeperEvent::State(new), Some(Connection { said: Some((_, state)), .. })) => {
                *state = new;
                self.relay(now, id, false);
            }
            (KeeperEvent::Hello { .. } | KeeperEvent::State(_), _) => {}
            (KeeperEvent::Output, _) => self.ring_output_bell(id),
            (KeeperEvent::Use(is_used), _) => {
                self.notice(now, id, Notification::SocketUsed(is_used))
            }
            (KeeperEvent::Disconnected, connection) => {
                tracing::warn!("lost the keeper of {}/{id}; getting another", self.dir.id());
                *connection = None;
                self.model.handle(now, id, Input::KeeperLost);
            }
            (KeeperEvent::Unavailable(reason), _) => {
                self.model.handle(now, id, Input::KeeperUnavailable(reason))
            }
        }
    }

    /// Tells the model something about whichever process an instance has now.
    pub(crate) fn notice(&mut self, now: Now, id: &InstanceId, notice: Notification) {
        if let Some(incarnation) = self.state().current(id).map(|current| current.number) {
            self.model.handle(now, id, Input::Notified { incarnation, notification: notice });
        }
    }

    /// Tells the model the keeper's last state.
    fn relay(&mut self, now: Now, id: &InstanceId, is_greeting: bool) {
        let Some((pid, state)) = self.connection(id).and_then(|it| it.said.clone()) else { return };
        let sighting = self.sighting(id, pid, &state);
        let mut inputs: Vec<Input> =
            state.incarnation.iter().flat_map(|it| self.notices(id, it)).collect();
        // What a process says comes after the news of its start, and before that of its end.
        let is_alive = state.incarnation.is_some_and(|it| it.phase.is_alive());
        let seen = if is_greeting {
            Some(Input::KeeperConnected(sighting))
        } else {
            sighting.map(Input::Report)
        };
        if let Some(seen) = seen {
            inputs.insert(if is_alive { 0 } else { inputs.len() }, seen);
        }
        for input in inputs {
            self.model.handle(now, id, input);
        }
        let hint = self.hint(id);
        if let Some(keeper) = self.keepers.get(id) {
            keeper.hint.set(hint);
        }
    }

    fn notices(&mut self, id: &InstanceId, seen: &Incarnation) -> Vec<Input> {
        let Some(keeper) = self.keepers.get_mut(id) else { return Vec::new() };
        let said = &seen.notified;
        // Old signs of life, found on taking over, say nothing about the present.
        let before = match keeper.heard.replace((seen.number, said.clone())) {
            Some((number, before)) if number == seen.number => before,
            Some(_) => Notified::default(),
            None => Notified { pings: said.pings, ..Notified::default() },
        };
        let extension = said.extend_timeout_usec.filter(|_| said.extensions != before.extensions);
        // Losses are journalled as they double, since the disk that caused them is short of room.
        let counted = self.state().current(id).map_or(0, |current| current.dropped_bytes);
        let lost = seen.dropped.saturating_sub(counted);
        let tells_loss = lost > 0 && (lost >= counted || !seen.phase.is_alive());
        [
            said.ready.then_some(Notification::Ready),
            seen.ready_line.filter(|line| line.is_found).map(|_| Notification::OutputMatched),
            (said.pings != before.pings).then_some(Notification::Watchdog),
            (said.stopping && !before.stopping).then_some(Notification::Stopping),
            extension.map(|micros| Notification::ExtendTimeout(Duration::from_micros(micros))),
            tells_loss.then_some(Notification::OutputDropped(lost)),
        ]
        .into_iter()
        .flatten()
        .map(|notice| Input::Notified { incarnation: seen.number, notification: notice })
        .collect()
    }

    /// What the journal knows, for a keeper that finds its record damaged.
    fn hint(&mut self, id: &InstanceId) -> Option<RecoveryHint> {
        let process = self.state().current(id)?.process.as_ref()?;
        let (incarnation, identity) = (process.incarnation, process.identity.parse().ok()?);
        let log = self.with_spec(id, |spec| spec.log).unwrap_or_default();
        Some(RecoveryHint { incarnation, identity, log: retention(log) })
    }
}
