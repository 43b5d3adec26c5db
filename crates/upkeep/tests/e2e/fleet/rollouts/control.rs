//! Rollouts that wait for a person, or that lose their command, their driver or NATS.

use upkeep_testkit::fleet::Operator;
use upkeep_testkit::{kill, wait_for};

use super::{deployed, states};

const DRIVER_RUN: &str = "upkeep-rollout-app";

#[track_caller]
fn driver_pid(ops: &Operator) -> u32 {
    let pid =
        || ops.run(&format!("status --json --run {DRIVER_RUN}")).json()["nodes"][0]["pid"].as_u64();
    wait_for("the driver", pid).try_into().unwrap()
}

#[test]
fn a_rollout_waits_for_approval_and_another_operator_can_cancel_or_approve() {
    let (ops, [web1, web2]) = deployed();
    let colleague = ops.colleague();
    let deploy = ops.spawn(&format!("{} --approve", ops.publish("2")));
    deploy.wait_for_stderr("`upkeep fleet approve app`");
    assert_eq!([web1.served(), web2.served()], ["2", "1"]);
    colleague.deploy("3").exits(2).says("has a rollout already");
    colleague.run("fleet resume --timeout 0").exits(3).prints("awaiting approval");
    colleague.ok("fleet cancel").prints("took back web1");
    deploy.finish().exits(4).prints("cancelled");
    assert_eq!(web1.served(), "1");
    colleague.run("fleet approve").exits(2).says("has ended");

    let deploy = ops.spawn(&format!("{} --approve", ops.publish("3")));
    deploy.wait_for_stderr("awaiting approval");
    ops.ok(&format!("down --run {DRIVER_RUN}"));
    deploy.finish().exits(3).says("the rollout's driver was stopped");
    colleague.upkeep("fleet approve").dir(colleague.root()).ok();
    assert_eq!([web1.served(), web2.served()], ["3", "3"]);
}

#[test]
fn a_rollout_outlives_its_command_its_driver_and_a_wipe_of_nats() {
    let (ops, [web1, web2]) = deployed();
    web1.hold_migration("2");
    let deploy = ops.spawn(&ops.publish("2"));
    web1.wait_for_migration("2");
    deploy.wait_for_stderr("working on web1");
    deploy.signal("INT");
    deploy.finish().says("continues in the background");

    kill(driver_pid(&ops));
    ops.wipe_nats();
    web1.release_migration("2");
    web2.wait_for_version("2");
    assert_eq!([web1.migrations(), web2.migrations()], [["1", "2"]; 2]);
}

#[test]
fn a_host_that_is_lost_in_mid_upgrade_pauses_the_rollout_until_it_is_skipped() {
    let (ops, [web1, web2]) = deployed();
    web1.hold_migration("2");
    let deploy = ops.spawn(&ops.publish("2"));
    web1.wait_for_migration("2");
    web1.ok("stop agent --run upkeep-fleet");
    deploy.wait_for_stderr("paused: waiting until web1 can be reached");
    assert_eq!(web2.migrations(), ["1"]);

    ops.run("fleet resume --skip web9").exits(2).says("not one of the rollout's hosts");
    let resumed = ops.run("fleet resume app --skip web1 --json").exits(5).json();
    assert_eq!(states(&resumed), ["abandoned", "succeeded"]);
    deploy.finish().exits(5);
    web1.ok("start agent --run upkeep-fleet");
    web1.release_migration("2");
    web1.wait_for_version("2");
}
