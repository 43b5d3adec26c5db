//! `start` with a command, `stop`, `down`, `signal`, `exec`, `daemon`, and behaviour that all
//! commands share.

use std::process::Stdio;

use upkeep_testkit::{is_alive, json, kill};

use crate::configs::{idle, service, task};
use crate::{project, sandbox, started};

#[test]
fn a_command_can_be_supervised_with_no_config() {
    let sandbox = sandbox();
    let port = sandbox.port();
    let start = format!("start docs --port {port} --ready http=/ -- fixture print=${{PORT}} http");
    sandbox.ok(&start).prints(&format!("docs is ready on port {port}"));
    let first = sandbox.pid("docs");
    sandbox.ok(&start).prints("docs is already running");
    sandbox.run("start docs -- fixture").exits(2).says("is already running with other settings");
    kill(first);
    sandbox.wait_for_replacement("docs", first);
    for words in ["restart docs", "stop docs", "start docs", "down"] {
        sandbox.ok(words);
    }
    sandbox.ok("start docs --port auto -- fixture http");
    assert_ne!(sandbox.port_of("docs"), port);
}

#[test]
fn an_ad_hoc_service_takes_each_probe() {
    let sandbox = sandbox();
    for (index, probe) in
        ["tcp", "/ping", "exec=true", "output=^up$", "after=10ms", "notify"].iter().enumerate()
    {
        let last = if *probe == "notify" { "notify=READY=1" } else { "" };
        sandbox.ok(&format!(
            "start s{index} --port auto --ready {probe} -- fixture http print=up {last}"
        ));
    }
    for flags in ["--ready soon", "--port 99999", "--ready tcp", "--ready output=("] {
        sandbox.run(&format!("start bad {flags} -- fixture")).exits(2);
    }
    sandbox.ok("status").omits("bad");
}

#[test]
fn an_ad_hoc_service_lives_beside_the_config_and_cannot_take_a_name_of_it() {
    let sandbox = project(&idle("web", ""));
    let refused = || sandbox.run("start web -- fixture").exits(2).says("defined in the config");
    refused();
    sandbox.touch("sub/file");
    let start = sandbox.upkeep("start extra --ready output=. -- sh -c").arg("pwd; exec cat");
    start.dir(sandbox.path("sub")).ok();
    assert_eq!(sandbox.log("extra").trim(), sandbox.path("sub").to_str().unwrap());
    let extra = sandbox.pid("extra");
    sandbox.ok("up");
    refused();
    assert_eq!(sandbox.pid("extra"), extra);
    sandbox.ok("down");
    assert!(!is_alive(extra));
}

#[test]
fn an_unknown_name_is_refused_with_the_nearest_and_nothing_changes() {
    let sandbox = project(&(idle("web", "") + &idle("worker", "")));
    let slips = ["up", "start", "restart", "stop", "status", "wait", "signal HUP", "exec"];
    let slip = |words: &str| {
        let rest = if words == "exec" { "-- true" } else { "" };
        sandbox.run(&format!("{words} wroker {rest}")).exits(2).says("did you mean `worker`?");
    };
    slips.into_iter().for_each(slip);
    assert!(!sandbox.home().exists());
    sandbox.ok("up");
    let before = sandbox.events();
    slips.into_iter().chain(["logs", "stop web", "restart web"]).for_each(slip);
    assert_eq!(sandbox.events(), before);
}

#[test]
fn a_replica_that_does_not_exist_is_answered_with_each_that_does_once() {
    let sandbox = started(&idle("web", "replicas = 2"));
    for words in ["stop web#3", "restart web#3", "exec web#3 -- true"] {
        sandbox.run(words).exits(2).says("choose from web#1, web#2\n");
    }
}

#[test]
fn a_command_with_no_dashes_before_it_is_told_where_they_go() {
    let sandbox = project(&idle("web", ""));
    sandbox.run("start docs sleep 5").exits(2).says("`upkeep start docs -- COMMAND…`");
    sandbox.run("start web wbe").exits(2).omits("COMMAND");
}

#[test]
fn a_stop_with_nothing_to_do_reports_the_same_fields_as_any_other() {
    let sandbox = started(&idle("web", ""));
    let fields = || sandbox.json("down").as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(fields(), fields());
}

#[test]
fn bad_usage_exits_2_and_help_exits_0() {
    let sandbox = project(&idle("web", ""));
    for words in [
        "",
        "sart",
        "stop",
        "restart",
        "start",
        "up --fast",
        "signal web",
        "exec web",
        "daemon",
        "start a b -- true",
        "start ../x -- true",
        "start web --port 1",
    ] {
        assert_eq!(sandbox.run(words).exits(2).stdout, "");
    }
    sandbox.ok("--help").prints("Exit codes");
    sandbox.ok("--version").prints(env!("CARGO_PKG_VERSION"));
    assert!(!sandbox.home().exists());
}

#[test]
fn with_no_project_each_command_says_how_to_get_one() {
    let sandbox = sandbox();
    for words in [
        "up",
        "down",
        "status",
        "logs",
        "check",
        "monitor",
        "stop a",
        "start a",
        "restart a",
        "wait a",
        "signal HUP a",
        "exec a -- true",
    ] {
        sandbox.run(words).exits(2).says("there is no upkeep.toml").says("help:");
    }
    sandbox.run("up --file missing.toml").exits(2).says("missing.toml");
    sandbox.run("status --run nobody").exits(2).says("no run named `nobody`");
    assert!(!sandbox.home().exists());
}

#[test]
fn only_commands_that_change_something_start_the_daemon() {
    let sandbox = started(&idle("web", ""));
    sandbox.ok("daemon stop").prints("services keep running");
    for words in
        ["status", "status --all", "logs", "monitor", "check", "wait web", "exec web -- true"]
    {
        sandbox.ok(words);
    }
    sandbox.run("daemon status").exits(3);
    sandbox.ok("stop web");
    sandbox.ok("daemon status");
}

#[test]
fn stopping_what_is_not_running_succeeds() {
    let sandbox = project(&idle("web", ""));
    for words in ["stop web", "down", "down --all"] {
        assert_eq!(sandbox.json(words)["ok"], true);
    }
    assert!(!sandbox.home().exists());
    sandbox.ok("restart web").prints("web is ready");
    sandbox.ok("stop web").prints("web is stopped");
    sandbox.ok("stop web").prints("web was not running");
}

#[test]
fn signal_reaches_the_main_process_of_each_replica() {
    let sandbox = started(&service("web", "trap=HUP trap=USR1 print=ready", "replicas = 2"));
    let sent = sandbox.json("signal sighup web");
    assert_eq!(sent, json!({"run": "app", "signal": "HUP", "nodes": ["web#1", "web#2"]}));
    sandbox.wait_for_log("web#2", "got HUP");
    sandbox.ok("signal USR1 web#2").prints("sent USR1 to web#2");
    sandbox.wait_for_log("web#2", "got USR1");
    assert_eq!(sandbox.wait_for_log("web#1", "got HUP"), "ready\ngot HUP\n");

    sandbox.run("signal LOUD web").exits(2).says("not a signal");
    sandbox.run("signal web HUP").exits(2).says("the signal comes before the name");
    sandbox.ok("stop web");
    sandbox.run("signal HUP web").exits(1).says("no process");
}

#[test]
fn exec_runs_in_the_place_of_a_node_and_passes_on_stdio_and_the_exit_code() {
    let sandbox = project(&idle("web", "dir = 'sub'\nenv.WORD = 'declared'\numask = '077'"));
    sandbox.touch("sub/marker");
    let script = "echo $WORD $FROM $UPKEEP_NODE $(ls) $(umask) $(cat); exit 42";
    let exec = || sandbox.upkeep("exec web -- sh -c").arg(script).env("FROM", "exec").stdin("in");
    assert_eq!(exec().run().exits(42).stdout, "declared exec web marker 0077 in\n");
    sandbox.upkeep("up").env("FROM", "up").ok();
    assert_eq!(exec().run().exits(42).stdout, "declared up web marker 0077 in\n");
    sandbox.run("exec web -- missing").exits(127).says("cannot run `missing`");
    sandbox.run("exec web -- ./marker").exits(126);
    std::fs::remove_dir_all(sandbox.path("sub")).unwrap();
    sandbox.run("exec web -- true").exits(126).says("cannot enter `sub`");
}

#[test]
fn the_daemon_can_be_started_asked_about_and_stopped() {
    let sandbox = sandbox();
    let absent = sandbox.run("daemon status --json").exits(3).json();
    assert_eq!(
        [&absent["running"], &absent["pid"], &absent["version"]],
        [&json!(false), &json!(null), &json!(null)]
    );
    let running = sandbox.json("daemon start");
    assert_eq!(
        (&running["running"], &running["version"]),
        (&json!(true), &json!(env!("CARGO_PKG_VERSION")))
    );
    assert_eq!(sandbox.json("daemon start"), running);
    let pid = sandbox.daemon_pid();
    assert_eq!(sandbox.json("daemon stop")["pid"], pid);
    assert!(!is_alive(pid));
    assert_eq!(sandbox.json("daemon stop")["stopped"], false);
}

#[test]
fn daemon_run_serves_in_the_foreground_until_it_is_told_to_end() {
    let sandbox = project(&idle("web", ""));
    let daemon = sandbox.spawn("daemon run");
    upkeep_testkit::wait_until("it to answer", || sandbox.run("daemon status").code == Some(0));
    sandbox.ok("up");
    assert_eq!(sandbox.daemon_pid(), daemon.pid());
    daemon.signal("INT");
    daemon.finish().exits(0);
    assert!(is_alive(sandbox.pid("web")));
}

#[test]
fn a_closed_stdout_does_not_turn_a_failure_into_a_success() {
    let sandbox = project(&task("job", "false", ""));
    for (words, code) in [("daemon status", 3), ("start job --json", 1), ("wait job --json", 1)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = sandbox.upkeep(words).into_command();
        let status = command.stdout(closed).stderr(Stdio::null()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{words}");
    }
}

#[test]
fn a_config_with_nothing_to_start_says_so() {
    project("").ok("up").prints("app has no service to start");
    project(&task("job", "true", "")).ok("up").prints("app has no service to start");
}
