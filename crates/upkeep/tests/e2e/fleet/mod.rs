//! `upkeep fleet`, with one real NATS server. `upkeep_testkit::fleet` has the operator, the hosts and
//! the project that they deploy. `cargo xtask fleet` covers a cluster, and faults of the network.

mod agent;
mod events;
mod harness;
mod init;
mod logs;
mod masking;
mod membership;
mod monitor;
mod orders;
mod rollouts;
mod status;

use upkeep_testkit::fleet::Operator;

use crate::UPKEEP;

/// The operator of a fleet whose server is running, and which has no host yet.
#[track_caller]
fn fleet() -> Operator {
    Operator::start(UPKEEP)
}
