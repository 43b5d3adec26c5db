//! What the nodes of a step need. A task of the release leaves its work in one version's folder, so
//! having been done in another version does not count.

use std::collections::BTreeSet;

use upkeep_core::{
    DependencyGraph, EventData, Instance, InstanceId, Kind, NodeName, RunState,
    upgrade::{Method, Status, UpgradePlan, UpgradeStep},
};

use crate::{Now, Run};

impl Run {
    /// Sees to the needs of the step that an upgrade has just begun.
    pub(super) fn meet_needs(&mut self, now: Now, release: &NodeName) {
        let state = self.state();
        let Some((upgrade, record)) = (state.releases.get(release))
            .and_then(|release| release.upgrade.as_ref().zip(release.record.as_ref()))
            .filter(|(upgrade, _)| {
                matches!(upgrade.step, UpgradeStep::BeforeSwap | UpgradeStep::Draining)
            })
        else {
            return;
        };
        let (mission, environment) = (&upgrade.plan, upgrade.plan.environment);
        let nodes = match record.status {
            // A task that has failed would hold up a version that has nothing wrong with it.
            Status::RollingBack => tasks_needed(state, mission, &upgrade.nodes, |_, task| {
                task.wanted && !task.is_in_progress() && !task.is_done()
            }),
            _ => tasks_to_repeat(state, mission, record.method, &upgrade.nodes),
        };
        // On the way back, what a command has stopped meanwhile stays so.
        if record.status != Status::RollingBack {
            self.want_needs(now, &upgrade.nodes.clone(), Some(environment));
        }
        if !nodes.is_empty() {
            let (replace, environment) = (Vec::new(), Some(environment));
            self.ledger.record(
                now,
                None,
                EventData::StartRequested { nodes, replace, environment },
            );
        }
    }

    /// Turns on the schedules that an upgrade set out to, and starts the services that they need.
    pub(super) fn arm_schedules(&mut self, now: Now, mission: &UpgradePlan) {
        for name in &mission.schedules {
            let (state, id) = (self.state(), InstanceId::from(name.clone()));
            // A `down` during the upgrade leaves no node with an environment.
            let is_up = state.nodes.values().any(|node| node.environment.is_some());
            let is_off = state.task_instance(name).is_some_and(|it| it.schedule.is_none());
            let task = state.nodes.get(name).map(|node| &node.definition);
            let Some(task) = task.filter(|it| is_up && is_off && it.schedule.is_some()) else {
                continue;
            };
            let services = DependencyGraph::walk_needs(state, &task.needs, |_| true)
                .filter(|node| node.definition.kind == Kind::Service)
                .flat_map(|node| node.declared_instances().filter(|(_, it)| !it.wanted));
            let nodes = Vec::from_iter(services.map(|(id, _)| id.clone()));
            if !nodes.is_empty() {
                let (replace, environment) = (Vec::new(), Some(mission.environment));
                self.want_needs(now, &nodes, environment);
                self.ledger.record(
                    now,
                    None,
                    EventData::StartRequested { nodes, replace, environment },
                );
            }
            let environment = *mission.environments.get(name).unwrap_or(&mission.environment);
            self.ledger.record(
                now,
                None,
                EventData::SchedulesArmed { nodes: vec![id], environment },
            );
        }
    }
}

/// The tasks that `nodes` need, and that are done only in another version than the new one.
pub(crate) fn tasks_to_repeat(
    state: &RunState,
    mission: &UpgradePlan,
    method: Method,
    nodes: &[InstanceId],
) -> Vec<InstanceId> {
    let earlier =
        mission.before_swap.iter().take_while(|it| nodes.iter().all(|id| id.node() != *it));
    let earlier = Vec::from_iter(earlier.cloned());
    let have_run: BTreeSet<&NodeName> = DependencyGraph::walk_needs(state, &earlier, |_| true)
        .map(|node| &node.definition.name)
        .collect();
    tasks_needed(state, mission, nodes, |id, task| {
        method != Method::Rollback && task.is_done() && !have_run.contains(id.node())
    })
}

/// Those of the release's tasks that `nodes` need, however indirectly, and for which `is_due` holds.
fn tasks_needed(
    state: &RunState,
    mission: &UpgradePlan,
    nodes: &[InstanceId],
    is_due: impl Fn(&InstanceId, &Instance) -> bool,
) -> Vec<InstanceId> {
    let names = Vec::from_iter(nodes.iter().map(|id| id.node().clone()));
    DependencyGraph::walk_needs(state, &names, |_| true)
        .filter(|node| node.definition.kind == Kind::Task)
        .filter(|node| node.definition.release.as_ref() == Some(&mission.release))
        .flat_map(|node| node.declared_instances().filter(|(id, task)| is_due(id, task)))
        .map(|(id, _)| id.clone())
        .collect()
}
