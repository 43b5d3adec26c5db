//! Webhook servers that reject an event, or answer with `Retry-After`.

use std::time::Instant;

use upkeep_testkit::{Fault, FileServer, Server, json};

use super::*;

fn posting_to(server: &FileServer) -> Sandbox {
    with_alerts(&format!("[[alert]]\nwebhook = '{}'", server.put("/hook", "")))
}

#[test]
fn a_rejected_event_is_tried_once_without_its_output() {
    let server = FileServer::start();
    let sandbox = posting_to(&server);
    server.plan([Fault::Status(413)]);
    let alarm = crash(&sandbox);
    assert_eq!(wait_for_alert(&sandbox, 0, is_caught_up)["lost"], 0);
    let payloads: Vec<_> = server.requests().iter().map(|request| request.json()).collect();
    assert_eq!(numbers(&payloads), [alarm, alarm]);
    assert_ne!(payloads[0]["output"], json!([]));
    assert_eq!(payloads[1]["output"], json!([]));
}

#[test]
fn an_event_that_is_rejected_twice_is_counted_and_blocks_no_other() {
    let server = Server::start();
    let sandbox = with_alerts(&webhook(&server));
    for (lost, status) in (1..).zip([400, 413, 422]) {
        server.answer(status);
        crash(&sandbox);
        assert_eq!(wait_for_alert(&sandbox, 0, is_caught_up)["lost"], lost);
        assert_eq!(server.requests().len(), 2 * lost);
    }
    sandbox.ok("status").prints("3 events lost; last rejection: the server answered 422");
    sandbox.ok("monitor").prints("alert-1: an event was rejected: the server answered 400");

    server.answer(200);
    let alarm = crash(&sandbox);
    assert_eq!(wait_for_alert(&sandbox, 0, is_caught_up)["rejection"], Value::Null);
    assert_eq!(accepted_by(&server), [alarm]);
}

#[test]
fn any_other_refusal_keeps_the_backlog_for_a_corrected_url() {
    let (wrong, right) = (Server::start(), Server::start());
    wrong.answer(404);
    let sandbox = with_alerts(&webhook(&wrong));
    let alarm = crash(&sandbox);
    wait_for_alert(&sandbox, 0, is_failing);
    sandbox.config(format!("{WEB}{}", webhook(&right)));
    sandbox.ok("up");
    wait_for_alert(&sandbox, 0, is_caught_up);
    assert_eq!(accepted_by(&right), [alarm]);
}

#[test]
fn alerts_that_watch_each_other_do_not_reject_each_others_rejections_for_ever() {
    let server = Server::start();
    server.answer(400);
    let sandbox = with_alerts(&format!("{}on = 'alert-skipped'\n", webhook(&server)).repeat(2));
    crash(&sandbox);
    for place in 0..2 {
        wait_for_alert(&sandbox, place, |alert| alert["lost"] == 2 && is_caught_up(alert));
    }
    assert_eq!(sandbox.events().iter().filter(|event| event.kind == "alert-skipped").count(), 2);
}

#[test]
fn a_server_that_asks_for_a_wait_gets_it_even_when_the_project_goes_down() {
    let server = FileServer::start();
    let sandbox = posting_to(&server);
    server.plan([Fault::RetryAfter(4)]);
    let began = Instant::now();
    crash(&sandbox);
    wait_for("the first try", || server.requests().pop());
    sandbox.ok("down");
    wait_for_alert(&sandbox, 0, is_caught_up);
    assert!(began.elapsed().as_secs() >= 4);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_new_daemon_keeps_to_the_wait_that_a_server_asked_for() {
    let server = FileServer::start();
    let sandbox = posting_to(&server);
    server.plan([Fault::RetryAfter(6)]);
    let began = Instant::now();
    crash(&sandbox);
    wait_for_alert(&sandbox, 0, is_failing);
    sandbox.ok("daemon stop");
    sandbox.ok("daemon start");
    wait_for_alert(&sandbox, 0, is_caught_up);
    assert!(began.elapsed().as_secs() >= 6);
    assert_eq!(server.requests().len(), 2);
}
