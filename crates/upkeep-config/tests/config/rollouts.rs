//! `order` and `rollout`.

use std::time::Duration;

use upkeep_core::{CommandLine, Order, RolloutPolicy};

use crate::{Folder, assert_says, error, plan, web};

fn start_first(lines: &str) -> String {
    web(&format!("expose = 8000\norder = 'start-first'\n{lines}"))
}

#[test]
fn a_rollout_has_a_pause_and_two_commands() {
    let lines = "rollout = { pause = '0s', before_stop = 'out', after_ready = ['in', '${PORT}'] }";
    let node = plan(&web(&format!("port = 80\nreplicas = 2\n{lines}"))).nodes.remove(0);
    let expected =
        RolloutPolicy { pause: Some(Duration::ZERO), before_stop: true, after_ready: true };
    assert_eq!(node.policy.rollout, expected);
    assert_eq!(node.spec.before_stop, Some(CommandLine::Shell("out".into())));
    assert_eq!(serde_json::json!(node.spec.after_ready), serde_json::json!(["in", "${PORT}"]));
}

#[test]
fn start_first_accepts_what_differs_between_two_processes() {
    let plan = plan(&start_first(
        "control = '${UPKEEP_NODE}.sock'\npidfile = '${PORT}.pid'\nready.http = '/up'\n\
         health.tcp = 'localhost:${PORT}'\nrollout.pause = '1s'",
    ));
    assert_eq!(plan.nodes[0].policy.order, Order::StartFirst);
}

#[test]
fn start_first_rejects_what_two_processes_cannot_share() {
    assert_says(&error(web("order = 'start-first'")), "requires `expose`");
    for (lines, words) in [
        ("port = 3000", "remove `port`"),
        ("control = 'web.sock'", "the same `control`"),
        ("replicas = 2\npidfile = '${UPKEEP_REPLICA}.pid'", "the same `pidfile`"),
        ("ready.tcp = 8000\nhealth = true", "fixed address"),
        ("health.http = '${UPKEEP_URL_WEB}/up'", "fixed address"),
        ("rollout.before_stop = 'x'", "requires `order = \"stop-first\"`"),
        ("rollout.after_ready = 'x'", "requires `order = \"stop-first\"`"),
    ] {
        assert_says(&error(start_first(lines)), words);
    }
}

#[test]
fn only_a_task_may_use_the_port_of_a_start_first_service() {
    let folder = Folder::new();
    folder.write("port.env", "WEB=${UPKEEP_PORT_WEB}");
    for lines in [
        "run = 'x $UPKEEP_PORT_WEB'",
        "run = ['x', '${UPKEEP_PORT_WEB}']",
        "run = 'x'\nenv.WEB = '${UPKEEP_PORT_WEB}'",
        "run = 'x'\nenv_file = 'port.env'",
    ] {
        let load = |kind| folder.load(start_first(&format!("[{kind}.other]\n{lines}")));
        load("task").unwrap();
        assert_says(&load("service").unwrap_err(), "use UPKEEP_URL_WEB");
    }
    let shared = format!("env.WEB = '${{UPKEEP_PORT_WEB}}'\n{}", start_first(""));
    assert_says(&error(shared), "use UPKEEP_URL_WEB");
}
