//! Services survive when upkeep's own processes are killed.

mod watchdog;

use upkeep_testkit::{Sandbox, Value, is_alive, kill, signal, wait_for, wait_until};

use crate::started;

/// A node for each phase. The file `go` lets those that are under way finish.
const PHASES: &str = r#"
    [service.starting]
    run = "exec fixture pid=starting.pids await=go notify=READY=1"
    ready = { notify = true }
    start_timeout = "10m"
    autostart = false

    [service.serving]
    run = "exec fixture pid=serving.pids tick=5"
    ready = { output = "line" }

    [service.silent]
    run = "exec fixture pid=silent.pids http"
    port = "auto"
    ready = { http = "/" }
    health = { every = "200ms", timeout = "60s", misses = 1 }

    [service.stopping]
    run = "exec fixture pid=stopping.pids trap=TERM print=up signal=TERM await=go exit=0"
    ready = { output = "up" }
    stop = { grace = "10m", max_drain = "10m" }

    [service.backoff]
    run = "exec fixture pid=backoff.pids print=up"
    ready = { output = "up" }
    backoff = { min = "1h", max = "1h" }

    [task.job]
    run = "exec fixture pid=job.pids await=go exit=0"
"#;

/// The nodes of `PHASES` that have a process.
const LIVE: [&str; 5] = ["starting", "serving", "silent", "stopping", "job"];

fn in_every_phase() -> Sandbox {
    let sandbox = started(PHASES);
    let _clients = [sandbox.spawn("start starting job"), sandbox.spawn("stop stopping")];
    sandbox.write("silent.status", "500");
    kill(sandbox.pid("backoff"));
    for name in ["starting", "job"] {
        sandbox.wait_for_node(name, "spawned", |node| node["pid"].is_u64());
    }
    sandbox.wait_for_log("stopping", "got TERM");
    sandbox.wait_for_event("silent", "service-unresponsive");
    sandbox.wait_for_event("backoff", "service-crashed");
    sandbox
}

/// Kills processes so that none of them can react to another's death.
pub fn kill_together(pids: &[u32]) {
    pids.iter().for_each(|pid| signal(*pid, "STOP"));
    pids.iter().for_each(|pid| kill(*pid));
}

/// The PIDs of the fork server, the daemon and the keepers. The fork server is first, because it
/// becomes the watchdog if the daemon dies.
pub fn all_of_upkeep(sandbox: &Sandbox) -> Vec<u32> {
    let daemon = vec![sandbox.daemon_pid()];
    [sandbox.pids_of("upkeep-template"), daemon, sandbox.pids_of("upkeep-keeper")].concat()
}

fn assert_no_line_is_lost(log: &str) {
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.zip(1..).for_each(|(line, number)| assert_eq!(line, format!("line {number}\n")));
}

fn assert_every_phase_survives(victims: fn(&Sandbox) -> Vec<u32>) {
    let sandbox = in_every_phase();
    let look = || LIVE.map(|name| (sandbox.state(name), sandbox.pid(name), sandbox.history(name)));
    let (before, mut alarms, victims) = (look(), sandbox.alarms(), victims(&sandbox));
    assert!(!victims.is_empty());
    alarms.extend(victims.contains(&sandbox.daemon_pid()).then(|| "- daemon-crashed".into()));
    kill_together(&victims);
    sandbox.ok("start serving").prints("is already running");
    let is_new = |pid: u64| !victims.iter().any(|victim| u64::from(*victim) == pid);
    for name in LIVE {
        sandbox.wait_for_node(name, "kept", |node| node["keeper_pid"].as_u64().is_some_and(is_new));
    }
    assert_eq!((look(), sandbox.alarms()), (before, alarms));
    assert_eq!(sandbox.state("backoff"), "crashed");

    let was_taken_over = sandbox.node("job")["best_effort"] == true;
    sandbox.touch("go");
    sandbox.remove("silent.status");
    sandbox.wait_for_state("starting", "running");
    sandbox.wait_for_state("silent", "running");
    sandbox.wait_for_state("stopping", "stopped");
    assert_eq!(sandbox.log("stopping"), "up\ngot TERM\n");
    // Some kernels do not keep the exit status of an orphaned process.
    let code = &sandbox.wait_for_event("job", "node-settled").data["code"];
    assert!(*code == 0 || was_taken_over && code.is_null(), "{code}");
    let next = format!("line {}\n", sandbox.log("serving").lines().count() + 1);
    assert_no_line_is_lost(&sandbox.wait_for_log("serving", &next));
    for name in LIVE.into_iter().chain(["backoff"]) {
        assert_eq!(sandbox.wait_for_pids(&format!("{name}.pids"), 1).len(), 1, "{name}");
    }
    sandbox.ok("start backoff");
}

#[test]
fn killing_the_daemon_disturbs_no_phase() {
    assert_every_phase_survives(|sandbox| vec![sandbox.daemon_pid()]);
}

#[test]
fn killing_the_keepers_disturbs_no_phase() {
    assert_every_phase_survives(|sandbox| sandbox.pids_of("upkeep-keeper"));
}

#[test]
fn killing_the_template_disturbs_no_phase() {
    assert_every_phase_survives(|sandbox| sandbox.pids_of("upkeep-template"));
}

#[test]
fn killing_all_of_upkeep_at_once_disturbs_no_phase() {
    assert_every_phase_survives(all_of_upkeep);
}

/// A project with `web`, which runs `steps` once the file `go` exists, and is not restarted.
fn waiting_web(steps: &str) -> Sandbox {
    started(&format!(
        "[service.web]
         run = 'exec fixture eprint=up await=go {steps}'
         ready = {{ output = 'up' }}
         restart = 'never'"
    ))
}

fn let_it_end(sandbox: &Sandbox, pid: u32) {
    sandbox.touch("go");
    wait_until("it to end", || !is_alive(pid));
}

#[test]
fn with_no_daemon_output_is_logged_and_the_exit_status_is_reported_later() {
    let sandbox = waiting_web("lines=20000 exit=7");
    sandbox.kill_daemon_permanently();
    sandbox.touch("go");
    assert_no_line_is_lost(&sandbox.wait_for_log("web", "line 20000\n"));
    sandbox.wait_for_node("web", "seen to exit", |node| node["last_exit"]["code"] == 7);
    sandbox.run("daemon status").exits(3);
    sandbox.ok("daemon start");
    assert_eq!(sandbox.wait_for_event("web", "service-crashed").data["code"], 7);
    assert_eq!(sandbox.history("web"), ["spawned", "started", "crashed"]);
}

#[test]
fn with_no_keeper_either_a_writer_waits_and_loses_no_line() {
    let sandbox = waiting_web("lines=1 pid=began lines=50000 pid=finished");
    let pid = sandbox.pid("web");
    kill_together(&all_of_upkeep(&sandbox));
    sandbox.touch("go");
    sandbox.wait_for_file("began");
    assert_eq!((sandbox.pid("web"), sandbox.log("web")), (pid, String::new()));
    assert!(!sandbox.path("finished").exists());
    sandbox.ok("daemon start");
    let log = sandbox.wait_for_log("web", "line 50000\n");
    assert_no_line_is_lost(log.strip_prefix("line 1\n").expect("the line that did not wait"));
    assert_eq!(sandbox.pid("web"), pid);
}

/// An orphan's exit status is available only until it is reaped, so upkeep may report it or null.
#[track_caller]
fn assert_is_true_or_null(code: &Value, truth: i32) {
    assert!(code.is_null() || *code == truth, "{code}");
}

#[test]
fn an_exit_that_nobody_saw_is_not_guessed_and_its_record_is_cleared() {
    let sandbox = waiting_web("exit=7");
    let pid = sandbox.pid("web");
    kill_together(&all_of_upkeep(&sandbox));
    let_it_end(&sandbox, pid);
    let node = sandbox.node("web");
    assert_eq!((&node["state"], &node["pid"]), (&"crashed".into(), &Value::Null));
    sandbox.ok("daemon start");
    assert_is_true_or_null(&sandbox.wait_for_event("web", "service-crashed").data["code"], 7);
    let dir = sandbox.home().join("runs/app/nodes/web");
    wait_until("the record to be cleared", || {
        upkeep_keeper::read_record(&dir).is_ok_and(|record| record.incarnation.is_none())
    });
}

#[test]
fn a_task_whose_end_nobody_saw_fails_and_is_not_run_again() {
    let sandbox = crate::project(
        "[task.job]
         run = 'exec fixture pid=pids await=go exit=3'
         [service.web]
         run = 'exec fixture'
         needs = ['job']",
    );
    let client = sandbox.spawn("up");
    let pid = sandbox.wait_for_pids("pids", 1)[0];
    drop(client);
    kill_together(&all_of_upkeep(&sandbox));
    let_it_end(&sandbox, pid);
    sandbox.ok("daemon start");
    assert_is_true_or_null(&sandbox.wait_for_event("job", "node-settled").data["code"], 3);
    assert_eq!(sandbox.node("web")["blocked_by"], "job");
    assert_eq!(sandbox.wait_for_pids("pids", 1), [pid]);
}

#[test]
fn a_command_outlives_the_daemon_that_accepted_it() {
    let sandbox = crate::project(
        "[service.web]
         run = 'exec fixture pid=pids await=go print=up'
         ready = { output = 'up' }",
    );
    let up = sandbox.spawn("up");
    let pids = sandbox.wait_for_pids("pids", 1);
    kill(sandbox.daemon_pid());
    sandbox.touch("go");
    up.finish().exits(0);
    assert_eq!([sandbox.pid("web")], *pids);
}

#[test]
fn up_starts_what_has_died_since_the_last_daemon_did() {
    let sandbox = waiting_web("print=never");
    let old = sandbox.pid("web");
    sandbox.kill_daemon_permanently();
    kill(old);
    sandbox.ok("up").omits("is already running");
    assert_ne!(sandbox.pid("web"), old);
    assert_eq!(sandbox.history("web"), ["spawned", "started", "crashed", "spawned", "started"]);
}

#[test]
fn a_new_daemon_holds_a_command_for_a_keeper_but_not_for_ever() {
    let sandbox = waiting_web("print=never");
    let keeper = sandbox.keeper_pid("web");
    signal(keeper, "STOP");
    sandbox.kill_daemon_permanently();
    let stop = sandbox.spawn("stop web");
    let last =
        |kind| sandbox.events().into_iter().rfind(|event| event.kind == kind).map(|event| event.ts);
    let requested = wait_for("the stop to be accepted", || last("stop-requested"));
    let held = requested.since(last("driver-adopted").expect("a new daemon"));
    assert!(held.as_secs() >= 1, "{held:?}");
    signal(keeper, "CONT");
    stop.finish().exits(0);
}

#[test]
fn a_dead_service_is_not_said_to_run_while_its_keeper_is_frozen() {
    let sandbox = waiting_web("print=never");
    let (pid, keeper) = (sandbox.pid("web"), sandbox.keeper_pid("web"));
    signal(keeper, "STOP");
    sandbox.kill_daemon_permanently();
    kill(pid);
    sandbox.run("up").exits(1).says("web has exited, and its keeper is not responding");
    assert_eq!(sandbox.state("web"), "crashed");
    sandbox.run("wait web --for ready --timeout 100ms").exits(5);
    signal(keeper, "CONT");
    assert_eq!(sandbox.wait_for_event("web", "service-crashed").data["signal"], 9);
}

#[test]
fn what_a_frozen_keeper_cannot_end_is_not_reported_as_ended() {
    let sandbox = started(
        "[service.web]
         run = 'exec fixture print=up'
         ready = { output = 'up' }
         stop = { grace = '100ms' }",
    );
    let (pid, keeper) = (sandbox.pid("web"), sandbox.keeper_pid("web"));
    signal(keeper, "STOP");
    sandbox.run("stop web").exits(1).says("web did not stop");
    assert!(is_alive(pid) && sandbox.state("web") == "running");
    assert_eq!(sandbox.history("web"), ["spawned", "started"]);
    signal(keeper, "CONT");
    sandbox.wait_for_state("web", "stopped");
    assert!(!is_alive(pid));
}
