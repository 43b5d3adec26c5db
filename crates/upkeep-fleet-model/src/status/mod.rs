//! A fleet as people and programs see it: in `fleet status`, the API, the metrics and the dashboard.
//!
//! Only a host that is online has any state here. Of an unreachable host, nothing is known but the
//! time of its last report.

mod problems;
mod versions;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use derive_more::Display;
use schemars::JsonSchema;
use serde::Serialize;
use upkeep_core::{Driver, Kind, RunId, State, Status, Timestamp};

use self::versions::Expectations;
pub use self::versions::{HostRelease, VersionCount};
use crate::history::History;
use crate::report::{RefusedOrder, Report};
use crate::rollout::{Rollout, RolloutProgress};
use crate::roster::{Host, Roster};
use crate::selector::Selector;
use crate::{HostName, Labels};

/// The runs that upkeep makes for its own processes.
const BUILT_IN_RUNS: [&str; 4] =
    ["upkeep-fleet", "upkeep-gateway", "upkeep-proxy", "upkeep-tunnel"];

/// The operator's records of what has been deployed, by project.
#[derive(Debug, Clone, Default)]
pub struct Projects {
    pub rollouts: BTreeMap<RunId, Rollout>,
    pub histories: BTreeMap<RunId, History>,
}

/// A fleet's hosts and rollouts.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Fleet")]
pub struct FleetStatus {
    /// The fleet's name.
    pub name: String,
    /// When this was read, by the clock of NATS.
    pub at: Timestamp,
    /// Whether NATS has just lost its storage, so that a healthy host may not have reported yet.
    pub rebuilding: bool,
    /// The hosts, by name.
    pub hosts: Vec<HostStatus>,
    /// How many of the online hosts have each version of each release.
    pub versions: Vec<VersionCount>,
    /// The latest rollout of each project.
    pub rollouts: Vec<RolloutProgress>,
}

/// One host. Unless it is online, the fields after `last_report_at` are empty.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "FleetHost")]
pub struct HostStatus {
    /// The host's name.
    pub name: HostName,
    /// The labels of its invite.
    pub labels: Labels,
    /// Whether it is reporting.
    pub state: Reachability,
    /// Whether it has used its invite.
    pub joined: bool,
    /// When it last reported, by the clock of NATS. Empty if NATS has no report of it.
    pub last_report_at: Option<Timestamp>,
    /// The version of upkeep that its agent runs.
    pub upkeep_version: Option<String>,
    /// The state of its daemon.
    pub driver: Option<Driver>,
    /// How many instances of services were started and not stopped since, apart from upkeep's own.
    pub services_wanted: Option<usize>,
    /// How many of those are running.
    pub services_running: Option<usize>,
    /// The releases that it has, or should have.
    pub releases: Vec<HostRelease>,
    /// For people: what is wrong on the host, most serious first.
    pub problems: Vec<String>,
    /// For people: how its versions differ from those that it should have.
    pub drift: Vec<String>,
    /// The last order that it refused, until it accepts another.
    pub refused: Option<RefusedOrder>,
    /// The runs of its `UPKEEP_HOME`.
    pub runs: Vec<Status>,
}

/// Whether a host is reporting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reachability {
    /// It has reported within the last three heartbeats.
    #[display("online")]
    Online,
    /// It has not, so its state is unknown.
    #[display("unreachable")]
    Unreachable,
}

/// How much a host needs to be looked at, most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    InTrouble,
    Unreachable,
    Drifted,
    NotJoined,
    Healthy,
}

impl FleetStatus {
    /// The status of the hosts that `selector` chooses, and of the rollouts that concern them.
    pub fn new(name: String, roster: &Roster, projects: &Projects, selector: &Selector) -> Self {
        let expectations = Expectations::new(roster, projects);
        let hosts = roster.select(selector).map(|host| HostStatus::new(host, &expectations));
        let hosts = Vec::from_iter(hosts);
        let is_chosen = |name: &HostName| hosts.binary_search_by(|it| it.name.cmp(name)).is_ok();
        let rollouts =
            projects.rollouts.values().map(|it| it.progress_at(roster)).filter(|rollout| {
                selector.is_everything() || rollout.hosts.iter().any(|host| is_chosen(&host.name))
            });
        Self {
            name,
            at: roster.now,
            rebuilding: roster.is_rebuilding(),
            rollouts: rollouts.collect(),
            versions: versions::count(&hosts),
            hosts,
        }
    }
}

impl HostStatus {
    fn new(host: Host<'_>, expectations: &Expectations<'_>) -> Self {
        let report = host.current_report();
        let releases = report.map(|it| expectations.releases(host.member, it)).unwrap_or_default();
        let upkeep_drift = report.and_then(|report| expectations.upkeep_drift(report));
        let services = report.map(wanted_services);
        let count_running =
            |all: &Vec<State>| all.iter().filter(|it| **it == State::Running).count();
        Self {
            name: host.name().clone(),
            labels: host.member.labels.clone(),
            state: if host.is_online { Reachability::Online } else { Reachability::Unreachable },
            joined: host.has_joined(),
            last_report_at: host.last_report.map(|stored| stored.stored_at),
            upkeep_version: report.map(|report| report.upkeep_version.clone()),
            driver: report.and_then(|report| report.driver),
            services_wanted: services.as_ref().map(Vec::len),
            services_running: services.as_ref().map(count_running),
            problems: report.map(problems::of).unwrap_or_default(),
            drift: releases.iter().filter_map(HostRelease::drift).chain(upkeep_drift).collect(),
            releases,
            refused: report.and_then(|report| report.refused.clone()),
            runs: report.map(|report| report.runs.clone()).unwrap_or_default(),
        }
    }

    pub fn standing(&self) -> Standing {
        match self.state {
            Reachability::Unreachable if self.joined => Standing::Unreachable,
            Reachability::Unreachable => Standing::NotJoined,
            Reachability::Online if !self.problems.is_empty() => Standing::InTrouble,
            Reachability::Online if !self.drift.is_empty() => Standing::Drifted,
            Reachability::Online => Standing::Healthy,
        }
    }
}

fn wanted_services(report: &Report) -> Vec<State> {
    let runs = report.runs.iter().filter(|run| !BUILT_IN_RUNS.contains(&run.run.as_str()));
    let nodes = runs.flat_map(|run| &run.nodes);
    nodes.filter(|node| node.kind == Kind::Service && node.wanted).map(|node| node.state).collect()
}
