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
        roster.hosts().filter(is_free).filter_map(|host| self.catch_up_order(host)).collect()
    }

    /// Whether `host` may have carried out a halted rollout, and has not been seen to undo that.
    pub(crate) fn owes_take_back(&self, host: Host<'_>) -> bool {
        let latest = self.take_backs.get(host.name()).and_then(|all| all.last());
        let status = self.project.as_ref().and_then(|project| host.order_status(project));
        let ended = status.filter(|it| it.outcome.is_some()).map(|it| it.generation);
        latest.is_some_and(|latest| ended <= Some(*latest))
    }

    pub(crate) fn catch_up_order(&self, host: Host<'_>) -> Option<Order> {
        let project = self.project.as_ref()?;
        if host.accepted_generation(project) >= self.generation {
            return None;
        }
        let latest = self.latest_for(host.member);
        let owed = self.take_backs.get(host.name()).filter(|_| self.owes_take_back(host));
        let take_backs = owed.cloned().unwrap_or_default();
        let is_in_place = latest.is_empty()
            || host.order_status(project).is_some_and(|it| needs_no_catch_up(it, &latest));
        if is_in_place && take_backs.is_empty() {
            return None;
        }
        let entries = self.entries_for(host.member);
        let config = entries.into_iter().rev().find_map(|entry| self.config_of(entry)).cloned();
        let goals = latest.into_iter().map(|entry| entry.goal.clone()).collect();
        Some(Order {
            host: host.name().clone(),
            project: project.clone(),
            generation: self.generation,
            action: Action::CatchUp(CatchUp { config, goals, take_backs }),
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
