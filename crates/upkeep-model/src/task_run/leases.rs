//! A task run (one `upkeep run`) leases services from the project's standing run, to keep them up.
//! The two runs have separate journals, and the daemon may die between writing them. So they send
//! no messages. The task run compares the two states whenever it advances, and records differences.
//!
//! An isolated run has its own copies of the services, and so compares its leases with its own state.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Definition, DependencyGraph, EventData, Instance, InstanceId, Kind, Lease, NodeName, NodeState,
    RunState,
};

use crate::instances::Instances;
use crate::recorder::StateRecorder;
use crate::{Result, task_cache};

#[derive(Debug, Default)]
pub(crate) struct Leases {
    /// For each leased service, its direct and indirect dependents in this run.
    dependents: BTreeMap<NodeName, BTreeSet<NodeName>>,
    /// Whether a node is waiting for a lease that has not been requested.
    is_request_due: bool,
    /// Until the first sync, the leases in the journal may be out of date.
    pub has_synced: bool,
}

/// What a task run may read of its standing run.
#[derive(Clone, Copy)]
pub(crate) struct StandingRun<'a> {
    pub state: &'a RunState,
    pub instances: &'a Instances,
}

impl Leases {
    pub fn reindex(&mut self, state: &RunState, graph: &DependencyGraph) {
        let dependents = |service: &NodeName| {
            let all = graph.walk_dependents(state, service, |_| true);
            (service.clone(), all.map(|node| node.definition.name.clone()).collect())
        };
        let services = state.task_run.iter().flat_map(|run| run.leases.keys());
        (self.dependents, self.is_request_due) = (services.map(dependents).collect(), false);
    }

    /// Whether a node that has yet to start depends on this leased service.
    pub fn is_awaited(&self, state: &RunState, service: &NodeName) -> bool {
        let mut dependents = self.dependents.get(service).into_iter().flatten();
        dependents.any(|name| state.task_instance(name).is_some_and(Instance::is_start_pending))
    }

    pub fn is_any_awaited(&self, state: &RunState) -> bool {
        self.dependents.keys().any(|service| self.is_awaited(state, service))
    }

    /// The combined state of the leases that a node depends on. Notes any that must be requested.
    pub fn check(&mut self, state: &RunState, node: &Definition) -> Lease {
        let (mut is_waiting, mut failure) = (false, None);
        let relevant = self.dependents.iter().filter(|(_, nodes)| nodes.contains(&node.name));
        for (service, _) in relevant {
            let is_direct = || node.needs.contains(service);
            match state.lease(service) {
                // A gate only awaits a person's approval, so it does not wait for indirect needs.
                _ if node.kind == Kind::Gate && !is_direct() => {}
                _ if !self.has_synced => is_waiting = true,
                Some(Lease::NotRequested) => (is_waiting, self.is_request_due) = (true, true),
                Some(Lease::Pending) => is_waiting = true,
                Some(Lease::Failed(why)) if is_direct() => {
                    failure = Some(format!("it needs {service}, and {why}"));
                }
                // An indirect failure fails the node in between, which the caller has checked.
                Some(Lease::Failed(_) | Lease::Ready) | None => {}
            }
        }
        match failure {
            Some(message) => Lease::Failed(message),
            None if is_waiting => Lease::Pending,
            None => Lease::Ready,
        }
    }

    /// The services that the daemon must now ask the standing run to start.
    pub fn to_request(&self, state: &RunState) -> Vec<InstanceId> {
        let is_due = self.is_request_due && !state.is_isolated();
        let run = state.task_run.iter().filter(|run| is_due && run.ended.is_none());
        let due =
            run.flat_map(|run| &run.leases).filter(|(_, lease)| **lease == Lease::NotRequested);
        due.map(|(name, _)| name.clone().into()).collect()
    }

    /// Records the standing run's answer to [`Self::to_request`].
    pub fn record_result(&mut self, recorder: &mut StateRecorder, result: Result<()>) {
        let lease = match result {
            Ok(()) => Lease::Pending,
            Err(error) => Lease::Failed(error.to_string().lines().take(1).collect()),
        };
        let requested = self.to_request(recorder.state());
        self.is_request_due = false;
        let leases = requested.iter().map(|id| (id.node().clone(), lease.clone())).collect();
        record_changes(recorder, leases, BTreeMap::new(), BTreeMap::new());
    }

    /// Records how the leases and ports have changed. Returns whether any node may be affected.
    pub fn sync(
        &mut self,
        recorder: &mut StateRecorder,
        standing: Option<StandingRun<'_>>,
    ) -> bool {
        let Some(run) = &recorder.state().task_run else { return false };
        // Only the standing run's journal counts: a lease that it lacks must be requested again.
        let granted =
            standing.and_then(|standing| standing.state.granted_leases.get(recorder.run_id()));
        let is_granted = |name| granted.is_some_and(|ids| ids.iter().any(|id| id.node() == name));
        let changed = run.leases.iter().filter_map(|(name, old)| {
            let new = match (old, standing.filter(|_| is_granted(name))) {
                (Lease::NotRequested, _) | (Lease::Failed(_), None) => return None,
                (_, Some(standing)) => standing.lease_status(name, recorder),
                (_, None) => Lease::NotRequested,
            };
            (new != *old).then(|| (name.clone(), new))
        });
        let ports = (standing.into_iter().flat_map(|standing| standing.state.ports()))
            .filter(|(name, port)| run.ports.get(name) != Some(port))
            .map(|(name, port)| (name.clone(), port));
        let mut urls = standing.map(|standing| standing.state.urls()).unwrap_or_default();
        urls.retain(|name, url| run.urls.get(name) != Some(url));
        let (leases, ports) = (changed.collect(), ports.collect());
        let is_first_sync = !std::mem::replace(&mut self.has_synced, true);
        record_changes(recorder, leases, ports, urls) || is_first_sync
    }

    /// As [`Self::sync`], for an isolated run. `instances` are the run's own.
    pub fn sync_copies(&mut self, recorder: &mut StateRecorder, instances: &Instances) -> bool {
        let state = recorder.state();
        if !state.is_isolated() || state.is_isolation_over() {
            return false;
        }
        let own = StandingRun { state, instances };
        let leases = state.task_run.iter().flat_map(|run| &run.leases);
        let changed = leases.filter_map(|(name, old)| {
            let new = own.lease_status(name, recorder);
            (new != *old).then(|| (name.clone(), new))
        });
        let changed = changed.collect();
        let is_first_sync = !std::mem::replace(&mut self.has_synced, true);
        record_changes(recorder, changed, BTreeMap::new(), BTreeMap::new()) || is_first_sync
    }
}

fn record_changes(
    recorder: &mut StateRecorder,
    leases: BTreeMap<NodeName, Lease>,
    ports: BTreeMap<NodeName, u16>,
    urls: BTreeMap<NodeName, String>,
) -> bool {
    let has_changes = !leases.is_empty() || !ports.is_empty() || !urls.is_empty();
    if has_changes {
        recorder.record(None, EventData::LeasesChanged { leases, ports, urls });
    }
    has_changes
}

impl StandingRun<'_> {
    /// `borrower` is the task run that has the lease.
    fn lease_status(&self, name: &NodeName, borrower: &StateRecorder) -> Lease {
        let Some(node) = self.state.declared_node(name) else {
            return Lease::Failed(format!("{name} was removed from the config"));
        };
        let mut instances = node.declared_instances();
        if node.satisfies_dependents() {
            // The journal may be stale, so this daemon must itself have seen each service ready.
            let is_confirmed = instances.all(|(id, instance)| {
                instance.is_done() || instance.has_completed() || self.instances.is_serving(id)
            });
            return if is_confirmed {
                self.status_of_tasks(node, borrower)
            } else {
                Lease::Pending
            };
        }
        let failed_replica =
            instances.find(|(_, instance)| instance.blocks_dependents()).map(|(id, _)| id);
        let blocker = failed_replica.or_else(|| self.state.blockers().get(name).copied());
        blocker
            .and_then(|id| self.describe_failure(id, borrower))
            .map_or(Lease::Pending, Lease::Failed)
    }

    /// The state of the lease of a node that is ready, going by the tasks that run again behind it.
    fn status_of_tasks(&self, leased: &NodeState, borrower: &StateRecorder) -> Lease {
        let unmet = task_cache::unmet_tasks_behind(self.state, leased, borrower.run_id());
        if unmet.is_empty() {
            return Lease::Ready;
        }
        let blockers = self.state.blockers();
        let mut tasks = unmet.iter().flat_map(|task| task.declared_instances());
        let blocker = tasks.find_map(|(id, task)| match task.blocks_dependents() {
            true => Some(id),
            false => blockers.get(id.node()).copied(),
        });
        blocker
            .and_then(|id| self.describe_failure(id, borrower))
            .map_or(Lease::Pending, Lease::Failed)
    }

    fn describe_failure(&self, id: &InstanceId, borrower: &StateRecorder) -> Option<String> {
        let now = borrower.now().wall;
        let (state, instance) = (self.state.node_status(id, now)?.state, self.state.instance(id)?);
        let has_exited = instance.wanted && instance.current.is_none();
        let Some(last) = instance.last.as_ref().filter(|_| has_exited) else {
            return Some(format!("{id} is {state}"));
        };
        let cause = last.message.clone().unwrap_or_else(|| format!("it {}", last.details.exit));
        // A task run does not show the output of services, so its user must be told where that is.
        let run = self.state.is_isolated().then(|| format!("--run {} ", borrower.run_id()));
        Some(format!("{id} is {state}: {cause} (`upkeep logs {}{id}`)", run.unwrap_or_default()))
    }
}
