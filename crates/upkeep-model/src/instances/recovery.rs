//! Squaring an inherited journal with what the keepers know. The journal may be out of date, and
//! after damage or a full disk it may lack whole incarnations.

use std::collections::BTreeSet;

use upkeep_core::{EventData, InstanceId, Kind};

use crate::{Input, Now, ProcessReport, Run, instances::slots::Slot};

/// How things stood when this daemon took charge.
#[derive(Debug, Default)]
pub(crate) struct RecoveryState {
    /// The number of the last incarnation in the journal.
    pub incarnations: u64,
    /// The instances that had a keeper or a process, until a keeper has answered for them.
    pub unheard: BTreeSet<InstanceId>,
}

impl Run {
    /// Whether all that was inherited has been looked at. Until then a command goes by the
    /// journal, and may take a service that has died for one that runs.
    pub fn is_recovered(&self) -> bool {
        let mut slots = self.slots.ids().filter_map(|id| self.slots.get(id));
        self.inheritance.unheard.is_empty()
            && !slots.any(|slot| matches!(slot, Slot::Live(life) if life.is_unconfirmed()))
    }

    /// Deals with a keeper whose last incarnation may not be one that the journal knows.
    pub(crate) fn recover(&mut self, now: Now, id: &InstanceId, seen: &ProcessReport) {
        let state = self.state();
        let (Some(instance), Some(definition)) = (state.instance(id), state.definition(id)) else {
            return;
        };
        let current = instance.current.as_ref();
        let is_current = current.is_some_and(|current| current.number == seen.incarnation);
        let last = instance.last.as_ref().map_or(0, |last| last.details.incarnation);
        let is_lost = seen.incarnation > last.max(self.inheritance.incarnations);

        // A task that has run is not run again, so its result is taken over too.
        if seen.stage.is_alive() || (is_lost && definition.kind == Kind::Task) {
            if !is_current {
                self.claim(now, id, seen.incarnation);
            }
        } else if let Some(current) = current.filter(|it| it.process.is_none() && !it.adopted) {
            let is_new = matches!(self.slots.get(id), Some(Slot::Live(life)) if life.is_new());
            // A keeper launches no number twice, and none below its last.
            if seen.incarnation > current.number || (is_current && is_new) {
                let incarnation = state.incarnations.max(seen.incarnation).saturating_add(1);
                self.ledger.record(now, Some(id), EventData::NodeSpawning { incarnation });
            }
        }
    }

    /// Makes the keeper's incarnation the current one.
    fn claim(&mut self, now: Now, id: &InstanceId, incarnation: u64) {
        let instance = self.state().instance(id);
        // With no stop under way, what the journal has lost is the request that started it.
        if instance.is_some_and(|it| !it.wanted && it.current.is_none()) {
            let (nodes, replace) = (vec![id.clone()], Vec::new());
            let fact = EventData::StartRequested { nodes, replace, environment: None };
            self.ledger.record(now, None, fact);
        }
        if self.state().current(id).is_some_and(|current| current.process.is_some()) {
            self.drive(now, id, |life, cx| life.handle(cx, Input::KeeperConnected(None)));
        }
        if self.state().instance(id).is_some() {
            self.ledger.record(now, Some(id), EventData::NodeSpawning { incarnation });
            self.take_on(now, id, true);
            self.stop_mcp_server(now, id, None);
        }
    }
}
