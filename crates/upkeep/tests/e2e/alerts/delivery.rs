//! Each alarm reaches each alert, at least once and in order.

use std::fs;

use upkeep_testkit::{Server, is_alive, kill, wait_until};

use super::*;
use crate::project;

#[test]
fn alarms_and_only_alarms_reach_an_alert_in_order() {
    let sandbox = with_alerts(RECORDER);
    let first = crash(&sandbox);
    sandbox.ok("restart web");
    sandbox.ok("daemon stop");
    sandbox.ok("daemon start");
    let second = crash(&sandbox);
    sandbox.ok("down");
    let mut got = numbers(&recorded(&sandbox));
    got.dedup();
    assert_eq!(got, [first, second]);
}

#[test]
fn on_adds_kinds_from_then_on() {
    let sandbox = with_alerts(RECORDER);
    sandbox.ok("restart web");
    sandbox.config(format!("{WEB}{RECORDER}on = ['service-st*ed']"));
    sandbox.ok("up");
    crash(&sandbox);
    let kinds: Vec<_> = recorded(&sandbox).iter().map(|payload| payload["kind"].clone()).collect();
    assert_eq!(kinds, ["service-crashed", "service-started"]);
}

#[test]
fn a_failing_alert_is_retried_in_order_and_said_once() {
    let server = Server::start();
    server.answer(500);
    let sandbox = with_alerts(&webhook(&server));
    let alarms = [crash(&sandbox), crash(&sandbox), crash(&sandbox)];
    server.wait_for_requests(2);
    assert_eq!(wait_for_alert(&sandbox, 0, is_failing)["undelivered"], 3);
    sandbox.ok("status").prints("alert alert-1: failing since").prints("answered 500");

    server.answer(200);
    assert!(!is_failing(&wait_for_alert(&sandbox, 0, is_caught_up)));
    assert_eq!(accepted_by(&server), alarms);
    let kinds = sandbox.events().into_iter().map(|event| event.kind);
    let said: Vec<_> = kinds.filter(|kind| kind.starts_with("alert-")).collect();
    assert_eq!(said, ["alert-failing", "alert-recovered"]);
}

#[test]
fn a_hanging_alert_blocks_no_restart_and_no_other_alert() {
    let server = Server::start();
    server.hang();
    let sandbox = with_alerts(&format!("{RECORDER}{}timeout = '10m'", webhook(&server)));
    let first = crash(&sandbox);
    server.wait_for_requests(1);
    let second = crash(&sandbox);
    assert_eq!(numbers(&recorded(&sandbox)), [first, second]);
    sandbox.ok("down");
}

#[test]
fn a_command_that_outlasts_its_timeout_is_ended_and_tried_again() {
    let sandbox =
        with_alerts("[[alert]]\nrun = 'fixture & echo $! >> tries; wait'\ntimeout = '1500ms'");
    crash(&sandbox);
    let tries = sandbox.wait_for_pids("tries", 2);
    wait_until("the first try to end", || !is_alive(tries[0]));
    assert_eq!(wait_for_alert(&sandbox, 0, is_failing)["error"], "it did not finish within 1.5s");
}

#[test]
fn a_killed_daemon_loses_no_alert_and_repeats_none_that_was_taken() {
    let server = Server::start();
    let sandbox = with_alerts(&format!("{}timeout = '10m'", webhook(&server)));
    let taken = crash(&sandbox);
    wait_for_alert(&sandbox, 0, is_caught_up);
    server.hang();
    let in_flight = crash(&sandbox);
    server.wait_for_requests(2);
    sandbox.kill_daemon_permanently();
    kill(sandbox.pid("web"));

    server.answer(200);
    sandbox.ok("daemon start");
    let unseen = sandbox.wait_for_events("web", "service-crashed", 3)[2].seq;
    wait_for_alert(&sandbox, 0, is_caught_up);
    assert_eq!(accepted_by(&server), [taken, in_flight, unseen]);
}

#[test]
fn a_new_daemon_delivers_what_a_project_that_is_down_is_owed() {
    let sandbox = with_alerts(RECORDER);
    sandbox.touch("broken");
    let alarm = crash(&sandbox);
    sandbox.ok("down");
    sandbox.ok("daemon stop");
    sandbox.ok("status").prints("1 event undelivered").prints("No daemon is running");
    sandbox.remove("broken");
    sandbox.ok("daemon start");
    assert_eq!(numbers(&recorded(&sandbox)), [alarm]);
}

#[test]
fn the_daemon_idles_out_only_once_the_alarm_that_felled_the_project_is_delivered() {
    let server = Server::start();
    server.answer(503);
    let config = format!("[service.db]\nrun = 'exit 3'\ncritical = true\n{}", webhook(&server));
    let sandbox = project(&config);
    sandbox.upkeep("up").env("UPKEEP_IDLE_EXIT", "700ms").run().exits(1);
    let daemon = sandbox.daemon_pid();
    server.wait_for_requests(3);
    server.answer(200);
    wait_until("the daemon to idle out", || !is_alive(daemon));
    assert_eq!(accepted_by(&server), [sandbox.wait_for_event("db", "service-start-failed").seq]);
}

#[test]
fn a_new_alert_starts_from_then_and_restarts_no_service() {
    let sandbox = with_alerts("");
    crash(&sandbox);
    let pid = sandbox.pid("web");
    sandbox.config(format!("{WEB}{RECORDER}"));
    sandbox.ok("up");
    assert_eq!(sandbox.pid("web"), pid);
    let cursor = sandbox.json("status")["cursor"].take();
    assert_eq!(sandbox.json("up")["cursor"], cursor);
    let alarm = crash(&sandbox);
    assert_eq!(numbers(&recorded(&sandbox)), [alarm]);
}

#[test]
fn a_corrected_url_gets_what_the_wrong_one_was_owed() {
    let (wrong, right) = (Server::start(), Server::start());
    wrong.hang();
    let sandbox = with_alerts(&format!("{}timeout = '10m'", webhook(&wrong)));
    let alarms = [crash(&sandbox), crash(&sandbox)];
    wrong.wait_for_requests(1);
    sandbox.config(format!("{WEB}{RECORDER}{}", webhook(&right)));
    sandbox.ok("up");
    wait_for_alert(&sandbox, 1, is_caught_up);
    assert_eq!(accepted_by(&right), alarms);
    assert_eq!(sandbox.read("got"), "");
}

#[test]
fn a_url_from_the_shell_is_kept_until_another_is_given() {
    let (old, new) = (Server::start(), Server::start());
    let sandbox = project(&format!("{WEB}[[alert]]\nwebhook = '${{HOOK}}'"));
    sandbox.upkeep("up").env("HOOK", old.url("/")).ok();
    sandbox.upkeep("up").env("HOOK", new.url("/")).ok();
    sandbox.ok("restart web");
    let alarm = crash(&sandbox);
    wait_for_alert(&sandbox, 0, is_caught_up);
    assert_eq!((accepted_by(&old), accepted_by(&new)), (vec![], vec![alarm]));
}

#[test]
fn a_removed_alert_is_owed_nothing_even_when_it_comes_back() {
    let sandbox = with_alerts(RECORDER);
    sandbox.touch("broken");
    crash(&sandbox);
    sandbox.config(WEB);
    sandbox.ok("up");
    sandbox.remove("broken");
    sandbox.config(format!("{WEB}{RECORDER}"));
    sandbox.ok("up");
    let alarm = crash(&sandbox);
    assert_eq!(numbers(&recorded(&sandbox)), [alarm]);
}

#[test]
fn corrupt_progress_repeats_alarms_and_drops_none() {
    let sandbox = with_alerts(RECORDER);
    let alarm = crash(&sandbox);
    recorded(&sandbox);
    sandbox.ok("daemon stop");
    for file in fs::read_dir(sandbox.home().join("runs/app/alerts")).unwrap() {
        fs::write(file.unwrap().path(), "{\"v\":1,\"seq").unwrap();
    }
    sandbox.ok("daemon start");
    assert_eq!(numbers(&recorded(&sandbox)), [alarm, alarm]);
}

#[test]
fn alarms_that_were_trimmed_away_are_counted_and_the_rest_arrive() {
    let sandbox = with_alerts(RECORDER);
    sandbox.touch("broken");
    crash(&sandbox);
    crash(&sandbox);
    sandbox.ok("daemon stop");
    // If the journal seems to be from another boot, the daemon starts a new segment with a
    // snapshot.
    let journal = sandbox.home().join("runs/app/journal");
    fs::remove_file(journal.join("epoch.json")).unwrap();
    sandbox.ok("up");
    let kept = crash(&sandbox);
    sandbox.ok("daemon stop");
    fs::remove_file(journal.join(format!("{:020}.jsonl", 0))).unwrap();

    sandbox.remove("broken");
    sandbox.ok("daemon start");
    assert_eq!(numbers(&recorded(&sandbox)), [kept]);
    sandbox.ok("status").prints("2 events lost");
    sandbox.ok("monitor").prints("alert-1: the journal no longer has 2 events");
}
