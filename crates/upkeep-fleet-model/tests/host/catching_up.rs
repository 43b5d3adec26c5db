//! What a catch-up does, and what it holds back.

use upkeep_fleet_model::host::{Scope, Step};
use upkeep_fleet_model::order::{Action, CatchUp, Generation, Goal};
use upkeep_fleet_model::report::Outcome;

use crate::machine::{Machine, name};
use crate::{config, deploy, release, running, stop, take_back};

/// Each goal is a generation with its version, or with none for the config alone.
fn catch_up(text: &str, goals: &[(u64, Option<&str>)]) -> CatchUp {
    let goal = |&(generation, version): &(u64, Option<&str>)| Goal {
        generation: Generation(generation),
        release: version.map(release),
        is_rollback: false,
    };
    CatchUp {
        config: Some(config(text)),
        goals: goals.iter().map(goal).collect(),
        take_backs: Vec::new(),
    }
}

fn to_version(generation: u64, version: &str) -> Action {
    Action::CatchUp(catch_up(&format!("c{version}"), &[(generation, Some(version))]))
}

#[test]
fn a_new_host_reaches_each_goal_once() {
    let mut host = Machine::default();
    let action = Action::CatchUp(catch_up("c2", &[(10, None), (20, Some("2"))]));
    assert_eq!(host.obey(22, action.clone()), Outcome::Success);
    assert_eq!(host.summary(), "2 c2 [api cache]");
    assert_eq!(host.obey(32, action), Outcome::Success);
    assert_eq!(host.steps, []);
}

#[test]
fn a_local_stop_rollback_or_upgrade_is_not_overridden() {
    let rollback = Step::Rollback { release: name("app"), version: release("1").version };
    for local in [stop("api"), Step::Stop(Scope::Project), rollback, Step::Upgrade(release("2.1"))]
    {
        let mut host = running();
        host.obey(20, deploy("2"));
        host.take(local).unwrap();
        let action = Action::CatchUp(catch_up("c3", &[(30, Some("3")), (40, None)]));
        assert_eq!(host.obey(42, action), Outcome::Held);
        assert_eq!(host.steps, []);
        assert_eq!(host.obey(50, deploy("3")), Outcome::Success);
    }
}

#[test]
fn a_stopped_service_outside_the_release_holds_back_only_the_config() {
    let mut host = running();
    host.take(stop("cache")).unwrap();
    let action = Action::CatchUp(catch_up("c2", &[(20, Some("2")), (30, None)]));
    assert_eq!(host.obey(32, action), Outcome::Held);
    assert_eq!(host.summary(), "2 c2 [api]");
}

#[test]
fn a_version_that_failed_here_is_not_tried_again_but_a_corrupt_download_is() {
    let mut host = running();
    host.broken.insert("2".into());
    assert_eq!(host.obey(22, to_version(20, "2")), Outcome::RolledBack);
    host.broken.clear();
    assert_eq!(host.obey(32, to_version(30, "2")), Outcome::Held);
    assert_eq!(host.migrations, ["1", "2"]);
    for generation in [42, 52] {
        assert_eq!(host.obey(generation, to_version(40, "corrupt")), Outcome::Failed);
    }
    assert_eq!(host.obey(62, to_version(60, "3")), Outcome::Success);
}

#[test]
fn the_version_that_the_host_has_is_not_migrated_again() {
    let mut host = running();
    host.take(Step::Upgrade(release("2"))).unwrap();
    assert_eq!(host.obey(22, to_version(20, "2")), Outcome::Success);
    assert_eq!(host.summary(), "2 c2 [api cache]");
    assert_eq!(host.migrations, ["1", "2"]);
}

#[test]
fn what_the_fleet_has_undone_is_not_taken_for_a_local_change() {
    let (mut first, mut second) = (running(), running());
    first.obey(11, take_back(10));
    second.obey(20, deploy("2"));
    second.obey(21, take_back(20));
    for mut host in [first, second] {
        assert_eq!(host.obey(32, to_version(30, "3")), Outcome::Success);
        assert_eq!(host.summary(), "3 c3 [api cache]");
    }
}

#[test]
fn a_host_goes_back_from_a_later_rollout_only_if_that_is_named() {
    let mut host = running();
    host.obey(20, deploy("2"));
    assert_eq!(host.obey(22, to_version(10, "1")), Outcome::Held);
    let take_backs = vec![Generation(20)];
    let action = Action::CatchUp(CatchUp { take_backs, ..catch_up("c1", &[(10, Some("1"))]) });
    assert_eq!(host.obey(23, action), Outcome::Success);
    assert_eq!(host.summary(), "1 c1 [api cache]");
}
