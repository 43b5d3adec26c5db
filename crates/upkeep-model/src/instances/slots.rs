//! What each busy instance is doing, indexed by deadline.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::InstanceId;

use crate::{Moment, lifecycle::Lifecycle};

/// What an instance is doing, if it is not at rest or waiting for its needs.
#[derive(Debug)]
pub(crate) enum Slot {
    /// It has an incarnation.
    Live(Box<Lifecycle>),
    /// It is waiting until then to be restarted.
    Backoff(Moment),
    /// It is waiting for a connection, on a socket that this daemon may have yet to see held.
    Dormant { is_held: bool },
}

impl Slot {
    fn deadline(&self) -> Option<Moment> {
        match self {
            Self::Live(life) => life.deadline(),
            Self::Backoff(until) => Some(*until),
            Self::Dormant { .. } => None,
        }
    }
}

/// A slot can be changed only by taking it out and putting it back, and its deadline goes with
/// it. So no timer can outlive its state.
#[derive(Debug, Default)]
pub(crate) struct Slots {
    slots: BTreeMap<InstanceId, Slot>,
    deadlines: BTreeSet<(Moment, InstanceId)>,
}

impl Slots {
    pub fn get(&self, id: &InstanceId) -> Option<&Slot> {
        self.slots.get(id)
    }

    pub fn take(&mut self, id: &InstanceId) -> Option<Slot> {
        let slot = self.slots.remove(id)?;
        if let Some(deadline) = slot.deadline() {
            self.deadlines.remove(&(deadline, id.clone()));
        }
        Some(slot)
    }

    pub fn put(&mut self, id: &InstanceId, slot: Slot) {
        self.take(id);
        self.deadlines.extend(slot.deadline().map(|deadline| (deadline, id.clone())));
        self.slots.insert(id.clone(), slot);
    }

    pub fn ids(&self) -> impl Iterator<Item = &InstanceId> {
        self.slots.keys()
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// An instance whose deadline has come.
    pub fn first_due(&self, now: Moment) -> Option<InstanceId> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|(_, id)| id.clone())
    }
}
