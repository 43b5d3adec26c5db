//! Finished task runs and stopped ad-hoc services are pruned automatically.

use std::fs;
use std::path::Path;

use upkeep_client::Client;
use upkeep_client_core::RunExt;
use upkeep_testkit::{Sandbox, wait_until};

use crate::{project, started};

const SOON: &str = "prune = { max_age = '1s' }\n";

/// Every entry of a folder of the home, hidden ones too.
fn names(sandbox: &Sandbox, dir: &str) -> String {
    let entries = fs::read_dir(sandbox.home().join(dir)).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names.join(" ")
}

#[track_caller]
fn wait_for_names(sandbox: &Sandbox, dir: &str, wanted: &str) {
    wait_until(wanted, || names(sandbox, dir) == wanted);
}

/// Waits for a full pruning pass, by finishing one more run and waiting until it is pruned.
#[track_caller]
fn wait_for_a_pass(sandbox: &Sandbox) {
    sandbox.ok("run --id witness -- true");
    wait_until("the witness to go", || !names(sandbox, "runs").contains("witness"));
}

fn start_ad_hoc(sandbox: &Sandbox, name: &str) {
    sandbox.ok(&format!("start {name} --ready output=up -- fixture print=up"));
}

#[test]
fn a_run_goes_at_its_age_and_a_failed_one_lasts_longer() {
    let sandbox = project(SOON);
    sandbox.run("run --id bad -- false").exits(1);
    sandbox.ok("run --id good -- true");
    sandbox.ok("run --id going --detach -- fixture");
    wait_for_names(&sandbox, "runs", "bad going");
    sandbox.config("prune = { max_age = '1s', failed_max_age = '1s' }");
    sandbox.ok("up");
    wait_for_names(&sandbox, "runs", "app going");
}

#[test]
fn only_the_newest_are_kept_also_by_the_next_daemon() {
    let sandbox = project("prune = { keep = 2, min_age = '1s' }");
    for name in ["d", "c", "b", "a"] {
        sandbox.ok(&format!("run --id {name} -- true"));
    }
    sandbox.ok("daemon stop");
    sandbox.ok("daemon start");
    wait_for_names(&sandbox, "runs", "a b");
}

#[test]
fn a_project_with_prune_off_keeps_everything() {
    let sandbox = project(SOON);
    sandbox.write("other/upkeep.toml", "prune = false");
    sandbox.upkeep("run --id kept -- true").dir(sandbox.path("other")).ok();
    wait_for_a_pass(&sandbox);
    assert_eq!(names(&sandbox, "runs"), "kept");
}

#[test]
fn a_run_stays_until_its_surface_is_read_and_its_client_has_gone() {
    let sandbox = project(SOON);
    sandbox.ok("run --id unread -- upkeep surface hello");
    sandbox.ok("run --id followed --detach -- fixture await=go exit=0");
    let run = Client::at(sandbox.home()).run(&"followed".parse().unwrap()).unwrap();
    let events = run.events(None).unwrap();
    sandbox.touch("go");
    sandbox.ok("watch followed");
    wait_for_a_pass(&sandbox);
    assert_eq!(names(&sandbox, "runs"), "followed unread");
    sandbox.ok("next unread").prints("hello");
    wait_for_names(&sandbox, "runs", "followed");
    drop(events);
    wait_for_names(&sandbox, "runs", "");
}

#[test]
fn a_run_of_an_earlier_release_is_never_pruned() {
    let sandbox = project("prune = { max_age = '1s', failed_max_age = '1s' }");
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/promises/0.1.0");
    let copy =
        sandbox.shell("cp -R \"$STORED/home\" \"$UPKEEP_HOME\" && chmod -R go= \"$UPKEEP_HOME\"");
    copy.env("STORED", stored).ok();
    let state = Client::at(sandbox.home()).run(&"ci".parse().unwrap()).unwrap().state().unwrap();
    // Give the stored run's project the short limits too, or its age alone would keep the run.
    let policy =
        upkeep_config::load(&sandbox.path("upkeep.toml"), &Default::default()).unwrap().prune;
    let (home, key) = (upkeep_store::Home::at(sandbox.home()), state.project.unwrap().key);
    upkeep_store::prune_policy::update(&home, &key, &policy.unwrap()).unwrap();
    wait_for_a_pass(&sandbox);
    assert_eq!(names(&sandbox, "runs"), "ci shop");
}

#[test]
fn a_stopped_ad_hoc_service_goes_with_its_logs_even_after_up_has_dropped_it() {
    let sandbox = started("[service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'");
    for name in ["dropped", "stopped", "running", "again"] {
        start_ad_hoc(&sandbox, name);
    }
    sandbox.ok("stop dropped");
    sandbox.ok("up");
    sandbox.ok("stop stopped again web");
    sandbox.ok("start again");
    sandbox.config(format!("{SOON}{}", sandbox.read("upkeep.toml")));
    wait_for_a_pass(&sandbox);
    wait_for_names(&sandbox, "runs/app/nodes", "again running web");
    assert_eq!(sandbox.json("status")["nodes"].as_array().unwrap().len(), 3);
}

#[test]
fn an_ad_hoc_service_does_not_take_along_the_logs_of_a_node_that_left_the_config() {
    let sandbox = started("[service.web]\nrun = 'exec fixture print=old'\nready.output = 'old'");
    sandbox.config(SOON);
    sandbox.ok("up");
    for name in ["web", "scratch"] {
        start_ad_hoc(&sandbox, name);
        sandbox.ok(&format!("stop {name}"));
    }
    wait_for_a_pass(&sandbox);
    wait_for_names(&sandbox, "runs/app/nodes", "web");
    sandbox.ok("logs web").prints("old");
}

#[test]
fn a_stopped_ad_hoc_service_stays_while_an_alert_is_undelivered() {
    let sandbox =
        started(&format!("{SOON}[[alert]]\nrun = 'test -e mended'\non = 'service-stopped'"));
    start_ad_hoc(&sandbox, "scratch");
    sandbox.ok("stop scratch");
    wait_for_a_pass(&sandbox);
    assert_eq!(names(&sandbox, "runs/app/nodes"), "scratch");
    sandbox.touch("mended");
    wait_for_names(&sandbox, "runs/app/nodes", "");
}

#[test]
fn a_stopped_ad_hoc_service_stays_while_its_log_is_followed() {
    let sandbox = project(SOON);
    start_ad_hoc(&sandbox, "scratch");
    let logs = sandbox.spawn("logs -f scratch");
    logs.wait_for_stdout("up");
    sandbox.ok("stop scratch");
    wait_for_a_pass(&sandbox);
    assert_eq!(names(&sandbox, "runs/app/nodes"), "scratch");
    logs.signal("TERM");
    logs.finish();
    wait_for_names(&sandbox, "runs/app/nodes", "");
}

#[test]
fn a_project_with_no_config_goes_with_its_last_ad_hoc_service() {
    let sandbox = project(SOON);
    sandbox.ok("run -- true");
    sandbox.remove("upkeep.toml");
    start_ad_hoc(&sandbox, "scratch");
    sandbox.ok("stop scratch");
    wait_for_names(&sandbox, "runs", "");
}

#[test]
fn a_setting_that_cannot_hold_is_refused() {
    for (setting, complaint) in [
        ("{ max_age = '0s' }", "at least \"1s\""),
        ("{ min_age = '8d' }", "longer than a maximum age"),
        ("{ keep = -1 }", "must be from 0"),
        ("{ after = '1d' }", "`max_age`"),
    ] {
        project(&format!("prune = {setting}")).run("check").exits(2).says(complaint);
    }
}
