//! The alarms about a fleet that are still open. A fleet is many hosts that report through NATS,
//! and its *monitor* is a service that records these alarms in the journal of its own project. A
//! monitor that restarts learns from this state what has been said already.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Event, EventData, NodeName, RunId};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetAlarms {
    pub is_nats_unreachable: bool,
    /// The unreachable hosts that each had an alarm of their own.
    pub lone_hosts: BTreeSet<NodeName>,
    /// The unreachable hosts that shared an alarm with others.
    pub grouped_hosts: BTreeSet<NodeName>,
    /// The generation of each project's rollout, while that is paused.
    pub paused_rollouts: BTreeMap<RunId, u64>,
    /// The generation of each project's last rollout that failed.
    pub failed_rollouts: BTreeMap<RunId, u64>,
}

/// A problem of a fleet that lasts until the monitor records its end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FleetProblem {
    Nats,
    Host(NodeName),
    /// Many hosts that fell silent together.
    Hosts,
    PausedRollout(RunId),
}

impl FleetAlarms {
    /// Ignores an event that is not about a fleet.
    pub fn apply(&mut self, data: &EventData) {
        match data {
            EventData::NatsUnreachable { .. } => self.is_nats_unreachable = true,
            EventData::NatsRecovered {} => self.is_nats_unreachable = false,
            EventData::HostUnreachable { host, .. } => _ = self.lone_hosts.insert(host.clone()),
            EventData::HostRecovered { host } => _ = self.lone_hosts.remove(host),
            EventData::HostsUnreachable { hosts } => self.grouped_hosts.extend(hosts.clone()),
            EventData::HostsRecovered { hosts } | EventData::HostsRemoved { hosts } => {
                self.lone_hosts.retain(|host| !hosts.contains(host));
                self.grouped_hosts.retain(|host| !hosts.contains(host));
            }
            EventData::FleetRolloutPaused { project, generation, .. } => {
                self.paused_rollouts.insert(project.clone(), *generation);
            }
            EventData::FleetRolloutUnpaused { project } => _ = self.paused_rollouts.remove(project),
            EventData::FleetRolloutFailed { project, generation, .. } => {
                self.failed_rollouts.insert(project.clone(), *generation);
            }
            _ => {}
        }
    }

    /// After `down`, the next monitor reports afresh each problem that still lasts.
    pub(crate) fn forget_problems(&mut self) {
        let failed_rollouts = std::mem::take(&mut self.failed_rollouts);
        *self = Self { failed_rollouts, ..Self::default() };
    }

    pub fn has(&self, problem: &FleetProblem) -> bool {
        match problem {
            FleetProblem::Nats => self.is_nats_unreachable,
            FleetProblem::Host(host) => self.lone_hosts.contains(host),
            FleetProblem::Hosts => !self.grouped_hosts.is_empty(),
            FleetProblem::PausedRollout(project) => self.paused_rollouts.contains_key(project),
        }
    }
}

impl FleetProblem {
    /// The problem that `alarm` reports, if it is one of a fleet's.
    pub(super) fn of(alarm: &Event) -> Option<Self> {
        match alarm.parse_data()? {
            EventData::NatsUnreachable { .. } => Some(Self::Nats),
            EventData::HostUnreachable { host, .. } => Some(Self::Host(host)),
            EventData::HostsUnreachable { .. } => Some(Self::Hosts),
            EventData::FleetRolloutPaused { project, .. } => Some(Self::PausedRollout(project)),
            _ => None,
        }
    }
}
