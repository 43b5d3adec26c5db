//! The commands that start a rollout or act on one, and the task that drives it.

mod control;
mod deploy;
mod first_deploys;
mod sources;

use upkeep_testkit::Value;
use upkeep_testkit::fleet::{Host, Operator};

use super::fleet;

/// A fleet whose hosts `web1`, `web2` and so on all run version 1 of the sample.
#[track_caller]
fn deployed<const N: usize>() -> (Operator, [Host; N]) {
    let ops = fleet();
    let hosts = std::array::from_fn(|index| ops.add_host(&format!("web{}", index + 1), "role=web"));
    ops.ok(&format!("{} --canary 0 --batch 100%", ops.publish("1")));
    (ops, hosts)
}

/// The state of each host in a rollout's JSON.
fn states(rollout: &Value) -> Vec<&str> {
    let hosts = rollout["hosts"].as_array().unwrap();
    hosts.iter().map(|host| host["state"].as_str().unwrap()).collect()
}
