//! Appending to a journal, reading it back, rotation, snapshots and trimming.

use std::fs;
use std::os::unix::fs::MetadataExt;

use upkeep_core::RunState;
use upkeep_store::Home;
use upkeep_store::journal::{self, AppendError, KEEP_SEGMENTS, ReadError, Reader};

use crate::support::{Journal, add_to, for_seeds, seqs};

#[test]
fn a_reader_may_wait_at_zero_for_a_journal_that_does_not_exist_yet() {
    let home = tempfile::tempdir().unwrap();
    let run = Home::at(home.path()).run(&"shop".parse().unwrap());
    assert_eq!(journal::load(&run).unwrap(), (RunState::default(), 0));
    assert!(matches!(Reader::at(&run, 1), Err(ReadError::PastEnd { end: 0, .. })));
    let mut reader = Reader::at(&run, 0).unwrap();
    assert_eq!(seqs(&mut reader), [0; 0]);

    Journal::at(home.path()).append(2);
    assert_eq!(seqs(&mut reader), [1, 2]);
}

#[test]
fn an_offset_that_names_no_event_is_refused_with_the_reason() {
    let (_home, mut journal) = Journal::new();
    journal.writer.set_segment_size(1);
    journal.append(1);
    let mut slow = journal.reader(0).unwrap();
    (0..3).for_each(|_| journal.append(1));
    journal.writer.trim_to(2).unwrap().run().unwrap().compaction.unwrap();
    let end = journal.writer.end();

    assert!(matches!(journal.reader(end + 1), Err(ReadError::PastEnd { .. })));
    assert!(matches!(journal.reader(u64::MAX), Err(ReadError::PastEnd { .. })));
    assert!(matches!(journal.reader(end - 1), Err(ReadError::InsideRecord { .. })));
    assert!(matches!(journal.reader(0), Err(ReadError::Trimmed { .. })));
    assert_eq!(seqs(&mut Reader::from_start(&journal.run).unwrap()), [3, 4]);
    assert_eq!(slow.next().unwrap().unwrap().seq, 1);
    assert!(matches!(slow.next(), Err(ReadError::Trimmed { .. })));

    fs::remove_dir_all(journal.run.journal()).unwrap();
    fs::write(journal.run.journal(), "not a folder").unwrap();
    assert!(matches!(journal.reader(0), Err(ReadError::Unreadable(_))));
}

#[test]
fn loading_reads_nothing_that_the_snapshot_covers() {
    let (_home, mut journal) = Journal::new();
    journal.append(10);
    assert!(!journal.writer.is_sync_due());
    journal.append(1000);
    assert!(journal.writer.is_sync_due());
    journal.sync();
    assert!(!journal.writer.is_sync_due());
    journal.append(3);

    let mut bytes = fs::read(journal.newest()).unwrap();
    bytes[..1000].fill(b'?');
    fs::write(journal.newest(), bytes).unwrap();
    assert_eq!(journal::load(&journal.run).unwrap(), (journal.state, journal.writer.end()));
}

#[test]
fn a_job_that_runs_late_trims_only_what_its_snapshot_covers() {
    let (_home, mut journal) = Journal::new();
    journal.writer.set_segment_size(1);
    (0..3).for_each(|_| journal.append(1));
    let early = journal.writer.sync_job(Some(&journal.state));
    journal.append(1);
    let overtaken = journal.writer.sync_job(Some(&journal.state));
    (0..20).for_each(|_| journal.append(1));

    std::thread::spawn(|| early.run().unwrap().compaction.unwrap()).join().unwrap();
    assert_eq!(seqs(&mut Reader::from_start(&journal.run).unwrap())[0], 4);
    journal.sync();
    overtaken.run().unwrap().compaction.unwrap();
    assert_eq!(journal.segments().len(), KEEP_SEGMENTS);
    assert_eq!(journal::load(&journal.run).unwrap().0, journal.state);
}

#[test]
fn the_reserve_takes_disk_space_and_can_be_given_back() {
    let (_home, mut journal) = Journal::new();
    journal.append(1);
    let segment = journal.newest();
    let held = || fs::metadata(&segment).unwrap().blocks() * 512;
    let probe = tempfile::tempfile().unwrap();
    let can_reserve = upkeep_os::disk::reserve(&probe, 0, 1).is_ok();

    assert_eq!(held() >= journal::RESERVE, can_reserve);
    assert_eq!(fs::metadata(&segment).unwrap().len(), journal.writer.end());
    journal.writer.release_reserve().unwrap();
    assert!(held() < journal::RESERVE);
    journal.writer.ensure_reserve().unwrap();
    assert_eq!(held() >= journal::RESERVE, can_reserve);
}

#[test]
fn a_large_event_is_kept_and_one_past_the_limit_refuses_its_whole_batch() {
    let (_home, mut journal) = Journal::new();
    let mut events = journal.events(2);
    events[1].kind = "\u{1}".repeat(journal::MAX_LINE / 6);
    assert!(matches!(journal.writer.append(&events), Err(AppendError::TooLong { .. })));
    events[1].kind = "x".repeat(1 << 20);
    journal.writer.append(&events).unwrap();
    assert_eq!(seqs(&mut journal.reader(0).unwrap()), [1, 2]);
}

#[test]
fn chained_readers_see_each_event_once_through_tears_rotations_reboots_and_trims() {
    for_seeds(10, |rng| {
        let (_home, mut journal) = Journal::new();
        let (mut reader, mut seen, mut boot) = (journal.reader(0).unwrap(), Vec::new(), 0);
        for _ in 0..80 {
            journal.writer.set_segment_size(rng.u64(100..2000));
            match rng.u8(0..10) {
                0 => {
                    let line = serde_json::to_vec(&journal.events(9)[8]).unwrap();
                    let torn =
                        if rng.bool() { &line[..rng.usize(..=line.len())] } else { &[0; 99] };
                    add_to(&journal.newest(), torn);
                    seen.extend(seqs(&mut reader));
                    boot += rng.u8(0..2);
                    journal.reopen(&format!("boot {boot}"));
                }
                1 => {
                    seen.extend(seqs(&mut reader));
                    journal
                        .writer
                        .trim_to(rng.usize(0..4))
                        .unwrap()
                        .run()
                        .unwrap()
                        .compaction
                        .unwrap();
                }
                2 | 3 => reader = journal.reader(reader.offset()).unwrap(),
                4 | 5 => seen.extend(reader.next().unwrap().map(|event| event.seq)),
                _ => journal.append(rng.u64(1..5)),
            }
            assert_eq!(journal::load(&journal.run).unwrap().0, journal.state);
        }
        seen.extend(seqs(&mut reader));
        assert_eq!(seen, Vec::from_iter(1..=journal.state.seq));
        assert_eq!(reader.corrupt_lines(), 0);
    });
}

#[test]
fn a_load_that_races_a_trimming_writer_is_always_whole() {
    let (_home, mut journal) = Journal::new();
    journal.writer.set_segment_size(500);
    journal.append(1);
    let run = journal.run.clone();
    let writing = std::thread::spawn(move || {
        for _ in 0..60 {
            journal.append(5);
            journal.writer.trim_to(1).unwrap().run().unwrap().compaction.unwrap();
        }
    });
    let mut last = 0;
    while !writing.is_finished() {
        let (state, _) = journal::load(&run).unwrap();
        assert!(state.halted_for_shutdown && state.seq >= last, "{state:?} after {last}");
        last = state.seq;
    }
    writing.join().unwrap();
}
