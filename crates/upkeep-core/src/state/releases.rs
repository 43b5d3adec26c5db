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
        Berth, Chore, Method, Mission, Origin, Record, Shelf, Status, Step, Stride, Version,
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
    pub proved: Vec<(Version, Option<Origin>)>,
    /// How its latest upgrade stands.
    pub record: Option<Record>,
    /// That upgrade, while it is in flight.
    pub upgrade: Option<Upgrade>,
    /// One that ended in need of a person, until the services are healthy again.
    pub trouble: Option<Trouble>,
}

/// An upgrade in flight.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    /// What it set out to do.
    pub mission: Mission,
    /// The version to go back to.
    pub previous: Option<Version>,
    /// Whether there is anything to go back to. A packaged one may run in a version not known.
    pub has_forerunner: bool,
    /// What it is doing.
    pub step: Step,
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
    pub verdict: Option<Record>,
}

/// What an upgrade has left for a person to mend.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    /// How it ended.
    pub record: Record,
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
    pub fn origin(&self, version: &Version) -> Option<&Origin> {
        self.proved.iter().find(|(proved, _)| proved == version)?.1.as_ref()
    }

    fn berth(&self, version: Option<&Version>) -> Option<Berth> {
        let root = version.filter(|_| !self.is_packaged).map(|it| Shelf::version(&self.dir, it));
        version.map(|version| Berth { version: Some(version.clone()), root })
    }

    fn prove(&mut self, version: Version, origin: Option<Origin>) {
        let origin = origin.or_else(|| self.origin(&version).cloned());
        self.proved.retain(|(proved, _)| *proved != version);
        self.proved.push((version, origin));
    }
}

impl Upgrade {
    /// Whether the services are the upgrade's to stop and start.
    pub fn is_swapping(&self) -> bool {
        let has_moved_any = !self.moved.is_empty() || !self.touched.is_empty();
        has_moved_any && self.step != Step::Concluding
    }

    /// The instance of the task that the step runs.
    pub fn errand(&self) -> Option<InstanceId> {
        match self.step.chore() {
            Some(chore) => Some(self.mission.chores.get(&chore)?.name.clone().into()),
            None => self.nodes.first().filter(|_| self.step == Step::BeforeSwap).cloned(),
        }
    }

    fn chore_named(&self, name: &NodeName) -> Option<Chore> {
        self.mission.chores.iter().find(|(_, it)| it.name == *name).map(|(chore, _)| *chore)
    }

    pub(super) fn environment_files(&self) -> impl Iterator<Item = FileId> {
        let of_nodes = self.mission.environments.values().chain(self.former_environments.values());
        of_nodes.copied().chain([self.mission.environment])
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
        self.nodes.values().filter(move |it| is_ours(&it.definition)).flat_map(|it| it.members())
    }

    /// The upgrade in flight of the release that a node runs in.
    pub fn upgrade_of(&self, node: &NodeName) -> Option<&Upgrade> {
        let release = self.nodes.get(node)?.definition.release.as_ref()?;
        self.releases.get(release)?.upgrade.as_ref()
    }

    /// Whether an instance is a service's, and an upgrade stands in for its restart policy.
    pub fn is_on_trial(&self, id: &InstanceId) -> bool {
        self.upgrade_of(id.node()).is_some_and(Upgrade::is_swapping)
            && self.definition(id).is_some_and(|definition| definition.kind == Kind::Service)
    }

    /// Whether an instance is one that an upgrade runs for itself.
    pub fn is_chore(&self, id: &InstanceId) -> bool {
        self.upgrades().any(|upgrade| upgrade.chore_named(id.node()).is_some())
    }

    /// Whether a surface is the one of an upgrade's trouble.
    pub fn is_about_trouble(&self, surface: SurfaceId) -> bool {
        let mut troubles = self.releases.values().filter_map(|release| release.trouble.as_ref());
        troubles.any(|trouble| trouble.surface == Some(surface))
    }

    /// Those in flight.
    pub fn upgrades(&self) -> impl Iterator<Item = &Upgrade> {
        self.releases.values().filter_map(|release| release.upgrade.as_ref())
    }

    /// Where a process of a node would run if it were started now.
    pub(super) fn berth(&self, node: &NodeName) -> Option<Berth> {
        for release in self.releases.values() {
            let Some(upgrade) = &release.upgrade else { continue };
            let outside =
                |version: Option<&Version>| Berth { version: version.cloned(), root: None };
            match upgrade.chore_named(node) {
                Some(Chore::Fetch | Chore::Install) => {
                    return Some(outside(Some(&upgrade.mission.target)));
                }
                Some(Chore::Undo) => return Some(outside(upgrade.previous.as_ref())),
                Some(Chore::Version) => return release.berth(release.current.as_ref()),
                None => {}
            }
        }
        let definition = &self.nodes.get(node)?.definition;
        let release = self.releases.get(definition.release.as_ref()?)?;
        let is_early = |it: &&Upgrade| it.step == Step::BeforeSwap && definition.kind == Kind::Task;
        let target = release.upgrade.as_ref().filter(is_early).map(|it| &it.mission.target);
        release.berth(target.or(release.current.as_ref()))
    }

    /// A version that is found to be current counts as good, since someone has chosen it.
    pub(super) fn shelve(&mut self, shelves: Vec<Shelf>) {
        self.releases.retain(|name, _| shelves.iter().any(|shelf| shelf.name == *name));
        for Shelf { name, dir, is_packaged, current } in shelves {
            let release = self.releases.entry(name).or_default();
            if (&release.dir, release.is_packaged) != (&dir, is_packaged) {
                *release = ReleaseState { dir, is_packaged, ..ReleaseState::default() };
            }
            if let Some(found) = current.clone().filter(|_| release.current != current) {
                release.prove(found, None);
            }
            release.current = current;
        }
    }

    pub(super) fn begin_upgrade(&mut self, mission: Mission, record: Record) {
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
        release.upgrade = Some(Upgrade {
            mission,
            has_forerunner: previous.is_some() || release.is_packaged && has_run,
            previous,
            step: Step::Requested,
            since: self.seq,
            nodes: Vec::new(),
            moved: BTreeSet::new(),
            touched: BTreeSet::new(),
            former_environments,
            cause: None,
            verdict: None,
        });
    }

    pub(super) fn take_step(&mut self, stride: Stride) {
        let Stride { release: name, step, nodes, current, record, cause, verdict } = stride;
        let Some(release) = self.releases.get_mut(&name) else { return };
        let Some(upgrade) = &mut release.upgrade else { return };
        let target = &upgrade.mission.target;
        match (upgrade.step, step) {
            // A source that was never read says nothing of where the version came from.
            (Step::Requested, Step::Concluding) => upgrade.mission.origin = None,
            (Step::Fetching, Step::Concluding) => {}
            // The files that proved themselves have just been replaced.
            (Step::Fetching, _) if record.method == Method::Source => {
                release.proved.retain(|(it, _)| it != target || current.as_ref() == Some(it));
            }
            _ => {}
        }
        (release.current, release.record) = (current, Some(record));
        (upgrade.step, upgrade.since, upgrade.verdict) = (step, self.seq, verdict);
        upgrade.cause = upgrade.cause.take().or(cause);
        if step == Step::Draining {
            upgrade.touched.append(&mut upgrade.moved);
        }
        if matches!(step, Step::Draining | Step::Starting) {
            upgrade.moved.extend(nodes.iter().cloned());
        }
        upgrade.nodes.clone_from(&nodes);

        let (chores, environment) = (upgrade.mission.chores.clone(), upgrade.mission.environment);
        let mut owed = nodes;
        for (chore, definition) in chores {
            let id = InstanceId::from(definition.name.clone());
            if step.chore() == Some(chore) {
                self.define(definition);
                owed.push(id);
            } else {
                self.change(&id, Instance::let_go);
            }
        }
        for id in &owed {
            self.request(id, Some(environment), Instance::want);
            self.change(id, Instance::replace);
        }
        self.switch_environments(&name);
    }

    /// A release's tasks get their new environments for `before_swap`, and its services at the swap.
    /// Until then a service that crashes comes back as it was.
    fn switch_environments(&mut self, release: &NodeName) {
        let Some(upgrade) = self.releases.get(release).and_then(|it| it.upgrade.as_ref()) else {
            return;
        };
        let has_failed = upgrade.verdict.as_ref().is_some_and(|it| it.status == Status::Failed);
        let is_due = |node: &NodeState| match upgrade.step {
            _ if has_failed || upgrade.cause.is_some() => true,
            Step::Requested | Step::Fetching | Step::Installing | Step::Concluding => false,
            Step::BeforeSwap => node.definition.kind.settles() || !node.is_in_use(),
            _ => true,
        };
        let environments = match has_failed || upgrade.cause.is_some() {
            true => &upgrade.former_environments,
            false => &upgrade.mission.environments,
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
        record: Record,
        surface: Option<SurfaceId>,
    ) {
        let Some(release) = self.releases.get_mut(name) else { return };
        release.record = Some(record.clone());
        let Some(Upgrade { mission, .. }) = release.upgrade.take() else { return };
        if record.status == Status::Success {
            release.prove(mission.target, mission.origin);
            let surplus = release.proved.len().saturating_sub(mission.keep.max(2) as usize);
            release.proved.drain(..surplus);
        }
        release.trouble = match record.status {
            Status::Success | Status::RolledBack => None,
            status if status.needs_a_person() => {
                Some(Trouble { record, surface, settle: mission.settle })
            }
            _ => release.trouble.take(),
        };
        self.remove(&Vec::from_iter(mission.chores.into_values().map(|chore| chore.name)));
    }
}
