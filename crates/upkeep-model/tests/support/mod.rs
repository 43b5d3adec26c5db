//! What the model's tests share: configs, commands, and the handling of seeds.

#![allow(dead_code, reason = "each test program uses a part of this")]

use std::collections::BTreeSet;
use std::env;
use std::ops::Range;

use upkeep_core::{
    CommandLine, Definition, Environment, FileId, InstanceId, Node, Plan, Port, Project, SpawnInfo,
    Spec, StartMode, StartRequest,
};
use upkeep_model::plan::{self, PlanContext, Request};
use upkeep_model::{CommandError, Now, ProcessReport, ProcessStage, Run, Targets};

/// The config of a node with this definition. The number of its `spec` becomes its command, and an
/// exposed node gets an automatic port.
pub fn node(definition: &Definition) -> Node {
    let Definition { name, kind, needs, port, replicas, prompt, schedule, release, policy, .. } =
        definition.clone();
    let spec = Spec::new(CommandLine::Shell(definition.spec.to_string()));
    let port = if policy.expose.is_some() { Some(Port::Auto) } else { port.map(Port::Fixed) };
    let autostart = true;
    let timezone = definition.timezone.clone();
    Node {
        needs,
        port,
        replicas,
        autostart,
        prompt,
        schedule,
        timezone,
        release,
        ..Node::new(name, kind, policy, spec)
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
        stale_tasks: Default::default(),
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
    let process = SpawnInfo {
        incarnation,
        pid: 3,
        identity,
        keeper_pid: 2,
        best_effort: false,
        pending_settings: Vec::new(),
        log_start,
    };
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

pub fn setting(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

/// The seeds to try: the one in `UPKEEP_SEED`, or else the first `UPKEEP_SEEDS` or `default_count`.
pub fn seeds(default_count: u64) -> Range<u64> {
    match setting("UPKEEP_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("UPKEEP_SEEDS").unwrap_or(default_count),
    }
}

/// The end of a failed seed's trace, and the command that replays the seed.
pub fn failure_report(test: &str, seed: u64, trace: &[String]) -> String {
    let tail = trace[trace.len().saturating_sub(120)..].join("\n");
    let replay = format!("UPKEEP_SEED={seed} cargo test --test {test}");
    format!("the trace ends:\n{tail}\nseed {seed} failed; replay it with `{replay}`")
}

/// Fails unless the seeds have reached each word of `required`, so that passing means something.
pub fn assert_covered(required: &str, covered: &BTreeSet<String>) {
    let missing: Vec<_> =
        required.split_whitespace().filter(|word| !covered.contains(*word)).collect();
    assert!(missing.is_empty(), "no seed reached {missing:?}");
}

/// Whether `id` is a dropped replica that serves on, because a replica that replaces it is not up
/// or the rollout has halted.
pub fn serves_for_failed_successors(
    state: &upkeep_core::RunState,
    id: &upkeep_core::InstanceId,
) -> bool {
    let Some(node) = state.nodes.get(id.node()) else { return false };
    state.instance(id).is_some_and(|old| old.standby.is_some())
        && state.instance(&id.counterpart()).is_none()
        && (node.declared_instances().any(|(_, new)| new.wanted && !new.is_available())
            || node.instances.values().any(|each| each.rollout_error.is_some()))
}
