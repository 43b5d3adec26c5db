//! Signals reach the program and not just its shell, and a program that daemonizes is reported or
//! followed.

use upkeep_testkit::{Sandbox, is_alive, json, kill, wait_until};

use crate::configs::{probed, script};
use crate::{project, started};

/// Ways to wrap a program in a shell command. `%` stands for the program.
const FORMS: [&str; 9] = [
    "%",
    "GREETING=hi %",
    "cd . && %",
    "% | cat",
    "%\necho it has ended",
    "fixture & %",
    "% & wait",
    "./start.sh %",
    "./npm %",
];

fn started_as(form: &str, steps: &str, keys: &str) -> Sandbox {
    let run = form.replace('%', &format!("fixture {steps}"));
    let sandbox = project(&script("web", &run, keys));
    sandbox.write("start.sh", "#!/bin/sh\n\"$@\"\necho it has ended\n");
    // Like npm, this catches signals and passes none on.
    sandbox.write("npm", "#!/bin/sh\ntrap exit HUP TERM\n\"$@\"\n");
    sandbox.shell("chmod +x start.sh npm").run().exits(0);
    sandbox.ok("up");
    sandbox
}

fn pids(sandbox: &Sandbox, file: &str) -> Vec<u32> {
    sandbox.read(file).split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn a_signal_reaches_the_program_whatever_the_form_of_run() {
    for form in FORMS {
        let sandbox = started_as(form, "trap=HUP print=ready", "");
        let pid = sandbox.pid("web");
        sandbox.ok("signal HUP web");
        sandbox.wait_for_log("web", "got HUP");
        assert_eq!(
            (&sandbox.node("web")["state"], sandbox.pid("web")),
            (&json!("running"), pid),
            "{form}"
        );
        assert!(is_alive(pid), "{form}");
    }
}

#[test]
fn a_single_command_is_the_main_process() {
    let sandbox = started_as("% 2>&1", "pid=pid print=ready", "");
    assert_eq!(pids(&sandbox, "pid"), [sandbox.pid("web")]);
}

#[test]
fn a_script_that_traps_a_signal_gets_it() {
    let run = "trap 'echo reloaded' HUP; echo ready; while sleep 0.05; do :; done";
    let sandbox = started(&script("web", run, ""));
    sandbox.ok("signal HUP web");
    sandbox.wait_for_log("web", "reloaded");
    assert_eq!(sandbox.node("web")["restarts"], 0);
}

#[test]
fn a_signal_that_ends_the_program_is_a_crash_and_the_script_does_not_go_on() {
    let sandbox = started_as("%; touch went-on", "print=ready", "restart = 'never'");
    sandbox.ok("signal KILL web");
    assert_eq!(sandbox.wait_for_event("web", "service-crashed").data["signal"], 9);
    assert!(!sandbox.path("went-on").exists());
}

#[test]
fn a_stop_waits_for_the_program_behind_a_shell_even_if_leftovers_are_kept() {
    let steps = "trap=TERM pid=pid print=ready signal=TERM await=go exit=0";
    let sandbox = started_as("%; touch went-on", steps, "leftovers = 'keep'\nstop.grace = '1h'");
    let stop = sandbox.spawn("stop web");
    stop.wait_for_stderr(&format!("waiting for web (stopping, pid {})", pids(&sandbox, "pid")[0]));
    sandbox.touch("go");
    stop.finish().exits(0);
    assert_eq!(sandbox.node("web")["last_exit"]["code"], 0);
    assert!(!sandbox.path("went-on").exists());
}

#[test]
fn the_program_has_its_terminal_and_its_pipeline_until_it_has_ended() {
    let steps = "trap=TERM print=ready signal=TERM await=go print=bye exit=0";
    for (form, keys) in [
        ("% | cat", ""),
        ("fixture | % | cat", ""),
        ("% </dev/null | cat", ""),
        ("cd . && %", "tty = true"),
        ("./npm %", "stop.to = 'main'"),
    ] {
        let sandbox = started_as(form, steps, &format!("stop.grace = '1h'\n{keys}"));
        let stop = sandbox.spawn("stop web");
        sandbox.wait_for_log("web", "got TERM");
        sandbox.touch("go");
        stop.finish().exits(0);
        assert_eq!(sandbox.node("web")["last_exit"]["code"], 0, "{form}");
        assert_eq!(sandbox.events_of("web", "leftovers-ended").len(), 0, "{form}");
        assert_eq!(sandbox.pids_of("fixture"), [0; 0], "{form}");
    }
}

#[test]
fn a_wrapper_is_ended_even_if_its_keeper_is_killed_during_the_stop() {
    let steps = "trap=TERM print=ready signal=TERM await=go exit=0";
    let sandbox = started_as("%; touch went-on", steps, "stop.grace = '1h'");
    let (shell, keeper) = (sandbox.pid("web"), sandbox.node("web")["keeper_pid"].as_u64().unwrap());
    let stop = sandbox.spawn("stop web");
    sandbox.wait_for_log("web", "got TERM");
    kill(keeper as u32);
    sandbox.touch("go");
    stop.finish().exits(0).omits("killed");
    assert!(!is_alive(shell) && !sandbox.path("went-on").exists());
}

#[test]
fn a_script_with_a_trap_stays_the_main_process_in_a_stop() {
    let run = "trap 'fixture await=go exit=0; exit 7' TERM; %";
    let sandbox = started_as(run, "trap=TERM print=ready signal=TERM exit=0", "leftovers = 'keep'");
    let stop = sandbox.spawn("stop web");
    sandbox.wait_for_log("web", "got TERM");
    sandbox.touch("go");
    stop.finish().exits(0);
    assert_eq!(sandbox.node("web")["last_exit"]["code"], 7);
}

#[test]
fn a_trap_gets_the_signal_in_place_of_a_background_command() {
    let run = "trap 'echo reloaded' HUP; % & wait; wait";
    let sandbox = started_as(run, "trap=HUP trap=INT trap=QUIT print=ready", "");
    sandbox.ok("signal HUP web");
    sandbox.wait_for_log("web", "reloaded");
    assert!(!sandbox.log("web").contains("got HUP"));
}

#[test]
fn a_service_that_daemonizes_after_it_was_ready_says_so_in_its_status() {
    let sandbox = started_as("%", "print=ready await=go escape", "");
    sandbox.touch("go");
    sandbox.wait_for_state("web", "exited");
    sandbox.ok("status").prints("a program that daemonizes needs `pidfile`");
}

#[test]
fn stop_to_main_lets_workers_finish_their_jobs() {
    let server = "sh -c 'fixture await=go pid=finished exit=0 & exec fixture trap=TERM print=ready signal=TERM exit=0'";
    for run in [server.to_owned(), format!("{server}; touch went-on")] {
        let sandbox = started(&script("web", &run, "stop = { to = 'main', grace = '1h' }"));
        let stop = sandbox.spawn("stop web");
        sandbox.wait_for_log("web", "got TERM");
        sandbox.touch("go");
        stop.finish().exits(0).omits("killed");
        assert!(sandbox.path("finished").exists() && !sandbox.path("went-on").exists(), "{run}");
    }
}

#[test]
fn stop_to_main_kills_the_whole_tree_after_the_grace() {
    let run = "fixture pid=worker print=ready & exec fixture";
    let sandbox = started(&script("web", run, "stop = { to = 'main', grace = '300ms' }"));
    sandbox.ok("stop web").prints("it had to be killed");
    assert!(!is_alive(pids(&sandbox, "worker")[0]));
}

#[test]
fn a_program_that_daemonizes_is_told_so() {
    for ready in ["", "ready.output = 'never'"] {
        let sandbox = project(&probed("web", "escape", ready));
        sandbox.run("up").exits(1).says("it daemonized").says("`fixture`").says("`pidfile`");
        assert_eq!(sandbox.pids_of("fixture"), [0; 0]);
    }
}

#[test]
fn a_pidfile_is_followed_through_signals_a_crash_and_a_stop() {
    let run = "rm -f web.pid; exec fixture escape trap=HUP print=ready await=go pid=web.pid";
    let sandbox = project(&script("web", run, "pidfile = 'web.pid'"));
    let up = sandbox.spawn("up");
    sandbox.wait_for_log("web", "ready");
    assert_eq!(sandbox.node("web")["state"], "starting");
    sandbox.touch("go");
    up.finish().exits(0);
    let first = sandbox.pid("web");
    assert_eq!(pids(&sandbox, "web.pid"), [first]);
    sandbox.ok("signal HUP web");
    sandbox.wait_for_log("web", "got HUP");

    kill(first);
    assert_eq!(sandbox.wait_for_event("web", "service-crashed").data["signal"], 9);
    sandbox.wait_for_events("web", "service-started", 2);
    let second = sandbox.pid("web");
    assert_eq!(pids(&sandbox, "web.pid"), [second]);
    sandbox.ok("down").omits("killed");
    assert!(!is_alive(second));
}

#[test]
fn a_pidfile_that_names_another_program_is_not_believed() {
    let run = "cp stranger web.pid; exec fixture escape print=ready";
    let sandbox = project(&script("web", run, "pidfile = 'web.pid'\nstart_timeout = '2s'"));
    let _stranger = sandbox.shell("exec fixture pid=stranger").spawn();
    wait_until("the other program", || sandbox.read("stranger").ends_with('\n'));
    sandbox.run("up").exits(1).says("its `pidfile` names none of its processes");
    assert!(is_alive(pids(&sandbox, "stranger")[0]));
}

#[test]
fn a_program_with_a_pidfile_need_not_daemonize() {
    let sandbox = started_as("%", "pid=web.pid print=ready", "pidfile = 'web.pid'");
    assert_eq!(pids(&sandbox, "web.pid"), [sandbox.pid("web")]);
}
