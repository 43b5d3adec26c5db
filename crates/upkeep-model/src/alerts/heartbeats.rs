//! When each alert's `heartbeat` is sent.
//!
//! A heartbeat says "an alarm would reach you". So it is sent only while a project is up and
//! supervised, and is withheld while its own alert cannot deliver.

use std::collections::BTreeMap;

use upkeep_core::{
    EventData, FileId, RunState,
    alert::{AlertId, SendError},
};

use super::{AlertDispatcher, AttemptId, retry_wait};
use crate::{Moment, Now};

/// The heartbeats of one run.
#[derive(Debug)]
pub struct Heartbeats {
    all: BTreeMap<AlertId, Heartbeat>,
    /// The side file that the alerts were last seen in.
    file: Option<FileId>,
    tickets: u64,
    jitter: fastrand::Rng,
}

#[derive(Debug)]
struct Heartbeat {
    /// Tries that have failed in a row.
    failures: u32,
    phase: Phase,
}

#[derive(Debug, PartialEq)]
enum Phase {
    Sending(AttemptId),
    Waiting(Moment),
}

impl Heartbeats {
    /// `seed` is for jitter.
    pub fn new(seed: u64) -> Self {
        let jitter = fastrand::Rng::with_seed(seed);
        Self { all: BTreeMap::new(), file: None, tickets: 0, jitter }
    }

    /// When [`Heartbeats::advance`] must be called next.
    pub fn deadline(&self) -> Option<Moment> {
        let due = |it: &Heartbeat| if let Phase::Waiting(at) = it.phase { Some(at) } else { None };
        self.all.values().filter_map(due).min()
    }

    /// Whether any is being sent, or is going to be.
    pub fn has_work(&self) -> bool {
        !self.all.is_empty()
    }

    /// Says which are to be sent now.
    pub fn advance(
        &mut self,
        now: Now,
        state: &RunState,
        couriers: &AlertDispatcher,
    ) -> Vec<(AlertId, AttemptId)> {
        if std::mem::replace(&mut self.file, state.alerts.file) != self.file {
            self.all.clear();
        }
        let mut due = Vec::new();
        for alert in state.alerts.all.iter().filter(|it| it.policy.heartbeat.is_some()) {
            if !is_up(state) || !couriers.is_delivering(alert.id) {
                self.all.remove(&alert.id);
                continue;
            }
            let first = Heartbeat { failures: 0, phase: Phase::Waiting(now.moment) };
            let heartbeat = self.all.entry(alert.id).or_insert(first);
            if matches!(heartbeat.phase, Phase::Waiting(at) if at <= now.moment) {
                self.tickets += 1;
                heartbeat.phase = Phase::Sending(AttemptId(self.tickets));
                due.push((alert.id, AttemptId(self.tickets)));
            }
        }
        due
    }

    /// Takes in how one went, and gives what is to be journalled about it.
    pub fn on_sent(
        &mut self,
        now: Now,
        state: &RunState,
        (id, ticket): (AlertId, AttemptId),
        result: Result<(), SendError>,
    ) -> Option<EventData> {
        let heartbeat = self.all.get_mut(&id).filter(|it| it.phase == Phase::Sending(ticket))?;
        let subscription = state.alerts.get(id)?;
        let (every, alert) = (subscription.policy.heartbeat?, subscription.name.clone());
        let was_failing = subscription.heartbeat_error.is_some();
        let Err(SendError { reason, retry_after, .. }) = result else {
            *heartbeat = Heartbeat { failures: 0, phase: Phase::Waiting(now.moment + every) };
            return was_failing.then_some(EventData::AlertHeartbeatRecovered { alert });
        };
        heartbeat.failures = heartbeat.failures.saturating_add(1);
        let wait = retry_wait(heartbeat.failures, &mut self.jitter).min(every);
        heartbeat.phase = Phase::Waiting(now.moment + wait.max(super::requested_wait(retry_after)));
        (!was_failing).then_some(EventData::AlertHeartbeatFailing { alert, reason })
    }
}

/// What only a task run borrows does not count: its end would look like an outage.
fn is_up(state: &RunState) -> bool {
    !state.halted && state.has_wanted_nodes()
}
