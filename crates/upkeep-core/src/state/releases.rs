//! What is known of a release, and what the events of an upgrade change.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Instance, NodeState, RunState};
use crate::{
    Definition, FileId, InstanceId, Kind, NodeName, SurfaceId,
    duration::millis,
    upgrade::{
        Method, ReleaseInfo, ReleaseLocation, Status, StepStart, UpgradePlan, UpgradeRecord,
        UpgradeStep, UpgradeTask, Version, VersionOrigin,
    },
};

/// All that is known of a release.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleaseState {
    /// Its folder.
    pub dir: PathBuf,
    /// Whether a package manager has its files.
    pub is_packaged: bool,
    /// The version that its nodes are started in.
    pub current: Option<Version>,
    /// The versions that have been good and are kept, oldest first, with where each came from.
    pub proved: Vec<(Version, Option<VersionOrigin>)>,
    /// How its latest upgrade stands.
    pub record: Option<UpgradeRecord>,
    /// That upgrade, while it is in flight.
    pub upgrade: Option<UpgradeState>,
    /// One that ended in need of a person, until the services are healthy again.
    #[serde(rename = "trouble")]
    pub unresolved_failure: Option<UnresolvedFailure>,
}

/// An upgrade in flight.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UpgradeState {
    /// What it set out to do.
    #[serde(rename = "mission")]
    pub plan: UpgradePlan,
    /// The version to go back to.
    pub previous: Option<Version>,
    /// Whether there is anything to go back to. A packaged one may run in a version not known.
    #[serde(rename = "has_forerunner")]
    pub has_previous: bool,
    /// What it is doing.
    pub step: UpgradeStep,
    /// The number of the event that began that.
    pub since: u64,
    /// The instances that the step is about.
    pub nodes: Vec<InstanceId>,
    /// Those that have been moved to the version that it is heading for.
    pub moved: BTreeSet<InstanceId>,
    /// Those that were moved before it last turned.
    pub touched: BTreeSet<InstanceId>,
    /// What the nodes of the mission's `environments` inherited before, and do again if it fails.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub former_environments: BTreeMap<NodeName, FileId>,
    /// Why it is going back, once it is.
    pub cause: Option<String>,
    /// How it ends, once that is decided.
    #[serde(rename = "verdict")]
    pub final_record: Option<UpgradeRecord>,
}

/// What an upgrade has left for a person to mend.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnresolvedFailure {
    /// How it ended.
    pub record: UpgradeRecord,
    /// The surface that says so.
    pub surface: Option<SurfaceId>,
    /// How long the services must be healthy for it to be over.
    #[serde(with = "millis", rename = "settle_ms")]
    pub settle: Duration,
}

impl ReleaseState {
    /// The last version that was good, other than the current one.
    pub fn fallback(&self) -> Option<&Version> {
        let mut proved = self.proved.iter().rev().map(|(version, _)| version);
        proved.find(|version| Some(*version) != self.current.as_ref())
    }

    /// Whether a version has been good, and is kept.
    pub fn has_proved(&self, version: &Version) -> bool {
        self.proved.iter().any(|(proved, _)| proved == version)
    }

    /// Where a version that was good came from.
    pub fn origin(&self, version: &Version) -> Option<&VersionOrigin> {
        self.proved.iter().find(|(proved, _)| proved == version)?.1.as_ref()
    }

    fn location_of(&self, version: Option<&Version>) -> Option<ReleaseLocation> {
        let root =
            version.filter(|_| !self.is_packaged).map(|it| ReleaseInfo::version_dir(&self.dir, it));
        version.map(|version| ReleaseLocation { version: Some(version.clone()), root })
    }

    fn mark_proved(&mut self, version: Version, origin: Option<VersionOrigin>) {
        let origin = origin.or_else(|| self.origin(&version).cloned());
        self.proved.retain(|(proved, _)| *proved != version);
        self.proved.push((version, origin));
    }
}

impl UpgradeState {
    /// Whether the services are the upgrade's to stop and start.
    pub fn is_swapping(&self) -> bool {
        let has_moved_any = !self.moved.is_empty() || !self.touched.is_empty();
        has_moved_any && self.step != UpgradeStep::Concluding
    }

    /// The instance of the task that the step runs.
    pub fn step_task(&self) -> Option<InstanceId> {
        match self.step.task() {
            Some(chore) => Some(self.plan.tasks.get(&chore)?.name.clone().into()),
            None => self.nodes.first().filter(|_| self.step == UpgradeStep::BeforeSwap).cloned(),
        }
    }

    fn task_named(&self, name: &NodeName) -> Option<UpgradeTask> {
        self.plan.tasks.iter().find(|(_, it)| it.name == *name).map(|(chore, _)| *chore)
    }

    pub(super) fn environment_files(&self) -> impl Iterator<Item = FileId> {
        let of_nodes = self.plan.environments.values().chain(self.former_environments.values());
        of_nodes.copied().chain([self.plan.environment])
    }
}

impl RunState {
    /// The instances of a release's services.
    pub fn services_of<'a>(
        &'a self,
        release: &'a NodeName,
    ) -> impl Iterator<Item = (&'a InstanceId, &'a Instance)> {
        let is_ours =
            move |it: &Definition| it.kind == Kind::Service && it.release.as_ref() == Some(release);
        self.nodes
            .values()
            .filter(move |it| is_ours(&it.definition))
            .flat_map(|it| it.declared_instances())
    }

    /// The upgrade in flight of the release that a node runs in.
    pub fn upgrade_of(&self, node: &NodeName) -> Option<&UpgradeState> {
        let release = self.nodes.get(node)?.definition.release.as_ref()?;
        self.releases.get(release)?.upgrade.as_ref()
    }

    /// Whether an instance is a service's, and an upgrade stands in for its restart policy.
    pub fn is_managed_by_upgrade(&self, id: &InstanceId) -> bool {
        self.upgrade_of(id.node()).is_some_and(UpgradeState::is_swapping)
            && self.definition(id).is_some_and(|definition| definition.kind == Kind::Service)
    }

    /// Whether an instance is one that an upgrade runs for itself.
    pub fn is_upgrade_task(&self, id: &InstanceId) -> bool {
        self.upgrades().any(|upgrade| upgrade.task_named(id.node()).is_some())
    }

    /// Whether a surface is the one of an upgrade's trouble.
    pub fn is_upgrade_failure_surface(&self, surface: SurfaceId) -> bool {
        let mut troubles =
            self.releases.values().filter_map(|release| release.unresolved_failure.as_ref());
        troubles.any(|trouble| trouble.surface == Some(surface))
    }

    /// Those in flight.
    pub fn upgrades(&self) -> impl Iterator<Item = &UpgradeState> {
        self.releases.values().filter_map(|release| release.upgrade.as_ref())
    }

    /// Where a process of a node would run if it were started now.
    pub(super) fn release_location(&self, node: &NodeName) -> Option<ReleaseLocation> {
        for release in self.releases.values() {
            let Some(upgrade) = &release.upgrade else { continue };
            let outside = |version: Option<&Version>| ReleaseLocation {
                version: version.cloned(),
                root: None,
            };
            match upgrade.task_named(node) {
                Some(UpgradeTask::Fetch | UpgradeTask::Install) => {
                    return Some(outside(Some(&upgrade.plan.target)));
                }
                Some(UpgradeTask::Undo) => return Some(outside(upgrade.previous.as_ref())),
                Some(UpgradeTask::Version) => return release.location_of(release.current.as_ref()),
                None => {}
            }
        }
        let definition = &self.nodes.get(node)?.definition;
        let release = self.releases.get(definition.release.as_ref()?)?;
        let is_early = |it: &&UpgradeState| {
            it.step == UpgradeStep::BeforeSwap && definition.kind == Kind::Task
        };
        let target = release.upgrade.as_ref().filter(is_early).map(|it| &it.plan.target);
        release.location_of(target.or(release.current.as_ref()))
    }

    /// A version that is found to be current counts as good, since someone has chosen it.
    pub(super) fn register_releases(&mut self, shelves: Vec<ReleaseInfo>) {
        self.releases.retain(|name, _| shelves.iter().any(|shelf| shelf.name == *name));
        for ReleaseInfo { name, dir, is_packaged, current } in shelves {
            let release = self.releases.entry(name).or_default();
            if (&release.dir, release.is_packaged) != (&dir, is_packaged) {
                *release = ReleaseState { dir, is_packaged, ..ReleaseState::default() };
            }
            if let Some(found) = current.clone().filter(|_| release.current != current) {
                release.mark_proved(found, None);
            }
            release.current = current;
        }
    }

    pub(super) fn begin_upgrade(&mut self, mission: UpgradePlan, record: UpgradeRecord) {
        let has_run = self.services_of(&mission.release).any(|(_, it)| it.current.is_some());
        let former = |name: &NodeName| Some((name.clone(), self.nodes.get(name)?.environment?));
        let former_environments = mission.environments.keys().filter_map(former).collect();
        let Some(release) = self.releases.get_mut(&mission.release) else { return };
        // What is published under one name each time no longer holds the version that it did.
        let source = mission.origin.as_ref().map(|origin| &origin.source);
        for (_, origin) in release.proved.iter_mut().filter(|(it, _)| *it != mission.target) {
            origin.take_if(|origin| Some(&origin.source) == source);
        }
        let previous = release.current.clone();
        release.record = Some(record);
        release.upgrade = Some(UpgradeState {
            plan: mission,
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

    pub(super) fn begin_step(&mut self, stride: StepStart) {
        let StepStart { release: name, step, nodes, current, record, cause, final_record: verdict } =
            stride;
        let Some(release) = self.releases.get_mut(&name) else { return };
        let Some(upgrade) = &mut release.upgrade else { return };
        let target = &upgrade.plan.target;
        match (upgrade.step, step) {
            // A source that was never read says nothing of where the version came from.
            (UpgradeStep::Requested, UpgradeStep::Concluding) => upgrade.plan.origin = None,
            (UpgradeStep::Fetching, UpgradeStep::Concluding) => {}
            // The files that proved themselves have just been replaced.
            (UpgradeStep::Fetching, _) if record.method == Method::Source => {
                release.proved.retain(|(it, _)| it != target || current.as_ref() == Some(it));
            }
            _ => {}
        }
        (release.current, release.record) = (current, Some(record));
        (upgrade.step, upgrade.since, upgrade.final_record) = (step, self.seq, verdict);
        upgrade.cause = upgrade.cause.take().or(cause);
        if step == UpgradeStep::Draining {
            upgrade.touched.append(&mut upgrade.moved);
        }
        if matches!(step, UpgradeStep::Draining | UpgradeStep::Starting) {
            upgrade.moved.extend(nodes.iter().cloned());
        }
        upgrade.nodes.clone_from(&nodes);

        let (chores, environment) = (upgrade.plan.tasks.clone(), upgrade.plan.environment);
        let mut owed = nodes;
        for (chore, definition) in chores {
            let id = InstanceId::from(definition.name.clone());
            if step.task() == Some(chore) {
                self.define(definition);
                owed.push(id);
            } else {
                self.update_instance(&id, Instance::mark_unwanted);
            }
        }
        for id in &owed {
            self.request_instance(id, Some(environment), Instance::mark_wanted);
            self.update_instance(id, Instance::queue_replacement);
        }
        self.switch_environments(&name);
    }

    /// A release's tasks get their new environments for `before_swap`, and its services at the swap.
    /// Until then a service that crashes comes back as it was.
    fn switch_environments(&mut self, release: &NodeName) {
        let Some(upgrade) = self.releases.get(release).and_then(|it| it.upgrade.as_ref()) else {
            return;
        };
        let has_failed =
            upgrade.final_record.as_ref().is_some_and(|it| it.status == Status::Failed);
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
        // A node that `down` has made forget its environment stays without one.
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
        let Some(UpgradeState { plan: mission, .. }) = release.upgrade.take() else { return };
        if record.status == Status::Success {
            release.mark_proved(mission.target, mission.origin);
            let surplus = release.proved.len().saturating_sub(mission.keep.max(2) as usize);
            release.proved.drain(..surplus);
        }
        release.unresolved_failure = match record.status {
            Status::Success | Status::RolledBack => None,
            status if status.needs_a_person() => {
                Some(UnresolvedFailure { record, surface, settle: mission.settle })
            }
            _ => release.unresolved_failure.take(),
        };
        self.remove(&Vec::from_iter(mission.tasks.into_values().map(|chore| chore.name)));
    }
}
