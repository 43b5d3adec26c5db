//! Tests of alerts: their payload, delivery, incidents and heartbeats, and `alert test`.

mod content;
mod delivery;
mod heartbeats;
mod incidents;
mod maintenance;
mod masking;
mod rejections;
mod trial;

use upkeep_testkit::{Sandbox, Server, Value, kill, wait_for};

use crate::started;

/// A service that is ready once it has printed, and is restarted at once.
const WEB: &str = "
[service.web]
run = 'exec fixture print=hello eprint=trouble print=ready'
ready = { output = 'ready' }
backoff = { min = '1ms', max = '1ms' }
";

/// An alert that adds each event to the file `got`, unless the file `broken` exists.
const RECORDER: &str = "
[[alert]]
run = 'test ! -e broken && cat >> got'
";

/// A project with `web` running and these alerts.
fn with_alerts(alerts: &str) -> Sandbox {
    started(&format!("{WEB}{alerts}"))
}

fn webhook(server: &Server) -> String {
    format!("[[alert]]\nwebhook = '{}'\n", server.url("/s3cret"))
}

/// Crashes `web`, waits for its replacement, and returns the alarm's `seq`.
fn crash(sandbox: &Sandbox) -> u64 {
    let pid = sandbox.pid("web");
    kill(pid);
    sandbox.wait_for_replacement("web", pid);
    sandbox.events_of("web", "service-crashed").last().unwrap().seq
}

/// Waits until the status of the alert at this index satisfies a predicate, and returns that
/// status.
fn wait_for_alert(sandbox: &Sandbox, place: usize, matches: impl Fn(&Value) -> bool) -> Value {
    let look = || Some(sandbox.json("status")["alerts"][place].take()).filter(&matches);
    wait_for("the alert's status", look)
}

fn is_failing(alert: &Value) -> bool {
    alert["error"].is_string()
}

fn is_caught_up(alert: &Value) -> bool {
    alert["undelivered"] == 0
}

/// Waits until the first alert has delivered everything, and returns what it wrote to `got`.
fn recorded(sandbox: &Sandbox) -> Vec<Value> {
    wait_for_alert(sandbox, 0, is_caught_up);
    sandbox.read("got").lines().map(|line| line.parse().unwrap()).collect()
}

fn numbers(payloads: &[Value]) -> Vec<u64> {
    payloads.iter().map(|payload| payload["seq"].as_u64().unwrap()).collect()
}

/// The `seq` of each event that a webhook server has accepted.
fn accepted_by(server: &Server) -> Vec<u64> {
    let taken = server.requests().into_iter().filter(|request| request.answered == Some(200));
    numbers(&taken.map(|request| request.json()).collect::<Vec<_>>())
}
