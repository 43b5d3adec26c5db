//! A seeded simulation of events on their way from hosts' journals, through NATS, to a reader. The
//! real `Outbox`, `BatchBuilder` and `Bookmark` decide. A phase of faults is followed by a calm one,
//! after which the reader must have each event that a journal still has, and must have none twice.
//!
//! `UPKEEP_SEEDS=10000` sets how many seeds are tried, and `UPKEEP_SEED=7` replays one.

mod host;
mod reader;
mod stream;

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};
use std::{env, panic};

use fastrand::Rng;
use upkeep_core::Timestamp;

use host::Host;
use reader::Reader;
use stream::Stream;

const DEFAULT_SEEDS: u64 = 100;
const FAULTY_STEPS: usize = 600;

/// What the seeds must reach, so that passing means something.
const REQUIRED: &str =
    "conflict late-write-stored repeat-dropped gap rebuilt power-cut-loss several-batches";

/// What the parts of the simulation share.
struct Context {
    rng: Rng,
    /// The number of ticks, which also gives each event its own number.
    ticks: u64,
    has_faults: bool,
    reached: BTreeSet<&'static str>,
}

impl Context {
    fn tick(&mut self) -> Timestamp {
        self.ticks += 1;
        (SystemTime::UNIX_EPOCH + Duration::from_secs(self.ticks)).into()
    }

    fn fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.rng.u32(..one_in) == 0
    }
}

fn simulate(seed: u64) -> BTreeSet<&'static str> {
    let rng = Rng::with_seed(seed);
    let cx = &mut Context { rng, ticks: 0, has_faults: true, reached: BTreeSet::new() };
    let mut hosts = ["web1", "web2", "web3"].map(|name| Host::new(name, cx));
    let (mut stream, mut reader) = (Stream::default(), Reader::default());
    for _ in 0..FAULTY_STEPS {
        let host = &mut hosts[cx.rng.usize(..3)];
        match cx.rng.u32(..200) {
            0 => stream.wipe(),
            1 | 2 => stream.lose_last_messages(cx),
            3..6 => host.cut_power(cx),
            6..9 => host.trim(cx),
            9 => host.replace_run(cx),
            10..16 => host.restart_agent(),
            16..22 => host.resync(),
            22..34 => stream.deliver_late_write(cx),
            34..40 => reader.continue_from_cursor(&stream, cx),
            40..70 => drop(reader.read_page(&stream, cx)),
            70..120 => host.append(cx),
            _ => drop(host.publish_batch(&mut stream, cx)),
        }
    }
    cx.has_faults = false;
    for host in &mut hosts {
        host.resync();
        assert!((0..10_000).any(|_| !host.publish_batch(&mut stream, cx)), "a host never rests");
    }
    assert!((0..10_000).any(|_| !reader.read_page(&stream, cx)), "the reader never rests");
    hosts.iter().for_each(|host| reader.audit(host));
    std::mem::take(&mut cx.reached)
}

#[test]
fn each_event_is_read_once_whatever_fails() {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let replayed = setting("UPKEEP_SEED");
    let count = setting("UPKEEP_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let mut reached = BTreeSet::new();
    for seed in replayed.map_or(0..count, |seed| seed..seed + 1) {
        let Ok(outcome) = panic::catch_unwind(|| simulate(seed)) else {
            panic!("replay the failure with `UPKEEP_SEED={seed} cargo test --test events`")
        };
        reached.extend(outcome);
    }
    let missing = Vec::from_iter(REQUIRED.split(' ').filter(|word| !reached.contains(word)));
    assert!(replayed.is_some() || missing.is_empty(), "no seed reached {missing:?}");
}
