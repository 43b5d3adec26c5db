//! `max_memory`: processes that grow and shrink.

use std::time::Duration;

use upkeep_core::{EventData, InstanceId, NextAction, Restart, StopReason};
use upkeep_model::{Input, Notification};

use crate::project::{MAX_MEMORY, READY_DELAY};
use crate::world::World;

/// A process is measured at least this often.
const MEASURED_WITHIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Memory {
    bytes: u64,
    changed_at: Duration,
    is_reported: bool,
}

impl World {
    fn memory_limit(&self, id: &InstanceId) -> Option<u64> {
        self.state.definition(id)?.policy.max_memory
    }

    pub fn change_memory(&mut self) {
        let Some(id) = self.rng.choice(self.running()) else { return };
        let bytes = [0, MAX_MEMORY, MAX_MEMORY + 1, MAX_MEMORY * 5][self.rng.usize(..4)];
        self.log(format_args!("PROCESS {id} uses {bytes} bytes"));
        let memory = &mut self.processes.get_mut(&id).expect("it is running").memory;
        (memory.bytes, memory.changed_at) = (bytes, self.time);
    }

    pub fn measure_memory(&mut self, id: &InstanceId, incarnation: u64) {
        assert!(self.memory_limit(id).is_some(), "{id} is measured, and has no limit");
        let Some(bytes) = self.process(id).map(|process| process.memory.bytes) else { return };
        if bytes == MAX_MEMORY {
            self.cover("at-memory-limit");
        }
        self.send(
            id,
            Input::Notified { incarnation, notification: Notification::MemoryUsage(bytes) },
        );
    }

    pub fn check_memory_event(&mut self, id: &InstanceId, event: &EventData) {
        let stop_reason = self.state.current(id).and_then(|current| current.stopping);
        match event {
            EventData::ServiceOverMemory { bytes, limit, .. } => {
                let memory = &mut self.processes.get_mut(id).expect("it was launched").memory;
                assert_eq!((*bytes, *limit), (memory.bytes, MAX_MEMORY), "{id}: the wrong figures");
                assert!(bytes > limit, "{id} is within its limit");
                memory.is_reported = true;
            }
            EventData::NodeStopping { reason: StopReason::Memory, .. } => {
                assert!(self.processes[id].memory.is_reported, "{id} is stopped with no alarm");
            }
            EventData::ServiceStopped(exit) if stop_reason == Some(StopReason::Memory) => {
                let instance = self.state.instance(id).expect("it has an incarnation");
                let has_no_command = instance.wanted && instance.next == NextAction::Nothing;
                assert_eq!(exit.restart.is_some(), has_no_command, "{id}: its replacement");
                let restart = self.state.nodes[id.node()].definition.policy.restart;
                match (has_no_command, restart) {
                    (false, _) => {}
                    (true, Restart::Never) => self.cover("memory-restart-despite-policy"),
                    (true, _) => self.cover("memory-restart"),
                }
            }
            _ => {}
        }
    }

    pub fn check_memory_limits(&self, daemon_started: Duration) {
        for id in self.running().iter().filter(|id| !self.is_stopping(id)) {
            let process = &self.processes[id];
            let counted_from = process.started.max(daemon_started) + READY_DELAY;
            let is_overdue =
                self.time > counted_from.max(process.memory.changed_at) + MEASURED_WITHIN;
            let is_over = self.memory_limit(id).is_some_and(|limit| process.memory.bytes > limit);
            assert!(!(is_over && is_overdue), "{id} is over its memory limit, and was not stopped");
        }
    }
}
