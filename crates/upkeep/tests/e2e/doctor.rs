//! The checks and repairs of `upkeep doctor`.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::thread;

use upkeep_testkit::{Output, Sandbox, Value, is_alive, json, kill, signal, wait_until};

use crate::{sandbox, started};

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready = { output = 'up' }";

fn finding(output: &Output, check: &str) -> Value {
    let all = output.json()["findings"].take();
    let found = all.as_array().unwrap().iter().find(|finding| finding["check"] == check);
    found.unwrap_or_else(|| panic!("no {check} in {output}")).clone()
}

/// Asserts one check's status and message, that it has advice, and the matching exit code.
#[track_caller]
fn finds(sandbox: &Sandbox, check: &str, status: &str, words: &str) -> Value {
    let output = sandbox.run("doctor --json");
    let found = finding(&output, check);
    assert!(
        found["status"] == status && found["message"].as_str().unwrap().contains(words),
        "{output}"
    );
    assert_eq!(found["help"].is_null(), status == "ok", "{output}");
    let has_problem = output.stdout.contains(r#""status":"problem""#);
    output.exits(has_problem.into());
    found
}

fn in_run(sandbox: &Sandbox, path: &str) -> PathBuf {
    sandbox.home().join("runs/app").join(path)
}

#[test]
fn a_home_that_does_not_exist_is_well_and_is_not_made() {
    let sandbox = sandbox();
    sandbox.ok("doctor").prints("0 problems");
    assert_eq!(sandbox.json("doctor --fix")["repairs"], json!([]));
    assert!(!sandbox.home().exists());
    sandbox.run("doctor --run app").exits(2).says("every project");
}

#[test]
fn a_healthy_project_has_nothing_to_mend() {
    let sandbox = started(WEB);
    let output = sandbox.ok("doctor --fix --json");
    for check in ["home", "daemon", "lock", "socket", "state-file", "versions", "units"]
        .into_iter()
        .chain(["records", "projects", "journals", "descriptors"])
    {
        assert_eq!(finding(&output, check)["status"], "ok", "{output}");
    }
    assert_eq!(output.json()["repairs"], json!([]));
}

#[test]
fn a_dead_daemon_is_started_only_by_fix_and_no_service_notices() {
    let sandbox = started(WEB);
    let web = sandbox.pid("web");
    sandbox.kill_daemon_permanently();
    assert_eq!(finds(&sandbox, "daemon", "problem", "app")["fixable"], true);
    sandbox.run("doctor").exits(1).prints("upkeep daemon start").prints("doctor --fix");
    sandbox.run("daemon status").exits(3);

    sandbox.ok("doctor --fix").prints("done: start the daemon");
    sandbox.ok("daemon status");
    assert_eq!((sandbox.pid("web"), sandbox.alarms()), (web, vec![]));
}

#[test]
fn a_silent_daemon_is_named_and_fix_leaves_it_alone() {
    let sandbox = started(WEB);
    let daemon = sandbox.daemon_pid();
    signal(daemon, "STOP");
    finds(&sandbox, "daemon", "problem", &format!("(pid {daemon}), but not responding"));
    sandbox.run("doctor --fix").exits(1);
    assert!(is_alive(daemon));
}

#[test]
fn a_daemon_that_has_lost_its_socket_is_a_problem_with_or_without_its_state_file() {
    let sandbox = started(WEB);
    let (daemon, home) = (sandbox.daemon_pid(), sandbox.home());
    fs::remove_file(home.join("daemon.sock")).unwrap();
    finds(&sandbox, "socket", "problem", "deleted");
    fs::remove_file(home.join("daemon-state.json")).unwrap();
    finds(&sandbox, "lock", "problem", "no daemon is listening");
    assert_eq!(sandbox.run("doctor --fix --json").json()["repairs"], json!([]));
    kill(daemon);
}

#[test]
fn a_socket_that_cannot_be_used_is_not_taken_for_an_absent_daemon() {
    let sandbox = sandbox();
    sandbox.ok("daemon start");
    sandbox.ok("daemon stop");
    std::os::unix::fs::symlink("daemon.sock", sandbox.home().join("daemon.sock")).unwrap();
    finds(&sandbox, "socket", "problem", "daemon.sock");
    finds(&sandbox, "daemon", "warning", "cannot tell whether");
}

#[test]
fn fix_clears_a_dead_socket_and_keeps_a_corrupt_state_file_to_be_seen() {
    let sandbox = sandbox();
    sandbox.ok("daemon start");
    sandbox.kill_daemon_permanently();
    fs::write(sandbox.home().join("daemon-state.json"), "{\"pid\": 4").unwrap();
    finds(&sandbox, "state-file", "warning", "corrupt");
    finds(&sandbox, "socket", "warning", "killed");

    assert_eq!(sandbox.json("doctor --fix")["repairs"].as_array().unwrap().len(), 2);
    finds(&sandbox, "state-file", "ok", "");
    finds(&sandbox, "socket", "ok", "");
    assert_eq!(sandbox.read(sandbox.home().join("daemon-state.json.corrupt")), "{\"pid\": 4");
    sandbox.run("daemon status").exits(3);
}

#[test]
fn a_home_that_is_open_to_others_is_closed_by_fix() {
    let sandbox = sandbox();
    fs::create_dir_all(sandbox.home()).unwrap();
    for (mode, status) in [(0o755, "warning"), (0o777, "problem")] {
        fs::set_permissions(sandbox.home(), Permissions::from_mode(mode)).unwrap();
        finds(&sandbox, "home", status, &format!("{mode:04o}"));
        sandbox.ok("doctor --fix");
        assert_eq!(sandbox.home().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[test]
fn a_home_in_memory_is_a_warning() {
    let output = sandbox().upkeep("doctor --json").env("UPKEEP_HOME", "/dev/shm/unmade/home").run();
    assert!(finding(&output, "filesystem")["message"].as_str().unwrap().contains("in memory"));
}

#[test]
fn a_daemon_of_another_release_is_named() {
    let sandbox = sandbox();
    fs::create_dir_all(sandbox.home()).unwrap();
    let _lock = upkeep_os::lock::Lock::acquire(sandbox.home().join("daemon.lock")).unwrap();
    let listener = UnixListener::bind(sandbox.home().join("daemon.sock")).unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).read_line(&mut String::new()).unwrap();
            let refusal = json!({"v": 9, "version": "9.0.0", "body": {"refused": {"message": ""}}});
            let _ = writeln!(client, "{refusal}");
        }
    });
    finds(&sandbox, "versions", "warning", "the daemon is upkeep 9.0.0");
}

#[test]
fn a_keeper_of_another_release_is_named_until_it_is_replaced() {
    let sandbox = started(WEB);
    let (path, keeper) = (in_run(&sandbox, "nodes/web/keeper.json"), sandbox.keeper_pid("web"));
    fs::write(&path, sandbox.read(&path).replace(env!("CARGO_PKG_VERSION"), "0.0.1")).unwrap();
    finds(&sandbox, "versions", "warning", "the keepers of app/web are upkeep 0.0.1");
    kill(keeper);
    sandbox.wait_for_node("web", "a new keeper", |node| node["best_effort"] == true);
    finds(&sandbox, "versions", "ok", "");
}

#[test]
fn a_record_that_points_at_nobody_is_gone_once_fix_has_started_a_daemon() {
    let sandbox = started(WEB);
    let web = sandbox.pid("web");
    let keeper = sandbox.keeper_pid("web");
    sandbox.kill_daemon_permanently();
    [keeper, web].into_iter().for_each(kill);
    finds(&sandbox, "records", "warning", "app/web has ended");
    sandbox.ok("doctor --fix");
    sandbox.wait_for_replacement("web", web);
    finds(&sandbox, "records", "ok", "");
}

#[test]
fn a_project_whose_config_is_gone_is_left_running() {
    let sandbox = started(WEB);
    let web = sandbox.pid("web");
    sandbox.remove("upkeep.toml");
    let help = || finds(&sandbox, "projects", "warning", "upkeep.toml")["help"].to_string();
    assert!(help().contains("upkeep down --run app"));
    sandbox.ok("doctor --fix");
    assert!(is_alive(web));
    sandbox.ok("down --run app");
    assert!(help().contains("upkeep prune"));
}

#[test]
fn a_damaged_journal_or_side_file_is_reported_and_left_as_it_is() {
    let sandbox = started(WEB);
    sandbox.ok("daemon stop");
    let segment = in_run(&sandbox, "journal/00000000000000000000.jsonl");
    let damaged = sandbox.read(&segment) + "not an event\n";
    fs::write(&segment, &damaged).unwrap();
    finds(&sandbox, "journals", "warning", "skipped: 1");
    sandbox.ok("doctor --fix");
    assert!(sandbox.read(&segment).starts_with(&damaged));

    fs::write(in_run(&sandbox, "private/00000000000000000001.json"), "{\"SECRET").unwrap();
    sandbox.run("doctor").exits(1).prints("may fail to restart").omits("SECRET");
}

#[test]
fn too_few_descriptors_are_a_problem_with_or_without_a_daemon() {
    let sandbox = started(WEB);
    sandbox.ok("daemon stop");
    let output = sandbox.shell("ulimit -n 20; upkeep doctor --json").run().exits(1);
    assert_eq!(finding(&output, "descriptors")["status"], "problem");

    sandbox.shell("ulimit -n 100; upkeep daemon start").ok();
    let connect =
        |_| upkeep_os::socket::LocalStream::connect(sandbox.home().join("daemon.sock")).unwrap();
    let _clients: Vec<_> = (0..70).map(connect).collect();
    wait_until("a warning", || {
        finding(&sandbox.run("doctor --json"), "descriptors")["status"] == "warning"
    });
}

#[test]
fn an_installation_record_that_cannot_be_read_is_a_problem() {
    let sandbox = sandbox();
    fs::create_dir_all(sandbox.home()).unwrap();
    fs::write(sandbox.home().join("installation.json"), "{").unwrap();
    let found = finds(&sandbox, "units", "problem", "installation.json");
    assert!(found["help"].to_string().contains("upkeep daemon install"));
}

#[test]
fn a_copy_of_a_run_beside_it_is_named_and_gets_no_daemon() {
    let sandbox = started(WEB);
    sandbox.ok("daemon stop");
    sandbox.shell("cd ../state/runs && mkdir app.bak && cp -R app/journal app/p* app.bak").ok();
    let journal = sandbox.home().join("runs/app.bak/journal/00000000000000000000.jsonl");
    let copied = sandbox.read(&journal);
    finds(&sandbox, "projects", "warning", "runs/app.bak is a copy of runs/app");
    for command in ["daemon start", "status --all", "down --all"] {
        sandbox.ok(command).omits("app.bak");
    }
    assert_eq!(sandbox.read(&journal), copied);
}

#[test]
fn each_service_that_has_failed_is_silent_or_keeps_crashing_is_named() {
    use crate::configs::{idle, probed, service, task};

    let quickly = "backoff = { min = '1ms', max = '100ms' }";
    let health = "port = 'auto'\nhealth = { http = '/', every = '100ms', misses = 1 }";
    let sandbox = crate::project(
        &[
            idle("fine", ""),
            service("broken", "exit=3", ""),
            service("looping", "print=ready await=go exit=1", quickly),
            probed("mute", "http", health),
            task("migrate", "exit 1", ""),
            idle("blocked", "needs = 'migrate'"),
        ]
        .concat(),
    );
    sandbox.ok("start fine looping mute");
    sandbox.run("start broken").exits(1);
    sandbox.run("start blocked").exits(1);
    sandbox.touch("go");
    sandbox.write("mute.status", "500");
    sandbox.wait_for_state("mute", "silent");
    sandbox.wait_for_node("looping", "two restarts", |node| node["restarts"].as_u64() >= Some(2));
    let output = sandbox.run("doctor").exits(1).prints("app/broken failed: it exited with code 3");
    let output = output.prints("upkeep logs broken --run app").prints("app/looping keeps crashing");
    let output = output.prints("app/mute is running, but not responding");
    let output = output.prints("app/blocked cannot start, because migrate failed");
    assert!(!output.stdout.contains("app/fine"), "{output}");
    sandbox.ok("stop broken looping mute blocked");
    finds(&sandbox, "services", "ok", "none failed");
}
