//! A daemon that crashes or hangs is replaced with no command, unless it was meant to end.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use upkeep_os::lock::Lock;
use upkeep_os::process::{self, Snapshot};
use upkeep_testkit::{Event, Sandbox, Value, is_alive, json, kill, signal, wait_for, wait_until};

use super::kill_together;
use crate::manager::managed;
use crate::{UPKEEP, project, started};

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready = { output = 'up' }\n";
const ALERT: &str = "[[alert]]\nrun = 'cat >> got'\n";

/// Waits for a daemon other than `old` to answer. `daemon status` does not start one.
#[track_caller]
fn next_daemon(sandbox: &Sandbox, old: u32) -> u32 {
    wait_for("another daemon", || {
        let status = sandbox.run("daemon status --json").json();
        let pid = status["pid"].as_u64().filter(|_| status["driver"] == "active")?;
        u32::try_from(pid).ok().filter(|pid| *pid != old)
    })
}

/// Kills the daemon and its fork server, so that only keepers are left. Returns the daemon's PID.
fn leave_only_keepers(sandbox: &Sandbox) -> u32 {
    let daemon = sandbox.daemon_pid();
    kill_together(&[sandbox.pids_of("upkeep-template"), vec![daemon]].concat());
    daemon
}

fn crashes(sandbox: &Sandbox) -> Vec<Event> {
    sandbox.events().into_iter().filter(|event| event.kind == "daemon-crashed").collect()
}

fn wait_for_watchdog(sandbox: &Sandbox) -> u32 {
    wait_for("the watchdog", || sandbox.pids_of("upkeep-watchdog").pop())
}

/// Asserts that no daemon starts. A second home serves as the timer: its daemon is replaced in the
/// slowest way, by a keeper.
#[track_caller]
fn assert_no_daemon_comes(sandboxes: &[&Sandbox]) {
    let clock = started(WEB);
    next_daemon(&clock, leave_only_keepers(&clock));
    for sandbox in sandboxes {
        sandbox.run("daemon status").exits(3);
    }
}

/// Keeps the watchdog waiting, as a `daemon upgrade` does.
fn hold_upgrade_lock(sandbox: &Sandbox) -> Lock {
    Lock::acquire(sandbox.home().join("upgrade.lock")).unwrap()
}

/// Replaces the sandbox's `upkeep` with a new file, and returns the new inode.
fn replace_binary(sandbox: &Sandbox, source: &str) -> u64 {
    let script =
        format!("cp {source} ../bin/new && chmod +x ../bin/new && mv ../bin/new ../bin/upkeep");
    sandbox.shell(&script).ok();
    sandbox.root().join("bin/upkeep").metadata().unwrap().ino()
}

fn binary_of(pid: u32) -> u64 {
    fs::metadata(format!("/proc/{pid}/exe")).unwrap().ino()
}

#[test]
fn a_killed_daemon_is_replaced_and_its_alarm_reaches_the_alerts() {
    let sandbox = started(&format!("{WEB}{ALERT}"));
    let (daemon, web) = (sandbox.daemon_pid(), sandbox.pid("web"));
    kill(daemon);
    let alert: Value = serde_json::from_str(&sandbox.wait_for_lines("got", 1)[0]).unwrap();
    assert_eq!(
        (&alert["kind"], &alert["data"]),
        (&json!("daemon-crashed"), &json!({"pid": daemon}))
    );
    assert!(alert["summary"].as_str().unwrap().starts_with("app: daemon crashed: pid"), "{alert}");
    assert_eq!((sandbox.pid("web"), sandbox.alarms()), (web, vec!["- daemon-crashed".into()]));
    sandbox.ok("daemon logs").prints("starting another in 0.1s");
    kill(web);
    sandbox.wait_for_replacement("web", web);
}

#[test]
fn the_template_alone_replaces_the_daemon() {
    let sandbox = started(WEB);
    let (daemon, web) = (sandbox.daemon_pid(), sandbox.pid("web"));
    kill_together(&[sandbox.keeper_pid("web"), daemon]);
    sandbox.wait_for_event("web", "node-tracked");
    assert_eq!((sandbox.pid("web"), crashes(&sandbox).len()), (web, 1));
}

#[test]
fn a_daemon_that_a_keeper_starts_is_no_part_of_that_keepers_tree() {
    let sandbox = started(WEB);
    let (keeper, web) = (sandbox.keeper_pid("web"), sandbox.pid("web"));
    let daemon = next_daemon(&sandbox, leave_only_keepers(&sandbox));
    wait_until("the watchdog to exit", || sandbox.pids_of("upkeep-watchdog").is_empty());
    assert_eq!(process::descendants(keeper), [web]);
    sandbox.ok("down");
    assert_eq!(sandbox.daemon_pid(), daemon);
    assert!(sandbox.events_of("web", "leftovers-ended").is_empty());
}

#[test]
fn a_keeper_with_no_process_replaces_the_daemon_before_it_exits() {
    let sandbox = started(&format!("{WEB}backoff = {{ min = '1h', max = '1h' }}"));
    kill(sandbox.pid("web"));
    sandbox.wait_for_event("web", "service-crashed");
    next_daemon(&sandbox, leave_only_keepers(&sandbox));
}

#[test]
fn many_keepers_that_notice_at_once_start_one_daemon() {
    let sandbox = started(&format!("{WEB}replicas = 50"));
    next_daemon(&sandbox, leave_only_keepers(&sandbox));
    let log = sandbox.ok("daemon logs").omits("already runs").stdout;
    let counts = ["starting another", "is running"].map(|message| log.matches(message).count());
    assert_eq!((counts, crashes(&sandbox).len()), ([1, 2], 1), "{log}");
}

#[test]
fn none_is_started_during_an_upgrade_and_a_killed_watchdog_is_replaced() {
    let sandbox = started(WEB);
    let (daemon, upgrade) = (sandbox.daemon_pid(), hold_upgrade_lock(&sandbox));
    kill(daemon);
    kill(wait_for_watchdog(&sandbox));
    wait_for_watchdog(&sandbox);
    assert_no_daemon_comes(&[&sandbox]);
    drop(upgrade);
    next_daemon(&sandbox, daemon);
}

#[test]
fn none_is_started_and_no_alarm_is_raised_after_an_exit_with_0_or_a_stop_that_had_to_kill() {
    let [ended, stopped, killed] = [WEB; 3].map(started);
    let daemon = ended.daemon_pid();
    signal(daemon, "TERM");
    wait_until("the daemon to exit", || !is_alive(daemon));
    stopped.ok("daemon stop");
    signal(killed.daemon_pid(), "STOP");
    killed.ok("daemon stop");

    assert_no_daemon_comes(&[&ended, &stopped, &killed]);
    for sandbox in [ended, stopped, killed] {
        sandbox.ok("up");
        assert_eq!(sandbox.alarms(), [""; 0]);
    }
}

#[test]
fn the_key_in_the_state_file_is_enough_to_show_that_a_stop_was_meant() {
    let (sandbox, file) = (started(WEB), "../state/daemon-state.json");
    let mut state: Value = serde_json::from_str(&sandbox.read(file)).unwrap();
    state["user_requested_shutdown"] = json!(true);
    sandbox.write(file, state.to_string());
    kill(sandbox.daemon_pid());
    wait_until("the watchdog to give up", || !sandbox.home().join("watchdog.json").exists());
    sandbox.run("daemon status").exits(3);
    sandbox.ok("up");
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn daemon_stop_cancels_a_restart_and_the_crash_is_still_reported() {
    let sandbox = started(WEB);
    let upgrade = hold_upgrade_lock(&sandbox);
    kill(sandbox.daemon_pid());
    let watchdog = wait_for_watchdog(&sandbox);
    sandbox.ok("daemon stop");
    drop(upgrade);
    wait_until("the watchdog to exit", || !is_alive(watchdog));
    assert_no_daemon_comes(&[&sandbox]);
    sandbox.ok("up");
    assert_eq!(crashes(&sandbox).len(), 1);
}

#[test]
fn none_is_started_in_a_shutdown_but_one_is_once_that_is_called_off() {
    let [halted, resumed] = [WEB; 2].map(started);
    for sandbox in [&halted, &resumed] {
        sandbox.ok("daemon halt");
    }
    kill(halted.daemon_pid());
    resumed.ok("daemon resume");
    resumed.wait_for_state("web", "running");
    let daemon = resumed.daemon_pid();
    kill(daemon);
    next_daemon(&resumed, daemon);
    assert_no_daemon_comes(&[&halted]);
}

#[test]
fn a_home_that_was_deleted_is_not_made_again() {
    let sandbox = started(WEB);
    sandbox.expect_leftovers();
    let daemon = sandbox.daemon_pid();
    signal(daemon, "STOP");
    wait_until("the home to be deleted", || fs::remove_dir_all(sandbox.home()).is_ok());
    kill(daemon);
    assert_no_daemon_comes(&[&sandbox]);
    assert!(!sandbox.home().exists());
}

#[test]
fn an_installed_daemon_is_left_to_its_manager_and_its_successor_raises_the_alarm() {
    let sandbox = managed(WEB);
    sandbox.ok("up");
    sandbox.ok("daemon install --manager systemd");
    let daemon = sandbox.daemon_pid();
    kill(daemon);
    assert_no_daemon_comes(&[&sandbox]);
    sandbox.shell("systemctl --user start upkeep").ok();
    next_daemon(&sandbox, daemon);
    assert_eq!(Vec::from_iter(crashes(&sandbox).iter().map(|event| &event.data["pid"])), [daemon]);
}

#[test]
fn a_project_that_is_down_gets_no_alarm() {
    let sandbox = started(WEB);
    sandbox.ok("down");
    let daemon = sandbox.daemon_pid();
    kill(daemon);
    next_daemon(&sandbox, daemon);
    sandbox.ok("up");
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_daemon_that_hangs_is_replaced_after_30_seconds_that_leave_out_a_suspension() {
    let sandbox = started(&format!("{WEB}{ALERT}"));
    let (daemon, web) = (sandbox.daemon_pid(), sandbox.pid("web"));
    signal(daemon, "STOP");
    let since = Instant::now();
    kill(web);

    let (watchdog, suspension) = (wait_for_watchdog(&sandbox), Duration::from_secs(4));
    signal(watchdog, "STOP");
    std::thread::sleep(suspension);
    signal(watchdog, "CONT");
    wait_until("the daemon to be killed", || !is_alive(daemon));
    assert!(since.elapsed() >= Duration::from_secs(30) + suspension, "{:?}", since.elapsed());

    sandbox.wait_for_replacement("web", web);
    let alert: Value = serde_json::from_str(&sandbox.wait_for_lines("got", 2)[0]).unwrap();
    assert_eq!(alert["data"], json!({"pid": daemon, "hung": true}));
}

#[test]
fn a_daemon_that_answers_in_time_is_spared() {
    let sandbox = started(WEB);
    let (daemon, web) = (sandbox.daemon_pid(), sandbox.pid("web"));
    signal(daemon, "STOP");
    kill(web);
    let watchdog = wait_for_watchdog(&sandbox);
    signal(daemon, "CONT");
    wait_until("the watchdog to exit", || !is_alive(watchdog));
    assert_eq!((sandbox.daemon_pid(), crashes(&sandbox).len()), (daemon, 0));
}

#[test]
fn the_new_daemon_has_the_settings_of_the_last_and_no_other_variable_is_stored() {
    let sandbox = project(&format!("{WEB}[task.look]\nrun = 'umask; ulimit -Sn'"));
    // The keeper was started by an earlier daemon, whose umask it must not pass on.
    sandbox.shell("umask 022; upkeep up; upkeep daemon stop").ok();
    let start = sandbox.shell("umask 027; ulimit -Sn 345; upkeep daemon start");
    start.env("UPKEEP_IDLE_EXIT", "17h").env("TZ", "UTC-3").env("TOKEN", "s3cret").ok();
    sandbox.shell("! grep -rs s3cret \"$UPKEEP_HOME\"").ok();
    sandbox.ok("stop look");

    let daemon = Snapshot::of(next_daemon(&sandbox, leave_only_keepers(&sandbox))).unwrap();
    assert!(daemon.has_variable("UPKEEP_IDLE_EXIT", "17h") && daemon.has_variable("TZ", "UTC-3"));
    sandbox.ok("start look");
    assert_eq!(sandbox.log("look"), "0027\n345\n");
    // The daemon learns of this by SIGCHLD, so it must not have inherited a keeper's signal mask.
    kill(sandbox.pids_of("upkeep-template")[0]);
    wait_until("another template", || !sandbox.pids_of("upkeep-template").is_empty());
}

#[test]
fn the_new_daemon_runs_the_same_binary_even_if_its_file_was_replaced_or_deleted() {
    let sandbox = project(WEB);
    let binary = replace_binary(&sandbox, UPKEEP);
    sandbox.ok("up");
    let mut daemon = sandbox.daemon_pid();
    for damage in ["rm ../bin/upkeep; echo 'exit 1' > ../bin/upkeep", "rm ../bin/upkeep"] {
        sandbox.shell(damage).ok();
        let adoptions = || sandbox.read("../state/daemon.log").matches("supervising").count();
        let before = adoptions();
        kill(daemon);
        wait_until("another daemon", || adoptions() > before);
        sandbox.shell(&format!("ln -sf {UPKEEP} ../bin/upkeep")).ok();
        daemon = next_daemon(&sandbox, daemon);
        assert_eq!(binary_of(daemon), binary);
    }
}

#[test]
fn an_older_keeper_starts_the_daemons_binary_and_backs_off_while_that_fails() {
    let sandbox = started(WEB);
    sandbox.ok("daemon stop");
    let newer = replace_binary(&sandbox, UPKEEP);
    sandbox.ok("up");
    let daemon = next_daemon(&sandbox, leave_only_keepers(&sandbox));
    assert_eq!(binary_of(daemon), newer);

    let crash = "[ \"$2\" = run ] && [ ! -e ~/app/mended ] && kill -ABRT $$";
    sandbox.write("broken", format!("#!/bin/sh\nulimit -c 0\n{crash}\nexec {UPKEEP} \"$@\"\n"));
    replace_binary(&sandbox, "broken");
    leave_only_keepers(&sandbox);
    wait_until("three tries", || sandbox.ok("daemon logs").stdout.contains("another in 0.8s"));
    sandbox.ok("daemon logs").prints("another in 0.4s");
    sandbox.touch("mended");
    next_daemon(&sandbox, daemon);
}

#[test]
fn a_daemon_that_crashes_soon_after_each_start_is_restarted_ever_later() {
    let sandbox = started(WEB);
    let mut daemon = sandbox.daemon_pid();
    wait_until("a third restart in a row", || {
        kill(daemon);
        daemon = next_daemon(&sandbox, daemon);
        sandbox.ok("daemon logs").stdout.contains("another in 0.4s")
    });
    sandbox.ok("daemon logs").prints("another in 0.2s");
}

#[test]
fn a_killed_daemon_run_is_replaced_until_the_next_daemon_run_takes_over() {
    let sandbox = project(WEB);
    let first = sandbox.spawn("daemon run");
    first.wait_for_stderr("is running");
    sandbox.ok("up");
    let web = sandbox.pid("web");
    kill(first.pid());
    let substitute = next_daemon(&sandbox, first.pid());

    let second = sandbox.spawn("daemon run");
    assert_eq!(next_daemon(&sandbox, substitute), second.pid());
    assert_eq!((sandbox.pid("web"), crashes(&sandbox).len()), (web, 1));
    sandbox.run("daemon run").exits(1).says("already runs");
}

#[test]
fn after_a_restart_nothing_of_upkeep_wakes() {
    let sandbox = started(WEB);
    let daemon = next_daemon(&sandbox, leave_only_keepers(&sandbox));
    wait_until("the watchdog to exit", || sandbox.pids_of("upkeep-watchdog").is_empty());
    let pids = [daemon, sandbox.keeper_pid("web"), sandbox.pids_of("upkeep-template")[0]];
    let switches = || {
        let status = pids.map(|pid| sandbox.read(format!("/proc/{pid}/status")));
        status.map(|text| text[text.find("voluntary").unwrap()..].to_owned())
    };
    wait_until("three quiet seconds", || {
        let before = switches();
        std::thread::sleep(Duration::from_secs(3));
        switches() == before
    });
}
