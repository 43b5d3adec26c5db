//! What a project's history is used for: catching up, `fleet rollback`, and keeping artifacts.

use std::collections::BTreeSet;

use upkeep_core::upgrade::Status;
use upkeep_fleet_model::history::{History, RollbackError};
use upkeep_fleet_model::order::{Action, MAX_CONFIG_BYTES};
use upkeep_fleet_model::report::Outcome;
use upkeep_fleet_model::rollout::Pace;

use crate::machine::app;
use crate::world::{LONG_WAIT, World, config, deploy, version};

impl World {
    fn history(&self) -> &History {
        self.nats.records.history.value.as_deref().unwrap()
    }

    fn roll_out_on(&mut self, on: &str, action: Action) {
        self.start(0, action, on.parse().unwrap(), Pace::default()).unwrap().unwrap();
        assert_eq!(self.finish().exit_code, Some(0));
    }

    fn rollback(&self, to: Option<u32>) -> Result<Action, RollbackError> {
        let members = self.hosts.iter().map(|host| &host.member);
        self.history().rollback(&app(), to.map(version).as_ref(), members)
    }

    fn artifacts(&self) -> String {
        let names = BTreeSet::from_iter(self.history().artifacts().map(|it| it.sha256.as_str()));
        Vec::from_iter(names).join(" ")
    }
}

#[test]
fn a_host_that_was_away_goes_straight_to_the_last_version_that_succeeded() {
    let mut world = World::deployed(2);
    world.lose(1);
    world.spoil(0, 4, Status::RolledBack);
    let codes = [2, 3, 4].map(|number| world.roll_out(deploy(number)).exit_code.unwrap());
    assert_eq!(codes, [5, 5, 4]);
    world.bring_back(1);
    assert_eq!(world.hosts[1].machine.migrations, [version(1), version(3)]);
    assert_eq!(world.hosts[1].machine.config, Some(config("3")));
}

#[test]
fn a_new_host_gets_the_last_deploy_whose_selector_matches_it() {
    let mut world = World::deployed(2);
    world.roll_out_on("side=even", deploy(2));
    (0..2).for_each(|_| world.invite());
    world.send_catch_ups(0).unwrap();
    world.wait(LONG_WAIT);
    assert_eq!(world.versions(), "2 1 2 1");
    let seen = world.read(0).unwrap();
    assert_eq!(seen.history.catch_up_orders(&seen.roster, seen.rollout()), []);
}

#[test]
fn a_catch_up_does_not_override_a_local_stop() {
    let mut world = World::deployed(2);
    world.lose(1);
    world.hosts[1].machine.is_wanted = Some(false);
    world.roll_out(deploy(2));
    world.bring_back(1);
    assert_eq!((&*world.versions(), world.hosts[1].outcome()), ("2 -", Some(Outcome::Held)));
}

#[test]
fn a_catch_up_does_not_hide_a_call_for_a_person() {
    let mut world = World::deployed(2);
    world.spoil(0, 2, Status::RollbackCriticalFailed);
    world.roll_out(deploy(2));
    assert_eq!(world.hosts[0].outcome(), Some(Outcome::RollbackCriticalFailed));
}

#[test]
fn an_old_copy_of_the_history_moves_no_host_back() {
    let mut world = World::deployed(2);
    world.read(1).unwrap();
    world.roll_out(deploy(2));
    world.wipe();
    world.operators.swap(0, 1);
    world.wait(LONG_WAIT);
    assert_eq!(world.roll_out(Action::Restart { names: Vec::new() }).exit_code, Some(0));
    assert_eq!(world.versions(), "2 2");
}

#[test]
fn each_rollback_goes_further_back_with_the_config_that_its_version_last_ran_with() {
    let mut world = World::deployed(2);
    world.roll_out(deploy(2));
    world.roll_out(Action::Deploy { config: config("2b"), release: None });
    world.roll_out(deploy(3));
    for (versions, text) in [("2 2", "2b"), ("1 1", "1")] {
        world.roll_out(world.rollback(None).unwrap());
        assert_eq!(world.versions(), versions);
        assert_eq!(world.hosts[0].machine.config, Some(config(text)));
    }
    assert!(matches!(world.rollback(None), Err(RollbackError::NoEarlierVersion { .. })));
    world.roll_out(world.rollback(Some(3)).unwrap());
    assert_eq!(world.versions(), "3 3");
}

#[test]
fn a_rollback_is_refused_if_the_hosts_disagree() {
    let mut world = World::deployed(2);
    world.roll_out_on("side=odd", Action::Deploy { config: config("odd"), release: None });
    world.roll_out_on("side=odd", deploy(2));
    world.roll_out(deploy(3));
    let error = world.rollback(None).unwrap_err().to_string();
    assert_eq!(error, "h0 would go back to version 1, and h1 to version 2");
    assert!(matches!(world.rollback(Some(1)), Err(RollbackError::ConfigsDiffer(..))));
}

#[test]
fn the_artifacts_of_the_last_five_deploys_to_each_selector_are_kept() {
    let mut world = World::new(2);
    world.roll_out_on("side=odd", deploy(1));
    (2..9).for_each(|number| world.roll_out_on("side=even", deploy(number)));
    assert_eq!(world.artifacts(), "1 4 5 6 7 8");
}

#[test]
fn large_configs_push_out_first_the_entries_that_no_host_would_catch_up_to() {
    let mut world = World::new(2);
    for (number, on) in (1..).zip(["h0", "h1", "h1", "h1", "h1"]) {
        let config = config(&number.to_string().repeat(MAX_CONFIG_BYTES - 100));
        world
            .roll_out_on(on, Action::Deploy { config, release: deploy(number).release().cloned() });
    }
    assert_eq!(world.artifacts(), "1 4 5");
}
