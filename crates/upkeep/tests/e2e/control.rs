//! Services that are probed and stopped through a `control` socket.

use upkeep_testkit::json;

use crate::configs::probed;
use crate::{project, started};

fn controlled(keys: &str) -> String {
    probed(
        "web",
        "trap=TERM control=web.sock signal=TERM exit=7",
        &format!("control = 'web.sock'\n{keys}"),
    )
}

#[test]
fn the_control_socket_is_the_ready_probe_and_says_who_answered() {
    let sandbox = project(&controlled(""));
    sandbox.write("web.status", "503");
    let up = sandbox.spawn("up");
    sandbox.wait_for_log("web", "GET /status 503");
    assert_eq!(sandbox.state("web"), "starting");
    sandbox.remove("web.status");
    up.finish().exits(0);

    let id = sandbox.pid("web").to_string();
    let instance = json!({"id": id, "name": "fixture", "version": "1.2.3"});
    assert_eq!(sandbox.node("web")["instance"], instance);
    assert_eq!(sandbox.wait_for_event("web", "service-started").data["instance"], instance);
    sandbox.ok("status").prints("version 1.2.3");
}

#[test]
fn the_control_socket_is_the_health_probe() {
    let sandbox = started(&controlled("health = { every = '30ms', timeout = '200ms' }"));
    sandbox.write("web.status", "hang");
    sandbox.wait_for_state("web", "silent");
    sandbox.remove("web.status");
    sandbox.wait_for_state("web", "running");
}

#[test]
fn a_service_with_a_control_socket_is_asked_there_and_gets_no_signal() {
    let sandbox = started(&controlled(""));
    sandbox.ok("stop web");
    sandbox.ok("logs web").prints("POST /stop 200").omits("got TERM");
    assert_eq!(sandbox.node("web")["last_exit"]["code"], 0);

    // The socket file still exists, but nothing listens on it.
    sandbox.ok("start web").prints("web is ready");
}

#[test]
fn the_signal_follows_a_stop_request_that_is_refused() {
    let sandbox = started(&controlled("stop.grace = '1h'"));
    sandbox.write("web.status", "500");
    sandbox.ok("stop web");
    sandbox.ok("logs web").prints("POST /stop 500").prints("got TERM");
}

#[test]
fn the_deadline_moves_while_a_service_drains() {
    let sandbox = started(&controlled("stop = { grace = '2s', max_drain = '1h' }"));
    sandbox.touch("web.busy");
    let stop = sandbox.spawn("stop web");
    stop.wait_for_stderr("draining, 1 open");
    // The socket is polled at most ten times a second, so 30 requests take longer than the grace
    // period.
    sandbox.wait_for_log("web", &"GET /status 200\n".repeat(30));
    assert_eq!(sandbox.state("web"), "stopping");
    sandbox.remove("web.busy");
    stop.finish().exits(0).omits("killed");
    assert_eq!(sandbox.node("web")["last_exit"]["code"], 0);
}

#[test]
fn a_drain_ends_at_max_drain() {
    let sandbox = started(&controlled("stop = { grace = '1s', max_drain = '2s' }"));
    sandbox.touch("web.busy");
    sandbox.ok("stop web").prints("it had to be killed");
    assert_eq!(sandbox.node("web")["last_exit"]["signal"], 9);
}

#[test]
fn each_replica_has_its_own_control_socket() {
    let keys = "replicas = 2\ncontrol = '${UPKEEP_REPLICA}.sock'";
    let sandbox = started(&probed("web", "control=$UPKEEP_REPLICA.sock", keys));
    for name in ["web#1", "web#2"] {
        assert_eq!(sandbox.node(name)["instance"]["id"], sandbox.pid(name).to_string());
    }
}
