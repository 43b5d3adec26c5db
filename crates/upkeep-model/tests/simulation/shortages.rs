//! Periods in which upkeep itself lacks a resource. No service may be blamed for those failures.

use std::collections::BTreeMap;
use std::time::Duration;

use upkeep_core::{ExitDetails, InstanceId, NextAction, Restart, StartFailure};
use upkeep_model::{Input, ProbeId, ProbeKind, ProbeResult};

use crate::world::{Timer, World};

/// The kind of operation that fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    Writes,
    Syncs,
    Spawns,
    Probes,
}

/// When each shortage ends.
pub type Shortages = BTreeMap<Shortage, Duration>;

impl World {
    pub fn start_a_shortage(&mut self) {
        let shortage =
            self.pick(&[Shortage::Writes, Shortage::Syncs, Shortage::Spawns, Shortage::Probes]);
        let until = self.time + self.delay(100..=12_000);
        self.log(format_args!("{shortage:?} fail until {until:?}"));
        self.shortages.entry(shortage).and_modify(|end| *end = until.max(*end)).or_insert(until);
    }

    pub fn fails(&self, shortage: Shortage) -> bool {
        self.shortages.get(&shortage).is_some_and(|until| *until > self.time)
    }

    /// Syncs the journal, and returns whether that worked.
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
    pub fn fail_to_probe(&mut self, id: &InstanceId, probe: ProbeId, kind: ProbeKind) {
        self.cover("failed-probe-launch");
        self.journal.launch_failures.entry(id.clone()).or_default().push("resources");
        // Only a service that has never been ready may fail its start for this reason.
        let has_been_ready =
            self.journal.state.instance(id).is_some_and(|instance| instance.has_been_ready());
        if let Some(pid) = self.current(id).filter(|_| kind == ProbeKind::Ready && !has_been_ready)
        {
            self.processes[pid].was_slow = true;
        }
        let result = ProbeResult::NotRun("as simulated".into());
        self.within(0..=30, Timer::Reply(id.clone(), Input::ProbeFinished { probe, result }));
    }

    pub fn audit_impairment(&self) {
        assert!(self.journal.state.impaired.is_none(), "two alarms for one time of trouble");
        let has_cause = self.shortages.contains_key(&Shortage::Probes) || !self.outages.is_empty();
        assert!(has_cause, "upkeep has had no trouble");
    }

    /// A service that has been ready is retried for as long as upkeep cannot launch it.
    pub fn audit_failed_launch(&self, id: &InstanceId, failure: &StartFailure, end: &ExitDetails) {
        let state = &self.journal.state;
        let (Some(instance), Some(definition)) = (state.instance(id), state.definition(id)) else {
            return;
        };
        let is_up_to_policy =
            instance.wanted && instance.next == NextAction::Nothing && !self.has_standby(id);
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
