//! Services that have no process until there is a connection on the socket that upkeep holds.

use std::time::Duration;

use upkeep_core::{DormantState, EventData, InstanceId};

use crate::{Action, Input, Now, Run, instances::slots::Slot};

/// A process that ends this soon may never have taken its connection, which would start it again.
const BRIEF: Duration = Duration::from_secs(1);

impl Run {
    /// Sees to it that a dormant instance's socket is held and watched.
    pub(crate) fn enter_dormant(&mut self, id: &InstanceId, dormant: DormantState) {
        let is_seen_to = match self.slots.get(id) {
            Some(Slot::Dormant { is_held }) => !is_held || dormant == DormantState::Listening,
            _ => false,
        };
        if !is_seen_to {
            self.slots.put(id, Slot::Dormant { is_held: false });
            self.keep(id);
            self.ledger.act(id, Action::ConnectKeeper);
        }
    }

    pub(crate) fn handle_dormant(&mut self, now: Now, id: &InstanceId, input: Input) {
        let Some(dormant) = self.state().instance(id).and_then(|it| it.dormant) else { return };
        match input {
            Input::KeeperConnected(_) => {
                self.ledger.act(id, Action::Listen { pause: self.pause(id) })
            }
            Input::Listening(Ok(())) => {
                self.slots.put(id, Slot::Dormant { is_held: true });
                if dormant == DormantState::Binding {
                    self.ledger.record(now, Some(id), EventData::ServiceListening {});
                }
                self.unsettle_around(id, &[]);
            }
            Input::ConnectionPending => {
                self.ledger.record(now, Some(id), EventData::ServiceDemanded {});
                self.mark_dirty(id);
            }
            // Either is a start that failed, and is reported and retried as one.
            Input::Listening(Err(failure)) => {
                self.spawn(now, id);
                let incarnation = self.state().incarnations;
                self.handle(now, id, Input::LaunchFailed { incarnation, failure });
            }
            Input::KeeperUnavailable(_) => {
                self.spawn(now, id);
                self.handle(now, id, input);
            }
            _ => {}
        }
    }

    fn pause(&self, id: &InstanceId) -> Duration {
        let last = self.state().instance(id).and_then(|instance| instance.last.as_ref());
        let was_brief =
            last.is_some_and(|last| Duration::from_millis(last.details.uptime_ms) < BRIEF);
        let definition = self.state().definition(id).filter(|_| was_brief);
        definition.map_or(Duration::ZERO, |definition| definition.policy.backoff.min)
    }
}
