//! A simulation of upgrades: the real [`Run`](upkeep_model::Run), a release's folder, and versions
//! that fail in each way. Each seed is a case. It is played once undisturbed, and then again for
//! each of its effects, with a daemon crash, a power cut or a command just before that effect.
//!
//! `UPKEEP_SEEDS=10000` sets how many seeds are tried, and `UPKEEP_SEED=7` replays one.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod case;
mod world;

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};

use case::Case;
use world::{Fault, World};

const DEFAULT_SEEDS: u64 = 24;

/// During the rollback, a replica that still runs the new version crashes while a service waits for
/// it.
const RARE_SEED: u64 = 123;

/// The statuses and interrupted steps that the seeds must reach between them.
const COVERAGE: &str = "
    SUCCESS FAILED ROLLED_BACK ROLLBACK_NEEDED ROLLBACK_CRITICAL_FAILED
    requested fetching installing before-swap draining linking undoing starting checking settling
    concluding back-draining back-linking back-starting back-settling lost-tail";

#[test]
fn whenever_it_is_cut_short_an_upgrade_ends_in_a_status_that_is_true() {
    let seeds = support::seeds(DEFAULT_SEEDS);
    let mut covered = BTreeSet::new();
    let rare = (seeds == (0..DEFAULT_SEEDS)).then_some(RARE_SEED);
    for seed in seeds.clone().chain(rare) {
        let before = World::prepare(Case::new(seed));
        let mut play = |faults: Vec<(u32, Fault)>| {
            let mut world = before.fork(faults.clone());
            if panic::catch_unwind(AssertUnwindSafe(|| world.upgrade())).is_err() {
                let report = support::failure_report("upgrades", seed, &world.trace);
                panic!("{:?}\n{faults:?}\n{report}", world.case);
            }
            covered.append(&mut world.covered);
            world.effects
        };
        let mut rng = fastrand::Rng::with_seed(seed);
        for at in 0..play(Vec::new()) {
            let mut any = || Fault::ALL[rng.usize(..Fault::ALL.len())];
            let (first, second) = (any(), any());
            play(vec![(at, Fault::Kill)]);
            play(vec![(at, first), (at + rng.u32(1..100), second)]);
        }
    }
    if seeds.count() as u64 >= DEFAULT_SEEDS {
        support::assert_covered(COVERAGE, &covered);
    }
}
