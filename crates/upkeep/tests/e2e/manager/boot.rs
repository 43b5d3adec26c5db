//! Services stop in order at shutdown, and come back at boot.

use std::fs;

use upkeep_testkit::{Sandbox, is_alive, kill, signal, wait_until};

use super::{install, managed};
use crate::project;

const SHOP: &str = "
    [service.db]
    run = 'exec fixture print=up'
    ready = { output = 'up' }
    [service.web]
    run = 'exec fixture print=up'
    ready = { output = 'up' }
    needs = ['db']
    [service.spare]
    run = 'exec fixture print=up'
    ready = { output = 'up' }
";

const UP_DOWN_UP: [&str; 6] =
    ["db started", "web started", "web stopped", "db stopped", "db started", "web started"];

fn order(sandbox: &Sandbox) -> Vec<String> {
    let events = sandbox.events().into_iter();
    let lines = events.filter_map(|event| {
        Some(format!("{} {}", event.node?, event.kind.strip_prefix("service-")?))
    });
    let is_chained = |line: &String| line.starts_with("db") || line.starts_with("web");
    lines.filter(|line| is_chained(line) && !line.ends_with("spawned")).collect()
}

/// Kills everything, and makes the journal look as if it were written in an earlier boot.
fn reboot(sandbox: &Sandbox) {
    let running = sandbox.processes();
    for name in ["STOP", "KILL"] {
        running.iter().for_each(|process| drop(process.signal(name.parse().expect("a signal"))));
    }
    wait_until("everything to end", || sandbox.processes().is_empty());
    let now = upkeep_os::process::epoch();
    let earlier = "0".repeat(now.len());
    for file in fs::read_dir(sandbox.home().join("runs/app/journal")).expect("a journal").flatten()
    {
        sandbox.write(file.path(), sandbox.read(file.path()).replace(&now, &earlier));
    }
    let marker = sandbox.home().join("daemon-running.json");
    if marker.exists() {
        sandbox.write(&marker, sandbox.read(&marker).replace(&now, &earlier));
    }
}

#[test]
fn a_shutdown_stops_services_in_order_and_the_boot_brings_back_only_what_was_wanted() {
    let sandbox = managed(SHOP);
    install(&sandbox, "systemd");
    for words in
        ["up", "stop spare", "start once --ready output=up -- fixture print=up", "daemon halt"]
    {
        sandbox.ok(words);
    }
    assert_eq!(sandbox.pids_of("fixture"), [0; 0]);

    reboot(&sandbox);
    sandbox.ok("daemon start");
    sandbox.wait_for_state("web", "running");
    assert_eq!(order(&sandbox), UP_DOWN_UP);
    assert_eq!(sandbox.pids_of("fixture").len(), 2);
    assert_eq!((sandbox.state("spare"), sandbox.alarms()), ("stopped".into(), vec![]));
}

#[test]
fn services_come_back_after_a_power_cut_even_if_the_manager_is_broken() {
    let sandbox = managed(SHOP);
    install(&sandbox, "systemd");
    sandbox.ok("up");
    reboot(&sandbox);
    sandbox.touch("fail-start");
    sandbox.ok("daemon start");
    sandbox.wait_for_events("web", "service-started", 2);
    assert_eq!(order(&sandbox), ["db started", "web started", "db started", "web started"]);
    let logs = sandbox.shell("upkeep logs web 2>&1").ok();
    assert_eq!(logs.lines(), ["up", "upkeep: web ended when the machine restarted", "up"]);
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_service_that_had_worked_is_retried_at_boot_and_one_that_never_had_is_not() {
    let sandbox = managed(
        "[service.db]
        run = 'test ! -e offline && exec fixture print=up'
        ready = { output = 'up' }
        critical = true
        [service.web]
        run = 'exec fixture print=up'
        ready = { output = 'up' }
        needs = ['db']
        [service.broken]
        run = 'exit 1'",
    );
    install(&sandbox, "systemd");
    sandbox.run("up").exits(1);
    sandbox.wait_for_state("web", "running");
    sandbox.touch("offline");
    for _ in 0..2 {
        reboot(&sandbox);
        let failures = sandbox.events_of("db", "service-start-failed").len();
        sandbox.ok("daemon start");
        sandbox.wait_for_events("db", "service-start-failed", failures + 2);
    }
    sandbox.remove("offline");
    sandbox.wait_for_state("web", "running");
    let failures = sandbox.events_of("broken", "service-start-failed");
    assert!(failures.iter().all(|event| event.data["restart"].is_null()), "{failures:?}");
}

#[test]
fn nothing_comes_back_with_boot_false_or_without_an_install() {
    let (declining, on_demand) = (managed(&format!("boot = false\n{SHOP}")), project(SHOP));
    install(&declining, "systemd");
    for sandbox in [declining, on_demand] {
        sandbox.ok("up");
        reboot(&sandbox);
        sandbox.ok("start spare");
        assert_eq!([sandbox.state("db"), sandbox.state("web")], ["stopped", "stopped"]);
        assert_eq!(sandbox.pids_of("fixture"), [sandbox.pid("spare")]);
    }
}

#[test]
fn a_halt_needs_neither_the_manager_nor_a_daemon_that_answers() {
    for is_frozen in [false, true] {
        let sandbox = managed(SHOP);
        install(&sandbox, "systemd");
        sandbox.ok("up");
        let daemon = sandbox.daemon_pid();
        if is_frozen {
            signal(daemon, "STOP")
        } else {
            kill(daemon)
        }
        sandbox.remove("calls");

        sandbox.ok("daemon halt");
        assert_eq!((sandbox.pids_of("fixture"), sandbox.read("calls")), (vec![], String::new()));
        assert!(!is_alive(daemon));
        sandbox.run("daemon status").exits(3);

        sandbox.ok("daemon resume");
        sandbox.wait_for_state("web", "running");
        assert_eq!(order(&sandbox), UP_DOWN_UP);
    }
}

#[test]
fn the_companion_for_launchd_resumes_when_it_starts_and_halts_on_term() {
    let sandbox = project(SHOP);
    sandbox.ok("up");
    sandbox.ok("daemon halt");
    let companion = sandbox.spawn("daemon halt --on-signal");
    sandbox.wait_for_state("web", "running");

    companion.signal("TERM");
    companion.finish().exits(0);
    assert_eq!(order(&sandbox)[4..], ["db started", "web started", "web stopped", "db stopped"]);
}
