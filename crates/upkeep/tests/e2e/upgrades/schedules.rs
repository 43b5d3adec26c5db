//! The schedules of a release's tasks.

use upkeep_testkit::json;

use super::{EXITS, GOOD, app, upgrade};

const REPORT: &str = "[task.report]\nrelease = 'app'\nrun = 'echo $UPKEEP_VERSION'\nneeds = 'db'\n\
    schedule = '* * * * * *'\n\
    [service.db]\nrun = 'exec fixture print=up'\nready.output = 'up'\n";

#[test]
fn the_first_upgrade_that_succeeds_turns_them_on_with_the_services_that_they_need() {
    let sandbox = app(REPORT);
    assert_ne!(upgrade(&sandbox, "1", EXITS).code, Some(0));
    assert_eq!(sandbox.node("report")["next_run"], json!(null));
    upgrade(&sandbox, "2", GOOD).exits(0).says("its schedule is turned on");
    sandbox.wait_for_log("report", "2");
}

#[test]
fn a_later_upgrade_leaves_off_one_that_was_stopped_unless_the_project_was_down_since() {
    let sandbox = app(REPORT);
    upgrade(&sandbox, "1", GOOD).exits(0);
    sandbox.ok("stop report");
    upgrade(&sandbox, "2", GOOD).exits(0);
    assert_eq!(sandbox.node("report")["next_run"], json!(null));
    sandbox.ok("down");
    upgrade(&sandbox, "3", GOOD).exits(0);
    sandbox.wait_for_log("report", "3");
}
