//! Works out the next revision of a rollout from the hosts' reports.
//!
//! To *take back* a host is to have it undo the rollout's order. A host is *lost* while the rollout
//! needs an answer from it and it is unreachable.

use super::{Facts, Halt, HostState, Rollout, Stage, Target};
use crate::HostName;
use crate::report::Outcome;
use crate::roster::{Roster, silence_limit};

/// The most that the hosts' details may hold together, so that the record fits in a message.
const MAX_DETAILS_BYTES: usize = 400 << 10;

const DETAIL_LEFT_OUT: &str = "see `upkeep fleet status`";

impl Rollout {
    pub(super) fn advanced(&self, facts: &Facts<'_>) -> Self {
        let mut next = self.clone();
        next.observe(facts.roster);
        let highest = facts.highest();
        if highest >= self.generation.of_catch_up() {
            (next.stage, next.halt) = (Stage::Finished, Some(Halt::Superseded));
            next.finished_at = Some(facts.roster.now);
        } else {
            let failed = next.hosts_in(HostState::Failed).next().cloned();
            if let Some(host) = failed {
                next.halt_for(Halt::Failed(host));
            } else if highest == self.generation.of_take_back() {
                next.halt_for(Halt::Elsewhere);
            }
            if next.halt.is_none() {
                next.go_forward(facts);
            }
            if next.halt.is_some() {
                next.go_back(facts.roster);
            }
        }
        next.limit_details();
        next
    }

    /// How many hosts take part, which is what a percentage is taken of.
    pub(super) fn size(&self) -> usize {
        self.targets.len() - self.count(HostState::Skipped)
    }

    pub(super) fn lost_hosts(&self) -> impl Iterator<Item = &HostName> {
        self.targets.iter().filter(|(_, it)| it.lost_since.is_some()).map(|(name, _)| name)
    }

    fn observe(&mut self, roster: &Roster) {
        for (name, target) in &mut self.targets {
            match roster.host(name) {
                // An outcome stays true after its report has grown old.
                Some(host) => host.last_report.into_iter().for_each(|stored| {
                    target.observe(&stored.report, &self.request.project, self.generation);
                }),
                None if roster.members.contains_key(name) => {
                    target.leave_out("it is no longer in the fleet");
                }
                // The member's record is lost, until the host or another operator brings it back.
                None => {}
            }
        }
    }

    fn go_forward(&mut self, facts: &Facts<'_>) {
        let pace = self.request.pace;
        let done = self.count(HostState::Succeeded);
        let is_between_batches = self.count(HostState::Working) == 0;
        let is_at_end = is_between_batches && self.count(HostState::Waiting) == 0;
        let needs_approval =
            pace.needs_approval && !self.is_approved && done >= pace.canary.of(self.size());
        if is_between_batches && !needs_approval {
            let ready = self.hosts_in(HostState::Waiting).filter(|name| facts.is_ready(name));
            let batch = Vec::from_iter(ready.take(pace.next_size(done, self.size())).cloned());
            self.set_state(batch, HostState::Working);
        }
        // A waiting host that is unreachable pauses the rollout only when no other can go first. It
        // is not skipped, because after an outage of NATS every host is unreachable for a moment.
        let is_stalled = self.count(HostState::Working) == 0 && !needs_approval;
        let awaited = if is_stalled { HostState::Waiting } else { HostState::Working };
        self.mark_lost(facts.roster, awaited);
        if is_at_end && done == 0 {
            self.halt_for(Halt::NoHostLeft);
        } else if is_at_end {
            self.stage = Stage::Finishing;
        } else if is_between_batches && needs_approval {
            self.stage = Stage::AwaitingApproval;
        } else if self.lost_hosts().next().is_some() {
            self.stage = Stage::Paused;
        } else {
            self.stage = Stage::Running;
        }
    }

    fn go_back(&mut self, roster: &Roster) {
        self.withdraw_orders(roster);
        self.mark_lost(roster, HostState::TakingBack);
        // The wait allows the hosts to connect again, if it was NATS that was away.
        let grace = silence_limit(roster.heartbeat);
        for target in self.targets.values_mut() {
            if target.lost_since.is_some_and(|since| roster.now.since(since) > grace) {
                target.leave_out("unreachable; it is taken back when it returns");
            }
        }
        if self.count(HostState::TakingBack) > 0 {
            return;
        }
        let changed = self.hosts_in(HostState::Succeeded).filter(|_| self.can_be_undone());
        let batch =
            Vec::from_iter(changed.take(self.request.pace.batch_size(self.size())).cloned());
        if batch.is_empty() && self.count(HostState::Working) == 0 {
            self.stage = Stage::Finishing;
            self.fail_pending_take_backs();
        }
        self.set_state(batch, HostState::TakingBack);
    }

    /// A host that was not seen to undo the change may still be running it, which a person must know.
    fn fail_pending_take_backs(&mut self) {
        let can_be_undone = self.can_be_undone();
        for target in self.targets.values_mut() {
            if target.state == HostState::TakeBackPending && can_be_undone {
                target.failure = Some(Outcome::RollbackNeeded);
            }
        }
    }

    /// Replaces with a take-back each order whose end the rollout cannot wait for. A host that is
    /// at work and online is left to finish, so that its outcome is seen.
    fn withdraw_orders(&mut self, roster: &Roster) {
        for (name, target) in &mut self.targets {
            let report = roster.host(name).and_then(|host| host.current_report());
            let status = report.and_then(|report| report.orders.get(&self.request.project));
            let is_at_work = status.is_some_and(|status| status.generation == self.generation);
            match target.state {
                HostState::Working if !is_at_work => target.state = HostState::TakingBack,
                HostState::Abandoned => target.state = HostState::TakeBackPending,
                _ => {}
            }
        }
    }

    /// Marks the unreachable hosts whose state is `awaited`, and no others.
    fn mark_lost(&mut self, roster: &Roster, awaited: HostState) {
        for (name, target) in &mut self.targets {
            let is_online = roster.host(name).is_some_and(|host| host.is_online);
            let is_lost = target.state == awaited && !is_online;
            target.lost_since = is_lost.then(|| target.lost_since.unwrap_or(roster.now));
        }
    }

    fn set_state(&mut self, hosts: Vec<HostName>, state: HostState) {
        self.targets.extend(hosts.into_iter().map(|name| (name, Target::new(state))));
    }

    /// Keeps first the details of the hosts that need a person.
    fn limit_details(&mut self) {
        let mut targets = Vec::from_iter(self.targets.values_mut());
        targets.sort_by_key(|target| !target.needs_person());
        let mut bytes = 0;
        for target in targets.into_iter().filter(|it| it.detail.len() > DETAIL_LEFT_OUT.len()) {
            bytes += target.detail.len();
            if bytes > MAX_DETAILS_BYTES {
                target.detail = DETAIL_LEFT_OUT.into();
            }
        }
    }
}
