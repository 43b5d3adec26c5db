//! Checks each revision of a rollout against what has really happened on the hosts.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::Timestamp;
use upkeep_core::upgrade::Version;
use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::order::{Action, Generation};
use upkeep_fleet_model::report::Outcome;
use upkeep_fleet_model::rollout::{HostProgress, HostState, Rollout, RolloutState};

use crate::agent::Host;
use crate::nats::Records;
use crate::world::World;

#[derive(Default)]
pub struct Audit {
    pub started_at: Timestamp,
    /// The last revision of each record that anybody wrote.
    pub latest: Records,
    /// Whether an operator has built on an old copy of a record, because NATS lost the latest.
    pub has_forked: bool,
    /// The last revision of each rollout.
    pub rollouts: BTreeMap<Generation, Rollout>,
    /// The states and exit codes that have come up.
    pub covered: BTreeSet<String>,
    pub trace: Vec<String>,
}

impl World {
    pub fn note(&mut self, what: impl std::fmt::Display) {
        let line = format!("{:.2?} [{}] {what}", self.elapsed, self.versions());
        self.audit.trace.push(line);
    }

    pub fn audit_rollout(&mut self, rollout: &Rollout) {
        let progress = rollout.progress();
        let states = Vec::from_iter(progress.hosts.iter().map(|host| host.state));
        self.note(format_args!("{} {}: {states:?}", progress.generation, progress.state));
        self.audit.covered.extend(states.iter().map(|state| format!("{state:?}")));
        self.audit.covered.insert(format!("rollout-{:?}", progress.state));
        self.audit.covered.extend(progress.exit_code.map(|code| format!("exit-{code}")));

        for shown in &progress.hosts {
            let host = self.hosts.iter().find(|host| host.member.name == shown.name).unwrap();
            check_claim(rollout, shown, host);
        }
        if progress.exit_code == Some(0) {
            assert!(states.iter().all(|state| *state == HostState::Succeeded));
        }
        let is_restart = matches!(rollout.request().action, Action::Restart { .. });
        if progress.exit_code == Some(4)
            && !is_restart
            && progress.state != RolloutState::Superseded
        {
            assert!(
                !states.contains(&HostState::TakeBackPending),
                "a host was not seen to go back"
            );
        }
        if progress.state == RolloutState::Succeeded {
            assert!(states.contains(&HostState::Succeeded), "no host proved the change");
        }
        if !self.audit.has_forked {
            self.check_sequence(rollout);
        }
        self.audit.rollouts.insert(rollout.generation(), rollout.clone());
    }

    /// Checks one rollout at a time, the pace, the approval, and that nothing follows a halt.
    fn check_sequence(&self, rollout: &Rollout) {
        let progress = rollout.progress();
        let Some((_, before)) = self.audit.rollouts.last_key_value() else { return };
        if before.generation() != rollout.generation() {
            assert!(
                before.is_finished() && before.generation().of_catch_up() < rollout.generation()
            );
            return;
        }
        assert_ne!(progress.state, RolloutState::Superseded);
        let before = before.progress();
        let pairs = before.hosts.iter().zip(&progress.hosts);
        let is_ordered = |(old, new): &(&HostProgress, &HostProgress)| {
            (old.state, new.state) == (HostState::Waiting, HostState::Working)
        };
        if pairs.filter(is_ordered).count() == 0 {
            return;
        }
        let pace = rollout.request().pace;
        let total = progress.hosts.len() - progress.count(HostState::Skipped);
        let done = progress.count(HostState::Succeeded);
        let limit = match pace.canary.of(total).saturating_sub(done) {
            0 => pace.batch.of(total),
            rest_of_canary => rest_of_canary,
        };
        assert!(progress.count(HostState::Working) <= limit, "a batch is too large");
        assert!(matches!(before.state, RolloutState::Running | RolloutState::Paused));
        assert_eq!(progress.count(HostState::Failed), 0, "an order follows a failure");
    }

    /// The version of the last rollout that succeeded and chose `host`.
    pub fn intended_version(&self, host: &Host) -> Option<&Version> {
        let releases = self.successes_for(&host.member).filter_map(Action::release);
        releases.last().map(|release| &release.version)
    }

    fn successes_for(&self, member: &Member) -> impl Iterator<Item = &Action> {
        let rollouts = self.audit.rollouts.values();
        let requests =
            rollouts.filter(|it| it.state() == RolloutState::Succeeded).map(Rollout::request);
        requests.filter(|request| request.selector.matches(member)).map(|request| &request.action)
    }
}

/// Checks that what a rollout says of a host is true.
fn check_claim(rollout: &Rollout, shown: &HostProgress, host: &Host) {
    let outcome = |generation| host.accepted.get(&generation).and_then(|(_, outcome)| *outcome);
    let (order, take_back) = (rollout.generation(), rollout.generation().of_take_back());
    let name = &shown.name;
    match shown.state {
        HostState::Succeeded => {
            assert_eq!(outcome(order), Some(Outcome::Success), "{name}");
            let release = rollout.request().action.release();
            assert!(release.is_none_or(|it| host.machine.proved.contains(&it.version)), "{name}");
        }
        HostState::Failed if host.accepted.contains_key(&order) => {
            assert_eq!(outcome(order), shown.failure, "{name}");
        }
        HostState::TakenBack => {
            assert!(matches!(outcome(take_back), Some(Outcome::Success | Outcome::Held)), "{name}");
        }
        _ => {}
    }
}
