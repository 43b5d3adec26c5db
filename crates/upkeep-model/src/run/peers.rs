//! The methods of [`Run`] by which the daemon connects a task run to its project's standing run,
//! which holds the services. The task run leases services, which keeps them up, and shows the
//! prompts (gates and questions) that block them.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{EventData, InstanceId, NodeName, OnceCommand, RunId};

use super::Run;
use crate::task_run::{LeasedProcesses, StandingRun};
use crate::{Now, Result, RunningCopy, task_cache};

impl Run {
    /// The services that the standing run must start now for this task run. Report the result to
    /// [`Run::record_lease_result`].
    pub fn leases_to_request(&self) -> Vec<InstanceId> {
        self.leases.to_request(self.state())
    }

    pub fn record_lease_result(&mut self, now: Now, result: Result<()>) {
        let seq = self.state().seq;
        self.leases.record_result(self.recorder.at(now), result);
        self.rebuild_if_changed_since(seq);
    }

    /// Updates this task run from its standing run. Call this before each [`Run::advance`].
    pub fn sync_leases(&mut self, now: Now, standing: Option<&Self>) {
        if self.state().task_run.as_ref().is_none_or(|run| run.ended.is_some() || run.isolated) {
            // An edit may resume the run, which a crash in the meantime does not concern.
            self.leased_processes = LeasedProcesses::default();
            return;
        }
        if let Some(standing) = standing {
            self.leased_processes.sync(self.recorder.at(now), standing.state());
        }
        let view =
            standing.map(|run| StandingRun { state: run.state(), instances: &run.instances });
        let versions = standing.map(|run| task_cache::leased_versions(self.state(), run.state()));
        self.leased_versions = versions.unwrap_or_default();
        let have_leases_changed = self.leases.sync(self.recorder.at(now), view);
        let have_prompts_changed =
            self.forwarded.sync(self.recorder.state(), standing.map(Self::state));
        if have_leases_changed || have_prompts_changed {
            self.rebuild();
        }
    }

    /// Ends the leases that this standing run has granted to a task run that is over.
    pub fn end_leases(&mut self, now: Now, task_run: &RunId) {
        if self.state().granted_leases.contains_key(task_run) {
            let event = EventData::ServicesReturned { by: task_run.clone() };
            self.update(now, |recorder| recorder.record(None, event));
        }
    }

    /// If `command` answers a prompt that this task run shows for its standing run, returns the
    /// command that gives the standing run the same answer. Carry out both.
    pub fn forward_answer(&mut self, command: &OnceCommand) -> Option<OnceCommand> {
        self.forwarded.forward_answer(self.recorder.state(), command)
    }

    pub fn running_scheduled_tasks(&self) -> BTreeSet<NodeName> {
        self.copies.running_here(self.state())
    }

    /// `copies` are the scheduled tasks now running in other runs. Only one copy may run at a time.
    pub fn set_running_copies(&mut self, copies: BTreeMap<NodeName, RunningCopy>) {
        if self.copies.set_elsewhere(copies) {
            self.rebuild();
        }
    }
}
