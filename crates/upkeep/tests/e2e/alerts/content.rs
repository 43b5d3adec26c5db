//! The payload that an alert receives, and the secrets that stay out of it.

use std::fs;

use upkeep_testkit::{Server, json};

use super::*;
use crate::project;

#[test]
fn a_command_gets_the_event_the_last_output_and_the_projects_environment() {
    let sandbox = project(&format!(
        r#"env = {{ TEAM = "ops", BIND = "host:${{PORT}}" }}
        {WEB}
        port = "auto"
        [[alert]]
        name = "pager"
        run = 'echo "$TEAM $SHIFT $BIND $UPKEEP_ALERT $UPKEEP_NODE $UPKEEP_SUMMARY" > vars; cat > got'"#
    ));
    sandbox.upkeep("up").env("SHIFT", "night").ok();
    crash(&sandbox);
    let payload = recorded(&sandbox).remove(0);
    assert_eq!((&payload["kind"], &payload["node"]), (&json!("service-crashed"), &json!("web")));
    assert_eq!((&payload["data"]["signal"], &payload["test"]), (&json!(9), &json!(false)));
    let mut output: Vec<_> = payload["output"].as_array().unwrap().iter().collect();
    output.sort_by_key(|line| line.as_str());
    assert_eq!(output, ["hello", "ready", "trouble"]);
    let vars = sandbox.read("vars");
    assert!(
        vars.starts_with("ops night host: pager web app: web crashed: SIGKILL after"),
        "{vars}"
    );
}

#[test]
fn an_alarm_that_is_not_an_end_carries_output_too() {
    let sandbox = project(&format!(
        "[service.mute]\nrun = 'echo waiting; exec fixture'\nready = {{ output = 'waiting' }}
        health = {{ exec = 'false', every = '10ms', timeout = '1m', misses = 1 }}
        [service.weak]\nrun = 'echo dying; exit 1'\nrestart = 'always'\nmax_restarts = 0\n{RECORDER}"
    ));
    sandbox.run("up").exits(1);
    sandbox.wait_for_event("mute", "service-unresponsive");
    sandbox.wait_for_event("weak", "service-gave-up");
    let payloads = recorded(&sandbox);
    let output =
        |kind: &str| &payloads.iter().find(|payload| payload["kind"] == kind).unwrap()["output"];
    assert_eq!(output("service-unresponsive"), &json!(["waiting"]));
    assert_eq!(output("service-gave-up"), &json!(["dying"]));
}

#[test]
fn in_slack_a_services_output_stays_text() {
    let server = Server::start();
    let sandbox = project(&format!(
        "[service.web]\nrun = 'cat said; exit 1'\n{}format = 'slack'",
        webhook(&server)
    ));
    sandbox.write("said", "```\n\x1b[31m<!channel> & <@U1>\x1b[0m\n");
    sandbox.run("up").exits(1);
    let message = server.wait_for_requests(1)[0].json();
    let (summary, output) = message["text"].as_str().unwrap().split_once('\n').unwrap();
    assert!(summary.starts_with("app: web did not start: "), "{summary}");
    assert_eq!(output, "```\nˋˋˋ\n&lt;!channel&gt; &amp; &lt;@U1&gt;\n```");
}

#[test]
fn a_url_and_headers_reach_the_server_and_nothing_else() {
    let server = Server::start();
    server.hang();
    let headers = "headers = { Authorization = 'Bearer ${TOKEN}' }";
    let leaker = "[[alert]]\nrun = 'echo $TOKEN; echo $TOKEN >&2; false'";
    let sandbox = project(&format!("{WEB}{}{headers}\ntimeout = '2s'\n{leaker}", webhook(&server)));
    sandbox.upkeep("up").env("TOKEN", "s3cret-token").ok();
    crash(&sandbox);
    let request = server.wait_for_requests(1).remove(0);
    assert_eq!((request.method.as_str(), request.path.as_str()), ("POST", "/s3cret"));
    assert_eq!(request.headers["authorization"], "Bearer s3cret-token");
    assert_eq!(request.headers["content-type"], "application/json");

    for process in sandbox.processes() {
        let words = fs::read(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&words).contains("s3cret"));
    }
    wait_for_alert(&sandbox, 0, is_failing);
    wait_for_alert(&sandbox, 1, is_failing);
    for words in ["status", "monitor --json", "check --json"] {
        sandbox.ok(words).omits("s3cret");
    }
    let files = sandbox.shell("find \"$UPKEEP_HOME\" -type f -exec grep -l s3cret {} +").run();
    assert!(!files.lines().is_empty());
    assert!(files.lines().iter().all(|file| file.contains("/private/")), "{files:?}");
}

#[test]
fn a_payload_names_its_host_and_can_leave_out_the_output() {
    let sandbox = with_alerts(&format!("{RECORDER}output = false"));
    crash(&sandbox);
    let payload = recorded(&sandbox).remove(0);
    assert_eq!(payload["host"], sandbox.shell("uname -n").ok().stdout.trim());
    assert_eq!(payload["output"], json!([]));
}

#[test]
fn the_password_in_a_url_is_decoded() {
    let server = Server::start();
    let url = server.url("/").replace("://", "://me:p%40ss@");
    project(&format!("[[alert]]\nwebhook = '{url}'")).ok("alert test");
    // Base64 of `me:p@ss`.
    assert_eq!(server.requests()[0].headers["authorization"], "Basic bWU6cEBzcw==");
}

#[test]
fn the_summaries_of_jobs_say_that_they_failed_or_skipped_a_run() {
    let job = |name, run| format!("[task.{name}]\nrun = '{run}'\nschedule = '* * * * * *'\n");
    let jobs = job("bad", "exit 3") + &job("hung", "exec fixture");
    let sandbox = crate::started(&format!("{jobs}{RECORDER}"));
    for summary in ["app: bad failed: code 3 after ", "app: hung skipped a run: its last run is"] {
        wait_for(summary, || sandbox.shell("cat got").run().stdout.contains(summary).then_some(()));
    }
}
