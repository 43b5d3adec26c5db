//! The one alarm that a run has while upkeep cannot supervise some of its processes.

use std::{collections::BTreeSet, time::Duration};

use upkeep_core::{EventData, InstanceId};

use crate::{Moment, Now, Run, instances::slots::Slot};

/// How long everything must have worked before the trouble counts as over. Near a limit some probes
/// run and others do not, and that must not raise one alarm after another.
const RECOVERY: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Impairment {
    /// The instances that upkeep cannot supervise now.
    affected: BTreeSet<InstanceId>,
    /// When the trouble is over, unless it comes back first.
    pub recovers_at: Option<Moment>,
}

impl Run {
    /// Takes note of whether an instance can be supervised, after a transition of its state machine.
    pub(crate) fn track_impairment(&mut self, now: Now, id: &InstanceId) {
        let cause = match self.slots.get(id) {
            Some(Slot::Live(life)) => life.impairment(),
            _ => None,
        };
        let Some(cause) = cause else {
            self.impairment.affected.remove(id);
            return;
        };
        if self.state().impaired.is_none() {
            let reason = format!("upkeep cannot check {id}: {cause}");
            self.ledger.record(now, None, EventData::SupervisionImpaired { reason });
        }
        self.impairment.affected.insert(id.clone());
        self.impairment.recovers_at = None;
    }

    /// Records the end of the trouble, once that has been seen.
    pub(crate) fn review_impairment(&mut self, now: Now) {
        if self.state().impaired.is_none() || !self.impairment.affected.is_empty() {
            return;
        }
        let mut live = self
            .slots
            .ids()
            .filter_map(|id| match self.slots.get(id) {
                Some(Slot::Live(life)) => Some(life),
                _ => None,
            })
            .peekable();
        let is_due = self.impairment.recovers_at.take_if(|at| *at <= now.moment).is_some();
        if live.peek().is_none() || is_due && live.all(|life| life.has_been_checked()) {
            drop(live);
            self.impairment.recovers_at = None;
            self.ledger.record(now, None, EventData::SupervisionRestored {});
        } else {
            self.impairment.recovers_at.get_or_insert(now.moment + RECOVERY);
        }
    }
}
