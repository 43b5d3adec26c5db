//! The fleet's hosts as an operator knows them: each member with its latest report.
//!
//! Every time here is by the clock of NATS, so the clocks of hosts and operators do not matter.

use std::collections::BTreeMap;
use std::time::Duration;

use upkeep_core::{RunId, Timestamp};

use crate::HostName;
use crate::member::Member;
use crate::order::Generation;
use crate::report::{OrderStatus, Report};
use crate::selector::Selector;

/// How many heartbeats a host may miss before it is unreachable.
const MISSED_HEARTBEATS: u32 = 3;

/// Allows for a report that is late because NATS was slow.
const REPORT_DELAY: Duration = Duration::from_secs(2);

/// How old a host's last report may be while the host counts as online.
pub fn silence_limit(heartbeat: Duration) -> Duration {
    heartbeat * MISSED_HEARTBEATS + REPORT_DELAY
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredReport {
    pub report: Report,
    /// The `user_key` of the report's signed `member`, whose signature has been checked.
    pub user_key: String,
    pub stored_at: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster {
    pub members: BTreeMap<HostName, Member>,
    pub reports: BTreeMap<HostName, StoredReport>,
    pub heartbeat: Duration,
    /// When the reports were read.
    pub now: Timestamp,
    /// When the stream of reports was created. No report in it is older.
    pub created_at: Timestamp,
}

/// A member that has been neither revoked nor has left. It may not have joined yet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Host<'a> {
    pub member: &'a Member,
    /// What the host last said, which may no longer be true.
    pub last_report: Option<&'a StoredReport>,
    pub is_online: bool,
}

impl<'a> Host<'a> {
    pub fn name(&self) -> &'a HostName {
        &self.member.name
    }

    /// The host's report, if it is recent enough to be believed.
    pub fn current_report(&self) -> Option<&'a Report> {
        self.last_report.filter(|_| self.is_online).map(|stored| &stored.report)
    }

    /// The last order for `project` that the host is known to have accepted.
    pub fn order_status(&self, project: &RunId) -> Option<&'a OrderStatus> {
        self.last_report?.report.orders.get(project)
    }

    /// The generation of that order, or zero.
    pub fn accepted_generation(&self, project: &RunId) -> Generation {
        self.order_status(project).map(|status| status.generation).unwrap_or_default()
    }

    /// Whether the host is known to have used its invite.
    pub fn has_joined(&self) -> bool {
        self.last_report.is_some() || self.member.home.is_some()
    }
}

impl Roster {
    pub fn host(&self, name: &HostName) -> Option<Host<'_>> {
        let member = self.members.get(name).filter(|member| member.revoked_at.is_none())?;
        // A report from an earlier invite, or from a second user of this one, is not this host's.
        let last_report = self.reports.get(name).filter(|stored| {
            stored.user_key == member.user_key
                && member.home.as_ref().is_none_or(|home| *home == stored.report.home)
        });
        if last_report.is_some_and(|stored| stored.report.has_left) {
            return None;
        }
        let age = last_report.map(|stored| self.now.since(stored.stored_at));
        let is_online = age.is_some_and(|age| age <= silence_limit(self.heartbeat));
        Some(Host { member, last_report, is_online })
    }

    /// Every host, by name.
    pub fn hosts(&self) -> impl Iterator<Item = Host<'_>> {
        self.members.keys().filter_map(|name| self.host(name))
    }

    pub fn select<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = Host<'a>> {
        self.hosts().filter(|host| selector.matches(host.member))
    }

    /// Whether NATS lost its storage so recently that a healthy host may not have reported yet.
    pub fn is_rebuilding(&self) -> bool {
        let is_missing = |host: Host<'_>| host.has_joined() && host.last_report.is_none();
        self.now.since(self.created_at) <= silence_limit(self.heartbeat)
            && self.hosts().any(is_missing)
    }
}
