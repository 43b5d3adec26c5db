//! The daemon under a fake service manager. `cargo xtask guest` tests the real systemd.

mod boot;
mod install;

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use upkeep_testkit::{Sandbox, TIMEOUT, Value, is_alive, wait_until};

use crate::project;

const WEB: &str = "[service.web]\nrun = 'env; exec fixture print=up'\nready = { output = '^up$' }";
const MANAGERS: [&str; 2] = ["systemd", "launchd"];

/// A project whose `PATH` has none of the machine's real service managers.
pub fn managed(config: &str) -> Sandbox {
    let sandbox = project(config);
    let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/manager/stand-in.sh");
    for tool in ["systemctl", "loginctl", "busctl", "launchctl"] {
        symlink(stand_in, sandbox.root().join("bin").join(tool)).expect("a link");
    }
    sandbox
}

#[track_caller]
fn install(sandbox: &Sandbox, manager: &str) -> Value {
    sandbox.json(&format!("daemon install --manager {manager}"))
}

fn unit_paths(report: &Value) -> Vec<PathBuf> {
    let units = report["units"].as_array().expect("units");
    units.iter().map(|unit| unit["path"].as_str().expect("a path").into()).collect()
}

#[test]
fn the_manager_is_asked_to_stop_once_the_key_is_written_and_to_start_by_the_next_command() {
    for manager in MANAGERS {
        let sandbox = managed(WEB);
        install(&sandbox, manager);
        sandbox.ok("up");
        let (daemon, web) = (sandbox.daemon_pid(), sandbox.pid("web"));

        sandbox.ok("daemon stop").prints("services keep running");
        assert!(sandbox.read("state-at-stop").contains(r#""user_requested_shutdown":true"#));
        assert!(!is_alive(daemon));
        sandbox.run("daemon status").exits(3);

        sandbox.ok("up");
        assert_eq!(sandbox.json("daemon status")["manager"], manager);
        assert_eq!(sandbox.pid("web"), web);
    }
}

#[test]
fn commands_that_come_at_once_get_one_daemon_from_the_manager() {
    let sandbox = managed(WEB);
    install(&sandbox, "systemd");
    sandbox.ok("daemon stop");
    let commands: Vec<_> = (0..10).map(|_| sandbox.spawn("daemon start --json")).collect();
    for command in commands {
        let status = command.finish().exits(0).json();
        assert_eq!(status["pid"].to_string(), sandbox.read("managed.pid").trim());
    }
}

#[test]
fn a_manager_that_refuses_keeps_nobody_from_a_daemon() {
    let sandbox = managed(WEB);
    install(&sandbox, "systemd");
    let first = sandbox.daemon_pid();
    sandbox.touch("fail-stop");
    sandbox.touch("fail-start");

    sandbox.ok("daemon stop");
    assert!(!is_alive(first));
    sandbox.ok("up");
    sandbox.ok("daemon status").says("systemd did not start this daemon");
    sandbox.ok("daemon logs").prints("start is refused");
}

#[test]
fn a_copy_of_an_installed_home_is_not_installed() {
    let sandbox = managed(WEB);
    install(&sandbox, "systemd");
    let (daemon, copy) = (sandbox.daemon_pid(), sandbox.root().join("copy"));
    fs::create_dir(&copy).unwrap();
    for file in ["installation.json", "daemon-state.json", "daemon.lock"] {
        fs::copy(sandbox.home().join(file), copy.join(file)).unwrap();
    }
    sandbox.remove("calls");

    sandbox.upkeep("daemon stop").env("UPKEEP_HOME", &copy).ok().prints("no daemon is running");
    sandbox
        .upkeep("daemon uninstall")
        .env("UPKEEP_HOME", &copy)
        .ok()
        .prints("no daemon is installed");
    assert_eq!((sandbox.daemon_pid(), sandbox.read("calls")), (daemon, String::new()));
}

/// A socket that stands in for systemd's notify socket, and a function that reads its next message.
fn notify_socket(sandbox: &Sandbox) -> (PathBuf, impl Fn() -> String + use<>) {
    let path = sandbox.root().join("notify");
    let socket = UnixDatagram::bind(&path).expect("a socket");
    socket.set_read_timeout(Some(TIMEOUT)).expect("a timeout");
    (path, move || {
        let mut message = [0; 64];
        let length = socket.recv(&mut message).expect("a message");
        String::from_utf8_lossy(&message[..length]).into()
    })
}

#[test]
fn the_watchdog_is_fed_and_no_service_learns_of_it() {
    let sandbox = project(WEB);
    let (path, hear) = notify_socket(&sandbox);
    let watched =
        |words| sandbox.upkeep(words).env("NOTIFY_SOCKET", &path).env("WATCHDOG_USEC", "60000");
    let _daemon = watched("daemon run").spawn();
    assert_eq!([hear(), hear(), hear()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);

    watched("up").ok();
    sandbox.ok("logs web").prints("UPKEEP_NODE=web").omits("NOTIFY_SOCKET").omits("WATCHDOG");
}

#[test]
fn a_watchdog_that_is_meant_for_another_process_is_not_fed() {
    let sandbox = project(WEB);
    let (path, hear) = notify_socket(&sandbox);
    let daemon = sandbox.upkeep("daemon run").env("NOTIFY_SOCKET", &path);
    let daemon = daemon.env("WATCHDOG_USEC", "3000").env("WATCHDOG_PID", "1").spawn();
    assert_eq!(hear(), "READY=1");
    sandbox.ok("up");
    daemon.signal("TERM");
    assert_eq!(hear(), "STOPPING=1");
    wait_until("the daemon to end", || !daemon.is_running());
}
