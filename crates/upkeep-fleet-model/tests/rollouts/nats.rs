//! What NATS holds for one project, and the operators' copies from which a lost record is put back.

use std::collections::BTreeMap;
use std::rc::Rc;

use upkeep_core::Timestamp;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::history::History;
use upkeep_fleet_model::order::Order;
use upkeep_fleet_model::rollout::Rollout;
use upkeep_fleet_model::roster::StoredReport;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    /// Writes are stored but not acknowledged, as when the leader is killed.
    LosingReplies,
    /// Hosts can still read their orders, but nothing can be written.
    NoQuorum,
    Down,
}

/// An operation failed, or its reply was lost.
#[derive(Debug)]
pub struct Failed;

/// A record in NATS, or an operator's copy. Revision zero has never been written.
#[derive(Clone)]
pub struct Record<T> {
    pub revision: u64,
    pub value: Option<Rc<T>>,
}

impl<T> Default for Record<T> {
    fn default() -> Self {
        Self { revision: 0, value: None }
    }
}

#[derive(Clone, Default)]
pub struct Records {
    pub rollout: Record<Rollout>,
    pub history: Record<History>,
}

#[derive(Default)]
pub struct Nats {
    pub health: Health,
    pub created_at: Timestamp,
    pub records: Records,
    pub orders: BTreeMap<HostName, Order>,
    pub reports: BTreeMap<HostName, StoredReport>,
}

impl Health {
    pub fn can_write(self) -> bool {
        matches!(self, Self::Up | Self::LosingReplies)
    }

    pub fn acknowledge(self) -> Result<(), Failed> {
        if self == Self::Up { Ok(()) } else { Err(Failed) }
    }
}

impl<T: Clone> Record<T> {
    /// Brings the older of this record and an operator's copy up to date.
    fn exchange(&mut self, copy: &mut Self) {
        if self.revision < copy.revision {
            self.clone_from(copy);
        } else if copy.revision < self.revision {
            copy.clone_from(self);
        }
    }
}

impl Nats {
    pub fn read(&mut self, copies: &mut Records) -> Result<(), Failed> {
        self.health.acknowledge()?;
        self.records.rollout.exchange(&mut copies.rollout);
        self.records.history.exchange(&mut copies.history);
        Ok(())
    }

    /// Stores an order, unless its host has that order or a later one waiting.
    pub fn send(&mut self, order: Order) -> Result<(), Failed> {
        let is_new = self.orders.get(&order.host).is_none_or(|it| it.generation < order.generation);
        if is_new && self.health.can_write() {
            self.orders.insert(order.host.clone(), order);
        }
        self.health.acknowledge()
    }
}
