//! Works out from a project's stored settings whose output goes to which destination.

use std::collections::BTreeMap;
use std::path::PathBuf;

use upkeep_client_core::{Result, Run, RunExt};
use upkeep_core::{EnvLayers, Environment, InstanceId, LogDestination, RunState, SideFileCache};

/// The nodes of one project that share a destination.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub destination: LogDestination,
    pub nodes: Vec<InstanceId>,
    /// For a command. `None` if its variables cannot be expanded.
    pub launch: Option<Launch>,
    /// Whether the project is down, so that the job ends once it has sent what there is.
    pub is_last: bool,
}

/// The project's folder and variables.
#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    pub dir: PathBuf,
    pub env: Environment,
}

/// `down` deletes a project's variables, so its last jobs keep those of the `previous` ones.
pub fn all_of(run: &Run, previous: &[Job]) -> Result<Vec<Job>> {
    let state = run.state()?;
    if !state.is_active() && !previous.is_empty() {
        return Ok(previous.iter().map(|job| Job { is_last: true, ..job.clone() }).collect());
    }
    let files = run.side_files(&state);
    let mut nodes = BTreeMap::<&LogDestination, Vec<InstanceId>>::new();
    for (name, node) in &state.nodes {
        if let Some(destination) = files.spec(node).and_then(|(_, spec)| spec.log_forward.as_ref())
        {
            nodes.entry(destination).or_default().push(name.clone().into());
        }
    }
    let job = |(destination, nodes): (&LogDestination, Vec<InstanceId>)| {
        let is_command = matches!(destination, LogDestination::Command { .. });
        let launch = is_command.then(|| launch(run, &state, &files, &nodes)).flatten();
        Job { destination: destination.clone(), nodes, launch, is_last: !state.is_active() }
    };
    Ok(nodes.into_iter().map(job).collect())
}

/// The project's variables as one of `nodes` has them, without that node's own.
fn launch(
    run: &Run,
    state: &RunState,
    files: &SideFileCache,
    nodes: &[InstanceId],
) -> Option<Launch> {
    let instances = nodes.iter().flat_map(|name| state.select(name));
    let id = instances
        .min_by_key(|id| state.nodes.get(id.node()).is_none_or(|it| it.environment.is_none()))?;
    let mut layers = EnvLayers::for_instance(state, files, run.client().home(), run.id(), id)?;
    (layers.spec.env, layers.spec.dir, layers.spec.location) = Default::default();
    let (dir, mut env) = (layers.specs.dir.clone(), layers.resolve().ok()?.env);
    for name in ["PORT", "PWD", "UPKEEP_DATA", "UPKEEP_NODE", "UPKEEP_REPLICA"] {
        env.assign(name, None);
    }
    Some(Launch { dir, env })
}
