//! Each probe as `ready`, and as `health`.

use upkeep_testkit::{Sandbox, Server, is_alive, json, signal};

use crate::configs::{idle, probed, script, service};
use crate::{project, sandbox, started, tls};

/// Runs `up`, and checks that it does not return until the file `go` exists.
#[track_caller]
fn ready_only_after_go(steps: &str, keys: &str) -> Sandbox {
    let sandbox = project(&probed("web", steps, keys));
    let up = sandbox.spawn("up");
    sandbox.wait_for_log("web", "waiting");
    assert_eq!(sandbox.state("web"), "starting");
    sandbox.touch("go");
    up.finish().exits(0);
    sandbox
}

#[test]
fn with_a_port_a_service_is_ready_once_that_takes_connections() {
    for probe in ["", "ready.tcp = true", "ready.tcp = '127.0.0.1:${PORT}'"] {
        ready_only_after_go("print=waiting await=go http", &format!("port = 'auto'\n{probe}"));
    }
}

#[test]
fn an_exec_probe_runs_in_the_folder_and_environment_of_its_service() {
    let keys = "env.FILE = 'pids'\nready.exec = 'test -s $FILE'";
    ready_only_after_go("print=waiting await=go pid=pids", keys);
}

#[test]
fn an_output_probe_reads_both_streams_and_sees_through_colour() {
    let steps = "print=waiting await=go \"eprint=$(printf 'on \\033[1mport\\033[0m 80')\"";
    ready_only_after_go(steps, "ready.output = '^on port \\d+$'");
}

#[test]
fn an_output_probe_is_not_passed_by_what_an_earlier_incarnation_printed() {
    let sandbox = project(&service("web", "print=waiting await=go print=ready", ""));
    sandbox.touch("go");
    sandbox.ok("up");
    sandbox.remove("go");
    let restart = sandbox.spawn("restart web");
    sandbox.wait_for_log("web", "ready\nwaiting");
    assert_eq!(sandbox.state("web"), "starting");
    sandbox.touch("go");
    restart.finish().exits(0);
}

#[test]
fn an_output_probe_matches_a_prompt_that_has_no_newline() {
    started(&script("web", "printf ready; exec fixture", ""));
}

#[test]
fn with_no_probe_a_service_must_stay_up_for_a_second() {
    let sandbox = project(&(probed("web", "", "") + &probed("brief", "exit=0", "")));
    let report = sandbox.run("up --json").exits(1).says("had stayed up for 1s").json();
    let web =
        report["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "web").unwrap();
    assert!(web["ok"] == true && web["took_ms"].as_u64().unwrap() >= 990, "{web}");
}

#[test]
fn an_http_probe_sends_its_headers_and_wants_its_status() {
    let server = Server::start();
    let keys = format!(
        "env.TOKEN = 't0ken'
         ready = {{ http = '{}', status = [401, 403], headers.X-Key = 'is ${{TOKEN}}' }}",
        server.url("/ping?deep=1")
    );
    let sandbox = project(&probed("web", "", &keys));
    let up = sandbox.spawn("up");
    let request = server.wait_for_requests(3).remove(0);
    assert_eq!((request.method.as_str(), request.path.as_str()), ("GET", "/ping?deep=1"));
    assert_eq!(request.headers["x-key"], "is t0ken");
    assert_eq!(sandbox.state("web"), "starting");
    server.answer(403);
    up.finish().exits(0);
}

#[test]
fn an_https_probe_takes_any_certificate_and_no_plain_http() {
    let (port, plain) = (tls::serve(), Server::start());
    // The certificate is neither trusted nor for this name.
    let secure = probed("secure", "", &format!("ready.http = 'https://localhost:{port}/'"));
    let keys = format!("ready.http = 'https://127.0.0.1:{}/'\nstart_timeout = '1s'", plain.port());
    let up = project(&(secure + &probed("plain", "", &keys))).run("up");
    // The servers are the test's own, so a probe that passes does so before the spawn.
    up.exits(1)
        .says(&format!("port {port} is taken"))
        .says("plain did not start: it was not ready");
}

#[test]
fn a_start_that_times_out_says_what_its_probe_saw() {
    let server = Server::start();
    server.answer(302);
    let sandbox = sandbox();
    let port = sandbox.port();
    let late = |name, probe: String| probed(name, "", &format!("start_timeout = '2s'\n{probe}"));
    let config = [
        late("a", format!("ready.http = '{}'", server.url("/"))),
        late("b", format!("ready.tcp = {port}")),
        late("c", "ready.exec = 'false'".into()),
        late("d", "ready.notify = true".into()),
    ];
    sandbox.config(config.concat());
    let up = sandbox.run("up").exits(1).says("answered 302").says("did not send READY=1");
    up.says(&format!("port {port} is not listening")).says("`false` exited with code 1");
}

const OFTEN: &str = "every = '30ms', timeout = '1m'";

#[test]
fn a_silent_service_is_reported_once_and_recovers_when_it_answers() {
    let keys = format!("port = 'auto'\nready.http = '/'\nhealth = {{ {OFTEN} }}");
    let sandbox = started(&probed("web", "http", &keys));
    let pid = sandbox.pid("web");
    for round in 1..=2 {
        sandbox.write("web.status", format!("50{round}"));
        sandbox.wait_for_log("web", &format!("GET / 50{round}\n").repeat(8));
        assert_eq!(sandbox.state("web"), "silent");
        assert_eq!(sandbox.alarms(), ["web service-unresponsive"].repeat(round));
        sandbox.run("up").exits(1).says("web is running, but not responding");
        sandbox.remove("web.status");
        sandbox.wait_for_state("web", "running");
    }
    assert_eq!(sandbox.history("web")[2..], ["unresponsive", "recovered"].repeat(2));
    assert_eq!(sandbox.wait_for_event("web", "service-unresponsive").data["misses"], 3);
    assert_eq!(sandbox.pid("web"), pid);
}

#[test]
fn fewer_misses_in_a_row_than_the_limit_raise_no_alarm() {
    // Only each third check passes.
    let probe = "echo >> checks; test $(($(wc -l < checks) % 3)) = 0";
    let health = |misses| format!("health = {{ exec = '{probe}', misses = {misses}, {OFTEN} }}");
    let sandbox = started(&idle("web", &health(3)));
    sandbox.wait_for_lines("checks", 10);
    assert_eq!(sandbox.alarms(), [""; 0]);

    sandbox.config(idle("web", &health(2)));
    sandbox.ok("up");
    sandbox.wait_for_event("web", "service-unresponsive");
}

#[test]
fn a_tcp_health_probe_misses_when_nothing_listens() {
    let sandbox = sandbox();
    let server = Server::on(sandbox.port());
    sandbox.config(idle("web", &format!("health = {{ tcp = {}, {OFTEN} }}", server.port())));
    sandbox.ok("up");
    let port = server.port();
    drop(server);
    let alarm = sandbox.wait_for_event("web", "service-unresponsive");
    assert_eq!(alarm.data["probe"], format!("port {port} is not listening"));
    let _server = Server::on(port);
    sandbox.wait_for_event("web", "service-recovered");
}

#[test]
fn a_probe_that_hangs_is_a_miss_and_is_ended() {
    let server = Server::start();
    server.hang();
    let hanging = |probe| format!("health = {{ {probe}, every = '10ms', timeout = '300ms' }}");
    let web = idle("web", &hanging(format!("http = '{}'", server.url("/"))));
    let sandbox = started(&(web + &idle("job", &hanging("exec = 'fixture pid=probes'".into()))));
    for name in ["web", "job"] {
        let alarm = sandbox.wait_for_event(name, "service-unresponsive");
        assert!(
            alarm.data["probe"].as_str().unwrap().contains("did not respond within 0.3s"),
            "{alarm:?}"
        );
    }
    let first = sandbox.wait_for_pids("probes", 2)[0];
    upkeep_testkit::wait_until("the first probe to be ended", || !is_alive(first));
}

#[test]
fn a_probe_that_hangs_delays_nothing_else() {
    let health = "health = { exec = 'fixture pid=probes', every = '10ms', timeout = '1h' }";
    let other = idle("other", &format!("health = {{ exec = 'test ! -e sick', {OFTEN} }}"));
    let sandbox = started(&(idle("web", health) + &other));
    sandbox.wait_for_file("probes");
    sandbox.touch("sick");
    sandbox.wait_for_state("other", "silent");
    sandbox.ok("restart web");
    sandbox.ok("down");
}

#[test]
fn with_on_silent_restart_a_frozen_service_is_replaced_without_its_full_grace() {
    let keys = "port = 'auto'\nready.http = '/'\nstop = { grace = '1h', silent_grace = '10ms' }
                health = { every = '50ms', timeout = '1s', misses = 2, on_silent = 'restart' }";
    let sandbox = started(&probed("web", "trap=TERM http", keys));
    let frozen = sandbox.pid("web");
    signal(frozen, "STOP");
    sandbox.wait_for_replacement("web", frozen);
    assert!(!is_alive(frozen));
    assert_eq!(sandbox.history("web")[2..6], ["unresponsive", "stopped", "spawned", "started"]);
    assert_eq!(sandbox.node("web")["restarts"], json!(1));
    // The replacement ignores TERM too, and would use the full grace period.
    sandbox.expect_leftovers();
}
