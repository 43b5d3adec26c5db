//! With default settings, a service's reported state matches what it really does.

use upkeep_testkit::{Sandbox, json, kill};

use crate::configs::{idle, probed, script, task};
use crate::listening::{ask, connect};
use crate::{project, sandbox, started};

#[test]
fn a_broken_server_goes_silent_with_no_health_key_and_nothing_else_follows_from_that() {
    let web = |name, keys: &str| {
        let steps = "trap=TERM http signal=TERM await=go exit=0";
        let keys = format!(
            "port = 'auto'\nready.http = '/'\nstop.silent_grace = '0s'\nstop.grace = '1m'\n{keys}"
        );
        probed(name, steps, &keys)
    };
    let users = task("report", "true", "needs = 'web'") + &idle("worker", "needs = 'web'");
    let sandbox = started(&[web("web", ""), web("unchecked", "health = false"), users].concat());
    let pid = sandbox.pid("web");
    sandbox.write("web.status", "500");
    sandbox.write("unchecked.status", "500");
    sandbox.wait_for_state("web", "silent");
    assert_eq!(sandbox.alarms(), ["web service-unresponsive"]);
    assert_eq!(sandbox.state("unchecked"), "running");

    sandbox
        .run("up")
        .exits(1)
        .says("web is running, but not responding")
        .omits("web is already running");
    sandbox.run("wait web --timeout 200ms").exits(5).says("it is not responding");
    sandbox.ok("run report");
    sandbox.ok("start report");
    let worker = sandbox.pid("worker");
    kill(worker);
    sandbox.wait_for_replacement("worker", worker);
    assert_eq!(sandbox.pid("web"), pid);

    let stop = sandbox.spawn("stop web --json");
    sandbox.wait_for_log("web", "got TERM");
    sandbox.touch("go");
    assert_eq!(stop.finish().exits(0).json()["nodes"][0]["killed"], false);
}

#[test]
fn an_implied_check_does_not_keep_an_idle_service_running() {
    let sandbox = sandbox();
    let port = sandbox.port();
    sandbox.config(probed(
        "web",
        "accept",
        &format!("listen = {port}\nready.http = '/'\nidle_stop = '8s'"),
    ));
    sandbox.ok("up");
    assert_eq!(sandbox.wait_for_event("web", "node-stopping").data["reason"], "idle");
    assert!(sandbox.log("web").matches("GET / 200").count() > 1, "it was checked meanwhile");
    assert_eq!(ask(connect(port))["phase"], "running");
}

/// A service that is ready, and crashes soon after for as long as there is a file `broken`.
fn crashing() -> Sandbox {
    let steps = "echo ready; test -e broken || exec fixture; sleep 0.5; echo last words; exit 3";
    let sandbox = project(&script("web", steps, "backoff.max = '100ms'"));
    sandbox.touch("broken");
    sandbox.ok("up");
    sandbox.wait_for_events("web", "service-crashed", 2);
    sandbox
}

#[test]
fn neither_up_nor_wait_passes_for_a_service_that_keeps_crashing() {
    let sandbox = crashing();
    for _ in 0..3 {
        sandbox.run("up").exits(1).says("web keeps crashing").says("last words");
    }
    sandbox.run("wait web --timeout 2s").exits(5);
    assert_eq!(sandbox.node("web")["crash_loop"], true);
}

#[test]
fn up_passes_once_a_service_that_kept_crashing_has_stayed_up() {
    let sandbox = crashing();
    sandbox.remove("broken");
    sandbox.ok("wait web");
    assert_eq!(sandbox.events_of("web", "service-stable").len(), 1);
    sandbox.ok("up").prints("web is already running");
    assert_eq!(sandbox.node("web")["crash_loop"], false);
}

#[test]
fn another_programs_listener_does_not_pass_for_the_service() {
    let sandbox = sandbox();
    let port = sandbox.port();
    let stranger =
        sandbox.program("fixture").args([format!("http={port}"), "print=up".into()]).spawn();
    stranger.wait_for_stdout("up");
    for probe in [format!("tcp = {port}"), format!("http = 'http://127.0.0.1:{port}/'")] {
        sandbox.config(probed("web", "pid=spawned", &format!("ready.{probe}")));
        let up = sandbox.run("up").exits(1).says(&format!("port {port} is taken by"));
        up.says(&format!("(pid {})", stranger.pid()));
        assert!(!sandbox.path("spawned").exists());
    }
    stranger.signal("KILL");
}

#[test]
fn a_probe_may_go_through_a_listener_that_does_not_pass_it_yet_or_is_the_projects_own() {
    let sandbox = sandbox();
    let (front, own) = (sandbox.port(), sandbox.port());
    sandbox.write("fixture.status", "502");
    let proxy =
        sandbox.program("fixture").args([format!("http={front}"), "print=up".into()]).spawn();
    proxy.wait_for_stdout("up");
    let behind = format!(
        "[service.behind]\nrun = 'rm fixture.status; exec fixture'\nready.http = 'http://localhost:{front}/'\n"
    );
    let inner = probed("inner", "print=up", &format!("needs = 'outer'\nready.tcp = {own}"));
    sandbox.config(
        [behind, probed("outer", &format!("http={own}"), &format!("ready.tcp = {own}")), inner]
            .concat(),
    );
    sandbox.ok("up");
    proxy.signal("KILL");
}

#[test]
fn a_service_that_has_worked_is_retried_after_a_restart_during_an_outage() {
    let sandbox = started(&script("web", "test -e outage && exit 1; exec fixture print=ready", ""));
    sandbox.touch("outage");
    sandbox.run("restart web").exits(1).says("upkeep keeps retrying");
    sandbox.remove("outage");
    sandbox.ok("wait web");

    sandbox.ok("down");
    sandbox.touch("outage");
    sandbox.run("up").exits(1).omits("keeps retrying");
    sandbox.run("wait web").exits(1);
}

#[test]
fn up_waits_for_the_start_retries_of_a_first_start() {
    let steps = "echo >> tries; test $(wc -l < tries) -gt 3 && exec fixture print=ready";
    let sandbox = project(&script("web", steps, "start_retries = 1\nbackoff.max = '10ms'"));
    sandbox.run("up").exits(1).omits("keeps retrying");
    assert_eq!((sandbox.read("tries").len(), sandbox.state("web").as_str()), (2, "failed"));
    sandbox.ok("up").prints("web is ready");
    assert_eq!(sandbox.read("tries").len(), 4);
}

#[test]
fn a_script_of_several_lines_stops_at_its_first_failure() {
    let lines = task("lines", "\nsh -c 'exit 3'\ntouch reached\n", "");
    let sandbox = project(&(lines + &task("one", "false; \\\n true", "")));
    assert_eq!(sandbox.run("run lines --json").exits(3).json()["nodes"][0]["exit"]["code"], 3);
    sandbox.run("start lines").exits(1);
    assert!(!sandbox.path("reached").exists());
    sandbox.ok("run one");
}

#[test]
fn an_imported_script_of_several_lines_goes_on_as_its_tool_would() {
    let sandbox = sandbox();
    sandbox.write(
        "process-compose.yaml",
        "shell: { shell_command: sh, shell_argument: -c }\nprocesses:\n  \
         setup:\n    command: |\n      false\n      touch reached\n  \
         web:\n    command: fixture\n    depends_on: { setup: { condition: process_completed_successfully } }\n",
    );
    sandbox.ok("up");
    assert!(sandbox.path("reached").exists());
}

#[test]
fn a_task_that_timed_out_has_failed_whether_or_not_a_daemon_has_recorded_it() {
    let steps = "exec fixture trap=TERM signal=TERM await=go exit=0";
    let sandbox = project(&task("slow", steps, "timeout = '1s'\nstop.grace = '1m'"));
    let start = sandbox.spawn("start slow");
    sandbox.wait_for_log("slow", "got TERM");
    start.signal("KILL");
    start.finish();
    sandbox.ok("daemon stop");
    sandbox.touch("go");
    let ended = sandbox.wait_for_node("slow", "its end", |node| node["last_exit"]["code"] == 0);
    assert_eq!((&ended["state"], &ended["pid"]), (&json!("failed"), &json!(null)));
    sandbox.ok("daemon start");
    assert_eq!(sandbox.wait_for_event("slow", "node-settled").data["outcome"], "failed");
}

#[test]
fn a_slow_start_shows_its_latest_output_and_where_it_really_listens() {
    let sandbox = sandbox();
    let (declared, real) = (sandbox.port(), sandbox.port());
    let keys = format!("port = {declared}\nstart_timeout = '5s'");
    sandbox.config(probed("web", &format!("http={real} print=compiling"), &keys));
    let up = sandbox.run("up").exits(1).says(&format!("listening on port {real})\n  │ compiling"));
    up.says(&format!("help: it was listening on port {real}")).omits("buffering");
}

#[test]
fn a_time_out_with_no_output_names_buffering() {
    let sandbox = project(&probed("web", "", "ready.output = 'up'\nstart_timeout = '200ms'"));
    sandbox.run("up").exits(1).says("may be buffering its output");
}
