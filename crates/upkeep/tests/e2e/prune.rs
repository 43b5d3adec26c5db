//! What `upkeep prune` removes, and what it keeps.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

use upkeep_store::discard;
use upkeep_testkit::{Sandbox, is_alive, kill, wait_until};

use crate::{project, sandbox, started};

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready = { output = 'up' }\n";
const OLD: &str = "[service.old]\nrun = 'exec fixture print=up'\nready = { output = 'up' }\n";
const AD_HOC: &str = "start scratch --ready output=up -- fixture print=up";

/// Runs `prune`, and returns what it removed: a node's name, or else the entry's kind.
#[track_caller]
fn prune(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    let report = sandbox.json(format!("prune {flags}").trim());
    let removed = report["removed"].as_array().unwrap();
    let bytes: u64 = removed.iter().map(|entry| entry["bytes"].as_u64().unwrap()).sum();
    assert!(report["ok"] == true && report["bytes"] == bytes, "{report}");
    removed
        .iter()
        .map(|entry| entry.get("node").unwrap_or(&entry["kind"]).as_str().unwrap().into())
        .collect()
}

fn names(sandbox: &Sandbox, dir: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.home().join(dir)).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn backdate(path: &Path, days: u32) {
    discard::walk(path, |path, metadata| {
        if metadata.is_file() {
            let then = SystemTime::now() - Duration::from_secs(24 * 60 * 60) * days;
            File::open(path).unwrap().set_modified(then).unwrap();
        }
    });
}

/// `web` runs, and `old` has been removed from the config.
fn with_a_removed_node() -> (Sandbox, PathBuf) {
    let sandbox = started(&format!("{WEB}{OLD}"));
    sandbox.config(WEB);
    sandbox.ok("up");
    let dir = sandbox.home().join("runs/app/nodes/old");
    (sandbox, dir)
}

#[test]
fn with_nothing_to_prune_no_daemon_is_started() {
    let sandbox = project(WEB);
    sandbox.ok("prune").prints("nothing to prune");
    assert!(!sandbox.home().exists());
    for command in ["up", "down", "daemon stop"] {
        sandbox.ok(command);
    }
    prune(&sandbox, "");
    sandbox.ok("daemon stop");
    assert!(prune(&sandbox, "").is_empty());
    sandbox.run("daemon status").exits(3);
    assert_eq!(sandbox.log("web"), "up\n");
}

#[test]
fn a_removed_node_goes_and_what_runs_is_untouched() {
    let (sandbox, _) = with_a_removed_node();
    let web = sandbox.pid("web");
    sandbox.ok("prune").prints("removed the node app/old").prints("freed");
    assert_eq!(names(&sandbox, "runs/app/nodes"), ["web"]);
    assert_eq!((sandbox.pid("web"), sandbox.log("web")), (web, "up\n".into()));
}

#[test]
fn a_dry_run_names_the_same_and_changes_nothing() {
    let (sandbox, old) = with_a_removed_node();
    sandbox.ok("daemon stop");
    sandbox.ok("prune --dry-run").prints("would remove the node app/old");
    let planned = sandbox.json("prune --dry-run");
    assert!(old.exists() && planned["bytes"].as_u64() > Some(0));
    sandbox.run("daemon status").exits(3);
    assert_eq!(sandbox.json("prune")["removed"], planned["removed"]);
}

#[test]
fn older_than_spares_what_was_written_since() {
    let (sandbox, old) = with_a_removed_node();
    backdate(&old, 2);
    assert!(prune(&sandbox, "--older-than 3d").is_empty());
    sandbox.run("prune --older-than 3").exits(2);
    assert_eq!(prune(&sandbox, "--older-than 1d"), ["old"]);
}

#[test]
fn an_ad_hoc_service_goes_only_once_it_has_been_stopped() {
    let sandbox = started(WEB);
    sandbox.ok(AD_HOC);
    assert!(prune(&sandbox, "").is_empty());
    sandbox.ok("stop scratch web");
    assert!(prune(&sandbox, "").contains(&"scratch".into()));
    assert_eq!(names(&sandbox, "runs/app/nodes"), ["web"]);
    sandbox.ok("status").omits("scratch");
    sandbox.ok(AD_HOC);
    assert_eq!(sandbox.log("scratch"), "up\n");
}

#[test]
fn a_removed_node_stays_while_a_process_that_was_spared_writes_to_its_log() {
    let old = "[service.old]\nrun = 'fixture escape pid=pids; exec fixture print=up'\n\
               ready = { output = 'up' }\nleftovers = 'keep'\n";
    let sandbox = started(&format!("{WEB}{old}"));
    let spared = sandbox.wait_for_pids("pids", 1)[0];
    sandbox.config(WEB);
    sandbox.ok("up");
    assert!(prune(&sandbox, "").is_empty() && is_alive(spared));
    kill(spared);
}

#[test]
fn a_run_goes_once_it_is_down_and_its_config_is_gone() {
    let sandbox = started(WEB);
    sandbox.remove("upkeep.toml");
    assert!(prune(&sandbox, "").is_empty());
    sandbox.ok("down --run app");
    assert_eq!(prune(&sandbox, "--run app"), ["run"]);
    assert!(names(&sandbox, "runs").is_empty() && names(&sandbox, "projects").is_empty());

    sandbox.config(WEB);
    assert_eq!(sandbox.json("up")["run"], "app");
    assert_eq!(sandbox.history("web"), ["spawned", "started"]);
}

#[test]
fn a_run_that_is_wanted_stays_though_nothing_of_it_lives() {
    let sandbox = started(&format!("{WEB}restart = 'never'"));
    kill(sandbox.pid("web"));
    sandbox.wait_for_state("web", "crashed");
    sandbox.remove("upkeep.toml");
    assert!(prune(&sandbox, "").is_empty());
}

#[test]
fn a_lost_journal_costs_no_node_its_logs() {
    let sandbox = started(WEB);
    sandbox.ok("down");
    sandbox.ok("daemon stop");
    wait_until("the keeper to end", || sandbox.processes().is_empty());
    fs::remove_dir_all(sandbox.home().join("runs/app/journal")).unwrap();
    prune(&sandbox, "");
    assert_eq!(names(&sandbox, "runs/app/nodes"), ["web"]);
}

#[test]
fn old_events_go_and_the_state_that_they_led_to_stays() {
    let sandbox = started(WEB);
    let (web, journal) = (sandbox.pid("web"), sandbox.home().join("runs/app/journal"));
    sandbox.ok("daemon stop");
    // Without this file, the next daemon starts a new segment, as it does after a reboot.
    fs::remove_file(journal.join("epoch.json")).unwrap();
    sandbox.ok("daemon start");
    assert!(prune(&sandbox, "").is_empty());
    backdate(&journal, 8);
    assert_eq!(prune(&sandbox, ""), ["journal"]);
    sandbox.run("monitor --cursor 1:app:0").exits(2).says("trimmed");

    sandbox.ok("daemon stop");
    fs::remove_file(journal.join("snapshot.json")).unwrap();
    assert_eq!((sandbox.pid("web"), sandbox.state("web")), (web, "running".into()));
}

#[test]
fn stray_side_files_and_the_remains_of_a_killed_prune_go() {
    let sandbox = started(WEB);
    let needed = names(&sandbox, "runs/app/private");
    let stray = sandbox.home().join("runs/app/private/00000000000000000000.json");
    fs::write(stray, "{}").unwrap();
    sandbox.write(sandbox.home().join("runs/.gone.1-0.tmp/nodes/web/log/x"), "x");
    assert_eq!(prune(&sandbox, ""), ["remains", "side-files"]);
    assert_eq!(
        (names(&sandbox, "runs"), names(&sandbox, "runs/app/private")),
        (vec!["app".into()], needed)
    );
}

#[test]
fn a_link_in_a_pruned_folder_is_not_followed() {
    let (sandbox, old) = with_a_removed_node();
    std::os::unix::fs::symlink(sandbox.dir(), old.join("link")).unwrap();
    assert_eq!(prune(&sandbox, ""), ["old"]);
    assert_eq!(sandbox.read("upkeep.toml"), WEB);
}

/// Calls `round` repeatedly while `prune` runs in a loop.
fn while_pruning(sandbox: &Sandbox, round: impl Fn() + Sync) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                prune(sandbox, "--older-than 0s");
            }
        });
        let outcome = scope.spawn(|| (0..15).for_each(|_| round())).join();
        is_over.store(true, Ordering::Relaxed);
        assert!(outcome.is_ok());
    });
}

#[test]
fn a_node_that_comes_back_during_a_prune_keeps_its_log() {
    let sandbox = started(WEB);
    while_pruning(&sandbox, || {
        sandbox.config(format!("{WEB}{OLD}"));
        sandbox.ok("up");
        assert!(sandbox.log("old").ends_with("up\n"));
        sandbox.config(WEB);
        sandbox.ok("up");
    });
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_start_that_races_the_pruning_of_its_run_succeeds() {
    let sandbox = sandbox();
    while_pruning(&sandbox, || {
        sandbox.ok(AD_HOC);
        assert!(sandbox.log("scratch").ends_with("up\n"));
        sandbox.ok("stop scratch");
    });
}
