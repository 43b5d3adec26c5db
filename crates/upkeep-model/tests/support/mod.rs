//! What the tests of the model share: configs to plan with, and a place for side files.

#![allow(dead_code, reason = "each test program uses a part of this")]

use upkeep_core::{
    CommandLine, Definition, Environment, FileId, InstanceId, Node, Plan, Port, Project, SpawnInfo,
    Spec, StartMode, StartRequest,
};
use upkeep_model::{
    CommandError, Now, ProcessReport, ProcessStage, Run, Targets,
    plan::{self, PlanContext, Request},
};

/// The config of a node with this definition. The number of its `spec` becomes its command.
pub fn node(definition: &Definition) -> Node {
    let Definition { name, kind, needs, port, replicas, prompt, schedule, release, policy, .. } =
        definition.clone();
    let spec = Spec::new(CommandLine::Shell(definition.spec.to_string()));
    let (port, autostart) = (port.map(Port::Fixed), true);
    let timezone = definition.timezone.clone();
    Node {
        name,
        kind,
        needs,
        port,
        replicas,
        autostart,
        prompt,
        schedule,
        timezone,
        release,
        policy,
        spec,
    }
}

pub fn config(project: &Project, nodes: Vec<Node>) -> Plan {
    let (env, releases, alerts) = Default::default();
    Plan {
        project: project.clone(),
        dir: "/shop".into(),
        env,
        inherit_env: Default::default(),
        nodes,
        releases,
        alerts,
        prune: None,
    }
}

pub fn start(mode: StartMode, names: Vec<InstanceId>, plan: Option<Plan>) -> StartRequest {
    let (environment, update) = (Environment::default(), Default::default());
    StartRequest { mode, run: None, plan, names, environment, update }
}

/// Plans a command, stores its side files in `context`, and applies it, as the daemon does.
pub fn command(
    run: &mut Run,
    context: &mut PlanContext,
    now: Now,
    request: Request<'_>,
) -> Result<Targets, CommandError> {
    let mut planned = plan::plan(run.state(), request, context, now)?;
    for (id, file) in std::mem::take(&mut planned.files) {
        assert_eq!(id, context.next_file, "side files are numbered as they are stored");
        context.files.insert(id, file);
        context.next_file = FileId(id.0 + 1);
    }
    Ok(run.apply(now, planned))
}

/// What a keeper reports of a process that it has just launched.
pub fn running(incarnation: u64) -> ProcessReport {
    let (identity, log_start, others) = Default::default();
    let process =
        SpawnInfo { incarnation, pid: 3, identity, keeper_pid: 2, best_effort: false, log_start };
    ProcessReport {
        incarnation,
        process: Some(process),
        stage: ProcessStage::Running,
        awaits_pidfile: false,
        leftovers: 0,
        others,
        log_end: log_start,
    }
}
