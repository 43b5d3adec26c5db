//! The orders that bring hosts to where a project's history says they should be.

use std::collections::BTreeSet;

use super::{Entry, History};
use crate::member::Member;
use crate::order::{Action, CatchUp, Order};
use crate::report::{OrderStatus, Outcome};
use crate::rollout::Rollout;
use crate::roster::{Host, Roster};

impl History {
    /// An order for each host that is not known to be where it should be, apart from the hosts that
    /// `rollout`, the project's record, is busy with. Sending these again is harmless.
    pub fn catch_up_orders(&self, roster: &Roster, rollout: Option<&Rollout>) -> Vec<Order> {
        let is_free = |host: &Host<'_>| !rollout.is_some_and(|it| it.is_in_charge_of(host.name()));
        // NATS keeps one order for each host and project, so a catch-up would replace a take-back.
        let order = |host| self.due_take_back(host).or_else(|| self.due_catch_up(host));
        roster.hosts().filter(is_free).filter_map(order).collect()
    }

    /// The take-back that `host` has not been seen to accept, if any.
    pub(crate) fn due_take_back(&self, host: Host<'_>) -> Option<Order> {
        let (project, of) = (self.project.as_ref()?, *self.take_backs.get(host.name())?);
        let is_due = host.accepted_generation(project) <= of;
        is_due.then(|| Order::take_back(host.name(), project, of))
    }

    fn due_catch_up(&self, host: Host<'_>) -> Option<Order> {
        let project = self.project.as_ref()?;
        let status = host.last_report.and_then(|stored| stored.report.orders.get(project));
        if status.is_some_and(|status| status.generation >= self.generation) {
            return None;
        }
        let latest = self.latest_for(host.member);
        if latest.is_empty() || status.is_some_and(|status| needs_no_catch_up(status, &latest)) {
            return None;
        }
        let config =
            self.entries_for(host.member).into_iter().rev().find_map(|it| self.config_of(it));
        let goals = latest.into_iter().map(|entry| entry.goal.clone()).collect();
        Some(Order {
            host: host.name().clone(),
            project: project.clone(),
            generation: self.generation,
            action: Action::CatchUp(CatchUp { config: config.cloned(), goals }),
        })
    }

    /// The member's latest entry for each release, and for the config alone, oldest first.
    pub(super) fn latest_for(&self, member: &Member) -> Vec<&Entry> {
        let mut releases = BTreeSet::new();
        let mut latest = self.entries_for(member);
        latest.reverse();
        latest.retain(|entry| releases.insert(entry.release()));
        latest.reverse();
        latest
    }
}

/// Whether a host's last order shows that a catch-up to `latest` is needless, or unwanted.
fn needs_no_catch_up(status: &OrderStatus, latest: &[&Entry]) -> bool {
    match status.outcome {
        // A report tells of one order, so it can vouch for only one entry.
        Some(Outcome::Success) => latest.iter().all(|it| it.goal.generation == status.generation),
        // A later order would take the place of the host's call for a person in its reports.
        Some(Outcome::RollbackNeeded | Outcome::RollbackCriticalFailed) => {
            latest.iter().all(|it| it.goal.generation <= status.generation)
        }
        _ => false,
    }
}
