//! A client and a daemon of different releases.

use std::io::{BufRead, BufReader, Write};
use std::thread;

use upkeep_os::socket;
use upkeep_store::Home;
use upkeep_testkit::{Value, json};

use crate::{project, started};

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready = { output = 'up' }";

#[test]
fn a_daemon_refuses_a_request_that_it_does_not_understand_and_names_both_releases() {
    let sandbox = started(WEB);
    let mut stream =
        socket::LocalStream::connect(Home::at(sandbox.home()).socket()).expect("a connection");
    let mut replies = BufReader::new(stream.try_clone().expect("a copy")).lines();
    for (v, body) in [(2, json!({"down": {"run": "app"}})), (1, json!({"fly": {}}))] {
        writeln!(stream, "{}", json!({"v": v, "version": "9.9.9", "body": body})).expect("a write");
        let reply = replies.next().and_then(Result::ok).expect("a reply");
        let reply: Value = serde_json::from_str(&reply).expect("JSON");
        let message = reply["body"]["refused"]["message"].as_str().expect("a refusal");
        for part in ["9.9.9", env!("CARGO_PKG_VERSION"), "help: `upkeep daemon stop`"] {
            assert!(message.contains(part), "{message}");
        }
    }
    assert_eq!(sandbox.state("web"), "running");
}

#[test]
fn a_client_says_when_a_later_daemon_refuses_it_or_makes_no_sense_to_it() {
    let accepted = json!({"accepted": {"cursor": "1:app:0", "starting": [], "stopping": []}});
    for (body, code, message) in [
        (json!({"refused": {"message": "too old for 9.9.9"}}), 2, "too old for 9.9.9"),
        (accepted, 1, "does not understand the daemon's answer"),
    ] {
        let sandbox = project(WEB);
        let home = Home::at(sandbox.home());
        home.create().expect("a home");
        let listener = socket::LocalListener::bind(home.socket()).expect("a socket");
        listener.set_nonblocking(false).expect("a mode");
        let reply = json!({"v": 2, "version": "9.9.9", "body": body});
        let daemon = thread::spawn(move || {
            for stream in std::iter::repeat_with(|| listener.accept()).flatten().take(2) {
                for _ in BufReader::new(&stream).lines().map_while(Result::ok) {
                    writeln!(&stream, "{reply}").expect("a write");
                }
            }
        });
        sandbox.run("up").exits(code).says(message);
        sandbox.ok("daemon status").prints("upkeep 9.9.9");
        daemon.join().expect("no panic");
    }
}
