//! Which version of each release a host has, and which it should have. A difference is *drift*.
//!
//! A host should have what the last finished rollout that matches it deployed, or what a rollout
//! that is under way brings it. Where the fleet has deployed nothing, it should have what most have.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use upkeep_core::upgrade::Version;
use upkeep_core::{NodeName, RunId};

use super::problems::printable;
use super::{HostStatus, Projects};
use crate::member::Member;
use crate::report::Report;
use crate::roster::Roster;

/// A project, and one of its releases.
type ReleaseKey<'a> = (&'a RunId, &'a NodeName);

/// One release on one host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct HostRelease {
    /// The release's project.
    pub project: RunId,
    /// The release's name.
    pub release: NodeName,
    /// The version that is current on the host, if any.
    pub version: Option<Version>,
    /// The version that the host should have.
    pub expected: Version,
}

/// How many hosts have one version of a release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct VersionCount {
    /// The release's project.
    pub project: RunId,
    /// The release's name.
    pub release: NodeName,
    /// The version.
    pub version: Version,
    /// How many online hosts have it.
    pub hosts: usize,
}

pub(super) struct Expectations<'a> {
    projects: &'a Projects,
    /// The most common version of each release among the online hosts.
    usual: BTreeMap<ReleaseKey<'a>, &'a Version>,
    usual_upkeep: Option<&'a str>,
}

impl HostRelease {
    pub(super) fn drift(&self) -> Option<String> {
        let Self { project, release, version, expected } = self;
        match version {
            Some(version) if version == expected => None,
            Some(version) => Some(format!("{project}/{release} is at {version}, not {expected}")),
            None => Some(format!("{project}/{release} lacks version {expected}")),
        }
    }
}

impl<'a> Expectations<'a> {
    pub fn new(roster: &'a Roster, projects: &'a Projects) -> Self {
        let reports = || roster.hosts().filter_map(|host| host.current_report());
        let mut seen: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, version) in reports().flat_map(current_versions) {
            seen.entry(key).or_default().push(version);
        }
        let usual = seen.into_iter().filter_map(|(key, all)| Some((key, most_common(all)?)));
        let usual_upkeep = most_common(reports().map(|report| report.upkeep_version.as_str()));
        Self { projects, usual: usual.collect(), usual_upkeep }
    }

    pub fn releases(&self, member: &Member, report: &Report) -> Vec<HostRelease> {
        let current = current_versions(report);
        let mut expected = BTreeMap::new();
        for (&key, &version) in &current {
            expected.insert(key, self.usual.get(&key).copied().unwrap_or(version));
        }
        for (project, history) in &self.projects.histories {
            let deployed = history.releases_for(member);
            expected.extend(deployed.map(|it| ((project, &it.name), &it.version)));
        }
        for (project, rollout) in self.projects.rollouts.iter().filter(|it| !it.1.is_finished()) {
            let Some(release) = rollout.request().action.release() else { continue };
            let key = (project, &release.name);
            let has_reached = current.get(&key) == Some(&&release.version);
            if has_reached && rollout.request().selector.matches(member) {
                expected.insert(key, &release.version);
            }
        }
        let releases =
            expected.into_iter().map(|(key @ (project, release), expected)| HostRelease {
                project: project.clone(),
                release: release.clone(),
                version: current.get(&key).copied().cloned(),
                expected: expected.clone(),
            });
        releases.collect()
    }

    pub fn upkeep_drift(&self, report: &Report) -> Option<String> {
        let usual = self.usual_upkeep.filter(|usual| *usual != report.upkeep_version)?;
        Some(printable(&format!("upkeep is at {}, not {usual}", report.upkeep_version)))
    }
}

pub(super) fn count(hosts: &[HostStatus]) -> Vec<VersionCount> {
    let releases = hosts.iter().flat_map(|host| &host.releases);
    let versions = releases.filter_map(|it| Some((&it.project, &it.release, it.version.as_ref()?)));
    let counts = tally(versions).into_iter().map(|((project, release, version), hosts)| {
        let (project, release, version) = (project.clone(), release.clone(), version.clone());
        VersionCount { project, release, version, hosts }
    });
    counts.collect()
}

/// A deployed project goes by its name in the fleet, although its run's name may have a suffix.
fn current_versions(report: &Report) -> BTreeMap<ReleaseKey<'_>, &Version> {
    let mut versions = BTreeMap::new();
    for status in &report.runs {
        let mut orders = report.orders.iter();
        let project = match orders.find(|(_, order)| order.run.as_ref() == Some(&status.run)) {
            Some((project, _)) => project,
            // This is a project of the host's own, which took the name of a deployed one.
            None if report.orders.get(&status.run).is_some_and(|it| it.run.is_some()) => continue,
            None => &status.run,
        };
        for release in &status.releases {
            versions.extend(release.current.as_ref().map(|it| ((project, &release.name), it)));
        }
    }
    versions
}

fn tally<T: Ord>(values: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    counts
}

/// Of values that are equally common, the greatest.
fn most_common<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    tally(values).into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value)
}
