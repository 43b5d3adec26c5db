//! Suspends and jumps of the wall clock raise no alarm.

use std::time::Duration;
use std::{fs, thread};

use upkeep_testkit::{Sandbox, kill, signal};

use crate::started;

/// Each node has a deadline that is shorter than the suspend. The file `go` lets two of them
/// finish.
const SHORT_DEADLINES: &str = r#"
    [service.probed]
    run = "exec fixture http"
    port = "auto"
    ready = { http = "/" }
    health = { every = "100ms", timeout = "8s", misses = 1, on_silent = "restart" }

    [service.watched]
    run = "exec fixture notify=READY=1 watchdog=never"
    ready = { notify = true }
    health = { notify = true, every = "8s", misses = 1, on_silent = "restart" }

    [service.starting]
    run = "exec fixture pid=began await=go notify=READY=1"
    ready = { notify = true }
    start_timeout = "8s"
    autostart = false

    [service.stopping]
    run = "exec fixture trap=TERM print=up signal=TERM pid=began await=go exit=0"
    ready = { output = "up" }
    stop = { grace = "8s" }
"#;

const SUSPEND: Duration = Duration::from_secs(14);

/// Simulates a suspend by freezing the daemon and `others`. The daemon is resumed first.
fn assert_a_suspend_does_no_harm(others: fn(&Sandbox) -> Vec<u32>) {
    let sandbox = started(SHORT_DEADLINES);
    let daemon = sandbox.daemon_pid();
    let clients = [sandbox.spawn("start starting"), sandbox.spawn("stop stopping")];
    sandbox.wait_for_lines("began", 2);
    signal(daemon, "STOP");
    drop(clients);
    let others = others(&sandbox);
    others.iter().for_each(|pid| signal(*pid, "STOP"));
    sandbox.touch("go");
    thread::sleep(SUSPEND);
    signal(daemon, "CONT");
    sandbox.ok("daemon start");
    others.iter().for_each(|pid| signal(*pid, "CONT"));

    sandbox.wait_for_event("starting", "service-started");
    assert_eq!(sandbox.wait_for_event("stopping", "service-stopped").data["code"], 0);
    for name in ["probed", "watched", "starting"] {
        assert_eq!(sandbox.history(name), ["spawned", "started"], "{name}");
    }
    assert!(sandbox.alarms().is_empty());
}

#[test]
fn a_frozen_daemon_blames_nobody_when_it_thaws() {
    assert_a_suspend_does_no_harm(|_| Vec::new());
}

#[test]
fn a_suspend_of_everything_raises_no_alarm_and_kills_nothing() {
    assert_a_suspend_does_no_harm(|sandbox| {
        ["fixture", "upkeep-keeper", "upkeep-template"].map(|name| sandbox.pids_of(name)).concat()
    });
}

#[test]
fn a_clock_that_jumps_between_daemons_gives_no_alarm_and_one_restart() {
    for year in ["1999", "2999"] {
        let sandbox = started(
            "[service.web]
             run = 'exec fixture print=up'
             ready = { output = 'up' }
             backoff = { min = '2s', max = '2s' }
             replicas = 2",
        );
        let crashed = sandbox.pid("web#2");
        kill(crashed);
        let now = sandbox.wait_for_event("web#2", "service-crashed").ts.to_string();
        sandbox.kill_daemon_permanently();
        // Rewrite the timestamps as if the last daemon's clock had shown that year.
        for file in fs::read_dir(sandbox.home().join("runs/app/journal")).expect("a journal") {
            let path = file.expect("an entry").path();
            let dated = sandbox.read(&path).replace(&now[..5], &format!("{year}-"));
            fs::write(path, dated).expect("a file that can be written");
        }
        sandbox.ok("daemon start");
        sandbox.wait_for_replacement("web#2", crashed);
        assert_eq!(sandbox.history("web#1"), ["spawned", "started"]);
        assert_eq!(sandbox.events_of("web#2", "service-spawned").len(), 2);
        assert_eq!(sandbox.alarms(), ["web#2 service-crashed"]);
    }
}
