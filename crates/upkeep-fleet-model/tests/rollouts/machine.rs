//! A host's daemon and disk, with one release that has one service.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::upgrade::{Method, Status, UpgradeRecord, Version};
use upkeep_core::{NodeName, Timestamp};
use upkeep_fleet_model::host::{Facts, ReleaseFacts, ServiceFacts, Step, StepError};
use upkeep_fleet_model::order::ProjectConfig;

/// The name of the release, and of its service.
pub fn app() -> NodeName {
    "app".parse().unwrap()
}

#[derive(Default)]
pub struct Machine {
    pub config: Option<ProjectConfig>,
    pub release: ReleaseFacts,
    /// `None` until the service has been started once.
    pub is_wanted: Option<bool>,
    pub launches: u64,
    /// How a move to each version ends here, if not in success.
    pub faults: BTreeMap<Version, Status>,
    /// The version of each migration that has run.
    pub migrations: Vec<Version>,
    /// Whether the upgrade in progress, if any, stands still, as when the daemon has been killed.
    pub is_stuck: bool,
    /// The versions that have been healthy here.
    pub proved: BTreeSet<Version>,
}

impl Machine {
    /// The version that serves, if any.
    pub fn running(&self) -> Option<&Version> {
        self.release.current.as_ref().filter(|_| self.is_wanted == Some(true))
    }

    pub fn is_upgrading(&self) -> bool {
        self.release.last_upgrade.as_ref().is_some_and(|it| it.status == Status::InProgress)
    }

    pub fn facts(&self) -> Facts {
        let service = |is_wanted| (app(), ServiceFacts { release: Some(app()), is_wanted });
        Facts {
            config: self.config.clone(),
            services: self.is_wanted.map(service).into_iter().collect(),
            releases: [(app(), self.release.clone())].into(),
            launches: [(app(), self.launches)].into(),
            ..Facts::default()
        }
    }

    pub fn carry_out(&mut self, step: Step, now: Timestamp) -> Result<(), StepError> {
        match step {
            Step::Download(_) => {}
            Step::WriteConfig(config) | Step::RestoreConfig(config) => self.config = Some(config),
            Step::Upgrade(release) => self.begin(Method::Source, release.version, now)?,
            Step::Rollback { version, .. } => self.begin(Method::Rollback, version, now)?,
            Step::Up { without, .. } if !without.is_empty() => {}
            Step::Up { .. } => self.is_wanted = self.release.current.as_ref().map(|_| true),
            Step::Stop(_) => self.is_wanted = self.is_wanted.map(|_| false),
            Step::Restart(_) => self.launches += 1,
            Step::UpgradeDaemon { .. } | Step::RestoreDaemon => unreachable!("never ordered"),
        }
        Ok(())
    }

    pub fn begin(&mut self, method: Method, to: Version, now: Timestamp) -> Result<(), StepError> {
        let is_missing = method == Method::Rollback && !self.release.kept.contains(&to);
        if self.is_upgrading() || is_missing {
            return Err(StepError::Refused(format!("cannot move to version {to}")));
        }
        if method == Method::Source {
            self.migrations.push(to.clone());
        }
        let from = self.release.current.clone();
        self.release.last_upgrade = Some(UpgradeRecord::begin(method, Some(to), from, now));
        Ok(())
    }

    pub fn end_upgrade(&mut self) {
        if self.is_stuck || !self.is_upgrading() {
            return;
        }
        let record = self.release.last_upgrade.as_mut().unwrap();
        let version = record.target_version.clone().unwrap();
        record.status = self.faults.get(&version).copied().unwrap_or(Status::Success);
        record.detail = Some(format!("version {version} ended as {}", record.status));
        if record.status == Status::Success {
            self.release.kept.push(version.clone());
            self.release.current = Some(version.clone());
            self.proved.insert(version);
            self.is_wanted = Some(true);
            self.launches += 1;
        }
    }
}
