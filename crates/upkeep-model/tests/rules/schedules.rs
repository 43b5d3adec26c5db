//! Scheduled tasks. The bench's wall clock starts at midnight, in UTC.

use std::time::Duration;

use upkeep_core::{Definition, State};

use crate::bench::{Bench, SUCCESS, service, task};

const HOUR: f64 = 3600.0;

fn hourly(needs: &[&str]) -> Definition {
    Definition { schedule: "0 * * * *".parse().ok(), ..task("backup", needs) }
}

/// The hours at which a task was started.
fn runs(bench: &Bench) -> Vec<f64> {
    bench.times("node-started").iter().map(|time| time.as_secs_f64() / HOUR).collect()
}

#[test]
fn a_task_runs_at_its_times_and_not_at_up() {
    let mut bench = Bench::with(&[hourly(&[])]);
    assert_eq!(bench.state("backup"), State::Pending);
    bench.wait(2.5 * HOUR);
    assert_eq!(runs(&bench), [1.0, 2.0]);
}

#[test]
fn times_that_pass_with_no_daemon_come_to_one_run() {
    let mut bench = Bench::with(&[hourly(&[])]);
    bench.time += Duration::from_secs_f64(5.5 * HOUR);
    bench.reboot(true);
    bench.wait(HOUR);
    assert_eq!(runs(&bench), [5.5, 6.0]);
}

#[test]
fn times_that_pass_while_the_project_is_down_are_not_made_up_for() {
    let mut bench = Bench::with(&[hourly(&[])]);
    bench.down();
    assert_eq!(bench.run.deadline(), None);
    bench.wait(5.5 * HOUR);
    bench.up(&[hourly(&[])]);
    bench.wait(HOUR);
    assert_eq!(runs(&bench), [6.0]);
}

#[test]
fn a_suspend_is_noticed_within_a_minute_and_causes_no_burst() {
    let mut bench = Bench::with(&[hourly(&[])]);
    bench.wall_start += Duration::from_secs_f64(24.5 * HOUR);
    bench.wait(600.0);
    assert_eq!(bench.times("node-started"), [Duration::from_secs(60)]);
}

#[test]
fn a_clock_that_is_set_back_repeats_no_time_unless_it_was_far_off() {
    let mut bench = Bench::with(&[hourly(&[])]);
    bench.wait(1.5 * HOUR);
    bench.wall_start -= Duration::from_secs_f64(HOUR);
    bench.wait(2.0 * HOUR);
    assert_eq!(runs(&bench), [1.0, 3.0]);
    bench.wall_start -= Duration::from_secs_f64(100.0 * HOUR);
    bench.wait(HOUR);
    assert_eq!(runs(&bench), [1.0, 3.0, 4.0]);
}

#[test]
fn a_time_is_skipped_while_the_last_run_goes_on() {
    let mut bench = Bench::with(&[hourly(&[])]);
    bench.tasks_finish = false;
    bench.wait(2.5 * HOUR);
    bench.end("backup", SUCCESS);
    bench.wait(HOUR);
    assert_eq!((runs(&bench), bench.times("schedule-skipped").len()), (vec![1.0, 3.0], 1));
}

#[test]
fn a_task_that_is_done_for_a_service_does_not_run_again_with_a_scheduled_one() {
    let nodes = [
        task("migrate", &[]),
        service("web", &["migrate"]),
        task("dump", &["migrate"]),
        hourly(&["dump"]),
    ];
    let mut bench = Bench::with(&nodes);
    bench.wait(2.5 * HOUR);
    assert_eq!(bench.instances_of("node-started"), ["dump", "backup", "dump", "backup"]);
}

#[test]
fn a_task_whose_service_is_down_runs_once_when_it_is_back() {
    let nodes = [service("db", &[]), hourly(&["db"])];
    let mut bench = Bench::with(&nodes);
    bench.stop("db");
    bench.wait(3.5 * HOUR);
    bench.up(&nodes);
    assert_eq!(runs(&bench), [3.5]);
}

#[test]
fn a_job_that_hangs_for_many_times_raises_one_alarm_even_across_daemons() {
    let mut bench = Bench::with(&[hourly(&[])]);
    bench.tasks_finish = false;
    bench.wait(5.5 * HOUR);
    bench.replace_daemon("first", false);
    bench.wait(7.0 * HOUR);
    assert_eq!(bench.times("schedule-skipped").len(), 11);
    assert_eq!(bench.alarms(), ["schedule-skipped"]);
}

#[test]
fn a_need_that_failed_is_tried_again_at_the_next_time() {
    let mut bench = Bench::with(&[task("dump", &[]), hourly(&["dump"])]);
    bench.tasks_finish = false;
    bench.wait(1.5 * HOUR);
    bench.end("dump", crate::bench::CRASH);
    bench.tasks_finish = true;
    bench.wait(HOUR);
    assert_eq!(bench.instances_of("node-started"), ["dump", "dump", "backup"]);
}

#[test]
fn stopping_this_run_of_a_critical_job_in_its_backoff_takes_nothing_down() {
    let mut job = hourly(&[]);
    (job.policy.critical, job.policy.retries) = (true, 3);
    let mut bench = Bench::with(&[job]);
    bench.tasks_finish = false;
    bench.wait(1.5 * HOUR);
    bench.end("backup", crate::bench::CRASH);
    bench.run.stop_this_run(bench.now(), &[crate::bench::id("backup")]).unwrap();
    bench.settle();
    bench.wait(HOUR);
    assert_eq!(runs(&bench), [1.0, 2.0]);
}

#[test]
fn a_new_zone_of_the_machine_moves_the_next_time_at_once() {
    let mut bench = Bench::with(&[hourly(&[])]);
    let machine = jiff::tz::TimeZone::posix("IST-5:30").unwrap();
    bench.run.set_time_zones(upkeep_model::TimeZones { machine, ..Default::default() });
    bench.wait(2.0 * HOUR);
    assert_eq!(runs(&bench), [0.5, 1.5]);
}

#[test]
fn a_new_daemon_picks_no_second_random_time() {
    let mut bench =
        Bench::with(&[Definition { schedule: "~ ~ * * *".parse().ok(), ..hourly(&[]) }]);
    for _ in 0..48 {
        bench.replace_daemon("first", false);
        bench.wait(HOUR);
    }
    let times = bench.times("node-started");
    assert_eq!((times.len(), (times[1] - times[0]).as_secs()), (2, 24 * 3600));
}
