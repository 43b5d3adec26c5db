//! Decisions that concern several runs: leases, shutdown, and one copy of a scheduled task.

use std::collections::BTreeMap;

use upkeep_core::{Definition, FileId, RunId, StartRequest, State, TaskRunConfig};
use upkeep_model::Run;
use upkeep_model::cross_run::{self, RunningTasks};
use upkeep_model::plan::Request;

use crate::bench::{Bench, SUCCESS, id, service, task};
use crate::support;

fn run_id(name: &str) -> RunId {
    name.parse().expect("a valid name")
}

#[test]
fn a_lease_ends_unless_its_task_run_is_running() {
    let (mut bench, shop, ci) = (Bench::new(), run_id("shop"), run_id("ci"));
    let (now, project) = (bench.now(), bench.project.clone());
    let plan = Some(support::config(&project, vec![support::node(&service("db", &[]))]));
    let request =
        StartRequest { plan, ..cross_run::lease_request(vec![id("db")], Default::default()) };
    support::command(&mut bench.run, &mut bench.context, now, Request::Lease(&request, &ci))
        .expect("db is declared");
    let mut runs = BTreeMap::from([(shop.clone(), bench.run)]);
    assert_eq!(cross_run::ended_leases(&runs), [(shop.clone(), ci.clone())]);

    let mut borrower = Run::new(ci.clone(), Default::default(), 0);
    let config = TaskRunConfig {
        project: project.clone(),
        nodes: vec![task("test", &["db"])],
        jobs: 1,
        fail_fast: false,
        environment: FileId(2),
        spec_file: FileId(1),
        ports: BTreeMap::new(),
        urls: BTreeMap::new(),
        origin: None,
        isolated: false,
        original_ports: Vec::new(),
    };
    borrower.create_task_run(now, config);
    runs.insert(ci, borrower);
    assert_eq!(cross_run::ended_leases(&runs), []);
    assert_eq!(cross_run::standing_run(&runs, &project.key).map(|(id, _)| id), Some(&shop));
    assert!(cross_run::standing_run(&runs, "another project").is_none());
}

#[test]
fn a_shutdown_is_one_only_once_every_busy_run_is_halted() {
    let [mut halted, other] = [(); 2].map(|()| Bench::with(&[service("web", &[])]));
    halted.run.halt(halted.now());
    let mut runs = BTreeMap::from([(run_id("other"), other.run)]);
    assert!(!cross_run::is_shutting_down(&runs, |_| false));
    runs.insert(run_id("halted"), halted.run);
    assert!(!cross_run::is_shutting_down(&runs, |_| true));
    assert!(cross_run::is_shutting_down(&runs, |run| run.state().halted_for_shutdown));
}

#[test]
fn a_scheduled_task_waits_for_its_copy_in_another_run() {
    let backup = [Definition { schedule: "0 * * * *".parse().ok(), ..task("backup", &[]) }];
    let [mut first, mut second] = [(); 2].map(|()| Bench::with(&backup));
    let (mut running, first_id, second_id) = (RunningTasks::default(), run_id("a"), run_id("b"));
    first.tasks_finish = false;
    first.wait(3601.0);
    assert_eq!(first.state("backup"), State::Running);
    running.publish(&first_id, &first.run);
    assert!(running.take_changed() && !running.take_changed());

    running.inform(&second_id, &mut second.run);
    second.wait(3601.0);
    assert_eq!(second.times("node-started"), []);

    first.end("backup", SUCCESS);
    running.publish(&first_id, &first.run);
    assert!(running.take_changed());
}
