//! Times in which upkeep itself lacks something. No service may be blamed for them.

use std::{collections::BTreeMap, time::Duration};

use upkeep_core::{ExitDetails, InstanceId, NextAction, Restart, StartFailure};
use upkeep_model::{Input, ProbeId, ProbeKind, ProbeResult};

use crate::world::{Happening, World};

/// What fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    Writes,
    Syncs,
    Spawns,
    Probes,
}

/// Until when each lasts.
pub type Shortages = BTreeMap<Shortage, Duration>;

impl World {
    pub fn start_a_shortage(&mut self) {
        let shortage =
            self.pick(&[Shortage::Writes, Shortage::Syncs, Shortage::Spawns, Shortage::Probes]);
        let until = self.time + self.delay(100..=12_000);
        self.note(format_args!("{shortage:?} fail until {until:?}"));
        self.shortages.entry(shortage).and_modify(|it| *it = until.max(*it)).or_insert(until);
    }

    pub fn fails(&self, shortage: Shortage) -> bool {
        self.shortages.get(&shortage).is_some_and(|until| *until > self.time)
    }

    /// Says whether all events so far are on disk.
    pub fn try_sync(&mut self) -> bool {
        let works = !self.fails(Shortage::Writes) && !self.fails(Shortage::Syncs);
        if works {
            self.journal.sync()
        } else {
            self.cover("failed-sync")
        }
        works
    }

    /// Answers a probe that upkeep cannot run.
    pub fn fail_to_probe(&mut self, id: &InstanceId, probe: ProbeId, question: ProbeKind) {
        self.cover("failed-probe-launch");
        self.journal.obstacles.entry(id.clone()).or_default().push("resources");
        // Only a service that has never worked may fail its start for that.
        let has_worked = self.journal.state.instance(id).is_some_and(|it| it.has_been_ready());
        if let Some(pid) = self.current(id).filter(|_| question == ProbeKind::Ready && !has_worked)
        {
            self.processes[pid].was_troubled = true;
        }
        let verdict = ProbeResult::NotRun("as simulated".into());
        self.within(
            0..=30,
            Happening::Reply(id.clone(), Input::ProbeFinished { probe, result: verdict }),
        );
    }

    pub fn audit_impairment(&self) {
        assert!(self.journal.state.impaired.is_none(), "two alarms for one time of trouble");
        let has_cause = self.shortages.contains_key(&Shortage::Probes) || !self.outages.is_empty();
        assert!(has_cause, "upkeep has had no trouble");
    }

    /// A service that has worked is tried again for as long as upkeep cannot launch it.
    pub fn audit_failed_launch(&self, id: &InstanceId, failure: &StartFailure, end: &ExitDetails) {
        let state = &self.journal.state;
        let (Some(instance), Some(definition)) = (state.instance(id), state.definition(id)) else {
            return;
        };
        let is_up_to_policy = instance.wanted && instance.next == NextAction::Nothing;
        if failure.is_resource_shortage()
            && instance.has_been_ready()
            && is_up_to_policy
            && definition.policy.restart != Restart::Never
        {
            let retry = end.restart.filter(|retry| retry.attempt == instance.consecutive_restarts);
            let has_backoff = retry.and_then(|retry| retry.in_ms).is_some_and(|wait| wait > 0);
            assert!(has_backoff, "{id}: a shortage counted against it");
        }
    }
}
