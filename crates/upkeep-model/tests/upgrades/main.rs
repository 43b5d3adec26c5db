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
    env,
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
    let setting = |name| env::var(name).ok().map(|it| it.parse::<u64>().expect("it is a number"));
    let seeds = match setting("UPKEEP_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("UPKEEP_SEEDS").unwrap_or(DEFAULT_SEEDS),
    };
    let mut covered = BTreeSet::new();
    let rare = (seeds == (0..DEFAULT_SEEDS)).then_some(RARE_SEED);
    for seed in seeds.clone().chain(rare) {
        let before = World::prepare(Case::new(seed));
        let mut play = |mishaps: Vec<(u32, Mishap)>| {
            let mut world = before.fork(mishaps.clone());
            if panic::catch_unwind(AssertUnwindSafe(|| world.upgrade())).is_err() {
                let (case, trace) = (&world.case, world.trace.join("\n"));
                let replay = format!("UPKEEP_SEED={seed} cargo test --test upgrades");
                panic!("{trace}\n{case:?}\n{mishaps:?}\nreplay it with `{replay}`");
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
    let missing: Vec<_> = COVERAGE.split_whitespace().filter(|it| !covered.contains(*it)).collect();
    assert!(
        missing.is_empty() || seeds.end - seeds.start < DEFAULT_SEEDS,
        "no seed had {missing:?}"
    );
}
