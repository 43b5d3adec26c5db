//! What is true of a project on a host now, as its folder and its journal show it.
//!
//! A release is an application whose versions upkeep deploys. A service is *wanted* if a command
//! has started it, and none has stopped it since.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::NodeName;
use upkeep_core::upgrade::{UpgradeRecord, Version};

use crate::order::ProjectConfig;

/// The default is a project that the host has never had.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Facts {
    /// The config in the project's folder.
    pub config: Option<ProjectConfig>,
    /// The services that are wanted, and those that are not although `up` would start them.
    pub services: BTreeMap<NodeName, ServiceFacts>,
    /// Whether any task's schedule is on.
    pub has_schedules: bool,
    pub releases: BTreeMap<NodeName, ReleaseFacts>,
    /// The number of each node's latest process. The project's processes are numbered in order.
    pub launches: BTreeMap<NodeName, u64>,
    /// The latest upgrade of upkeep itself. It is needed only for the project of such upgrades.
    pub daemon_upgrade: Option<UpgradeRecord>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ServiceFacts {
    pub release: Option<NodeName>,
    pub is_wanted: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReleaseFacts {
    pub current: Option<Version>,
    /// Whether a package manager installs the release's files.
    pub is_packaged: bool,
    /// The versions that were healthy here, and that `upkeep rollback --to` can go back to.
    pub kept: Vec<Version>,
    /// The release's tasks whose schedules are on.
    pub scheduled: BTreeSet<NodeName>,
    /// The latest upgrade or rollback, which may be in progress.
    pub last_upgrade: Option<UpgradeRecord>,
}

impl Facts {
    pub(super) fn current(&self, release: &NodeName) -> Option<&Version> {
        self.releases.get(release)?.current.as_ref()
    }

    pub(super) fn keeps(&self, release: &NodeName, version: &Version) -> bool {
        self.releases.get(release).is_some_and(|release| release.kept.contains(version))
    }

    pub(super) fn is_packaged(&self, release: &NodeName) -> bool {
        self.releases.get(release).is_some_and(|release| release.is_packaged)
    }

    pub(super) fn scheduled_of(&self, release: &NodeName) -> BTreeSet<NodeName> {
        self.releases.get(release).map(|release| release.scheduled.clone()).unwrap_or_default()
    }

    pub(super) fn last_upgrade(&self, release: &NodeName) -> Option<&UpgradeRecord> {
        self.releases.get(release)?.last_upgrade.as_ref()
    }

    pub(super) fn is_upgrading(&self) -> bool {
        let records = self.releases.values().map(|release| &release.last_upgrade);
        let mut records = records.chain([&self.daemon_upgrade]).flatten();
        records.any(|record| record.status.exit_code().is_none())
    }

    /// Whether no service is wanted, and no task is scheduled.
    pub(super) fn is_down(&self) -> bool {
        self.wanted().is_empty() && !self.has_schedules
    }

    pub(super) fn wanted(&self) -> BTreeSet<NodeName> {
        self.services_where(|service| service.is_wanted)
    }

    pub(super) fn stopped(&self) -> BTreeSet<NodeName> {
        self.services_where(|service| !service.is_wanted)
    }

    pub(super) fn services_of(&self, release: &NodeName) -> BTreeSet<NodeName> {
        self.services_where(|service| service.release.as_ref() == Some(release))
    }

    pub(super) fn wanted_of(&self, release: &NodeName) -> BTreeSet<NodeName> {
        &self.services_of(release) & &self.wanted()
    }

    /// Whether the release has services, and `names` has all of them.
    pub(super) fn is_release_within(&self, release: &NodeName, names: &BTreeSet<NodeName>) -> bool {
        let services = self.services_of(release);
        !services.is_empty() && services.is_subset(names)
    }

    fn services_where(&self, predicate: impl Fn(&ServiceFacts) -> bool) -> BTreeSet<NodeName> {
        let found = self.services.iter().filter(|(_, service)| predicate(service));
        found.map(|(name, _)| name.clone()).collect()
    }
}
