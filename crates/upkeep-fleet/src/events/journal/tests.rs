//! Publishing from real journals that are trimmed, cut short and replaced.

use std::fs;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use upkeep_core::Event;
use upkeep_store::Home;
use upkeep_store::journal::Writer;

use super::*;

/// A run's journal, and the last batch that has been taken from it.
struct Fixture {
    _home: TempDir,
    run: RunDir,
    head: Head,
    clock: SystemTime,
}

impl Fixture {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        let run = Home::at(home.path()).run(&"shop".parse().unwrap());
        let clock = SystemTime::now() - Duration::from_secs(1000);
        Self { _home: home, run, head: Head::default(), clock }
    }

    /// Opens the journal in the boot `epoch`, and appends an event of each kind, a second apart.
    fn append(&mut self, epoch: &str, kinds: &[&str]) -> Writer {
        let (mut writer, _) = Writer::open(&self.run, epoch).unwrap();
        writer.set_segment_size(200);
        for kind in kinds {
            self.clock += Duration::from_secs(1);
            let (run, node) = (self.run.id().clone(), "web".parse().unwrap());
            let event = Event::emitted(1, self.clock.into(), run, node, (*kind).into(), json!({}));
            writer.append(&[event]).unwrap();
        }
        writer
    }

    /// Takes the next batch, which must have events of these kinds.
    #[track_caller]
    fn publish(&mut self, kinds: &[&str]) -> Span {
        let Batch { span, entries } = next_batch(&self.run, self.head).unwrap().unwrap().batch;
        assert_eq!(Vec::from_iter(entries.iter().map(|entry| entry.event.kind.as_str())), kinds);
        self.head.span = Some(span);
        span
    }
}

#[test]
fn a_reboot_skips_offsets_and_no_event() {
    let mut fixture = Fixture::new();
    fixture.append("boot1", &["a"]);
    let before = fixture.publish(&["a"]);
    fixture.append("boot2", &["b"]);
    let after = fixture.publish(&["b"]);
    assert_eq!((after.journal, after.from), (before.journal, before.to));
    assert!(next_batch(&fixture.run, fixture.head).unwrap().is_none());
}

#[test]
fn a_trimmed_journal_keeps_its_id_and_shows_what_is_missing() {
    let mut fixture = Fixture::new();
    fixture.append("boot", &["a"]);
    let before = fixture.publish(&["a"]);
    let mut writer = fixture.append("boot", &["b", "c", "d", "e"]);
    writer.trim_to(1).unwrap().run().unwrap().compaction.unwrap();
    let after = fixture.publish(&["e"]);
    assert_eq!(after.journal, before.journal);
    assert!(after.from > before.to);
}

#[test]
fn a_run_with_the_name_of_a_pruned_one_is_another_journal() {
    let mut fixture = Fixture::new();
    fixture.append("boot", &["a"]);
    let before = fixture.publish(&["a"]);
    fs::remove_dir_all(fixture.run.path()).unwrap();
    assert!(next_batch(&fixture.run, fixture.head).unwrap().is_none());
    assert!(!fixture.run.path().exists());
    fixture.append("boot", &["b", "c"]);
    assert_ne!(fixture.publish(&["b", "c"]).journal, before.journal);
}

#[test]
fn a_journal_from_a_backup_gives_only_its_new_events() {
    let mut fixture = Fixture::new();
    fixture.append("boot", &["a"]);
    let (_, segment) = journal::segments(&fixture.run).unwrap().remove(0);
    let backup = fs::read(&segment).unwrap();
    fixture.append("boot", &["a-longer-kind"]);
    let before = fixture.publish(&["a", "a-longer-kind"]);
    fs::write(&segment, backup).unwrap();
    fixture.append("boot", &["b"]);
    assert_ne!(fixture.publish(&["b"]).journal, before.journal);
}

#[test]
fn events_older_than_the_retention_are_not_published() {
    let mut fixture = Fixture::new();
    fixture.clock -= EVENT_RETENTION;
    fixture.append("boot", &["old"]);
    fixture.publish(&[]);
    fixture.clock += EVENT_RETENTION;
    fixture.append("boot", &["new"]);
    fixture.publish(&["new"]);
    fixture.head = Head::default();
    fixture.publish(&["new"]);
}
