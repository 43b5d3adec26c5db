//! The rules of a rollout, one at a time.

use std::time::Duration;

use upkeep_core::upgrade::Status;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::order::Action;
use upkeep_fleet_model::rollout::{
    HostState, Pace, Rollout, RolloutError, RolloutProgress, RolloutState,
};
use upkeep_fleet_model::selector::Selector;

use crate::nats::Health;
use crate::world::{LONG_WAIT, World, deploy, pace, project, version};

fn host(index: usize) -> HostName {
    format!("h{index}").parse().unwrap()
}

fn states(progress: &RolloutProgress) -> String {
    Vec::from_iter(progress.hosts.iter().map(|host| format!("{:?}", host.state))).join(" ")
}

/// A fleet at version 1, whose rollout of version 2 has paused because `h1` is lost in mid-upgrade.
fn paused() -> World {
    let mut world = World::deployed(3);
    world.begin(deploy(2), Pace::default());
    world.until(|world| world.hosts[1].machine.is_upgrading());
    world.lose(1);
    assert_eq!(states(&world.until_state(RolloutState::Paused)), "Succeeded Working Waiting");
    world
}

#[test]
fn the_canary_goes_first_and_then_each_batch() {
    let mut world = World::deployed(6);
    world.begin(deploy(2), pace("1", "40%"));
    let planned = world.rollout().unwrap().planned_batches();
    assert_eq!(Vec::from_iter(planned.iter().map(Vec::len)), [1, 2, 2, 1]);
    for versions in ["2 1 1 1 1 1", "2 2 2 1 1 1", "2 2 2 2 2 1", "2 2 2 2 2 2"] {
        world.until(|world| world.versions() == versions);
    }
    let progress = world.finish();
    assert_eq!((progress.exit_code, &*progress.detail), (Some(0), "succeeded on 6 of 6 hosts"));
}

#[test]
fn a_bad_version_touches_only_the_canary() {
    let mut world = World::deployed(3);
    (0..3).for_each(|host| world.spoil(host, 2, Status::RolledBack));
    let progress = world.roll_out(deploy(2));
    assert_eq!((progress.exit_code, &*states(&progress)), (Some(4), "Failed Waiting Waiting"));
    assert!(world.hosts[1..].iter().all(|host| host.accepted.len() == 1));
}

#[test]
fn a_failure_takes_back_the_upgraded_hosts_a_batch_at_a_time() {
    let mut world = World::deployed(5);
    world.spoil(3, 2, Status::Failed);
    world.begin(deploy(2), Pace::default());
    for versions in ["2 2 2 1 1", "1 2 2 1 1", "1 1 2 1 1", "1 1 1 1 1"] {
        world.until(|world| world.versions() == versions);
    }
    let progress = world.finish();
    assert_eq!(progress.exit_code, Some(4));
    assert_eq!(progress.detail, "failed on h3; took back h0, h1, h2");
}

#[test]
fn the_exit_code_is_that_of_the_worst_host() {
    use Status::*;

    let cases = [
        ([Failed, Failed], 1),
        ([RolledBack, Failed], 4),
        ([RolledBack, RollbackNeeded], 8),
        ([RollbackCriticalFailed, RollbackNeeded], 9),
    ];
    for (statuses, code) in cases {
        let mut world = World::deployed(3);
        world.lose(2);
        statuses.into_iter().enumerate().for_each(|(host, status)| world.spoil(host, 2, status));
        world.begin(deploy(2), pace("0", "100%"));
        assert_eq!(world.finish().exit_code, Some(code), "{statuses:?}");
    }
}

#[test]
fn a_host_that_cannot_go_back_is_named_with_its_detail() {
    let mut world = World::deployed(2);
    world.spoil(0, 1, Status::RolledBack);
    world.spoil(1, 2, Status::RolledBack);
    let progress = world.roll_out(deploy(2));
    assert_eq!((progress.exit_code, &*states(&progress)), (Some(8), "TakeBackFailed Failed"));
    assert_eq!(progress.detail, "failed on h1; a person is needed on h0");
    assert!(progress.hosts[0].needs_person && progress.hosts[0].detail.contains("ROLLED_BACK"));
}

#[test]
fn a_host_that_refuses_its_order_has_failed() {
    let mut world = World::deployed(2);
    world.hosts[0].refuses_orders = true;
    let progress = world.roll_out(deploy(2));
    assert_eq!(progress.exit_code, Some(1));
    assert_eq!(progress.hosts[0].detail, "this upkeep does not know the order");
}

#[test]
fn nothing_follows_the_canary_until_a_person_approves() {
    let mut world = World::deployed(3);
    world.begin(deploy(2), Pace { needs_approval: true, ..Pace::default() });
    let early = world.change(1, Rollout::approved).unwrap();
    assert!(matches!(early, Err(RolloutError::NotAwaitingApproval { .. })));
    world.until_state(RolloutState::AwaitingApproval);
    world.wait(LONG_WAIT);
    assert_eq!(world.versions(), "2 1 1");
    world.change(1, |rollout| rollout.approved()?.approved()).unwrap().unwrap();
    assert_eq!(world.finish().exit_code, Some(0));
}

#[test]
fn a_paused_rollout_goes_on_when_its_host_returns() {
    let mut world = paused();
    world.bring_back(1);
    assert_eq!(world.finish().exit_code, Some(0));
    assert_eq!(world.hosts[1].machine.migrations, [version(1), version(2)]);
}

#[test]
fn a_skipped_host_is_not_counted_as_a_success() {
    let mut world = paused();
    let refused = world.change(1, |it| it.skipping(&[host(0)])).unwrap();
    assert_eq!(refused, Err(RolloutError::NotWaitingFor(host(0))));
    world.change(1, |it| it.skipping(&[host(1)])).unwrap().unwrap();
    let progress = world.finish();
    assert_eq!(progress.exit_code, Some(5));
    assert_eq!(progress.detail, "succeeded on 2 of 3 hosts; skipped h1");
}

#[test]
fn a_revoked_host_does_not_hold_up_a_rollout() {
    let mut world = paused();
    world.hosts[1].member.revoked_at = Some(world.now());
    assert_eq!(world.finish().exit_code, Some(5));
}

#[test]
fn another_host_takes_the_place_of_a_skipped_canary() {
    let mut world = World::deployed(4);
    world.begin(deploy(2), pace("1", "100%"));
    world.lose(0);
    world.change(0, |it| it.skipping(&[host(0)])).unwrap().unwrap();
    world.spoil(1, 2, Status::RolledBack);
    assert_eq!(states(&world.finish()), "TakeBackPending Failed Waiting Waiting");
}

#[test]
fn a_version_that_no_host_proved_is_not_caught_up_to() {
    let mut world = World::deployed(1);
    world.begin(deploy(2), Pace::default());
    world.lose(0);
    world.change(0, |it| it.skipping(&[host(0)])).unwrap().unwrap();
    assert_eq!(world.finish().state, RolloutState::Failed);
    world.bring_back(0);
    assert_eq!(world.hosts[0].machine.migrations, [version(1)]);
}

#[test]
fn a_cancel_also_takes_back_a_host_that_was_away() {
    let mut world = paused();
    world.change(1, Rollout::cancelled).unwrap().unwrap();
    let progress = world.finish();
    assert_eq!(progress.detail, "cancelled by an operator; took back h0; has yet to take back h1");
    assert_eq!(world.versions(), "1 2 1");
    assert_eq!((progress.exit_code, progress.hosts[1].needs_person), (Some(8), true));
    assert_eq!(world.change(1, Rollout::cancelled).unwrap(), Err(RolloutError::Ended(project())));

    // Neither a wipe nor a later rollout loses the take-back.
    world.wipe();
    world.wait(LONG_WAIT);
    assert_eq!(world.roll_out(Action::Restart { names: Vec::new() }).exit_code, Some(5));
    world.bring_back(1);
    assert_eq!(world.versions(), "1 1 1");
}

#[test]
fn a_restart_that_halts_restarts_no_host_again() {
    let mut world = World::deployed(3);
    world.hosts[1].refuses_orders = true;
    let progress = world.roll_out(Action::Restart { names: Vec::new() });
    assert_eq!((progress.exit_code, &*states(&progress)), (Some(1), "Succeeded Failed Waiting"));
}

#[test]
fn an_outage_of_nats_skips_no_host() {
    let mut world = World::deployed(3);
    world.begin(deploy(2), Pace::default());
    world.until(|world| world.versions() == "2 1 1");
    world.nats.health = Health::NoQuorum;
    world.hosts.iter_mut().for_each(|host| host.is_connected = false);
    world.wait(LONG_WAIT);
    world.nats.health = Health::Up;
    world.until_state(RolloutState::Paused);
    (0..3).for_each(|host| world.bring_back(host));
    assert_eq!(world.finish().exit_code, Some(0));
}

#[test]
fn a_rollout_is_paused_only_while_it_needs_a_driver_and_has_none() {
    let state = |world: &mut World| {
        let seen = world.read(1).unwrap();
        seen.rollout().unwrap().progress_at(&seen.roster).state
    };
    let mut world = World::deployed(2);
    world.hosts[0].machine.is_stuck = true;
    world.begin(deploy(2), Pace { needs_approval: true, ..Pace::default() });
    world.wait(LONG_WAIT * 10);
    assert_eq!(state(&mut world), RolloutState::Running);
    world.elapsed += Duration::from_secs(60);
    assert_eq!(state(&mut world), RolloutState::Paused);
    world.wait(1);
    assert_eq!(state(&mut world), RolloutState::Running);

    world.hosts[0].machine.is_stuck = false;
    world.until_state(RolloutState::AwaitingApproval);
    world.elapsed += Duration::from_secs(60);
    assert_eq!(state(&mut world), RolloutState::AwaitingApproval);
}

#[test]
fn a_project_has_one_rollout_at_a_time() {
    let mut world = paused();
    let second = world.start(1, deploy(3), Selector::default(), Pace::default()).unwrap();
    assert_eq!(second, Err(RolloutError::Busy { project: project(), state: RolloutState::Paused }));
}

#[test]
fn a_start_whose_reply_was_lost_is_not_refused_as_a_second_rollout() {
    let mut world = World::deployed(1);
    world.begin(deploy(2), Pace::default());
    let seen = world.read(0).unwrap();
    let first = seen.rollout().unwrap();
    let again = Rollout::start(first.request().clone(), Some(first), &seen.facts());
    assert_eq!(again.as_ref(), Ok(first));
}

#[test]
fn a_rollout_does_not_start_with_no_host_known_to_be_online() {
    let mut world = World::deployed(1);
    let start = |world: &mut World| world.start(1, deploy(2), Selector::default(), Pace::default());
    world.wipe();
    assert_eq!(start(&mut world).unwrap(), Err(RolloutError::Rebuilding));
    world.lose(0);
    assert_eq!(start(&mut world).unwrap(), Err(RolloutError::NoHostOnline));
}

#[test]
fn an_old_copy_of_a_rollout_that_has_ended_sends_no_order() {
    let mut world = World::deployed(3);
    world.begin(deploy(2), Pace::default());
    world.read(1).unwrap();
    world.spoil(0, 2, Status::RolledBack);
    world.finish();
    world.wipe();
    world.operators.swap(0, 1);
    let progress = world.finish();
    assert_eq!((progress.state, progress.exit_code), (RolloutState::Superseded, Some(1)));
    assert_eq!(progress.count(HostState::Waiting), 3);
    assert_eq!(world.versions(), "1 1 1");
}
