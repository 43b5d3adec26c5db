//! What `top` and the dashboard are drawn from.

use std::time::{Duration, Instant};

use upkeep_client::{
    Client, Driver, State,
    board::{Board, Concern, View},
    usage::Sampler,
};
use upkeep_testkit::{PATIENCE, Sandbox, signal, wait_until};

use crate::{
    configs::{idle, script, service},
    project, started,
};

fn board(sandbox: &Sandbox) -> Board {
    Board::open(&Client::at(sandbox.home()))
}

/// Looks again only when the board says that something has changed.
#[track_caller]
fn until(board: &mut Board, holds: impl Fn(&View) -> bool) -> View {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let view = board.view();
        if holds(&view) {
            return view;
        }
        let left = deadline.saturating_duration_since(Instant::now());
        assert!(board.wait(Some(left), &[]).unwrap().is_change() && !left.is_zero(), "{view:#?}");
    }
}

fn states(view: &View) -> Vec<State> {
    view.runs.iter().flat_map(|run| &run.status.nodes).map(|node| node.state).collect()
}

fn concerns(view: &View) -> Vec<Concern> {
    view.attention.iter().map(|it| it.kind).collect()
}

#[test]
fn a_board_sees_a_home_and_its_runs_come_and_go() {
    let sandbox = project(&idle("web", ""));
    let mut board = board(&sandbox);
    assert_eq!((board.view().driver, board.view().runs.len()), (Some(Driver::Absent), 0));
    sandbox.ok("up");
    let view = until(&mut board, |view| view.is_live() && states(view) == [State::Running]);
    assert_eq!(view.runs[0].status.nodes[0].pid, Some(sandbox.pid("web")));

    sandbox.ok("run --id once -- true");
    until(&mut board, |view| view.runs.get(1).is_some_and(|run| run.has_ended()));
    sandbox.ok("prune --older-than 0s");
    sandbox.run("run --id once -- false").exits(1);
    until(&mut board, |view| states(view) == [State::Running, State::Failed]);
    sandbox.ok("prune --older-than 0s");
    until(&mut board, |view| view.runs.len() == 1);
    assert!(!board.wait(Some(Duration::ZERO), &[]).unwrap().is_change());
}

#[test]
fn without_a_daemon_a_board_says_so_and_shows_no_dead_process_as_running() {
    let sandbox = started(&idle("web", ""));
    let (mut board, daemon, web) = (board(&sandbox), sandbox.daemon_pid(), sandbox.pid("web"));
    signal(daemon, "STOP");
    until(&mut board, |view| view.driver == Some(Driver::Silent));
    sandbox.kill_for_good(daemon);
    let view = until(&mut board, |view| view.driver == Some(Driver::Absent));
    assert!(view.warning().is_some() && states(&view) == [State::Running]);
    signal(web, "KILL");
    until(&mut board, |view| states(view) == [State::Crashed]);
    sandbox.ok("daemon start");
    until(&mut board, |view| view.is_live() && states(view) == [State::Running]);
}

#[test]
fn what_needs_a_person_is_listed_gravest_first_until_it_is_seen_to() {
    let health = "health = { exec = 'test ! -e hung', every = '50ms', misses = 1, timeout = '1m' }";
    let config = service("web", "print=ready", health)
        + &service("once", "print=ready", "restart = 'never'")
        + "[gate.approve]\nprompt = 'Ship it?'\n\
           [task.ask]\nrun = 'upkeep surface --blocking Why'\n";
    let sandbox = started(&config);
    let mut board = board(&sandbox);
    assert_eq!(concerns(&board.view()), []);
    sandbox.ok("run --detach --id ship approve ask");
    sandbox.touch("hung");
    signal(sandbox.pid("once"), "KILL");
    let all = [Concern::Silent, Concern::Failed, Concern::Gate, Concern::Question];
    let view = until(&mut board, |view| concerns(view) == all);
    assert_eq!((&*view.attention[2].text, &*view.attention[3].text), ("Ship it?", "Why"));

    sandbox.remove("hung");
    for command in ["stop once", "attest ship approve", "reply ship s1 because"] {
        sandbox.ok(command);
    }
    until(&mut board, |view| view.attention.is_empty());
}

#[test]
fn a_sample_counts_the_work_of_children() {
    let run = "(until test -e enough; do :; done) & exec fixture print=ready";
    let sandbox = started(&script("web", run, ""));
    let (view, mut sampler) = (board(&sandbox).view(), Sampler::default());
    let status = &view.runs[0].status;
    let mut usage = || sampler.sample([status])[&status.run][&status.nodes[0].name];
    let first = usage();
    assert!(first.cpu_percent.is_none() && first.processes == 2 && first.memory_bytes > 0);
    wait_until("the child to have worked", || {
        let now = usage();
        now.cpu_seconds > first.cpu_seconds + 0.1 && now.cpu_percent > Some(0.0)
    });
    sandbox.touch("enough");
}
