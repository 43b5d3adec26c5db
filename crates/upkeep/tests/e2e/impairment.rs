//! When upkeep cannot run a probe or a launch, it raises one alarm about itself, and blames no
//! service.

use std::fs;

use upkeep_testkit::{Sandbox, kill, wait_for, wait_until};

use crate::configs::{idle, probed};
use crate::{project, started};

const STRICT: &str = "every = '100ms', timeout = '30s', misses = 1, on_silent = 'restart'";

fn wait_for_impairment(sandbox: &Sandbox) -> String {
    wait_for("the alarm", || sandbox.json("status")["impaired"].as_str().map(String::from))
}

fn alarm_kinds(sandbox: &Sandbox) -> Vec<String> {
    sandbox.events().into_iter().filter(|event| event.alarm).map(|event| event.kind).collect()
}

fn pids(sandbox: &Sandbox) -> Vec<u64> {
    let status = sandbox.json("status");
    status["nodes"].as_array().unwrap().iter().filter_map(|node| node["pid"].as_u64()).collect()
}

#[test]
fn probes_whose_folder_was_moved_are_one_alarm_and_restart_nothing() {
    let keys = format!("dir = 'site'\nreplicas = 3\nhealth = {{ exec = 'true', {STRICT} }}");
    let sandbox = project(&idle("web", &keys));
    sandbox.write("site/index", "");
    sandbox.ok("up");
    let before = pids(&sandbox);

    fs::rename(sandbox.path("site"), sandbox.path("moved")).unwrap();
    let reason = wait_for_impairment(&sandbox);
    assert!(reason.contains("did not run: cannot enter its folder"), "{reason}");
    sandbox.ok("status").prints("upkeep cannot check web#");

    fs::rename(sandbox.path("moved"), sandbox.path("site")).unwrap();
    wait_until("the trouble is over", || sandbox.json("status")["impaired"].is_null());
    assert_eq!(alarm_kinds(&sandbox), ["supervision-impaired"]);
    assert_eq!(pids(&sandbox), before);
}

#[test]
fn moving_a_project_restarts_no_service_that_has_a_control_socket_or_watches_files() {
    let keys =
        format!("control = 'web.sock'\nhealth = {{ {STRICT} }}\nrestart_on_change = ['src']");
    let sandbox = project(&probed("web", "control=web.sock", &keys));
    sandbox.write("src/a.py", "");
    sandbox.ok("up");
    let (before, moved) = (pids(&sandbox), sandbox.root().join("moved"));

    fs::rename(sandbox.dir(), &moved).unwrap();
    // An edit wakes the watcher, as the move itself may not.
    fs::write(moved.join("src/.a.py.swp"), "").unwrap();
    wait_until("the alarm", || {
        let status = sandbox.upkeep("status --all --json").dir(&moved).run();
        status.stdout.contains("its folder has been moved or removed")
    });
    fs::rename(&moved, sandbox.dir()).unwrap();
    wait_until("the trouble is over", || sandbox.json("status")["impaired"].is_null());
    assert_eq!(alarm_kinds(&sandbox), ["supervision-impaired"]);
    assert_eq!(pids(&sandbox), before);

    sandbox.write("src/a.py", "edited");
    assert_eq!(sandbox.wait_for_event("web", "files-changed").data["path"], "src/a.py");
}

#[test]
#[cfg(target_os = "linux")]
fn files_that_cannot_be_listed_for_want_of_descriptors_are_not_taken_for_deleted() {
    let sandbox = project(&idle("web", "restart_on_change = ['src']"));
    sandbox.write("src/a.py", "");
    sandbox.write("src/b.py", "");
    sandbox.shell("ulimit -n 64; upkeep up").ok();
    // Once an edit has been seen, the folder has been listed.
    sandbox.write("src/a.py", "first");
    sandbox.wait_for_events("web", "service-started", 2);

    let open_files = format!("/proc/{}/fd", sandbox.daemon_pid());
    let connect = |_| std::os::unix::net::UnixStream::connect(sandbox.home().join("daemon.sock"));
    let clients: Vec<_> = (0..70).map(connect).collect();
    wait_until("it has no descriptor", || fs::read_dir(&open_files).unwrap().count() == 64);
    sandbox.write("src/b.py", "second");
    wait_until("the listing fails", || sandbox.ok("daemon logs").stdout.contains("cannot list"));
    drop(clients);

    sandbox.wait_for_events("web", "files-changed", 2);
    let change = &sandbox.events_of("web", "files-changed")[1].data;
    assert_eq!((change["path"].as_str(), change["count"].as_u64()), (Some("src/b.py"), Some(1)));
}

#[test]
fn a_probe_whose_program_is_missing_is_no_miss() {
    for probe in ["'./check --quick'", "['./check']"] {
        let sandbox = started(&idle("web", &format!("health = {{ exec = {probe}, {STRICT} }}")));
        wait_for_impairment(&sandbox);
        assert_eq!(alarm_kinds(&sandbox), ["supervision-impaired"]);
        assert_eq!(sandbox.state("web"), "running");
    }
}

#[test]
fn a_service_that_has_worked_is_not_ended_for_a_ready_probe_that_cannot_run() {
    let keys = "ready.exec = 'sh check'\nstart_timeout = '2s'";
    let sandbox = project(&probed("web", "print=up", keys));
    sandbox.write("check", "true");
    sandbox.ok("up");
    sandbox.write("check", "no-such-program");
    kill(sandbox.pid("web"));
    wait_for_impairment(&sandbox);
    let waiting = sandbox.pid("web");

    sandbox.run("up").exits(1).says("web is not known to be ready: upkeep cannot check web");
    sandbox.write("check", "true");
    assert_eq!(sandbox.wait_for_state("web", "running")["pid"], waiting);
}

#[test]
fn a_first_start_whose_ready_probe_cannot_run_fails_with_that_cause() {
    let sandbox =
        project(&probed("web", "print=up", "ready.exec = ['./check']\nstart_timeout = '1s'"));
    sandbox.run("up").exits(1).says("did not run: cannot run its program");
    assert_eq!(alarm_kinds(&sandbox), ["service-start-failed"]);
}

#[test]
fn with_few_descriptors_healthy_services_stay_up_and_commands_work() {
    let keys = format!("replicas = 22\nhealth = {{ exec = 'echo >> probes', {STRICT} }}");
    let sandbox = project(&idle("web", &keys));
    sandbox.shell("ulimit -n 64; upkeep daemon start; upkeep up").ok();
    let before = pids(&sandbox);
    sandbox.wait_for_lines("probes", 300);
    assert_eq!((before.len(), &before), (22, &pids(&sandbox)));
    assert!(alarm_kinds(&sandbox).iter().all(|kind| kind == "supervision-impaired"));
    sandbox.ok("down");
}

#[test]
fn services_past_the_descriptor_limit_fail_with_that_cause_and_down_still_works() {
    let sandbox = project(&idle("web", "replicas = 60"));
    sandbox.shell("ulimit -n 64; upkeep up").run().exits(1).says("limit of 64 open files");
    assert!(pids(&sandbox).len() >= 22);
    sandbox.ok("down");
    assert!(pids(&sandbox).is_empty());
}
