//! The lane's deploys of good and bad versions, with no other fault.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use upkeep_testkit::{Load, Output, kill};

use super::testbed::{Testbed, find, items};

pub fn good(testbed: &Testbed) -> Result<()> {
    let (old, new) = (testbed.current_version()?, testbed.new_version());
    let loads = start_loads(testbed)?;
    let outcome = deploy(testbed, &new, "--canary 1 --batch 40%").exits(0).json();
    for load in loads {
        let versions = load.finish().flawless();
        ensure!(versions == [old.as_str(), &new], "these versions answered: {versions:?}");
    }
    expect_states(&outcome, ["succeeded"; 5])
}

pub fn bad_everywhere(testbed: &Testbed) -> Result<()> {
    let (old, new) = (testbed.current_version()?, testbed.new_version());
    testbed.hosts.iter().for_each(|host| host.break_version(&new));
    let [canary, others @ ..] = &testbed.hosts;
    let journals = || Vec::from_iter(others.iter().map(|host| host.events()));
    let before = journals();
    let outcome = deploy(testbed, &new, "").exits(4).json();
    expect_states(&outcome, ["failed", "waiting", "waiting", "waiting", "waiting"])?;
    ensure!(canary.has_migrated(&new), "the canary did not try the version");
    ensure!(journals() == before, "something has happened on a host other than the canary");
    testbed.expect_everywhere(&old)
}

pub fn bad_on_fourth_host(testbed: &Testbed) -> Result<()> {
    let (old, new) = (testbed.current_version()?, testbed.new_version());
    let [first, .., fourth, fifth] = &testbed.hosts;
    fourth.break_version(&new);
    let loads = [first.load()?, fourth.load()?];
    let outcome = deploy(testbed, &new, "--canary 1 --batch 1").exits(4).json();
    let [on_first, on_fourth] = loads.map(|load| load.finish().flawless());
    expect_states(&outcome, ["taken-back", "taken-back", "taken-back", "failed", "waiting"])?;
    ensure!(on_first.contains(&new), "the first host never served the new version");
    ensure!(on_fourth == [old.as_str()], "the fourth host served {on_fourth:?}");
    ensure!(!fifth.has_migrated(&new), "the rollout went on after the failure");
    testbed.expect_everywhere(&old)
}

pub fn failed_rollback(testbed: &Testbed) -> Result<()> {
    let (old, new) = (testbed.current_version()?, testbed.new_version());
    let [canary, broken, ..] = &testbed.hosts;
    broken.hold_migration(&new);
    let deploy = testbed.operator.spawn(&testbed.deploy_command(&new, "--canary 1 --batch 1"));
    broken.wait_for_migration(&new);
    // As if the migration had ruined a database that both versions need.
    broken.break_version(&old);
    broken.break_version(&new);
    kill(broken.pid("api"));
    broken.release_migration(&new);

    let outcome = deploy.finish().exits(9).json();
    expect_states(&outcome, ["taken-back", "failed", "waiting", "waiting", "waiting"])?;
    let entry = find(&outcome["hosts"], "name", &broken.name)?;
    let record = broken.run("upgrade app --status --json").json();
    let advice = record["detail"].as_str().context("the host's record has no detail")?;
    let has_advice = entry["detail"].as_str().is_some_and(|detail| detail.contains(advice));
    ensure!(entry["needs_person"] == true && has_advice, "{entry} lacks {advice:?}");
    canary.expect_version(&old)
}

fn deploy(testbed: &Testbed, version: &str, flags: &str) -> Output {
    testbed.operator.run(&testbed.deploy_command(version, flags))
}

fn start_loads(testbed: &Testbed) -> Result<Vec<Load>> {
    testbed.hosts.iter().map(|host| host.load()).collect()
}

/// Checks each host's state in the JSON with which a rollout ended.
pub fn expect_states(outcome: &Value, expected: [&str; 5]) -> Result<()> {
    let states = items(&outcome["hosts"]).map(|host| &host["state"]);
    ensure!(states.eq(&expected), "expected {expected:?} in {outcome:#}");
    Ok(())
}
