//! Which files are watched, and what incomplete reports of keepers mean.

use upkeep_model::observe::{dropped_bytes_to_record, report_for_lost_record, watched_nodes};

use crate::bench::{Bench, id, service, task, web};

#[test]
fn files_are_watched_only_while_their_service_is_wanted() {
    let mut bench = Bench::with(&[service("db", &[]), web(|policy| policy.watches_files = true)]);
    assert!(watched_nodes(bench.run.state()).map(|node| node.name.as_str()).eq(["web"]));
    bench.stop("web");
    assert_eq!(watched_nodes(bench.run.state()).count(), 0);
}

#[test]
fn a_lost_record_ends_a_task_and_not_a_service() {
    let mut bench = Bench::new();
    bench.tasks_finish = false;
    bench.up(&[service("db", &[]), task("migrate", &[]), service("web", &["migrate"])]);
    assert!(report_for_lost_record(bench.run.state(), &id("migrate")).is_some());
    assert!(report_for_lost_record(bench.run.state(), &id("db")).is_none());
}

#[test]
fn dropped_output_is_recorded_as_it_doubles_and_in_full_at_the_end() {
    assert_eq!(dropped_bytes_to_record(0, 10, true), Some(10));
    assert_eq!(dropped_bytes_to_record(10, 19, true), None);
    assert_eq!(dropped_bytes_to_record(10, 20, true), Some(10));
    assert_eq!(dropped_bytes_to_record(10, 11, false), Some(1));
    assert_eq!(dropped_bytes_to_record(10, 10, false), None);
}
