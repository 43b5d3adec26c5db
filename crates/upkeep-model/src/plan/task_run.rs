//! Plans a task run for `upkeep run`: its addresses, its environment and its tasks. The standing
//! run holds the project's services, and side files hold commands (specs) and environments.

use upkeep_core::{
    CacheUse, ConfigOrigin, Definition, Environment, FileId, Node, Plan, RunRequest, RunState,
    StoredSpecs, TaskRunConfig,
};

use super::{PlanContext, assign_ports, planned_urls, task_run_environment};
use crate::CommandError;

/// Plans a run of `nodes`. `standing` is the project's standing run, which `context`
/// describes. `store` writes the new run's two side files, and returns their ids.
pub fn task_run<E: From<CommandError>>(
    request: RunRequest,
    nodes: &[Node],
    standing: &RunState,
    context: &PlanContext,
    store: impl FnOnce(StoredSpecs, Environment) -> Result<(FileId, FileId), E>,
) -> Result<TaskRunConfig, E> {
    let RunRequest { plan, jobs, environment, overrides, isolated, force, fail_fast, .. } = request;
    let mut ports = assign_ports(&plan.nodes, standing, context)?;
    ports.extend(standing.ports().map(|(name, port)| (name.clone(), port)));
    let mut urls = planned_urls(&plan.nodes, standing, context)?;
    urls.extend(standing.urls());
    let (environment, _) =
        task_run_environment(standing, &context.files, &plan, nodes, &environment);

    let Plan { project, dir, env, inherit_env, .. } = plan;
    let has_project_variables = !env.is_empty();
    let origin =
        Some(ConfigOrigin { dir: dir.clone(), has_project_variables, inherit_env, prunable: true });
    let specs = nodes.iter().map(|node| (node.name.clone(), node.spec.clone())).collect();
    let specs = StoredSpecs { dir, env, nodes: specs, overrides, ..StoredSpecs::default() };
    let (spec_file, environment) = store(specs, environment)?;
    let mut nodes = Vec::from_iter(nodes.iter().map(|node| Definition::from_node(node, spec_file)));
    for task in nodes.iter_mut().filter(|task| force && task.policy.cache == CacheUse::Reuse) {
        task.policy.cache = CacheUse::Refresh;
    }
    Ok(TaskRunConfig {
        project,
        nodes,
        jobs,
        fail_fast,
        environment,
        spec_file,
        ports,
        urls,
        origin,
        isolated,
        original_ports: Vec::new(),
    })
}
