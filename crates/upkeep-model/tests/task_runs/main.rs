//! A seeded simulation of task runs: several real [`Run`](upkeep_model::Run)s that lease services
//! from one standing run, or are isolated and start their own, under edits, answers, failures, and a
//! daemon that dies between any two effects.
//!
//! `simulation` covers the lifecycle of a process in depth. Here processes only run and exit, and
//! `audit` checks the task graph against what really ran. `UPKEEP_SEEDS=10000` sets how many seeds
//! are tried, and `UPKEEP_SEED=7` replays one.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod commands;
mod world;

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};

use world::World;

const DEFAULT_SEEDS: u64 = 400;

/// The events and situations that the seeds must reach between them.
const COVERAGE: &str = "
    run-created node-retrying edit-committed command-accepted edit-rejected completion-requested
    cancellation-requested run-finished run-stopped loans-changed services-lent services-kept
    services-returned surface-queued surface-read decision-pending decision-cleared halt-requested
    machine-restarted add reparent drop retry cancel requeue settle complete
    Done Failed Skipped Cancelled timeout killed-between-effects lost-tail relayed
    leased-service-crashed copy-started copy-crashed cached result-stored failed-fast only-needs";

#[test]
fn no_task_runs_twice_or_before_its_needs_and_each_run_comes_to_rest() {
    let seeds = support::seeds(DEFAULT_SEEDS);
    let mut covered = BTreeSet::new();
    for seed in seeds.clone() {
        let mut world = World::new(seed);
        let story = AssertUnwindSafe(|| {
            world.storm();
            world.calm();
        });
        if panic::catch_unwind(story).is_err() {
            panic!("{}", support::failure_report("task_runs", seed, &world.trace));
        }
        covered.append(&mut world.covered);
    }
    if seeds.count() as u64 >= DEFAULT_SEEDS {
        support::assert_covered(COVERAGE, &covered);
    }
}
