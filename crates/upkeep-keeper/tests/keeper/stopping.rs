//! How a keeper signals, kills and releases a process tree.

use upkeep_keeper::{Phase, Report, Request, has_keeper, read_record};
use upkeep_os::signal::Signal;

use crate::harness::*;

crate::tests![
    a_request_to_end_is_delivered_once_even_across_keepers,
    a_frozen_process_is_thawed_to_hear_the_request,
    the_rest_of_the_tree_is_asked_once_the_main_process_has_ended,
    what_lingers_can_still_be_asked,
    main_only_leaves_the_rest_alone,
    a_kill_ends_a_tree_that_detaches_and_keeps_forking,
    a_request_for_another_incarnation_is_ignored,
    spared_processes_are_logged_but_belong_to_no_later_tree,
    a_retired_keeper_leaves_no_record_and_no_process,
];

/// Starts a process in a new session, which writes its PID to the file `detached`.
pub const DETACH: &str = "$TOOL detach 'echo $$ > detached; exec sleep 600'";

pub fn ask(incarnation: u64, main_only: bool) -> Request {
    Request::Terminate { incarnation, signal: Signal::TERM, main_only }
}

pub fn kill_tree(incarnation: u64) -> Request {
    Request::Kill { incarnation, main_only: false }
}

fn a_request_to_end_is_delivered_once_even_across_keepers() {
    let script = "trap 'echo term' TERM; echo up; while :; do read x; echo read; done";
    let mut instance = Instance::running(script);
    instance.await_line("up");
    instance.send(&ask(1, false));
    instance.sync();
    instance.send_newline();
    instance.await_line("term");
    instance.send(&ask(1, false));
    instance.sync();
    instance.kill_keeper();
    instance.connect();
    instance.send(&ask(1, false));
    instance.sync();
    let lines = instance.log().len();
    instance.send_newline();
    eventually(|| (instance.log().len() > lines).then_some(()));
    instance.send(&kill_tree(1));
    instance.ended();
    assert_eq!(instance.log().iter().filter(|line| *line == "term").count(), 1);
}

fn a_frozen_process_is_thawed_to_hear_the_request() {
    let mut instance = Instance::running("trap 'exit 5' TERM; echo up; while :; do :; done");
    instance.await_line("up");
    signal(instance.main(), Signal::STOP);
    let stat = format!("/proc/{}/stat", instance.main().pid());
    eventually(|| std::fs::read_to_string(&stat).unwrap().contains(") T ").then_some(()));
    instance.send(&ask(1, false));
    assert_eq!(instance.ended(), code(5));
}

fn the_rest_of_the_tree_is_asked_once_the_main_process_has_ended() {
    let mut instance = Instance::running(&format!("{DETACH}; sleep 600 & echo up; read x"));
    let detached = process_in(&instance.file("detached"));
    instance.await_line("up");
    instance.send(&ask(1, false));
    assert_eq!(instance.ended(), killed_by(Signal::TERM));
    assert!(!detached.is_alive());
}

fn what_lingers_can_still_be_asked() {
    let mut instance = Instance::running(&format!("{DETACH}; exit 2"));
    let detached = process_in(&instance.file("detached"));
    assert_eq!(instance.lingering().leftovers.first[0].pid, detached.pid());
    instance.send(&ask(1, false));
    assert_eq!(instance.ended(), code(2));
    assert_eq!(instance.until(|_| true).leftovers.count, 1);
}

fn main_only_leaves_the_rest_alone() {
    let mut instance = Instance::new();
    for (number, request) in
        [(1, ask(1, true)), (2, Request::Kill { incarnation: 2, main_only: true })]
    {
        instance.start(number, &format!("sleep 600 & echo $! > child{number}; read x"));
        let child = process_in(&instance.file(&format!("child{number}")));
        instance.send(&request);
        instance.lingering();
        instance.send(&request);
        instance.sync();
        assert!(child.is_alive());
        instance.send(&kill_tree(number));
        instance.ended();
    }
}

fn a_kill_ends_a_tree_that_detaches_and_keeps_forking() {
    let forker = "$TOOL detach 'echo $$ > forker; while :; do (sleep 1 &); done'";
    let mut instance = Instance::running(&format!("trap '' TERM; {forker}; read x"));
    process_in(&instance.file("forker"));
    instance.send(&kill_tree(1));
    assert_eq!(instance.ended(), killed_by(Signal::KILL));
    assert_eq!(upkeep_os::process::descendants(instance.keeper.unwrap().pid()), [0; 0]);
}

fn a_request_for_another_incarnation_is_ignored() {
    let mut instance = Instance::new();
    instance.start(2, "read x");

    for request in [
        ask(1, false),
        kill_tree(1),
        kill_tree(3),
        Request::Release { incarnation: 2 },
        Request::Retire,
    ] {
        instance.send(&request);
    }
    instance.sync();
    instance.send_newline();
    assert_eq!(instance.ended(), code(0));
}

fn spared_processes_are_logged_but_belong_to_no_later_tree() {
    let script =
        "mkfifo go; (read x < go; (sleep 600 & echo $! > orphan); echo late) & echo $! > released";
    let mut instance = Instance::running(script);
    let released = process_in(&instance.file("released"));
    instance.lingering();
    instance.send(&Request::Release { incarnation: 1 });
    assert_eq!(instance.ended(), code(0));

    instance.start(2, "read x");
    std::fs::write(instance.file("go"), "\n").unwrap();
    let orphan = process_in(&instance.file("orphan"));
    instance.await_line("late");
    await_end(released);
    instance.send(&kill_tree(2));
    instance.ended();
    assert!(orphan.is_alive());

    instance.send(&Request::Retire);
    instance.await_report(|report| *report == Report::Retired);
    assert!(has_keeper(&instance.dir));
    kill(orphan);
    await_end(instance.keeper.unwrap());
}

fn a_retired_keeper_leaves_no_record_and_no_process() {
    let mut instance = Instance::running("exit 0");
    assert_eq!(
        instance.until(|current| !current.phase.is_alive()).phase,
        Phase::Ended { exit: code(0) }
    );
    instance.send(&Request::Retire);
    instance.await_report(|report| *report == Report::Retired);
    assert!(!has_keeper(&instance.dir) && instance.files("sock").is_empty());
    assert_eq!(read_record(&instance.dir).unwrap().incarnation, None);
    await_end(instance.keeper.unwrap());
}
