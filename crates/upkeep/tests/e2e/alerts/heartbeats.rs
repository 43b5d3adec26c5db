//! An alert's `heartbeat` URL is requested for as long as the project is supervised.

use upkeep_testkit::{Server, is_alive, wait_until};

use super::*;
use crate::project;

fn heartbeat(server: &Server) -> String {
    format!("heartbeat = '{}'\nheartbeat_every = '100ms'\n", server.url("/s3cret"))
}

#[test]
fn a_heartbeat_lasts_while_the_project_is_up_and_carries_no_alarm() {
    let server = Server::start();
    let sandbox = project(&format!("{WEB}[[alert]]\n{}", heartbeat(&server)));
    sandbox.upkeep("up").env("UPKEEP_IDLE_EXIT", "700ms").ok();
    crash(&sandbox);
    let requests = server.wait_for_requests(3);
    assert!(requests.iter().all(|request| request.method == "GET" && request.path == "/s3cret"));
    assert!(is_caught_up(&sandbox.json("status")["alerts"][0]));

    let daemon = sandbox.daemon_pid();
    sandbox.ok("down");
    wait_until("the daemon to idle out", || !is_alive(daemon));
}

#[test]
fn a_failing_heartbeat_is_shown_and_said_once_and_the_next_daemon_goes_on() {
    let server = Server::start();
    server.answer(500);
    let sandbox = with_alerts(&format!("{RECORDER}{}", heartbeat(&server)));
    server.wait_for_requests(3);
    sandbox.ok("status").prints("heartbeat failing: the server answered 500").omits("s3cret");
    sandbox.run("alert test").exits(1).says("its heartbeat failed: the server answered 500");
    sandbox.ok("daemon stop");
    server.answer(200);
    sandbox.ok("daemon start");
    wait_for_alert(&sandbox, 0, |alert| alert["heartbeat_error"].is_null());
    let kinds = sandbox.events().into_iter().map(|event| event.kind);
    let said: Vec<_> = kinds.filter(|kind| kind.starts_with("alert-")).collect();
    assert_eq!(said, ["alert-heartbeat-failing", "alert-heartbeat-recovered"]);
}

#[test]
fn the_heartbeat_of_an_alert_that_cannot_deliver_is_withheld() {
    let (own, clock) = (Server::start(), Server::start());
    let sandbox =
        with_alerts(&format!("{RECORDER}{}[[alert]]\n{}", heartbeat(&own), heartbeat(&clock)));
    let let_time_pass = || clock.wait_for_requests(clock.requests().len() + 8);
    sandbox.touch("broken");
    crash(&sandbox);
    wait_for_alert(&sandbox, 0, is_failing);
    let before = own.requests().len();
    let_time_pass();
    // One request may have been in flight.
    assert!(own.requests().len() <= before + 1);
    sandbox.remove("broken");
    own.wait_for_requests(before + 3);
}

#[test]
fn the_heartbeat_of_an_alert_whose_last_event_was_rejected_is_withheld_until_up() {
    let (hook, own, clock) = (Server::start(), Server::start(), Server::start());
    hook.answer(400);
    let alerts = format!("{}{}[[alert]]\n{}", webhook(&hook), heartbeat(&own), heartbeat(&clock));
    let sandbox = with_alerts(&alerts);
    crash(&sandbox);
    wait_for_alert(&sandbox, 0, |alert| alert["rejection"].is_string());
    let before = own.requests().len();
    clock.wait_for_requests(clock.requests().len() + 8);
    // One request may have been in flight.
    assert!(own.requests().len() <= before + 1);
    sandbox.ok("up");
    own.wait_for_requests(before + 3);
    assert_eq!(wait_for_alert(&sandbox, 0, |alert| alert["rejection"].is_null())["lost"], 1);
}
