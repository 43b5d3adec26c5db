//! Notices the crashes of the services that a task run (one `upkeep run`) leases from the project's
//! standing run, so that the task run's summary can name them. An incarnation is one process.

use std::collections::BTreeMap;

use upkeep_core::{DependencyGraph, EventData, InstanceId, Outcome, RunState};

use crate::recorder::StateRecorder;

/// The incarnation that each leased service, and each service behind one, had at the last sync.
#[derive(Debug, Default)]
pub(crate) struct LeasedProcesses(BTreeMap<InstanceId, u64>);

impl LeasedProcesses {
    /// Records each crash in `standing` since the last call.
    pub fn sync(&mut self, recorder: &mut StateRecorder, standing: &RunState) {
        for (service, incarnation) in std::mem::take(&mut self.0) {
            if let Some(last) = standing.last_exit(&service)
                && (last.outcome, last.details.incarnation) == (Outcome::Crashed, incarnation)
            {
                let exit = last.details.exit;
                recorder.record(None, EventData::LeasedServiceCrashed { service, exit });
            }
        }
        let leases = recorder.state().task_run.iter().flat_map(|run| run.leases.keys());
        let leased = Vec::from_iter(leases.cloned());
        let running = DependencyGraph::walk_needs(standing, &leased, |_| true)
            .filter(|node| !node.is_task_or_gate())
            .flat_map(|node| &node.instances)
            .filter_map(|(id, instance)| Some((id.clone(), instance.current.as_ref()?.number)));
        self.0.extend(running);
    }
}
