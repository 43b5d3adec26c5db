//! `listen`, `on_demand` and `idle_stop`.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;

use upkeep_testkit::{Sandbox, TIMEOUT, Value, kill};

use crate::{project, sandbox};

/// A service that accepts on its inherited socket, once the file `held` is gone.
const WEB: &str = "[service.web]\nready.output = 'up'\n\
    run = ['sh', '-c', 'while [ -e held ]; do sleep 0.02; done; exec fixture accept print=up']\n";

fn listening(more: &str) -> (Sandbox, u16) {
    let sandbox = sandbox();
    let port = sandbox.port();
    sandbox.config(format!("{WEB}listen = {port}\n{more}"));
    sandbox.ok("up");
    (sandbox, port)
}

pub fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Sends a request to the fixture, and returns its status report.
pub fn ask(mut stream: impl Read + Write) -> Value {
    let mut answer = String::new();
    stream.write_all(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn answerer(stream: impl Read + Write) -> u32 {
    ask(stream)["id"].as_str().unwrap().parse().unwrap()
}

#[test]
fn a_connection_waits_through_a_crash_and_the_deaths_of_the_daemon_and_the_keeper() {
    let (sandbox, port) = listening("");
    assert_eq!((answerer(connect(port)), sandbox.port_of("web")), (sandbox.pid("web"), port));
    kill(sandbox.keeper_pid("web"));
    sandbox.wait_for_event("web", "node-tracked");
    // A response after this restart shows that the new keeper holds the socket.
    sandbox.ok("restart web");
    let old = sandbox.pid("web");
    sandbox.kill_daemon_permanently();
    kill(old);
    sandbox.wait_for_state("web", "crashed");

    let waiting = connect(port);
    sandbox.ok("daemon start");
    assert_eq!(answerer(waiting), sandbox.wait_for_replacement("web", old));
}

#[test]
fn a_stop_frees_the_address_and_a_change_moves_it() {
    let (sandbox, port) = listening("");
    sandbox.config(format!("{WEB}listen = './web.sock'"));
    sandbox.ok("up");
    drop(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap());
    assert_eq!(
        answerer(UnixStream::connect(sandbox.path("web.sock")).unwrap()),
        sandbox.pid("web")
    );
    sandbox.ok("stop web");
    assert!(UnixStream::connect(sandbox.path("web.sock")).is_err());
    sandbox.ok("start web");
}

#[test]
fn a_plain_shell_command_gets_the_socket_as_its_own() {
    let sandbox = project(
        "[service.web]\nrun = 'fixture accept print=up'\nport = 'auto'\nlisten = true\nready.http = '/'",
    );
    sandbox.ok("up");
    assert_eq!(answerer(connect(sandbox.port_of("web"))), sandbox.pid("web"));
}

#[test]
fn replicas_share_one_socket() {
    let (sandbox, port) = listening("replicas = 2");
    for (stopped, other) in [("web#1", "web#2"), ("web#2", "web#1")] {
        sandbox.ok(&format!("stop {stopped}"));
        assert_eq!(answerer(connect(port)), sandbox.pid(other));
        sandbox.ok("start web");
    }
}

#[test]
fn an_address_that_is_taken_fails_the_start_and_its_owner_is_left_alone() {
    let sandbox = sandbox();
    let port = sandbox.port();
    let _owner = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    for more in ["", "on_demand = true"] {
        sandbox.config(format!("{WEB}listen = {port}\n{more}"));
        sandbox.run("up").exits(1).says(&format!("port {port} is taken by"));
    }
    sandbox.write("notes.txt", "mine");
    sandbox.config(format!("{WEB}listen = './notes.txt'"));
    sandbox.run("up").exits(1).says("cannot listen on ./notes.txt");
    assert_eq!(sandbox.read("notes.txt"), "mine");
}

#[test]
fn the_first_connection_starts_a_service_that_is_on_demand_even_under_a_new_daemon() {
    let (sandbox, port) = listening(
        "on_demand = true\n[service.user]\nrun = 'exec fixture print=up'\nready.output = 'up'\nneeds = 'web'",
    );
    assert_eq!((sandbox.state("web"), sandbox.state("user")), ("waiting".into(), "running".into()));
    sandbox.ok("up").prints("starts on the first connection");
    sandbox.kill_daemon_permanently();
    assert_eq!(sandbox.history("web"), ["listening"]);

    let waiting = connect(port);
    sandbox.ok("daemon start");
    assert_eq!(answerer(waiting), sandbox.pid("web"));
}

#[test]
fn an_exit_with_0_is_no_alarm_and_the_next_connection_brings_it_back() {
    let sandbox = sandbox();
    let port = sandbox.port();
    sandbox.config(format!(
        "[service.web]\nrun = 'exec fixture trap=USR1 accept print=up signal=USR1 exit=0'\n\
         ready.output = 'up'\nlisten = {port}\non_demand = true"
    ));
    sandbox.ok("up");
    let first = answerer(connect(port));
    sandbox.ok("signal USR1 web");
    sandbox.wait_for_events("web", "service-listening", 2);
    assert_ne!(answerer(connect(port)), first);
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_service_is_stopped_only_once_it_has_had_no_connection_for_its_idle_stop() {
    let (sandbox, port) =
        listening("on_demand = true\nidle_stop = '1s'\n[task.tick]\nrun = 'sleep 2'");
    let open = connect(port);
    let first = sandbox.wait_for_state("web", "running")["pid"].clone();
    sandbox.ok("run tick");
    assert_eq!(first, answerer(open), "an open connection is use");

    let ticking = sandbox.spawn("run tick");
    while ticking.is_running() {
        assert_eq!(first, answerer(connect(port)), "so is one that is over between two looks");
        std::thread::sleep(std::time::Duration::from_millis(130));
    }
    assert_eq!(sandbox.wait_for_event("web", "node-stopping").data["reason"], "idle");
    sandbox.wait_for_events("web", "service-listening", 2);
    assert_ne!(first, answerer(connect(port)));
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_probe_that_a_held_socket_would_mislead_is_refused() {
    for (settings, problem) in [
        ("listen = 8000\nready.tcp = true", "proves nothing"),
        ("listen = 8000\nidle_stop = '1m'\nhealth.http = '/'", "counts as use"),
        ("listen = 8000\nreplicas = 2\nready.http = 'http://127.0.0.1:8000'", "share one socket"),
        ("on_demand = true", "needs a socket"),
        ("listen = 'web.sock'", "is not a port"),
    ] {
        project(&format!("[service.web]\nrun = 'true'\n{settings}"))
            .run("check")
            .exits(2)
            .says(problem);
    }
}
