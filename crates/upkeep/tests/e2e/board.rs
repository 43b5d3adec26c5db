//! The live view of a home, which `top` and the dashboard display.

use std::time::{Duration, Instant};

use upkeep_client::{Client, Driver, State};
use upkeep_testkit::{Sandbox, TIMEOUT, signal, wait_until};
use upkeep_view::usage::Sampler;
use upkeep_view::{AttentionKind, HomeSnapshot, HomeView};

use crate::configs::{idle, script, service};
use crate::{project, started};

fn board(sandbox: &Sandbox) -> HomeView {
    HomeView::open(&Client::at(sandbox.home()))
}

/// Checks the view again only when a change is signalled, so a missed notification fails the test.
#[track_caller]
fn until(board: &mut HomeView, holds: impl Fn(&HomeSnapshot) -> bool) -> HomeSnapshot {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let view = board.snapshot();
        if holds(&view) {
            return view;
        }
        let left = deadline.saturating_duration_since(Instant::now());
        assert!(board.wait(Some(left), &[]).unwrap().is_change() && !left.is_zero(), "{view:#?}");
    }
}

fn states(view: &HomeSnapshot) -> Vec<State> {
    view.runs.iter().flat_map(|run| &run.status.nodes).map(|node| node.state).collect()
}

fn concerns(view: &HomeSnapshot) -> Vec<AttentionKind> {
    view.attention.iter().map(|concern| concern.kind).collect()
}

#[test]
fn a_board_sees_a_home_and_its_runs_come_and_go() {
    let sandbox = project(&idle("web", ""));
    let mut board = board(&sandbox);
    assert_eq!((board.snapshot().driver, board.snapshot().runs.len()), (Some(Driver::Absent), 0));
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
    sandbox.kill_permanently(daemon);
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
    assert_eq!(concerns(&board.snapshot()), []);
    sandbox.ok("run --detach --id ship approve ask");
    sandbox.touch("hung");
    signal(sandbox.pid("once"), "KILL");
    let all = [
        AttentionKind::Silent,
        AttentionKind::Failed,
        AttentionKind::Gate,
        AttentionKind::Question,
    ];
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
    let (view, mut sampler) = (board(&sandbox).snapshot(), Sampler::default());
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

#[test]
fn a_board_follows_only_the_finished_runs_that_it_shows_and_sees_an_older_one_come_back() {
    let sandbox = project("[task.flaky]\nrun = 'test -e mended && exec fixture'");
    sandbox.run("run --id oldest flaky").exits(1);
    let mut board = board(&sandbox);
    for number in 1..=22 {
        sandbox.ok(&format!("run --id r{number} -- true"));
    }
    let shows = |view: &HomeSnapshot, run: &str| {
        view.runs.iter().any(|shown| shown.status.run.as_str() == run)
    };
    let are_over = |view: &HomeSnapshot| view.runs.iter().all(|run| run.has_ended());
    let view = until(&mut board, |view| shows(view, "r22") && are_over(view));
    assert!(view.runs.len() == 20 && shows(&view, "r3") && !shows(&view, "oldest"));
    #[cfg(target_os = "linux")]
    assert_eq!(watched_runs(&sandbox), 20);

    sandbox.touch("mended");
    let retry = r#"{"commands": [{"op": "retry", "id": "flaky"}]}"#;
    sandbox.upkeep("edit oldest").stdin(retry).ok();
    until(&mut board, |view| shows(view, "oldest") && view.runs.len() == 21);
    sandbox.ok("prune --run r22");
    until(&mut board, |view| shows(view, "r2") && !shows(view, "r22"));
}

/// How many of the sandbox's journals this process has an inotify watch on.
#[cfg(target_os = "linux")]
fn watched_runs(sandbox: &Sandbox) -> usize {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    let infos = fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
    let infos: String = infos.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
    let runs = fs::read_dir(sandbox.home().join("runs")).unwrap().flatten();
    let inodes = runs.map(|run| run.path().join("journal").metadata().unwrap().ino());
    inodes.filter(|inode| infos.contains(&format!(" ino:{inode:x} "))).count()
}

#[test]
fn a_job_that_failed_is_not_said_to_have_stopped_for_good() {
    let sandbox = started("[task.job]\nrun = 'false'\nschedule = '30 2 29 2 *'");
    sandbox.run("start job").exits(1);
    let view = until(&mut board(&sandbox), |view| concerns(view) == [AttentionKind::Failed]);
    assert_eq!(view.attention[0].text, "its last run failed, and its schedule continues");
}
