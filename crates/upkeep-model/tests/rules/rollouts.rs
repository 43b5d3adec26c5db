//! How `up` and `restart` replace replicas, and what a failure leaves running.

use upkeep_core::{Assignment, Definition, FileId, Order, Plan, RunState, StartMode, StartRequest};
use upkeep_model::{Hook, Input, Run};

use crate::bench::{Bench, CRASH, exposed_web, id, secs, service, task, web};
use crate::support;

fn changed(node: &Definition) -> Definition {
    Definition { spec: FileId(node.spec.0 + 1), ..node.clone() }
}

fn with_hooks(mut node: Definition) -> Definition {
    (node.policy.rollout.before_stop, node.policy.rollout.after_ready) = (true, true);
    node
}

fn finish_hook(bench: &mut Bench, name: &str, hook: Hook, result: Result<(), String>) {
    let incarnation = bench.run.state().current(&id(name)).expect("it runs").number;
    bench.send(name, Input::HookFinished { incarnation, hook, result });
}

#[test]
fn only_replicas_on_fixed_ports_with_no_address_of_upkeeps_pause_by_default() {
    let fixed = |node| Definition { port: Some(8001), replicas: 2, ..node };
    for (node, pause) in [
        (fixed(service("web", &[])), 11.0),
        (fixed(web(|policy| policy.rollout.pause = Some(secs(2.0)))), 2.0),
        (fixed(web(|policy| policy.listens = true)), 0.0),
        (fixed(web(|policy| policy.expose = Some(Default::default()))), 0.0),
        (Definition { replicas: 2, ..service("web", &[]) }, 0.0),
    ] {
        let nodes = [node];
        let mut bench = Bench::with(&nodes);
        let began = bench.time;
        bench.start(StartMode::Restart, &["web"], &nodes);
        bench.wait(60.0);
        assert_eq!(bench.times("node-stopping"), [began, began + secs(pause)], "{nodes:?}");
    }
}

#[test]
fn a_replica_that_a_bad_variable_did_not_reach_restarts_with_the_old_value() {
    let nodes = vec![support::node(&exposed_web(Order::StopFirst, 2))];
    let mut bench = Bench::new();
    for token in ["good", "bad"] {
        let env = vec![Assignment::new("KEY", "${TOKEN}".parse().expect("a template"))];
        let config = Plan { env, ..support::config(&bench.project, nodes.clone()) };
        let environment = [("TOKEN", token)].into_iter().collect();
        bench.wait(1.0);
        let up = support::start(StartMode::Up, Vec::new(), Some(config));
        bench.submit(&StartRequest { environment, ..up });
    }
    bench.end("web#1", CRASH);
    bench.end("web#2", CRASH);
    bench.wait(5.0);
    let file = bench.run.state().current(&id("web#2")).expect("it runs").environment;
    let token = bench.context.files.environment(file).and_then(|stored| stored.get("TOKEN"));
    assert_eq!(token, Some("good".as_ref()));
}

#[test]
fn a_second_up_with_the_same_bad_settings_leaves_the_last_good_replica_running() {
    let good = exposed_web(Order::StopFirst, 2);
    let (bad, mut bench) = ([changed(&good)], Bench::with(&[good]));
    for _ in 0..2 {
        bench.up(&bad);
        bench.end("web#1", CRASH);
        bench.wait(0.5);
        assert_eq!(bench.routed(), ["web#2"]);
    }
    assert_eq!(bench.times("rollout-halted").len(), 2);
}

#[test]
fn a_daemon_that_dies_before_it_records_the_rollout_does_not_take_all_replicas_down() {
    let nodes = [exposed_web(Order::StopFirst, 2)];
    let mut bench = Bench::with(&nodes);
    let (mut state, keepers): (RunState, _) = (bench.run.state().clone(), bench.keepers.clone());
    bench.start(StartMode::Restart, &["web"], &nodes);
    let written = bench.events.iter().take_while(|(_, event)| event.kind != "rollout-started");
    written.for_each(|(_, event)| state.apply(event));
    (bench.run, bench.keepers) = (Run::new(bench.project.name.clone(), state, 0), keepers);
    bench.replace_daemon("first", false);
    assert_eq!(bench.routed(), ["web#2"]);
}

#[test]
fn a_new_process_that_ends_during_after_ready_gives_way_to_the_old() {
    let nodes = [with_hooks(exposed_web(Order::StartFirst, 1))];
    let mut bench = Bench::with(&nodes);
    bench.start(StartMode::Restart, &["web"], &nodes);
    bench.hooks_finish = false;
    bench.wait(1.0);
    bench.end("web@b", CRASH);
    assert_eq!(bench.routed(), ["web"]);
    assert!(bench.times("node-stopping").is_empty());
}

#[test]
fn a_restart_during_after_ready_replaces_the_new_process_in_turn() {
    let nodes = [with_hooks(exposed_web(Order::StartFirst, 1))];
    let mut bench = Bench::with(&nodes);
    bench.start(StartMode::Restart, &["web"], &nodes);
    bench.hooks_finish = false;
    bench.wait(1.0);
    bench.hooks_finish = true;
    bench.start(StartMode::Restart, &["web"], &nodes);
    bench.wait(1.0);
    assert_eq!(bench.instances_of("node-spawning"), ["web@b", "web"]);
    assert_eq!(bench.routed(), ["web"]);
}

#[test]
fn a_failed_before_stop_stops_nothing() {
    let nodes = [with_hooks(exposed_web(Order::StopFirst, 2))];
    let mut bench = Bench::with(&nodes);
    bench.hooks_finish = false;
    bench.start(StartMode::Restart, &["web"], &nodes);
    finish_hook(&mut bench, "web#1", Hook::BeforeStop, Err("exited with code 1".into()));
    bench.wait(60.0);
    assert_eq!(bench.routed(), ["web#1", "web#2"]);
    assert_eq!(bench.times("rollout-halted").len(), 1);
}

#[test]
fn a_task_does_not_run_against_a_service_that_is_about_to_be_replaced() {
    let db = with_hooks(service("db", &[]));
    let mut nodes = [db, task("migrate", &["db"]), service("web", &["migrate"])];
    let mut bench = Bench::with(&nodes);
    bench.stop("web");
    nodes[0] = changed(&nodes[0]);
    bench.up(&nodes);
    assert_eq!(bench.instances_of("node-spawning"), ["db", "migrate", "web"]);
}

#[test]
fn a_change_to_stop_first_never_has_two_copies() {
    let nodes = [exposed_web(Order::StartFirst, 1)];
    let mut bench = Bench::with(&nodes);
    bench.start(StartMode::Restart, &["web"], &nodes);
    bench.wait(1.0);
    (bench.signals_work, bench.events) = (false, Vec::new());
    assert_eq!(bench.up(&[exposed_web(Order::StopFirst, 1)]).changes.len(), 1);
    bench.wait(60.0);
    assert_eq!(bench.times("node-spawning"), bench.times("service-stopped"));
    assert_eq!(bench.routed(), ["web"]);
}
