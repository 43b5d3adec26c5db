//! Watches and monitors, chained by their cursors over a journal that another thread writes, trims
//! and tears. A failure's output ends with its seed.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use upkeep_client::{
    Client, Condition, Cursor, ErrorKind, Filter, Frame, Run, Since, WatchOptions,
};
use upkeep_core::{Event, EventData};
use upkeep_store::{Home, RunDir, journal};

const SEEDS: u64 = 24;
const EVENTS: u64 = 200;

/// How many events the writer may be ahead of the reader. Those fit in the segments that are kept.
const LEAD: u64 = 12;

fn event(dir: &RunDir, seq: u64) -> Event {
    let fact = EventData::ServiceRecovered { incarnation: seq };
    Event::new(seq, Default::default(), dir.id().clone(), "web".parse().ok(), &fact)
}

/// Writes every event, and now and then dies in the middle of a line. Returns how often it died.
fn write(dir: &RunDir, mut rng: fastrand::Rng, read: &AtomicU64) -> u32 {
    let mut tears = 0;
    loop {
        let (mut writer, mut state) = journal::Writer::open(dir, "one boot").unwrap();
        writer.set_segment_size(rng.u64(600..1500));
        while state.seq < EVENTS && rng.u32(0..12) > 0 {
            while state.seq > read.load(SeqCst) + LEAD {
                thread::yield_now();
            }
            let last = EVENTS.min(state.seq + rng.u64(1..4));
            let events: Vec<Event> = (state.seq + 1..=last).map(|seq| event(dir, seq)).collect();
            writer.append(&events).unwrap();
            events.iter().for_each(|event| state.apply(event));
            if writer.is_sync_due() && rng.u32(0..4) == 0 {
                writer.sync_job(Some(&state)).run().unwrap().compaction.unwrap();
            }
        }
        if state.seq == EVENTS {
            return tears;
        }
        // The torn line differs from the line that the next writer puts in its place.
        let line = serde_json::to_vec(&event(dir, 1_000_000 + state.seq)).unwrap();
        let files = fs::read_dir(dir.journal()).unwrap().map(|entry| entry.unwrap().path());
        let newest = files
            .filter(|path| path.extension().is_some_and(|extension| extension == "jsonl"))
            .max();
        let mut segment = File::options().append(true).open(newest.unwrap()).unwrap();
        segment.write_all(&line[..rng.usize(1..=line.len())]).unwrap();
        tears += 1;
    }
}

/// Reads on from `cursor` with a watch or an event iterator, and drops the iterator at any point.
fn read(run: &Run, cursor: &Cursor, rng: &mut fastrand::Rng) -> (Vec<u64>, Cursor) {
    // The cursor goes through its text form, as it does between two commands.
    let cursor: Cursor = cursor.to_string().parse().unwrap();
    if rng.bool() {
        let mut events = run.events(Some(&cursor)).unwrap();
        let seen = events.by_ref().take(rng.usize(..8)).map(|event| event.unwrap().seq).collect();
        return (seen, events.cursor());
    }
    let mut options = WatchOptions::default();
    (options.since, options.timeout) = (Since::Cursor(cursor), Some(Duration::ZERO));
    let mut seen = Vec::new();
    for frame in run.watch(options).unwrap() {
        match frame.unwrap() {
            Frame::Event { event } => seen.push(event.seq),
            Frame::Return(end) => return (seen, end.cursor),
            frame => panic!("{frame:?}"),
        }
    }
    panic!("the watch did not return");
}

/// Lets the writer run to its end if the reader panics.
struct Unblock<'a>(&'a AtomicU64);

impl Drop for Unblock<'_> {
    fn drop(&mut self) {
        self.0.store(EVENTS, SeqCst);
    }
}

#[test]
fn chained_watches_and_monitors_see_each_event_exactly_once() {
    let mut tears = 0;
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let (home, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let dir = Home::at(home.path()).run(&"ci".parse().unwrap());
        fs::create_dir_all(dir.path()).unwrap();
        let run = Client::at(home.path()).run(dir.id()).unwrap();
        let first = Cursor::new(dir.id().clone(), 0);

        let (progress, writers_rng) = (AtomicU64::new(0), rng.fork());
        tears += thread::scope(|scope| {
            let writer = scope.spawn(|| write(&dir, writers_rng, &progress));
            let (mut cursor, mut next, _unblock) = (first.clone(), 1, Unblock(&progress));
            while next <= EVENTS {
                let was_over = writer.is_finished() && journal::end(&dir).unwrap() == cursor.byte();
                assert!(!was_over, "event {next} never came");
                let seen;
                (seen, cursor) = read(&run, &cursor, &mut rng);
                assert_eq!(seen, Vec::from_iter(next..next + seen.len() as u64));
                next += seen.len() as u64;
                progress.store(next - 1, SeqCst);
            }
            writer.join().unwrap()
        });

        let mut options = WatchOptions::default();
        options.since = Since::Cursor(first);
        let refusal = run.watch(options).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Refused);
        assert!(refusal.to_string().contains("trimmed away"), "{refusal}");
    }
    assert!(tears > 100, "only {tears} tears");
}

proptest::proptest! {
    #[test]
    fn the_parsers_take_any_bytes(
        start in "(1:|1:ci:|kind=|node!=|node=)?",
        bytes in proptest::collection::vec(proptest::prelude::any::<u8>(), 0..64),
    ) {
        let text = start + &String::from_utf8_lossy(&bytes);
        if let Ok(cursor) = text.parse::<Cursor>() {
            assert_eq!(cursor.to_string().parse(), Ok(cursor));
        }
        if let Ok(filter) = text.parse::<Filter>() {
            let event = event(&Home::at("/").run(&"ci".parse().unwrap()), 1);
            assert!(filter.shows(&event) || text.contains('='));
        }
        assert!(text.parse::<Condition>().is_err() || text.starts_with("node="));
    }
}
