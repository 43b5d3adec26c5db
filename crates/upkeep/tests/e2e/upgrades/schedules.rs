//! The schedules of a release's tasks.

use upkeep_testkit::{json, wait_until};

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

#[test]
fn an_upgrade_that_brings_the_project_up_puts_its_alerts_into_effect() {
    let job = "[task.job]\nrelease = 'app'\nrun = 'false'\nschedule = '* * * * * *'\n";
    let sandbox = app(&format!("{job}[[alert]]\nrun = 'echo $UPKEEP_EVENT >> got'\n"));
    assert_ne!(upgrade(&sandbox, "1", EXITS).code, Some(0));
    upgrade(&sandbox, "2", GOOD).exits(0);
    for kind in ["upgrade-failed", "node-settled"] {
        wait_until(kind, || sandbox.shell("cat got").run().stdout.contains(kind));
    }
}
