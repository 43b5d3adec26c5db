//! Rollouts on a simulated fleet: the real decisions of operators and hosts, with a stand-in for NATS
//! and for each host's daemon.
//!
//! `rules` and `catching_up` test one rule at a time. `seeded` runs random commands and faults, and
//! then a calm phase in which the fleet must converge. `UPKEEP_SEEDS=10000` sets how many seeds are
//! tried, and `UPKEEP_SEED=7` replays one.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod agent;
mod audit;
mod catching_up;
mod machine;
mod nats;
mod operator;
mod rules;
mod seeded;
mod world;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a value is after it has been stored and read again.
fn stored<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}
