//! The decisions that a client carries out: the order of `down`, and the environment of a start.

use upkeep_core::{FileId, NodeState, Progress, Project, RunState, TaskRun};
use upkeep_model::{down, start_environment};

use crate::bench::{id, service};

fn run_of(project_key: &str, progress: Option<Progress>) -> RunState {
    let name = "shop".parse().expect("a valid name");
    let task_run = |progress| TaskRun {
        progress,
        began: Default::default(),
        ended: None,
        closing: None,
        leases: Default::default(),
        ports: Default::default(),
        urls: Default::default(),
        jobs: 1,
        environment: FileId(1),
        spec_file: FileId(2),
        origin: None,
        crashes: Default::default(),
        fail_fast: false,
        isolated: false,
        original_ports: Vec::new(),
    };
    let project = Project::new(name, project_key);
    RunState { project: Some(project), task_run: progress.map(task_run), ..RunState::default() }
}

#[test]
fn down_first_cancels_the_running_task_runs_of_its_own_project() {
    let runs = [
        ("standing", run_of("id:shop", None)),
        ("running", run_of("id:shop", Some(Progress::Running))),
        ("done", run_of("id:shop", Some(Progress::Done))),
        ("failed", run_of("id:shop", Some(Progress::Failed))),
        ("of another project", run_of("id:blog", Some(Progress::Running))),
    ];
    assert_eq!(down::cancel_first("id:shop", runs.into_iter()), ["running"]);
}

#[test]
fn down_of_all_stops_task_runs_before_standing_runs() {
    let mut runs = ["blog", "blog-ci", "shop", "shop-ci"];
    down::sort(&mut runs, |name| !name.ends_with("-ci"));
    assert_eq!(runs, ["blog-ci", "shop-ci", "blog", "shop"]);
}

#[test]
fn a_start_with_no_config_prefers_the_environment_of_a_named_node_that_is_not_pinned() {
    let mut state = RunState::default();
    assert_eq!(start_environment::choose(&state, &[id("web")]), None);
    let nodes = [
        ("api", Some(1), true),
        ("db", Some(2), true),
        ("new", None, false),
        ("web", Some(3), false),
    ];
    for (name, file, pinned) in nodes {
        let (definition, environment) = (service(name, &[]), file.map(FileId));
        let node = NodeState { definition, environment, pinned, instances: Default::default() };
        state.nodes.insert(id(name).node().clone(), node);
    }
    assert_eq!(start_environment::choose(&state, &[id("db"), id("web")]), Some(FileId(3)));
    assert_eq!(start_environment::choose(&state, &[id("db")]), Some(FileId(2)));
    assert_eq!(start_environment::choose(&state, &[id("new")]), Some(FileId(1)));
}
