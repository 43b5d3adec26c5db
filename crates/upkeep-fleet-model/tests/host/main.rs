//! What a host does with each kind of order.

mod catching_up;
mod machine;

use upkeep_core::upgrade::Status;
use upkeep_fleet_model::host::{Next, Receipt, Refusal, Scope, ServiceFacts, Step};
use upkeep_fleet_model::order::{Action, Artifact, Generation, ProjectConfig, ReleaseVersion};
use upkeep_fleet_model::report::Outcome;

use self::machine::{Kill, Machine, name};

fn config(text: &str) -> ProjectConfig {
    ProjectConfig { files: [("upkeep.toml".into(), text.into())].into() }
}

fn artifact(sha256: &str) -> Artifact {
    Artifact { sha256: sha256.into(), size: 1, file_name: "app.tar.gz".into(), minisig: None }
}

fn release(version: &str) -> ReleaseVersion {
    let artifact = Some(artifact(version));
    ReleaseVersion { name: name("app"), version: version.parse().expect("a version"), artifact }
}

/// Deploys `version` with the config `cVERSION`.
fn deploy(version: &str) -> Action {
    Action::Deploy { config: config(&format!("c{version}")), release: Some(release(version)) }
}

fn deploy_config(text: &str) -> Action {
    Action::Deploy { config: config(text), release: None }
}

fn take_back(of: u64) -> Action {
    Action::TakeBack { of: Generation(of) }
}

fn stop(service: &str) -> Step {
    Step::Stop(Scope::Services([name(service)].into()))
}

/// A host that got version 1 in generation 10.
fn running() -> Machine {
    let mut host = Machine::default();
    assert_eq!(host.obey(10, deploy("1")), Outcome::Success);
    assert_eq!(host.summary(), "1 c1 [api cache]");
    host
}

#[test]
fn an_old_order_is_refused_and_a_repeated_one_is_ignored() {
    let mut host = running();
    let before = host.state.clone();
    let old = Refusal::Old { generation: Generation(9), accepted: Generation(10) };
    assert_eq!(host.offer(9, deploy("0")), Err(old));
    assert_eq!(host.offer(10, deploy("1")), Ok(Receipt::Repeat));
    assert_eq!(host.state, before);
}

#[test]
fn a_later_order_replaces_a_download_and_waits_for_an_upgrade() {
    let mut host = running();
    host.offer(20, deploy("2")).unwrap();
    assert!(matches!(host.state.advance(&host.facts), Next::Do(Step::Download(_))));
    let mut downloading = host.clone();
    assert_eq!(downloading.obey(21, take_back(20)), Outcome::Success);
    assert_eq!(downloading.steps, []);

    host.state.finish(Ok(()));
    host.state.advance(&host.facts);
    assert_eq!(host.offer(21, take_back(20)), Ok(Receipt::Busy));
}

#[test]
fn an_order_waits_for_an_upgrade_that_was_begun_on_the_host() {
    let mut host = running();
    let set_status = |host: &mut Machine, status| {
        let release = host.facts.releases.get_mut(&name("app")).unwrap();
        release.last_upgrade.as_mut().unwrap().status = status;
    };
    set_status(&mut host, Status::Swapped);
    host.offer(20, deploy("2")).unwrap();
    assert_eq!(host.state.advance(&host.facts), Next::Wait);
    set_status(&mut host, Status::Success);
    assert_eq!(host.work(), Outcome::Success);
}

#[test]
fn a_failed_deploy_leaves_the_version_and_the_config_as_they_were() {
    let mut host = running();
    host.broken = ["2".into(), "bad".into()].into();
    for (generation, action, outcome) in [
        (20, deploy("corrupt"), Outcome::Failed),
        (30, deploy("2"), Outcome::RolledBack),
        (40, deploy_config("bad"), Outcome::RolledBack),
    ] {
        assert_eq!(host.obey(generation, action), outcome);
        assert_eq!(host.summary(), "1 c1 [api cache]");
        assert_eq!(host.obey(generation + 1, take_back(generation)), Outcome::Success);
        assert_eq!(host.steps, []);
    }
}

#[test]
fn a_take_back_restores_the_version_the_config_and_local_stops() {
    for action in [deploy("2"), deploy_config("c2")] {
        let mut host = running();
        host.take(stop("api")).unwrap();
        assert_eq!(host.obey(20, action), Outcome::Success);
        assert_eq!(host.obey(21, take_back(20)), Outcome::Success);
        assert_eq!(host.summary(), "1 c1 [cache]");
    }
}

#[test]
fn a_first_deploy_is_taken_back_by_stopping_it_and_is_never_gone_back_to() {
    let mut host = running();
    assert_eq!(host.obey(11, take_back(10)), Outcome::Success);
    assert_eq!(host.summary(), "1 c1 []");
    assert_eq!(host.obey(20, deploy("2")), Outcome::Success);
    assert_eq!(host.summary(), "2 c2 [api cache]");
    assert_eq!(host.obey(21, take_back(20)), Outcome::Success);
    assert_eq!(host.steps[0], Step::Stop(Scope::Project));
}

#[test]
fn no_later_order_starts_a_first_deploy_that_was_taken_back() {
    let mut host = running();
    host.obey(11, take_back(10));
    host.broken.insert("2".into());
    for (generation, action, outcome) in [
        (20, deploy_config("c2"), Outcome::Success),
        (30, deploy_config("c3"), Outcome::Success),
        (31, take_back(30), Outcome::Success),
        (40, Action::Restart { names: vec![name("api").into()] }, Outcome::Failed),
        (50, deploy("2"), Outcome::Failed),
    ] {
        assert_eq!(host.obey(generation, action), outcome, "{generation}");
        assert!(host.summary().ends_with("[cache]"), "{generation}: {}", host.summary());
    }
    assert_eq!(host.obey(60, deploy("3")), Outcome::Success);
    assert_eq!(host.summary(), "3 c3 [api cache]");
}

#[test]
fn a_package_that_ran_in_an_unknown_version_is_not_stopped_to_take_it_back() {
    let mut host = Machine::default();
    let api = ServiceFacts { release: Some(name("app")), is_wanted: true };
    host.facts.services.insert(name("api"), api);
    host.facts.releases.entry(name("app")).or_default().is_packaged = true;
    host.obey(10, deploy("1"));
    assert_eq!(host.obey(11, take_back(10)), Outcome::RollbackNeeded);
    assert_eq!(host.steps, []);
}

#[test]
fn a_take_back_does_not_hide_a_failed_rollback() {
    let mut host = running();
    host.broken = ["1".into(), "2".into()].into();
    assert_eq!(host.obey(20, deploy("2")), Outcome::RollbackCriticalFailed);
    let detail = host.detail().to_owned();
    assert_eq!(host.obey(21, take_back(20)), Outcome::RollbackCriticalFailed);
    assert_eq!(host.detail(), detail);
}

#[test]
fn a_take_back_that_fails_or_would_override_the_host_says_so() {
    let mut upgraded = running();
    upgraded.obey(20, deploy("2"));
    let [mut broken, mut stopped, mut patched] = [(); 3].map(|()| upgraded.clone());
    broken.broken.insert("1".into());
    stopped.take(stop("api")).unwrap();
    patched.take(Step::Upgrade(release("2.1"))).unwrap();

    assert_eq!(broken.obey(21, take_back(20)), Outcome::RollbackNeeded);
    assert_eq!(broken.summary(), "2 c2 [api cache]");
    assert_eq!(stopped.obey(21, take_back(20)), Outcome::RollbackNeeded);
    assert_eq!(stopped.summary(), "2 c2 [cache]");
    assert_eq!(patched.obey(21, take_back(20)), Outcome::Held);
    assert_eq!(patched.summary(), "2.1 c2 [api cache]");
}

#[test]
fn a_rollback_fetches_only_a_version_that_the_host_lacks() {
    let mut host = running();
    host.obey(20, deploy("2"));
    for (generation, version) in [(30, "1"), (40, "0")] {
        let config = Some(config(&format!("c{version}")));
        let action = Action::Rollback { config, release: release(version) };
        assert_eq!(host.obey(generation, action), Outcome::Success);
        assert_eq!(host.summary(), format!("{version} c{version} [api cache]"));
    }
    assert_eq!(host.migrations, ["1", "2", "0"]);
}

#[test]
fn a_kill_at_any_step_changes_no_result_and_repeats_no_migration_or_restart() {
    let mut upgraded = running();
    upgraded.obey(20, deploy("2"));
    upgraded.broken = ["4".into(), "bad".into()].into();
    let upgrade_daemon =
        Action::UpgradeDaemon { version: "9".parse().unwrap(), artifact: artifact("9") };
    for (start, action) in [
        (&Machine::default(), deploy("1")),
        (&Machine::default(), upgrade_daemon),
        (&upgraded, deploy("3")),
        (&upgraded, deploy("4")),
        (&upgraded, deploy_config("bad")),
        (&upgraded, take_back(20)),
        (&upgraded, Action::Restart { names: Vec::new() }),
    ] {
        let result = |kill| {
            let mut host = start.clone();
            host.kill = kill;
            let outcome = host.obey(30, action.clone());
            (outcome, host.facts, host.migrations, host.restarts)
        };
        for kill in (0..5).flat_map(|step| [Kill::Before(step), Kill::After(step)]) {
            assert_eq!(result(Some(kill)), result(None), "{kill:?} in {action:?}");
        }
    }
}
