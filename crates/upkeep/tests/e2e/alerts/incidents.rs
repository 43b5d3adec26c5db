//! With `repeat`, an alert gets the first alarm, reminders, and a notice of the end.

use upkeep_testkit::{Server, json};

use super::*;
use crate::project;

fn texts(server: &Server) -> Vec<String> {
    let text = |request: &upkeep_testkit::Request| request.json()["text"].as_str().unwrap().into();
    server.requests().iter().map(text).collect()
}

fn wait_for_payload(sandbox: &Sandbox, matches: impl Fn(&Value) -> bool) -> Value {
    let payloads = || sandbox.read("got").lines().flat_map(str::parse).find(&matches);
    wait_for("the alert's message", payloads)
}

#[test]
fn in_slack_a_crash_loop_is_two_messages_even_across_daemons() {
    let server = Server::start();
    let sandbox = project(&format!(
        "[service.web]\nrun = 'test -e well && exec fixture print=ready; exit 3'
        ready = {{ output = 'ready' }}\nrestart = 'always'\nbackoff = {{ min = '50ms', max = '50ms' }}
        {RECORDER}{}format = 'slack'",
        webhook(&server)
    ));
    sandbox.run("up").exits(1);
    sandbox.wait_for_events("web", "service-start-failed", 3);
    wait_for_alert(&sandbox, 1, is_caught_up);
    sandbox.ok("daemon stop");
    let before = sandbox.events_of("web", "service-start-failed").len();
    sandbox.ok("daemon start");
    sandbox.wait_for_events("web", "service-start-failed", before + 3);
    sandbox.touch("well");

    server.wait_for_requests(2);
    let alarms = sandbox.alarms().len();
    let [first, last] = &texts(&server)[..] else { panic!("{:?}", texts(&server)) };
    assert!(first.starts_with("app: web did not start: "), "{first}");
    assert!(last.starts_with(&format!("app: web has recovered: {alarms} alarms in ")), "{last}");

    // An alert with no `repeat` gets each alarm, and nothing about the other's incident.
    let mut payloads = recorded(&sandbox);
    payloads.dedup();
    assert_eq!(payloads.len(), alarms);
    assert!(
        payloads.iter().all(|payload| payload["alarm"] == true && payload.get("muted").is_none())
    );
}

#[test]
fn a_service_that_stays_down_is_reminded_of_until_it_is_stopped() {
    let sandbox = project(&format!(
        "[service.web]\nrun = 'echo dying; exit 3'\nready = {{ output = 'ready' }}{RECORDER}repeat = '300ms'"
    ));
    sandbox.upkeep("up").env("UPKEEP_IDLE_EXIT", "200ms").run().exits(1);
    let reminder =
        wait_for_payload(&sandbox, |payload| payload["data"]["duration_ms"].as_u64() > Some(900));
    assert_eq!(reminder["kind"], "incident-reminder");
    assert_eq!((&reminder["data"]["count"], &reminder["output"]), (&json!(1), &json!(["dying"])));
    let summary = reminder["summary"].as_str().unwrap();
    assert!(summary.starts_with("app: web is still failing: 1 alarm in "), "{summary}");
    assert!(summary.contains("last: web did not start: it exited with code 3"), "{summary}");

    sandbox.ok("down");
    let notice = wait_for_payload(&sandbox, |payload| payload["kind"] == "incident-resolved");
    assert_eq!(notice["data"]["resolution"], "stopped");
}
