//! Checks that commands start and stop only the instances that their plans list.

use std::collections::BTreeSet;

use upkeep_core::{
    ChangeAction, ChangeSet, EventData, InstanceId, NextAction, NodeName, RunState, StopReason,
};
use upkeep_model::plan::Request;

use crate::world::World;

/// The starts and stops that plans have listed, and that have not happened yet.
#[derive(Default)]
pub struct Announced {
    starts: BTreeSet<InstanceId>,
    stops: BTreeSet<InstanceId>,
}

impl World {
    pub fn accept_plan(
        &mut self,
        request: Request<'_>,
        planned: &ChangeSet,
        before: &RunState,
        after: &RunState,
    ) {
        for change in &planned.changes {
            let id = &change.node;
            self.log(format_args!("PLAN {} {id}: {:?}", change.action, change.reasons));
            self.cover(&format!("plan:{}", change.action));
            assert!(!change.reasons.is_empty(), "{id}: the plan gives no reason");
            if change.action != ChangeAction::Stop {
                self.announced.starts.insert(id.clone());
            }
            if matches!(change.action, ChangeAction::Stop | ChangeAction::Restart) {
                self.announced.stops.insert(id.clone());
            }
            let was_finished_task = before.instance(id).is_some_and(|old| old.is_finished())
                && before.definition(id).is_some_and(|node| node.kind.settles());
            if change.action == ChangeAction::Run && was_finished_task {
                check_repeat(request, id, after);
                self.cover("task-repeated");
            }
        }
        planned.updated.iter().for_each(|_| self.cover("updated-in-place"));
        planned.kept_variables.iter().for_each(|_| self.cover("kept-variable"));
    }

    /// A boot, or the end of a halt, starts the wanted instances without a plan.
    pub fn permit_wanted(&mut self) {
        let wanted = self.journal.state.instances().filter(|(_, instance)| instance.wanted);
        self.announced.starts.extend(wanted.map(|(id, _)| id.clone()));
    }

    /// Checks an event against the plans, before the event is written.
    pub fn audit_plan(&mut self, about: Option<&InstanceId>, data: &EventData) {
        let state = &self.journal.state;
        match (about, data) {
            (Some(id), EventData::NodeSpawning { .. }) => {
                let is_by_policy =
                    state.instance(id).is_some_and(|instance| instance.next == NextAction::Retry);
                let is_announced = self.announced.starts.remove(id);
                assert!(is_announced || is_by_policy, "{id}: spawns, and no plan names it");
                self.announced.stops.remove(id);
            }
            (Some(id), EventData::NodeStopping { reason: StopReason::Requested, .. }) => {
                let is_announced = self.announced.stops.contains(id) || state.halted;
                let is_repeated =
                    state.current(id).is_some_and(|current| current.stopping.is_some());
                assert!(is_announced || is_repeated, "{id}: is stopped, and no plan names it");
            }
            (None, EventData::StopRequested { nodes, critical, .. }) => {
                self.announced.starts.retain(|id| !nodes.contains(id));
                self.announced.stops.extend(nodes.iter().filter(|_| critical.is_some()).cloned());
            }
            (None, EventData::MachineRestarted { resume: true } | EventData::HaltLifted {}) => {
                self.permit_wanted()
            }
            (None, EventData::PlanApplied { nodes, in_place, .. }) => {
                let nodes = nodes.iter().filter(|node| in_place.contains(&node.name));
                nodes.for_each(|definition| self.reconfigure(definition));
            }
            _ => {}
        }
    }
}

/// A finished task runs again only if it is named, or is needed by something that starts.
fn check_repeat(request: Request<'_>, task: &InstanceId, after: &RunState) {
    let is_named = matches!(request, Request::Start(start) if start.names.iter().any(|name| name.selects(task)));
    let starts = |name: &NodeName| {
        after.nodes[name].declared_instances().any(|(_, instance)| instance.is_start_pending())
    };
    let is_needed = after.dependents(task.node()).any(starts);
    assert!(is_named || is_needed, "{task}: runs again unasked");
}
