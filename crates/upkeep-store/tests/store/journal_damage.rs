//! Journals after failed writes, power cuts and damaged files.

use std::fs;

use upkeep_store::journal::{self, CheckReport, ReadError};

use crate::support::{Journal, add_to, cut_to, in_own_process, limit_files, seqs};

#[test]
fn corrupt_lines_are_skipped_and_counted() {
    let (_home, mut journal) = Journal::new();
    journal.append(1);
    add_to(&journal.newest(), b"\xff\0 not json\n{}\n");
    journal.reopen("first boot");
    journal.append(1);
    add_to(&journal.newest(), b"{\"torn");

    let check = journal::check(&journal.run).unwrap();
    assert_eq!(check, CheckReport { events: 2, corrupt_lines: 2, state_lost: false });
}

#[test]
fn a_line_past_the_limit_is_skipped_as_corrupt() {
    let (_home, mut journal) = Journal::new();
    cut_to(&journal.newest(), journal::MAX_LINE as u64 + 1);
    add_to(&journal.newest(), b"\n");
    journal.reopen("first boot");
    journal.append(1);

    let mut reader = journal.reader(0).unwrap();
    assert_eq!((seqs(&mut reader), reader.corrupt_lines()), (vec![1], 1));
}

#[test]
fn lines_that_a_failed_sync_may_have_dropped_are_written_again() {
    let (home, mut journal) = Journal::new();
    journal.append(3);
    let (dir, elsewhere) = (journal.run.journal(), home.path().join("elsewhere"));
    fs::rename(&dir, &elsewhere).unwrap();
    assert!(journal.writer.sync_job(None).run().is_err());
    fs::rename(&elsewhere, &dir).unwrap();
    // Pages that the kernel has dropped read back as zeros.
    fs::write(journal.newest(), vec![0; journal.writer.end() as usize]).unwrap();

    journal.append(1);
    journal.writer.sync_job(None).run().unwrap();
    assert_eq!(seqs(&mut journal.reader(0).unwrap()), [1, 2, 3, 4]);
}

#[test]
fn after_a_power_cut_an_offset_never_names_other_events() {
    let (_home, mut journal) = Journal::new();
    journal.append(2);
    let durable = journal.writer.end();
    journal.append(2);
    let mut early = journal.reader(0).unwrap();
    assert_eq!(seqs(&mut early), [1, 2, 3, 4]);

    cut_to(&journal.newest(), durable);
    journal.reopen("second boot");
    journal.append(5);

    assert!(matches!(journal.reader(early.offset()), Err(ReadError::Lost { .. })));
    assert!(matches!(early.next(), Err(ReadError::Lost { .. })));
    assert_eq!(seqs(&mut journal.reader(durable).unwrap()), [3, 4, 5, 6, 7]);
}

#[test]
fn a_new_writer_in_the_same_boot_leaves_no_gap() {
    let (_home, mut journal) = Journal::new();
    journal.append(2);
    let end = journal.writer.end();
    journal.reopen("first boot");
    assert_eq!((journal.writer.end(), journal.state.seq), (end, 2));
}

#[test]
fn a_snapshot_that_is_ahead_keeps_its_state_and_its_offsets_are_not_reused() {
    let (_home, mut journal) = Journal::new();
    journal.append(1);
    let short = journal.writer.end();
    journal.append(1000);
    let lost = journal.writer.end();
    journal.append(1);
    journal.sync();
    let before = journal.state.clone();
    cut_to(&journal.newest(), short + 5);
    assert_eq!(journal::load(&journal.run).unwrap(), (before.clone(), short));

    journal.reopen("first boot");
    assert_eq!(journal.state, before);
    journal.append(1);
    assert_eq!(journal::load(&journal.run).unwrap().0, journal.state);
    assert!(matches!(journal.reader(lost), Err(ReadError::Lost { .. })));
    assert_eq!(seqs(&mut journal.reader(short).unwrap()), [1003]);
}

#[test]
fn a_useless_snapshot_loses_nothing_even_after_a_trim() {
    let (_home, mut journal) = Journal::new();
    journal.writer.set_segment_size(1);
    (0..12).for_each(|_| journal.append(1));
    journal.sync();
    journal.append(1);
    assert!(journal.reader(0).is_err());

    let newer = format!(r#"{{"v":99,"offset":{},"state":{{}}}}"#, journal.writer.end());
    for useless in ["", "{\"v\":1,\"off", &newer] {
        fs::write(journal.run.journal().join("snapshot.json"), useless).unwrap();
        assert_eq!(journal::load(&journal.run).unwrap().0, journal.state);
        assert!(!journal::check(&journal.run).unwrap().state_lost);
    }
    fs::remove_file(journal.run.journal().join("checkpoint.json")).unwrap();
    assert!(journal::check(&journal.run).unwrap().state_lost);
}

#[test]
fn a_failed_append_leaves_nothing_and_its_offsets_name_no_later_event() {
    in_own_process(|home| {
        let mut journal = Journal::at(home);
        journal.append(1);
        let (first, end) = (journal.newest(), journal.writer.end());

        for (room, may_have_been_seen) in [(10, false), (2 * end, true)] {
            limit_files(Some(end + room));
            assert!(journal.writer.append(&journal.events(9)).is_err());
            assert_eq!(fs::metadata(&first).unwrap().len(), end);
            assert_eq!(journal.writer.end() > end, may_have_been_seen);
        }
        limit_files(None);
        journal.append(1);
        assert_eq!(seqs(&mut journal.reader(0).unwrap()), [1, 2]);
    });
}

#[test]
fn a_rotation_that_fails_stays_in_the_same_segment() {
    let (_home, mut journal) = Journal::new();
    journal.writer.set_segment_size(1);
    fs::create_dir(journal.run.journal().join(".next.tmp")).unwrap();
    (0..3).for_each(|_| journal.append(1));
    assert_eq!(journal.segments().len(), 1);
    assert_eq!(seqs(&mut journal.reader(0).unwrap()), [1, 2, 3]);
}
