//! The API's `POST` routes.

use upkeep_testkit::{Value, is_alive, json, wait_until};

use super::{Api, WEB, each};
use crate::{project, started};

#[test]
fn a_service_is_restarted_stopped_and_started_by_the_time_of_the_answer() {
    let sandbox = started(WEB);
    let (api, first) = (Api::of(&sandbox), sandbox.pid("web"));
    let report = api.post("runs/app/nodes/web/restart", "");
    let second = sandbox.pid("web");
    assert_eq!((&report["ok"], &report["nodes"][0]["pid"]), (&json!(true), &json!(second)));
    assert!(!is_alive(first));

    assert_eq!(each(&api.post("runs/app/nodes/web/stop", "")["nodes"], "state"), ["stopped"]);
    assert!(!is_alive(second));
    assert_eq!(each(&api.post("runs/app/nodes/web/start", "")["nodes"], "state"), ["running"]);
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_failed_start_gives_its_output_and_the_next_has_the_environment_of_the_last_command() {
    let sandbox = project(
        "[service.web]\nrun = 'echo \"mode $MODE\"; test -e mended && exec fixture print=up'\n\
         ready.output = 'up'",
    );
    sandbox.upkeep("up").env("MODE", "fast").run().exits(1);
    let api = Api::of(&sandbox);
    let report = api.post("runs/app/nodes/web/start", "");
    assert_eq!(report["ok"], false);
    assert_eq!(report["nodes"][0]["output"], json!(["mode fast"]));
    sandbox.touch("mended");
    assert_eq!(api.post("runs/app/nodes/web/start", "")["ok"], true);
}

#[test]
fn a_command_goes_on_when_it_is_detached_or_its_client_hangs_up() {
    let sandbox =
        project("[service.web]\nrun = 'exec fixture await=go print=up'\nready.output = 'up'");
    sandbox.touch("go");
    sandbox.ok("up");
    let (api, first) = (Api::of(&sandbox), sandbox.pid("web"));
    sandbox.remove("go");
    let answer = api.call("POST", "runs/app/nodes/web/restart?detach=true", "");
    assert_eq!(answer, (202, json!({"run": "app"})));
    let is_starting_after = |old: u32| {
        let is_it = |value: &Value| {
            value["state"] == "starting"
                && value["pid"].as_u64().is_some_and(|pid| pid != u64::from(old))
        };
        sandbox.wait_for_node("web", "a successor", is_it)
    };
    is_starting_after(first);

    api.post("runs/app/nodes/web/stop", "");
    let connection = api.at("runs/app/nodes/web/start").start("POST", "");
    is_starting_after(first);
    drop(connection);
    sandbox.touch("go");
    sandbox.wait_for_state("web", "running");
}

#[test]
fn a_gate_is_opened_and_a_question_answered_once() {
    let sandbox = project(
        "[gate.approve]\n[task.ask]\nneeds = ['approve']\n\
         run = 'upkeep surface --blocking Which? > answer'",
    );
    sandbox.ok("run ask --id ci --detach");
    let api = Api::of(&sandbox);
    sandbox.run("watch ci").exits(4);
    api.refuses("POST", "runs/ci/nodes/ask/attest", "", 409, "ask");
    let opened = api.post("runs/ci/nodes/approve/attest", r#"{"note": "seen"}"#);
    assert_eq!(opened, json!({"run": "ci", "gate": "approve"}));
    sandbox.ok("monitor ci").prints("seen");

    wait_until("the question", || api.get("runs/ci")["waiting"][0]["surface"] == "s1");
    let (path, body) = ("runs/ci/surfaces/s1/reply", r#"{"text": "$(this) <one>"}"#);
    assert_eq!(api.post(path, body), json!({"run": "ci", "surface": "s1"}));
    sandbox.ok("watch ci --until settled");
    assert_eq!(sandbox.read("answer"), "$(this) <one>\n");
    api.refuses("POST", path, body, 409, "");
}

#[test]
fn with_no_daemon_reading_says_so_and_commands_are_refused_at_once() {
    let sandbox = started(&format!("{WEB}[gate.approve]"));
    sandbox.ok("run approve --id ci --detach");
    let api = Api::of(&sandbox);
    sandbox.ok("daemon stop");
    assert_eq!([&api.get("daemon")["driver"], &api.get("runs/app")["driver"]], ["absent"; 2]);
    for path in ["runs/app/nodes/web/restart", "runs/ci/nodes/approve/attest"] {
        api.refuses("POST", path, "", 503, "no daemon is running");
    }
    sandbox.ok("adopt");
    assert_eq!(api.post("runs/app/nodes/web/restart", "")["ok"], true);
}
