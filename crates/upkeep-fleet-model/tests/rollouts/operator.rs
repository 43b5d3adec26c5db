//! An operator's machine: its copies of the records, and a driver that does one thing at a time, so
//! that anything can happen between its read, each of its sends, and its write.

use std::collections::BTreeMap;
use std::rc::Rc;

use upkeep_fleet_model::HostName;
use upkeep_fleet_model::history::History;
use upkeep_fleet_model::order::Generation;
use upkeep_fleet_model::rollout::{Facts, Next, Rollout, Turn};
use upkeep_fleet_model::roster::{Roster, StoredReport};

use crate::nats::{Failed, Record, Records};
use crate::world::{HEARTBEAT, World, project};

#[derive(Default)]
pub struct Operator {
    pub copies: Records,
    /// The driver's memory of reports, which outlasts a wipe of NATS.
    reports: BTreeMap<HostName, StoredReport>,
    /// What is left of the driver's turn, and what the driver read for that turn.
    turn: Option<(Turn, Seen)>,
}

impl Operator {
    pub fn is_between_turns(&self) -> bool {
        self.turn.is_none()
    }

    pub fn restart_driver(&mut self) {
        (self.reports, self.turn) = Default::default();
    }
}

/// The result of one read.
pub struct Seen {
    pub records: Records,
    pub history: Rc<History>,
    pub roster: Roster,
}

impl Seen {
    pub fn rollout(&self) -> Option<&Rollout> {
        self.records.rollout.value.as_deref()
    }

    pub fn facts(&self) -> Facts<'_> {
        let reported = self.roster.hosts().map(|host| host.accepted_generation(&project()));
        let highest_reported = reported.max().unwrap_or(Generation(0));
        Facts { roster: &self.roster, history: &self.history, highest_reported }
    }
}

impl World {
    pub fn read(&mut self, operator: usize) -> Result<Seen, Failed> {
        let now = self.now();
        let Operator { copies, reports, .. } = &mut self.operators[operator];
        self.nats.read(copies)?;
        reports.extend(self.nats.reports.clone());
        let members = self.hosts.iter().map(|host| (host.member.name.clone(), host.member.clone()));
        let roster = Roster {
            members: members.collect(),
            reports: reports.clone(),
            heartbeat: HEARTBEAT,
            now,
            created_at: self.nats.created_at,
        };
        let history = copies.history.value.clone().unwrap_or_default();
        Ok(Seen { records: copies.clone(), history, roster })
    }

    /// Takes the next action of an operator's driver.
    pub fn drive(&mut self, operator: usize) -> Result<(), Failed> {
        let Some((mut turn, seen)) = self.operators[operator].turn.take() else {
            let seen = self.read(operator)?;
            let turn = seen.rollout().map(|rollout| rollout.turn(&seen.facts()));
            self.operators[operator].turn = turn.map(|turn| (turn, seen));
            return Ok(());
        };
        if let Some(order) = turn.orders.pop() {
            self.nats.send(order)?;
            self.operators[operator].turn = Some((turn, seen));
            return Ok(());
        }
        match turn.next {
            Next::WriteRollout(rollout) => self.write_rollout(operator, &seen, *rollout),
            Next::WriteHistory(history) => {
                self.write(operator, &seen, |records| &mut records.history, history)
            }
            Next::Wait | Next::Done => Ok(()),
        }
    }

    /// What `fleet monitor` does now and then.
    pub fn send_catch_ups(&mut self, operator: usize) -> Result<(), Failed> {
        let seen = self.read(operator)?;
        let orders = seen.history.catch_up_orders(&seen.roster, seen.rollout());
        orders.into_iter().try_for_each(|order| self.nats.send(order))
    }

    pub fn write_rollout(
        &mut self,
        operator: usize,
        seen: &Seen,
        rollout: Rollout,
    ) -> Result<(), Failed> {
        let before = self.nats.records.rollout.revision;
        let result = self.write(operator, seen, |records| &mut records.rollout, rollout.clone());
        if self.nats.records.rollout.revision != before {
            self.audit_rollout(&rollout);
        }
        result
    }

    /// Replaces a record by compare-and-swap.
    fn write<T: Clone>(
        &mut self,
        operator: usize,
        seen: &Seen,
        record: fn(&mut Records) -> &mut Record<T>,
        value: T,
    ) -> Result<(), Failed> {
        let read = record(&mut seen.records.clone()).revision;
        if record(&mut self.nats.records).revision != read || !self.nats.health.can_write() {
            return Err(Failed);
        }
        let Records { rollout, history } = &self.audit.latest;
        let revision = rollout.revision.max(history.revision) + 1;
        self.audit.has_forked |= (rollout.revision, history.revision)
            != (seen.records.rollout.revision, seen.records.history.revision)
            && self.nats.created_at > self.audit.started_at;
        let written = Record { revision, value: Some(Rc::new(value)) };
        *record(&mut self.nats.records) = written.clone();
        *record(&mut self.audit.latest) = written.clone();
        self.nats.health.acknowledge()?;
        *record(&mut self.operators[operator].copies) = written;
        Ok(())
    }
}
