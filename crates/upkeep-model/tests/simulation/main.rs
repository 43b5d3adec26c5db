//! A seeded simulation of the real [`Run`](upkeep_model::Run) on a virtual clock.
//!
//! Each seed makes up a project and runs it through a storm of commands and faults, and then
//! through a calm in which everything works. The simulation knows what really happened to each
//! process. `invariants` and `order` check each event against that, `plans` checks events against
//! what the commands announced, `proxy` checks the routes, `rollouts` checks how replicas are
//! replaced, and `calm` checks the final state.
//!
//! `UPKEEP_SEEDS=10000` sets how many seeds are tried, and `UPKEEP_SEED=7` replays one.

#[path = "../support/mod.rs"]
mod support;

mod calm;
mod commands;
mod critical;
mod daemon;
mod invariants;
mod keeper;
mod order;
mod plans;
mod proxy;
mod restarts;
mod rollouts;
mod services;
mod shortages;
mod watchdog;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use world::World;

const DEFAULT_SEEDS: u64 = 250;

/// More seeds are tried, up to this many, until they have reached all of [`COVERAGE`].
const MAX_SEEDS_FOR_COVERAGE: u64 = 1500;

/// The events and situations that the seeds must reach between them.
const COVERAGE: &str = "
    plan-applied start-requested stop-requested halt-requested halt-lifted driver-adopted
    machine-restarted node-spawning service-spawned node-started node-adopted node-tracked
    service-started service-unresponsive service-recovered node-stopping node-draining stop-failed
    leftovers-ended output-dropped service-start-failed service-crashed service-exited
    service-stopped service-gave-up node-settled
    failed:exited failed:timeout failed:launch failed:port-taken critical-failure watchdog-alarm
    watchdog-triggered requested-watchdog-alarm failed:secret secrets-reused
    unknown-exit spared-leftovers killed-after-grace external-ended interrupted-task blocked
    daemon-killed killed-between-effects keeper-killed no-keeper dropped-action power-cut lost-tail
    clock-jump lost-reply late-reply command-before-keepers ad-hoc refusal
    add change rescale rewire move-port remove
    tune edit-env export plan:start plan:restart plan:stop plan:run task-repeated updated-in-place
    kept-variable started-by-priority occupied service-stable
    failed-write failed-sync failed-spawn failed-probe-launch failed:resources supervision-impaired
    supervision-restored
    service-daemonized critical-blocked critical-success
    need-ended-well need-ended-badly need-ended-blocked
    no-restart-on completed restart-limit out-of-retries exact-delay
    rollout-started replacement-progress rollout-halted standby-released new-command reorder
    shift-port port-handed-over renumbered replacements-withdrawn
    routed standby-routed standby-restored drained drain-timed-out kept-settings paused
    before_stop:ok before_stop:failed after_ready:ok after_ready:failed hook-timed-out";

#[test]
fn what_the_journal_says_is_true_through_any_storm() {
    let seeds = support::seeds(DEFAULT_SEEDS);
    let mut covered = simulate_all(seeds.clone());
    if seeds.end - seeds.start < DEFAULT_SEEDS {
        return;
    }
    // Any change to the simulator shifts which seeds reach the rare situations.
    for start in (seeds.end..MAX_SEEDS_FOR_COVERAGE).step_by(50) {
        if COVERAGE.split_whitespace().all(|word| covered.contains(word)) {
            break;
        }
        covered.extend(simulate_all(start..start + 50));
    }
    support::assert_covered(COVERAGE, &covered);
}

fn simulate_all(seeds: Range<u64>) -> BTreeSet<String> {
    let next = AtomicU64::new(seeds.start);
    let workers = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let workers: Vec<_> =
            (0..workers).map(|_| scope.spawn(|| work(&next, seeds.end))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a seed failed")).collect()
    })
}

fn work(next: &AtomicU64, end: u64) -> BTreeSet<String> {
    let mut covered = BTreeSet::new();
    let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
    for seed in seeds.take_while(|seed| *seed < end) {
        covered.extend(simulate(seed).unwrap_or_else(|| {
            next.store(end, Ordering::Relaxed);
            panic!("{}", replay_with_trace(seed))
        }));
    }
    covered
}

/// What the seed covered, if it passed.
fn simulate(seed: u64) -> Option<BTreeSet<String>> {
    let mut world = World::new(seed);
    passes(&mut world).then_some(world.covered)
}

fn passes(world: &mut World) -> bool {
    let story = || {
        world.storm();
        world.calm();
    };
    panic::catch_unwind(AssertUnwindSafe(story)).is_ok()
}

/// Tracing is slow, so only a seed that has failed is run again with it.
fn replay_with_trace(seed: u64) -> String {
    let mut world = World::new(seed);
    world.trace = Some(Vec::new());
    passes(&mut world);
    support::failure_report("simulation", seed, &world.trace.unwrap_or_default())
}
