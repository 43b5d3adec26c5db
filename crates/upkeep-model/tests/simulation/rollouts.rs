//! Checks how replicas are replaced, and runs the simulated `rollout` commands.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use upkeep_core::{
    Definition, EventData, FileId, Instance, InstanceId, Kind, NextAction, NodeName, Order,
    ReplacementStep as Step, RunState,
};
use upkeep_model::{Hook, Input};

use crate::services::FAILURE;
use crate::world::{Timer, World};

/// What has happened in rollouts since the last command.
#[derive(Default)]
pub struct RolloutHistory {
    /// The nodes of which a new process has failed.
    failed: BTreeSet<NodeName>,
    /// The spec of each replica that a halted rollout did not reach.
    unreached: BTreeMap<InstanceId, FileId>,
    /// When each replica's replacement finished.
    replaced: BTreeMap<InstanceId, Duration>,
}

impl World {
    /// Checks an event, before it is written.
    pub fn audit_rollout(&mut self, about: Option<&InstanceId>, data: &EventData) {
        let state = &self.journal.state;
        match (about, data) {
            (
                None,
                EventData::PlanApplied { .. }
                | EventData::EnvironmentsApplied { .. }
                | EventData::StartRequested { .. }
                | EventData::StopRequested { .. }
                | EventData::RolloutStarted { .. },
            ) => self.rollouts = RolloutHistory::default(),
            (Some(id), EventData::ServiceStartFailed { failure, .. }) => {
                let is_new = |new: &Instance| {
                    new.replacement == Some(Step::Starting) && new.next != NextAction::Start
                };
                if state.instance(id).is_some_and(is_new) && !failure.is_resource_shortage() {
                    self.rollouts.failed.insert(id.node().clone());
                }
            }
            (Some(id), EventData::ReplacementProgress { step: None }) => {
                // A retry may have succeeded while no daemon was there to halt the rollout.
                self.rollouts.failed.remove(id.node());
                self.rollouts.replaced.insert(id.primary(), self.time);
            }
            (Some(id), EventData::ReplacementProgress { .. }) => self.check_turn(id),
            (Some(id), EventData::StandbyReleased {}) => {
                let new = id.counterpart();
                let is_wanted = state.instance(&new).is_some_and(|new| new.wanted);
                let was_ready =
                    self.latest(&new).is_some_and(|pid| self.processes[pid].recorded.ready);
                let is_serving =
                    self.current(id).is_some_and(|pid| self.processes[pid].is_serving());
                assert!(was_ready || !is_wanted || !is_serving, "{id}: {new} was never ready");
            }
            (None, EventData::RolloutHalted { node, .. }) => self.note_halt(node),
            _ => {}
        }
    }

    /// A replica that serves gets its turn only after the one before it, the pause, and no failure.
    fn check_turn(&mut self, id: &InstanceId) {
        let node = &self.journal.state.nodes[id.node()];
        let is_serving = self.current(id).is_some_and(|pid| self.processes[pid].is_serving());
        if node.instances[id].replacement != Some(Step::Queued) || !is_serving {
            return;
        }
        assert!(!self.rollouts.failed.contains(id.node()), "{id}: is replaced after a failure");
        for (other, replica) in node.declared_instances() {
            assert!(replica.replacement <= Some(Step::Queued), "{id}: is replaced beside {other}");
        }
        let others = (self.rollouts.replaced.iter())
            .filter(|(other, _)| other.node() == id.node() && **other != id.primary());
        let (latest, pause) = (others.map(|(_, at)| *at).max(), node.definition.rollout_pause());
        // A new daemon has only the wall clock to go by.
        if let Some(latest) = latest.filter(|_| !self.covered.contains("clock-jump")) {
            assert!(self.time >= latest + pause, "{id}: is replaced during the pause");
            if !pause.is_zero() {
                self.cover("paused");
            }
        }
    }

    fn note_halt(&mut self, name: &NodeName) {
        let (mut has_standby, mut left_running) = (false, Vec::new());
        for (id, instance) in &self.journal.state.nodes[name].instances {
            let Some(process) = self.current(id).map(|pid| &self.processes[pid]) else { continue };
            let is_standby = instance.standby.is_some() && process.is_serving();
            if instance.awaits_turn() || is_standby {
                self.rollouts.unreached.insert(id.clone(), process.definition.spec);
                left_running.extend(self.current(id));
            }
            has_standby |= is_standby;
        }
        for pid in left_running {
            if self.has_fault(50) {
                self.within(0..=300, Timer::Exit(pid, FAILURE));
            }
        }
        if has_standby {
            self.cover("standby-restored");
        }
    }

    /// Whether the replica's old process takes over if this one fails, in place of a restart.
    pub fn has_standby(&self, id: &InstanceId) -> bool {
        let old = self.journal.state.instance(&id.counterpart());
        old.is_some_and(|old| old.standby.is_some() && old.has_started())
    }

    /// A keeper is about to fork.
    pub fn check_replica_launch(&mut self, id: &InstanceId, definition: &Definition) {
        let other = self.latest(&id.counterpart()).map(|pid| &self.processes[pid]);
        if let Some(other) = other.filter(|other| other.has_tree() && !other.recorded.stuck) {
            assert_eq!(
                definition.policy.order,
                Order::StartFirst,
                "{id}: runs beside {}",
                other.id
            );
            assert_ne!(definition.port_of(id), other.definition.port_of(&other.id), "{id}");
        }
        if let Some(spec) = self.rollouts.unreached.get(id) {
            assert_eq!(definition.spec, *spec, "{id}: restarts with settings that have failed");
            if self.journal.state.nodes[id.node()].definition.spec != *spec {
                self.cover("kept-settings");
            }
        }
    }

    pub fn run_hook(&mut self, id: &InstanceId, incarnation: u64, hook: Hook, timeout: Duration) {
        let process = &self.processes[self.process_of(incarnation).expect("a hook has a process")];
        assert!(process.id == *id && process.is_serving(), "{id}: {hook} runs while it is down");
        let (delay, result) = if self.has_fault(8) {
            self.cover("hook-timed-out");
            (timeout, Err("timed out".into()))
        } else if self.has_fault(12) {
            (self.delay(0..=300), Err("exited with code 1".into()))
        } else {
            (self.delay(0..=300), Ok(()))
        };
        self.cover(&format!("{hook}:{}", if result.is_ok() { "ok" } else { "failed" }));
        let finished = Input::HookFinished { incarnation, hook, result };
        self.after(delay, Timer::Reply(id.clone(), finished));
    }
}

/// No command stops a serving replica of several, or one that starts first, outside a rollout. The
/// exception is a service whose ports or order change.
pub fn check_command(before: &RunState, after: &RunState) {
    for node in after.nodes.values().filter(|node| node.definition.kind == Kind::Service) {
        let new = &node.definition;
        let keeps_ports = node.instances.keys().all(|id| {
            let old = after.definition(id).expect("it is defined");
            (old.kind, old.port, old.policy.order) == (new.kind, new.port, new.policy.order)
        });
        if !keeps_ports || new.replicas == 1 && new.policy.order == Order::StopFirst {
            continue;
        }
        for (id, replica) in node.declared_instances().filter(|(_, replica)| replica.has_started())
        {
            let was_pending = before.instance(id).is_some_and(|old| old.next == NextAction::Start);
            assert!(was_pending || replica.next != NextAction::Start, "{id}: stops out of turn");
        }
    }
}
