//! Files of the home, or all of it, are deleted while services run.

use std::fs;

use upkeep_testkit::{Sandbox, is_alive, kill, wait_until};

use crate::{project, started};

const CONFIG: &str = r#"
    [service.web]
    run = "exec fixture print=$INHERITED http"
    port = "auto"
    ready = { http = "/" }
    backoff = { min = "10ms", max = "10ms" }
"#;

/// Patterns, under the home, of files that a cleaner such as `systemd-tmpfiles` might delete.
const FILES: [&str; 10] = [
    "projects/* runs/app/project.json",
    "*.lock",
    "*.sock",
    "*.json",
    "runs/app/nodes/web/keeper.lock",
    "runs/app/nodes/web/keeper.sock",
    "runs/app/nodes/web/keeper.json",
    "runs/app/nodes/web/keeper.*",
    "runs/app/journal/*.jsonl",
    "runs/app/journal/*.json",
];

fn delete(sandbox: &Sandbox, patterns: &str) {
    sandbox.shell(&format!("cd \"$UPKEEP_HOME\" && rm -rf {patterns}")).ok();
}

fn delete_home(sandbox: &Sandbox) {
    wait_until("the home to be deleted", || fs::remove_dir_all(sandbox.home()).is_ok());
}

#[track_caller]
fn assert_one_of_each(sandbox: &Sandbox, web: u32, after: &str) {
    assert_eq!(sandbox.pid("web"), web, "after {after}");
    assert_eq!(sandbox.pids_of("fixture"), [web], "after {after}");
    assert_eq!(sandbox.pids_of("upkeep"), [sandbox.daemon_pid()], "after {after}");
    assert_eq!(sandbox.pids_of("upkeep-keeper").len(), 1, "after {after}");
}

#[track_caller]
fn assert_down_ends_it(sandbox: &Sandbox) {
    sandbox.ok("down");
    assert_eq!(sandbox.pids_of("fixture"), [0; 0]);
}

#[test]
fn a_running_daemon_loses_nothing_whichever_files_are_deleted() {
    let sandbox = project(CONFIG);
    sandbox.upkeep("up").env("INHERITED", "heirloom").ok();
    let (web, daemon) = (sandbox.pid("web"), sandbox.daemon_pid());
    for files in FILES.into_iter().chain(["runs/app/private", "runs/app/journal", "runs", "*"]) {
        delete(&sandbox, files);
        assert_eq!(sandbox.state("web"), "running", "after {files}");
        sandbox.ok("up");
        assert_one_of_each(&sandbox, web, files);
        assert_eq!(sandbox.daemon_pid(), daemon, "after {files}");
    }
    // The next daemon knows only what the recreated files say.
    sandbox.ok("daemon stop");
    sandbox.ok("daemon start");
    kill(web);
    let web = sandbox.wait_for_replacement("web", web);
    sandbox.wait_for_log("web", "heirloom");
    assert_one_of_each(&sandbox, web, "a crash");
    assert_down_ends_it(&sandbox);
}

#[test]
fn with_no_daemon_a_service_is_neither_lost_nor_doubled_when_files_are_deleted() {
    let sandbox = project(CONFIG);
    sandbox.upkeep("up").env("INHERITED", "heirloom").ok();
    let web = sandbox.pid("web");
    // Stopping the daemon saves no snapshot, so this command's snapshot has to replace the lost
    // events.
    sandbox.ok("start spare -- fixture");
    sandbox.ok("stop spare");
    for files in FILES.into_iter().take(9) {
        sandbox.ok("daemon stop");
        delete(&sandbox, files);
        assert_eq!(sandbox.pid("web"), web, "after {files}");
        sandbox.ok("up");
        assert_one_of_each(&sandbox, web, files);
    }
    assert_down_ends_it(&sandbox);
}

#[test]
fn with_no_daemon_and_no_journal_up_leaves_one_copy_and_down_ends_it() {
    for files in ["runs/app/private", "runs/app/journal", "runs projects", "../state"] {
        for words in ["up", "down"] {
            let sandbox = started(CONFIG.replace("print=$INHERITED", "").as_str());
            sandbox.ok("daemon stop");
            delete(&sandbox, files);
            if words == "up" {
                sandbox.ok("up");
                assert_one_of_each(&sandbox, sandbox.pid("web"), files);
            }
            assert_down_ends_it(&sandbox);
        }
    }
}

#[test]
fn after_its_home_is_deleted_the_next_command_reaches_the_same_daemon() {
    for words in ["status", "up", "daemon start"] {
        let sandbox = started(CONFIG);
        let (web, daemon, events) = (sandbox.pid("web"), sandbox.daemon_pid(), sandbox.events());
        delete_home(&sandbox);
        sandbox.ok(words);
        assert_one_of_each(&sandbox, web, words);
        assert_eq!(sandbox.daemon_pid(), daemon);
        assert!(sandbox.events().starts_with(&events));
        sandbox.run("daemon run").exits(1).says(&format!("with pid {daemon}"));
        assert_down_ends_it(&sandbox);
    }
}

#[test]
fn down_ends_the_services_of_a_deleted_home() {
    let sandbox = started(CONFIG);
    delete_home(&sandbox);
    assert_down_ends_it(&sandbox);
}

#[test]
fn a_daemon_whose_home_is_deleted_restarts_nothing_and_ends_with_its_last_service() {
    let sandbox = started(CONFIG);
    let (web, daemon) = (sandbox.pid("web"), sandbox.daemon_pid());
    delete_home(&sandbox);
    kill(web);
    wait_until("all of upkeep to end", || !is_alive(daemon) && sandbox.processes().is_empty());
    assert!(!sandbox.home().exists());
}

#[test]
fn a_task_starts_after_its_journal_was_deleted_with_no_command_in_between() {
    let sandbox = project(
        "[task.first]\nrun = 'mv \"$UPKEEP_HOME/runs/app/journal\" gone; rm -r gone'\n\
         [task.second]\nrun = 'touch ran'\nneeds = ['first']",
    );
    sandbox.ok("start second");
    assert!(sandbox.path("ran").exists());
}

#[test]
fn serve_keeps_its_address_and_token_and_can_be_turned_off_whichever_files_are_deleted() {
    for files in ["gateway.sock", "gateway.json", "gateway.*", "*"] {
        let sandbox = project(CONFIG);
        let port = sandbox.port();
        let served = sandbox.json(&format!("serve --listen {port}"));
        let gateways = sandbox.pids_of("upkeep-gateway");
        delete(&sandbox, files);
        assert_eq!(sandbox.json("serve"), served, "after {files}");
        assert_eq!(sandbox.pids_of("upkeep-gateway"), gateways, "after {files}");

        delete(&sandbox, files);
        sandbox.ok("serve --off").prints("no longer serving");
        assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err(), "after {files}");
        sandbox.ok("serve --off").prints("nothing was being served");
    }
}
