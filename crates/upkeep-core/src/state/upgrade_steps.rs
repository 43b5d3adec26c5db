//! Applies the events of an upgrade to a run's state: its request, each step, and its end.

use std::collections::BTreeSet;

use super::{Instance, NodeState, RunState, UnresolvedFailure, UpgradeState};
use crate::upgrade::{Method, Status, StepStart, UpgradePlan, UpgradeRecord, UpgradeStep};
use crate::{InstanceId, NodeName, SurfaceId};

impl RunState {
    pub(super) fn begin_upgrade(&mut self, plan: UpgradePlan, record: UpgradeRecord) {
        let has_run =
            self.services_of(&plan.release).any(|(_, instance)| instance.current.is_some());
        let former = |name: &NodeName| Some((name.clone(), self.nodes.get(name)?.environment?));
        let former_environments = plan.environments.keys().filter_map(former).collect();
        let Some(release) = self.releases.get_mut(&plan.release) else { return };
        // A reused source, such as `latest.tar.gz`, no longer holds the version that it did.
        let source = plan.origin.as_ref().map(|origin| &origin.source);
        for (_, origin) in release.proved.iter_mut().filter(|(version, _)| *version != plan.target)
        {
            origin.take_if(|origin| Some(&origin.source) == source);
        }
        let previous = release.current.clone();
        release.record = Some(record);
        release.upgrade = Some(UpgradeState {
            plan,
            has_previous: previous.is_some() || release.is_packaged && has_run,
            previous,
            step: UpgradeStep::Requested,
            since: self.seq,
            nodes: Vec::new(),
            moved: BTreeSet::new(),
            touched: BTreeSet::new(),
            former_environments,
            cause: None,
            final_record: None,
        });
    }

    pub(super) fn begin_step(&mut self, start: StepStart) {
        let StepStart { release: name, step, nodes, current, record, cause, final_record } = start;
        let Some(release) = self.releases.get_mut(&name) else { return };
        let Some(upgrade) = &mut release.upgrade else { return };
        let target = &upgrade.plan.target;
        match (upgrade.step, step) {
            // The source was never read, so it is not this version's origin.
            (UpgradeStep::Requested, UpgradeStep::Concluding) => upgrade.plan.origin = None,
            (UpgradeStep::Fetching, UpgradeStep::Concluding) => {}
            // Fetching replaced the files that had proved healthy.
            (UpgradeStep::Fetching, _) if record.method == Method::Source => {
                release
                    .proved
                    .retain(|(version, _)| version != target || current.as_ref() == Some(version));
            }
            _ => {}
        }
        (release.current, release.record) = (current, Some(record));
        (upgrade.step, upgrade.since, upgrade.final_record) = (step, self.seq, final_record);
        upgrade.cause = upgrade.cause.take().or(cause);
        if step == UpgradeStep::Draining {
            upgrade.touched.append(&mut upgrade.moved);
        }
        if matches!(step, UpgradeStep::Draining | UpgradeStep::Starting) {
            upgrade.moved.extend(nodes.iter().cloned());
        }
        upgrade.nodes.clone_from(&nodes);

        let (tasks, environment) = (upgrade.plan.tasks.clone(), upgrade.plan.environment);
        let mut to_start = nodes;
        for (task, definition) in tasks {
            let id = InstanceId::from(definition.name.clone());
            if step.task() == Some(task) {
                self.define(definition);
                to_start.push(id);
            } else {
                self.update_instance(&id, Instance::mark_unwanted);
            }
        }
        for id in &to_start {
            self.request_instance(id, Some(environment), Instance::mark_wanted);
            self.update_instance(id, Instance::queue_replacement);
        }
        self.switch_environments(&name);
    }

    /// Applies the upgrade's environments: to tasks at `before_swap`, and to services at the swap.
    /// Until then, a service that crashes restarts with its old environment.
    fn switch_environments(&mut self, release: &NodeName) {
        let Some(upgrade) = self.releases.get(release).and_then(|release| release.upgrade.as_ref())
        else {
            return;
        };
        let has_failed =
            upgrade.final_record.as_ref().is_some_and(|record| record.status == Status::Failed);
        let is_due = |node: &NodeState| match upgrade.step {
            _ if has_failed || upgrade.cause.is_some() => true,
            UpgradeStep::Requested
            | UpgradeStep::Fetching
            | UpgradeStep::Installing
            | UpgradeStep::Concluding => false,
            UpgradeStep::BeforeSwap => node.definition.kind.settles() || !node.is_in_use(),
            _ => true,
        };
        let environments = match has_failed || upgrade.cause.is_some() {
            true => &upgrade.former_environments,
            false => &upgrade.plan.environments,
        };
        // A node whose environment `down` has dropped stays without one.
        let is_started = |node: &&NodeState| node.environment.is_some();
        let due = environments
            .iter()
            .filter(|(name, _)| self.nodes.get(*name).filter(is_started).is_some_and(is_due));
        for (name, file) in due.map(|(name, file)| (name.clone(), *file)).collect::<Vec<_>>() {
            self.nodes.entry(name).and_modify(|node| node.environment = Some(file));
        }
    }

    pub(super) fn end_upgrade(
        &mut self,
        name: &NodeName,
        record: UpgradeRecord,
        surface: Option<SurfaceId>,
    ) {
        let Some(release) = self.releases.get_mut(name) else { return };
        release.record = Some(record.clone());
        let Some(UpgradeState { plan, .. }) = release.upgrade.take() else { return };
        if record.status == Status::Success {
            release.mark_proved(plan.target, plan.origin);
            let surplus = release.proved.len().saturating_sub(plan.keep.max(2) as usize);
            release.proved.drain(..surplus);
        }
        release.unresolved_failure = match record.status {
            Status::Success | Status::RolledBack => None,
            status if status.needs_a_person() => {
                Some(UnresolvedFailure { record, surface, settle: plan.settle })
            }
            _ => release.unresolved_failure.take(),
        };
        self.remove(&Vec::from_iter(plan.tasks.into_values().map(|task| task.name)));
    }
}
