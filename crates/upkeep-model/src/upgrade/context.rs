//! What one move of an upgrade may read, and which of the release's instances move together.
//!
//! Instances move in batches, one replica of each service at a time, so that the others keep
//! serving.

use upkeep_core::upgrade::{UpgradeRecord, UpgradeTask, Version};
use upkeep_core::{Instance, InstanceId, NodeName, ReleaseState, RunId, RunState, UpgradeState};

use super::health::{HealthView, InstanceHealth};
use crate::Now;

pub(super) struct UpgradeContext<'a> {
    pub state: &'a RunState,
    pub health: HealthView<'a>,
    pub run_id: &'a RunId,
    pub now: Now,
    /// The name of the release.
    pub name: &'a NodeName,
    pub release: &'a ReleaseState,
    pub upgrade: &'a UpgradeState,
    pub record: &'a UpgradeRecord,
}

impl UpgradeContext<'_> {
    /// Whether the target is the version that was current already.
    pub fn is_reinstall(&self) -> bool {
        self.upgrade.previous.as_ref() == Some(&self.upgrade.plan.target)
    }

    /// Whether the target has failed, and the upgrade is returning to the previous version.
    pub fn is_rolling_back(&self) -> bool {
        self.upgrade.cause.is_some()
    }

    /// The version that must now prove to be healthy.
    pub fn destination(&self) -> Option<&Version> {
        let UpgradeState { previous, plan, .. } = self.upgrade;
        if self.is_rolling_back() { previous.as_ref() } else { Some(&plan.target) }
    }

    pub fn has_task(&self, task: UpgradeTask) -> bool {
        self.upgrade.plan.tasks.contains_key(&task)
    }

    pub fn is_wanted(&self, id: &InstanceId) -> bool {
        self.state.instance(id).is_some_and(|instance| instance.wanted)
    }

    /// The service instances that must be healthy. A rollback leaves out those that cannot start
    /// because the user has stopped one of their needs.
    pub fn services(&self) -> impl Iterator<Item = &InstanceId> {
        (self.state.services_of(self.name))
            .filter(|(_, service)| service.wanted)
            .map(|(id, _)| id)
            .filter(|id| !(self.is_rolling_back() && self.health.has_stopped_need(id)))
    }

    /// Whether an instance is handling requests, as far as is known.
    pub fn is_serving(&self, id: &InstanceId) -> bool {
        let is_starting = |service: &Instance| !service.is_available() && service.dormant.is_none();
        matches!(self.health.of_service(id), InstanceHealth::Healthy | InstanceHealth::Pending)
            && !self.state.instance(id).is_some_and(is_starting)
    }

    /// A version can be verified only by running it, so if no service is wanted, the first batch is
    /// the services that the plan names.
    pub fn first_batch(&self) -> Vec<InstanceId> {
        let all = || self.state.services_of(self.name);
        if all().any(|(_, service)| service.wanted) {
            return self.batch(|_| true);
        }
        let planned = all().filter(|(id, _)| self.upgrade.plan.services.contains(id.node()));
        planned.map(|(id, _)| id.clone()).collect()
    }

    /// An instance that was never moved, and is serving, is left alone throughout a rollback.
    pub fn first_rollback_batch(&self) -> Vec<InstanceId> {
        self.batch(|id| self.upgrade.moved.contains(id) || self.is_wrong_version(id))
    }

    /// Empty once every instance has moved.
    pub fn next_batch(&self) -> Vec<InstanceId> {
        let must_move = |id: &InstanceId| !self.is_rolling_back() || self.is_wrong_version(id);
        self.batch(|id| !self.upgrade.moved.contains(id) && must_move(id))
    }

    /// Of the instances that must move: the lowest replica number, and all that are not serving.
    fn batch(&self, must_move: impl Fn(&InstanceId) -> bool) -> Vec<InstanceId> {
        let replica = |id: &InstanceId| id.replica().unwrap_or(1);
        let mut batch = Vec::from_iter(self.services().filter(|id| must_move(id)).cloned());
        let lowest = batch.iter().map(replica).min();
        batch.retain(|id| Some(replica(id)) == lowest || !self.is_serving(id));
        batch
    }

    /// Whether an instance must restart in order to run the previous version.
    fn is_wrong_version(&self, id: &InstanceId) -> bool {
        let location = self.state.current(id).and_then(|current| current.location.as_ref());
        self.upgrade.touched.contains(id)
            || location.is_some_and(|location| location.version != self.upgrade.previous)
            || !self.is_serving(id)
    }
}
