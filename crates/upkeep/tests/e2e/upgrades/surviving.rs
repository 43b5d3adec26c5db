//! Upgrades whose daemon, helper or caller is killed.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use upkeep_core::upgrade::UpgradeStep;
use upkeep_store::journal;
use upkeep_testkit::{Fault, FileServer, Load, Site, kill, signal, wait_until};

use super::*;

const EXTRAS: &str = "before_swap = 'migrate'\nversion = 'echo $UPKEEP_VERSION'\n\
    [task.migrate]\nrun = 'echo $UPKEEP_VERSION >> ../../migrated'";

/// Each step of an upgrade, and whether it is part of a rollback.
fn all_steps() -> BTreeSet<(bool, UpgradeStep)> {
    use UpgradeStep::*;
    let both = [Draining, Linking, Starting, Checking, Settling, Concluding];
    let forth = [Fetching, BeforeSwap].into_iter().chain(both).map(|step| (false, step));
    forth.chain(both.map(|step| (true, step))).collect()
}

/// Runs an upgrade, and kills the daemon whenever it is caught in one of the `unvisited` steps.
fn upgrade_with_kills(
    sandbox: &Sandbox,
    words: &str,
    unvisited: &mut BTreeSet<(bool, UpgradeStep)>,
) {
    let dir = upkeep_store::Home::at(sandbox.home()).run(&"app".parse().unwrap());
    let release = || journal::load(&dir).unwrap().0.releases.pop_first().unwrap().1;
    let step = || release().upgrade.map(|upgrade| (upgrade.cause.is_some(), upgrade.step));
    let size = || -> u64 {
        let files = fs::read_dir(dir.path().join("journal")).unwrap().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    };
    let (before, mut daemon) = (release().record, sandbox.daemon_pid());
    let (mut seen, mut last_news) = (size(), Instant::now());
    let asking = sandbox.spawn(&format!("{words} --detach"));
    // Some steps take only a millisecond, so the daemon is resumed for shorter slices than that.
    loop {
        signal(daemon, "CONT");
        thread::sleep(Duration::from_micros(100));
        signal(daemon, "STOP");
        if std::mem::replace(&mut seen, size()) == seen {
            assert!(last_news.elapsed() < Duration::from_secs(60), "it is stuck in {:?}", step());
            continue;
        }
        last_news = Instant::now();
        match step() {
            None if release().record != before => break,
            // Wait for the command to exit, or it would start a daemon whose PID we would learn too
            // late.
            Some(caught) if unvisited.contains(&caught) && !asking.is_running() => {
                sandbox.kill_permanently(daemon);
                step().map(|died_in| unvisited.remove(&died_in));
                assert!(sandbox.path("releases/app/current/api").is_file(), "`current` is whole");
                let mut successor = sandbox.upkeep("daemon run").into_command();
                let mut successor = successor.stderr(Stdio::null()).spawn().unwrap();
                daemon = successor.id();
                thread::spawn(move || successor.wait());
            }
            _ => {}
        }
    }
    signal(daemon, "CONT");
}

#[test]
fn with_the_daemon_killed_in_each_step_an_upgrade_still_ends_as_it_would_have() {
    let sandbox = deployed(EXTRAS);
    let (mut unvisited, mut good, mut migrated) = (all_steps(), 1, String::from("1\n"));
    for version in 2..200 {
        let Some((is_sick, _)) = unvisited.first().copied() else { return };
        let words = publish(&sandbox, &version.to_string(), if is_sick { UNHEALTHY } else { GOOD });
        upgrade_with_kills(&sandbox, &words, &mut unvisited);
        good = if is_sick { good } else { version };
        migrated += &format!("{version}\n");
        assert_eq!(ending(&sandbox), if is_sick { "ROLLED_BACK unhealthy" } else { "SUCCESS -" });
        assert_eq!(current(&sandbox).unwrap(), good.to_string());
        assert_eq!(served(&sandbox, "api"), good.to_string());
        assert_eq!(sandbox.read("releases/app/migrated"), migrated);
    }
    panic!("it was never caught in {unvisited:?}");
}

#[test]
fn with_the_daemon_killed_in_each_step_a_start_first_upgrade_fails_no_request() {
    use UpgradeStep::*;
    let sandbox = crate::sandbox();
    let (site, script) = (Site::on(sandbox.port()), "exec fixture site");
    sandbox.config(format!(
        "{API}expose = {}\norder = 'start-first'\n[task.smoke]\nrun = '[ ! -e ../../reject ]'\n\
         [release.app]\nsettle = '300ms'\nverify = 'smoke'\n{EXTRAS}",
        site.port()
    ));
    upgrade(&sandbox, "1", script).exits(0);
    // The steps that are left out have nothing to wait for, so no daemon is ever found in them.
    let both = [Linking, Settling, Concluding];
    let forth = [Fetching, BeforeSwap, Starting, Checking, Verifying].into_iter().chain(both);
    let mut unvisited: BTreeSet<_> =
        forth.map(|step| (false, step)).chain(both.map(|step| (true, step))).collect();

    let (mut good, load) = (vec!["1".to_owned()], Load::start(&site));
    for version in (2..200).map(|version| version.to_string()) {
        let Some((is_rejected, _)) = unvisited.first().copied() else { break };
        if is_rejected {
            sandbox.touch("releases/app/reject");
        } else {
            good.push(version.clone());
        }
        upgrade_with_kills(&sandbox, &publish(&sandbox, &version, script), &mut unvisited);
        assert_eq!(ending(&sandbox), if is_rejected { "ROLLED_BACK task" } else { "SUCCESS -" });
        assert_eq!(site.page()["version"], *good.last().unwrap());
    }
    assert!(unvisited.is_empty(), "it was never caught in {unvisited:?}");
    assert!(load.finish().flawless().iter().all(|version| good.contains(version)));
}

#[test]
fn a_fetch_that_is_killed_ends_the_upgrade_as_interrupted() {
    let (sandbox, server) = (deployed(""), FileServer::start());
    let url = server.put("/a.tgz", archive(GOOD).tar_gz());
    server.plan([Fault::Stall(10), Fault::Stall(10)]);
    let pid = sandbox.pid("api");
    let upgrading = sandbox.spawn(&format!("upgrade app {url} --version 2"));
    let fetch = sandbox.wait_for_node("app.fetch", "running", |node| node["pid"].is_u64());
    kill(fetch["pid"].as_u64().unwrap() as u32);
    upgrading.finish().exits(1);
    assert_eq!((ending(&sandbox), sandbox.pid("api")), ("FAILED interrupted".into(), pid));
    assert!(!sandbox.path("releases/app/.staging").exists());
}

#[test]
fn the_command_outlives_its_daemon_and_the_upgrade_outlives_the_command() {
    let sandbox = deployed("");
    let late = "exec fixture await=../../go-$UPKEEP_VERSION http";
    let upgrading = sandbox.spawn(&publish(&sandbox, "2", late));
    wait_for_step(&sandbox, "SWAPPED", "starting");
    kill(sandbox.daemon_pid());
    sandbox.touch("releases/app/go-2");
    upgrading.finish().exits(0);

    let upgrading = sandbox.spawn(&publish(&sandbox, "3", late));
    upgrading.wait_for_stderr("starting api in version 3");
    upgrading.signal("INT");
    upgrading.finish().says("the upgrade continues");
    sandbox.touch("releases/app/go-3");
    wait_until("the end", || sandbox.json("upgrade app --status")["status"] == "SUCCESS");
    assert_eq!(served(&sandbox, "api"), "3");
}

#[test]
fn a_service_can_upgrade_itself() {
    let sandbox = app("");
    let words = publish(&sandbox, "2", GOOD);
    let caller =
        format!("(fixture await=../../go exit=0; cd ../../../..; upkeep {words}) &\n{GOOD}");
    upgrade(&sandbox, "1", &caller).exits(0);
    sandbox.touch("releases/app/go");
    wait_until("the end", || {
        let record = sandbox.json("upgrade app --status");
        record["target_version"] == "2" && record["status"] == "SUCCESS"
    });
    assert_eq!(served(&sandbox, "api"), "2");
}
