//! `schedule`, on the real clock. The model's tests cover cases that would take a day.

use upkeep_testkit::{json, kill};

use crate::{project, started};

#[test]
fn a_scheduled_task_runs_with_its_needs_while_the_project_is_up() {
    let sandbox = started(
        "[task.dump]\nrun = 'echo dump >>log'\nneeds = 'db'\n\
         [task.backup]\nrun = 'echo backup >>log'\nneeds = 'dump'\nschedule = '* * * * * *'\n\
         [service.db]\nrun = 'exec fixture print=up'\nready.output = 'up'\nautostart = false",
    );
    assert_eq!(sandbox.wait_for_lines("log", 4)[..4], ["dump", "backup", "dump", "backup"]);
    assert!(sandbox.node("backup")["next_run"].is_string());
    sandbox.ok("down");
    assert_eq!(sandbox.node("backup")["next_run"], json!(null));
}

#[test]
fn runs_of_a_scheduled_task_never_overlap_even_across_daemons() {
    let sandbox = started("[task.slow]\nrun = 'exec fixture pid=pids'\nschedule = '* * * * * *'");
    sandbox.wait_for_event("slow", "schedule-skipped");
    kill(sandbox.daemon_pid());
    let skipped = sandbox.events_of("slow", "schedule-skipped").len();
    sandbox.ok("adopt");
    sandbox.wait_for_events("slow", "schedule-skipped", skipped + 1);
    assert_eq!(sandbox.wait_for_pids("pids", 1).len(), 1);
}

#[test]
fn the_failure_of_a_scheduled_task_is_an_alarm() {
    let sandbox = started("[task.backup]\nrun = 'false'\nschedule = '* * * * * *'");
    sandbox.run("watch --until alarm").exits(7);
    assert!(sandbox.wait_for_event("backup", "node-settled").alarm);
}

#[test]
fn a_change_to_a_scheduled_task_does_not_run_it() {
    let config = |run| format!("[task.rare]\nrun = '{run}'\nschedule = '30 2 29 2 *'");
    let sandbox = project(&config("true"));
    sandbox.ok("up");
    sandbox.config(config("echo changed"));
    sandbox.ok("up");
    assert_eq!(sandbox.state("rare"), "pending");
    sandbox.ok("start rare");
    assert_eq!(sandbox.log("rare"), "changed\n");
}

#[test]
fn a_schedule_that_is_no_cron_expression_or_never_comes_is_refused() {
    for schedule in ["every day", "61 * * * *", "0 0 30 2 *", "@reboot"] {
        let sandbox = project(&format!("[task.a]\nrun = 'true'\nschedule = '{schedule}'"));
        sandbox.run("up").exits(2).says("upkeep.toml:3:12").says("`schedule`");
    }
}
