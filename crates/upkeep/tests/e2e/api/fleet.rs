//! A fleet in the API and the metrics.

use upkeep_testkit::fleet::Operator;
use upkeep_testkit::wait_until;

use super::{Api, WEB, each};
use crate::{UPKEEP, started};

#[test]
fn the_api_and_the_metrics_cover_each_host_and_claim_nothing_of_a_silent_one() {
    let ops = Operator::start(UPKEEP);
    let host = ops.add_host("web1", "role=web");
    ops.deploy("1").exits(0);
    let api = Api::of(&ops);
    let fleet = api.get("fleet");
    assert_eq!(each(&fleet["hosts"], "state"), ["online"]);
    assert_eq!(each(&fleet["rollouts"], "state"), ["succeeded"]);
    let wait_for_series = |series: &str| {
        wait_until(series, || api.text("/metrics").contains(&format!("\nupkeep_fleet_{series}\n")));
    };
    wait_for_series(r#"node_running{host="web1",run="app",node="api",kind="service"} 1"#);
    wait_for_series(r#"release_info{host="web1",run="app",release="app",version="1"} 1"#);
    wait_for_series(r#"host_label{host="web1",key="role",value="web"} 1"#);
    wait_for_series(r#"rollout_hosts{project="app",state="succeeded"} 1"#);

    host.ok("--run upkeep-fleet stop agent");
    wait_for_series(r#"host_up{host="web1"} 0"#);
    assert!(!api.text("/metrics").contains(r#"host="web1",run="#));

    ops.stop_nats();
    wait_for_series("up 0");
    assert!(!api.text("/metrics").contains("web1"));
    api.refuses("GET", "fleet", "", 503, "NATS");
    ops.start_nats();
    wait_for_series("up 1");
}

#[test]
fn serve_remembers_a_fleet_until_it_is_off_and_otherwise_finds_one_that_is_up() {
    let ops = Operator::new(UPKEEP);
    ops.init("");
    let serve_without_fleet = || ops.upkeep("serve").without_env("UPKEEP_FLEET").ok();
    let api = Api::of(&ops);
    serve_without_fleet();
    api.refuses("GET", "fleet", "", 503, "cannot connect");

    ops.ok("serve --off");
    serve_without_fleet();
    api.refuses("GET", "fleet", "", 404, "no fleet");
    ops.ok("up --file ops");
    assert_eq!(api.get("fleet")["name"], "ops");
}

#[test]
fn a_folder_that_is_no_fleets_is_refused_and_without_a_fleet_there_are_no_such_metrics() {
    let sandbox = started(WEB);
    sandbox.run("serve --listen 0 --fleet .").exits(2).says("not a fleet's folder");
    assert!(!Api::of(&sandbox).text("/metrics").contains("upkeep_fleet"));
}
