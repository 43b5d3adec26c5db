//! The *forwarder*, which carries out `log.forward`, as a supervised service. The daemon runs it as
//! the only node of a reserved project. Commands start it, and it stops itself when it is idle.

use std::{env, fs};

use upkeep_core::{
    Backoff, CommandLine, EnvironmentUpdate, Kind, Node, NodeName, Plan, Policy, Readiness, Spec,
    StartMode, StartRequest, Template,
};
use upkeep_os::lock::Lock;
use upkeep_store::{IoContext, forwarding};

use crate::commands::submit;
use crate::{Client, Result, Run, RunExt, standing_run};

/// The first argument that makes the `upkeep` binary run as the forwarder.
pub const ARG: &str = "__forward";

/// The key of the forwarder's project. The keys of users' projects start with `id:` or `file:`.
const PROJECT: &str = "upkeep:forwarder";

fn node_name() -> NodeName {
    "forwarder".parse().expect("the name is valid")
}

pub(crate) fn is_needed_by(plan: &Plan) -> bool {
    plan.nodes.iter().any(|node| node.spec.log_forward.is_some())
}

/// Asks the daemon to start the forwarder, and does not wait for that. Call it after the command
/// that starts the nodes, so that the forwarder has something to do.
pub(crate) fn start(client: &Client) -> Result<()> {
    let _lock = lock(client)?;
    let program = fs::canonicalize(&client.program).unwrap_or_else(|_| client.program.clone());
    let argv = [&program.to_string_lossy(), ARG].map(Template::literal);
    let policy = Policy {
        ready: Readiness::Notify,
        backoff: Backoff::millis(100, 5000),
        ..Policy::default()
    };
    let spec = Spec::new(CommandLine::Argv(argv.into()));
    let (node, starts_at_boot) = (Node::new(node_name(), Kind::Service, policy, spec), true);
    let start = StartRequest {
        mode: StartMode::Start,
        run: None,
        plan: Some(Plan::built_in("upkeep-logs", PROJECT, starts_at_boot, node)),
        names: vec![node_name().into()],
        // It outlives this command, so it must not inherit this command's secrets.
        environment: env::var_os("PATH").map(|path| ("PATH", path)).into_iter().collect(),
        update: EnvironmentUpdate::Named,
    };
    submit(client, standing_run(client, PROJECT)?.as_ref(), start).map(drop)
}

/// Has the daemon stop the forwarder, if `is_idle`. No command can start it in between the two.
pub fn stop_if(client: &Client, is_idle: impl FnOnce() -> bool) -> Result<()> {
    let _lock = lock(client)?;
    match standing_run(client, PROJECT)?.filter(|_| is_idle()) {
        Some(run) => run.stop(&[node_name().into()]).map(drop),
        None => Ok(()),
    }
}

fn lock(client: &Client) -> Result<Lock> {
    let path = client.home.forwarder_lock();
    Ok(Lock::acquire(&path).context("lock", &path)?)
}

/// What is wrong with the forwarding of a run's logs, as sentences.
pub fn problems(run: &Run) -> Vec<String> {
    let progress = forwarding::read(&run.dir);
    let Some(state) = run.dir.forwarding().exists().then(|| run.state().ok()).flatten() else {
        return Vec::new();
    };
    let files = run.side_files(&state);
    let is_forwarded = |name: &NodeName| {
        let spec = state.nodes.get(name).and_then(|node| files.spec(node));
        spec.is_some_and(|(_, spec)| spec.log_forward.is_some())
    };
    let errors = progress.errors.iter().filter(|(name, _)| is_forwarded(name));
    let mut problems = Vec::from_iter(
        errors.map(|(name, why)| format!("the log of {name} is not being forwarded: {why}")),
    );
    if state.is_active() && state.nodes.keys().any(is_forwarded) {
        let forwarder = standing_run(&run.client, PROJECT).ok().flatten();
        if !forwarder.is_some_and(|run| run.state().is_ok_and(|state| state.is_active())) {
            problems.push(
                "logs are not being forwarded: the forwarder is stopped until the next `upkeep up`"
                    .into(),
            );
        }
        if progress.lost_bytes > 0 {
            let lost = progress.lost_bytes;
            problems.push(format!(
                "{lost} bytes of output were rotated away before they were forwarded"
            ));
        }
    }
    problems
}
