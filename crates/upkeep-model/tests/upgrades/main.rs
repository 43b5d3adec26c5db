//! A simulation of upgrades: the real [`Run`](upkeep_model::Run), a release's folder, and versions
//! that fail in each way. Each seed is a case, which is played once undisturbed, and then once for
//! each of its effects with the daemon killed, the power cut or a command given just there.
//!
//! `UPKEEP_SEEDS` and `UPKEEP_SEED` work as they do in `simulation`.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod case;
mod world;

use std::{
    collections::BTreeSet,
    panic::{self, AssertUnwindSafe},
};

use case::Case;
use world::{Mishap, World};

const DEFAULT_SEEDS: u64 = 24;

/// On its way back, a replica that is still in the new version crashes while a service waits for it.
const RARE_SEED: u64 = 123;

/// What the seeds must have gone through between them, so that passing means something.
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
        let mut play = |mishaps: Vec<(u32, Mishap)>| {
            let mut world = before.fork(mishaps.clone());
            if panic::catch_unwind(AssertUnwindSafe(|| world.upgrade())).is_err() {
                let report = support::failure_report("upgrades", seed, &world.trace);
                panic!("{:?}\n{mishaps:?}\n{report}", world.case);
            }
            covered.append(&mut world.covered);
            world.effects
        };
        let mut rng = fastrand::Rng::with_seed(seed);
        for at in 0..play(Vec::new()) {
            let mut any = || Mishap::ALL[rng.usize(..Mishap::ALL.len())];
            let (first, second) = (any(), any());
            play(vec![(at, Mishap::Kill)]);
            play(vec![(at, first), (at + rng.u32(1..100), second)]);
        }
    }
    if seeds.count() as u64 >= DEFAULT_SEEDS {
        support::assert_covered(COVERAGE, &covered);
    }
}
