//! Which process gets a request.

use std::collections::BTreeSet;

use upkeep_testkit::{kill, wait_until};

use super::*;

/// Waits until a series of requests is answered by exactly these processes.
#[track_caller]
fn wait_for_answerers(site: &Site, pids: &[u32]) {
    let expected = BTreeSet::from_iter(pids.iter().copied());
    wait_until(&format!("answers from {pids:?}"), || {
        BTreeSet::from_iter((0..20).map(|_| answerer(site))) == expected
    });
}

#[test]
fn a_replica_that_is_not_ready_gets_no_request() {
    let sandbox = sandbox();
    let site = Site::on(sandbox.port());
    // Both replicas listen at once, and the second is ready only later.
    sandbox.config(format!(
        "[service.web]\nrun = 'exec fixture site hold=warming$UPKEEP_REPLICA print=ready'\n\
         ready.output = 'ready'\nreplicas = 2\nexpose = {}",
        site.port()
    ));
    sandbox.touch("warming2");
    let up = sandbox.spawn("up");
    sandbox.wait_for_hold("warming2");
    let first = sandbox.wait_for_state("web#1", "running")["pid"].take();
    wait_until("the proxy", || site.socket().is_ok());
    (0..20).for_each(|_| assert_eq!(first, answerer(&site)));

    sandbox.remove("warming2");
    up.finish().exits(0);
    wait_for_answerers(&site, &[sandbox.pid("web#1"), sandbox.pid("web#2")]);
}

#[test]
fn a_silent_replica_gets_no_request_unless_all_are_silent() {
    let (sandbox, site) = exposed("replicas = 2\nhealth = { every = '100ms', timeout = '20s' }");
    let pids = [sandbox.pid("web#1"), sandbox.pid("web#2")];
    wait_for_answerers(&site, &pids);
    for (name, expected) in [("web#1", &pids[1..]), ("web#2", &pids[..])] {
        Site::on(sandbox.port_of(name)).get("/sicken");
        sandbox.wait_for_state(name, "silent");
        wait_for_answerers(&site, expected);
    }
}

#[test]
fn a_post_that_a_dead_replica_never_got_goes_to_another() {
    let (sandbox, site) = exposed("replicas = 2");
    let [first, second] = [sandbox.pid("web#1"), sandbox.pid("web#2")];
    sandbox.kill_daemon_permanently();
    kill(first);
    let mut connection = site.connect().unwrap();
    for _ in 0..10 {
        connection.send("POST", "/echo", "an order").unwrap();
        let page = connection.page();
        assert_eq!((&page["pid"], &page["body"]), (&second.into(), &"an order".into()));
    }
}

#[test]
fn a_request_gets_503_if_no_process_is_on_its_way() {
    let (sandbox, site) = exposed("restart = 'never'");
    kill(sandbox.pid("web"));
    sandbox.wait_for_event("web", "service-crashed");
    assert_eq!(site.get("/").status, 503);
}

#[test]
fn a_request_starts_a_service_on_demand_and_it_stops_when_it_is_idle() {
    let (sandbox, site) =
        exposed("on_demand = true\nidle_stop = '1s'\n[task.tick]\nrun = 'sleep 2'");
    assert_eq!((sandbox.state("web"), sandbox.pids_of("fixture")), ("waiting".into(), vec![]));
    let mut request = in_flight(&sandbox, &site);
    let first = sandbox.pid("web");
    sandbox.ok("run tick");
    assert_eq!(sandbox.events_of("web", "node-stopping"), [], "a request in flight is use");
    sandbox.remove("request");
    assert_eq!(request.page()["pid"], first);

    assert_eq!(sandbox.wait_for_event("web", "node-stopping").data["reason"], "idle");
    assert_ne!(answerer(&site), first);
    assert_eq!(sandbox.alarms(), [""; 0]);
}
