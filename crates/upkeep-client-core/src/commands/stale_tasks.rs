//! Finds the finished tasks of a project's standing run, which holds its services, whose `inputs` or
//! `outputs` have changed. The client does this, because the daemon takes commands one at a time and
//! a `stop` must not wait while files are read.

use upkeep_core::{CacheUse, Instance, NodeName, Plan};
use upkeep_files::{TaskCache, TaskFiles};
use upkeep_model::task_cache::tasks_with_inputs;

use crate::{Client, Result, RunExt, standing_run};

/// Fills in `plan.stale_tasks`, from the named nodes and their needs. No names means all nodes.
pub fn find_stale_tasks(client: &Client, plan: &mut Plan, names: &[NodeName]) -> Result<()> {
    let mut tasks = tasks_with_inputs(plan, names);
    tasks.retain(|task| task.policy.cache != CacheUse::Never);
    if tasks.is_empty() {
        return Ok(());
    }
    let Some(run) = standing_run(client, &plan.project.key)? else { return Ok(()) };
    let (state, home) = (run.state()?, &client.home);
    tasks.retain(|task| state.task_instance(&task.name).is_some_and(Instance::is_finished));
    let stale = tasks.into_iter().filter_map(|task| {
        let files = TaskFiles::new(home, &plan.dir, &task.spec);
        let reason = TaskCache::new(home, &plan.project.key, &task.name, files).why_stale()?;
        Some((task.name.clone(), reason.to_owned()))
    });
    plan.stale_tasks = stale.collect();
    Ok(())
}
