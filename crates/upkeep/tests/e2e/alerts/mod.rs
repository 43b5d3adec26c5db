//! Alerts: what they are sent, that it arrives whatever happens, and `alert test`.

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

/// `web` running, with these alerts.
fn with_alerts(alerts: &str) -> Sandbox {
    started(&format!("{WEB}{alerts}"))
}

fn webhook(server: &Server) -> String {
    format!("[[alert]]\nwebhook = '{}'\n", server.url("/s3cret"))
}

/// Crashes `web`, waits for its successor, and gives the number of the alarm.
fn crash(sandbox: &Sandbox) -> u64 {
    let pid = sandbox.pid("web");
    kill(pid);
    sandbox.wait_for_replacement("web", pid);
    sandbox.events_of("web", "service-crashed").last().unwrap().seq
}

/// Waits until the alert in this place of the config is as wanted, and gives its status.
fn wait_for_alert(sandbox: &Sandbox, place: usize, is_it: impl Fn(&Value) -> bool) -> Value {
    let look = || Some(sandbox.json("status")["alerts"][place].take()).filter(&is_it);
    wait_for("the alert's status", look)
}

fn is_failing(alert: &Value) -> bool {
    alert["error"].is_string()
}

fn is_caught_up(alert: &Value) -> bool {
    alert["undelivered"] == 0
}

/// What the first alert has written to `got`, once it is owed nothing more.
fn recorded(sandbox: &Sandbox) -> Vec<Value> {
    wait_for_alert(sandbox, 0, is_caught_up);
    sandbox.read("got").lines().map(|line| line.parse().unwrap()).collect()
}

fn numbers(letters: &[Value]) -> Vec<u64> {
    letters.iter().map(|letter| letter["seq"].as_u64().unwrap()).collect()
}

/// The numbers of the events that a server has taken.
fn taken_by(server: &Server) -> Vec<u64> {
    let taken = server.requests().into_iter().filter(|request| request.answered == Some(200));
    numbers(&taken.map(|request| request.json()).collect::<Vec<_>>())
}
