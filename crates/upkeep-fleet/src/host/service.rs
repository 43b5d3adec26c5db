//! A host's *agent* as a supervised service. The daemon runs it as the only node of a reserved
//! project, starts it at boot, and restarts it if it exits or hangs.

use std::env;

use upkeep_client_core::commands::submit;
use upkeep_client_core::{Client, Run, RunExt, standing_run};
use upkeep_core::{
    Backoff, CommandLine, EnvironmentUpdate, Health, HealthSource, Kind, Node, NodeName, OnSilent,
    Plan, Policy, Readiness, Restart, Spec, StartMode, StartRequest, Template,
};

use crate::{Error, ErrorExt, Result};

/// The first argument that makes the `upkeep` binary run as the agent.
pub const ARG: &str = "__fleet-agent";

/// The key of the agent's project. The keys of users' projects start with `id:` or `file:`.
const PROJECT: &str = "upkeep:fleet-agent";

/// The agent outlives `fleet join`, so it must not inherit that command's secrets. The projects that
/// it deploys inherit these in turn.
const INHERITED_ENV: [&str; 10] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_ALL",
    "TZ",
    "XDG_RUNTIME_DIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// The agent's run, if an agent has ever been started.
pub fn run(client: &Client) -> Option<Run> {
    standing_run(client, PROJECT).ok().flatten()
}

pub fn is_agent_run(candidate: &Run) -> bool {
    run(candidate.client()).is_some_and(|run| run.id() == candidate.id())
}

fn node_name() -> NodeName {
    "agent".parse().expect("the name is valid")
}

pub(super) fn is_running(client: &Client) -> bool {
    let status = run(client).and_then(|run| run.status().ok());
    status.is_some_and(|status| status.nodes.iter().any(|node| node.pid.is_some()))
}

/// Starts the agent from this binary, in place of any that is running, and waits for the outcome.
pub(super) fn restart(client: &Client) -> Result<()> {
    let program = env::current_exe().ok().and_then(|path| path.into_os_string().into_string().ok());
    let program =
        program.ok_or_else(|| Error::failed("upkeep's own path is unknown, or is not UTF-8"))?;
    let inherited = INHERITED_ENV.iter().filter_map(|name| Some((name, env::var_os(name)?)));
    let start = StartRequest {
        mode: StartMode::Restart,
        run: None,
        plan: Some(plan(&program)),
        names: vec![node_name().into()],
        environment: inherited.collect(),
        update: EnvironmentUpdate::Named,
    };
    let report = submit(client, standing_run(client, PROJECT)?.as_ref(), start)?.finish()?;
    let Some(failed) = report.nodes.into_iter().find(|node| !node.ok) else { return Ok(()) };
    let cause = failed.error.unwrap_or("it failed".into());
    Err(Error::failed(format!("the fleet's agent did not start: {cause}"))
        .with_help(format!("`upkeep --run {} logs` has its output", report.run)))
}

/// Restarts the agent from the path that it was first started from, and waits for the outcome.
pub(crate) fn restart_as_defined(client: &Client) -> Result<()> {
    let Some(run) = standing_run(client, PROJECT)? else { return Ok(()) };
    run.restart(&[node_name().into()])?.finish().map(drop)
}

/// Stops the agent, and waits until it has ended.
pub(crate) fn stop(client: &Client) -> Result<()> {
    let Some(run) = standing_run(client, PROJECT)? else { return Ok(()) };
    if run.down()?.finish()?.ok {
        return Ok(());
    }
    Err(Error::failed("the fleet's agent did not stop")
        .with_help(format!("`upkeep --run {} status` shows its state", run.id())))
}

fn plan(program: &str) -> Plan {
    let (source, on_silent) = (HealthSource::Watchdog, OnSilent::Restart);
    let policy = Policy {
        ready: Readiness::Notify,
        health: Some(Health { source, on_silent, ..Health::default() }),
        restart: Restart::Always,
        backoff: Backoff::millis(100, 5000),
        ..Policy::default()
    };
    let spec = Spec::new(CommandLine::Argv([program, ARG].map(Template::literal).into()));
    let (node, starts_at_boot) = (Node::new(node_name(), Kind::Service, policy, spec), true);
    Plan::built_in("upkeep-fleet", PROJECT, starts_at_boot, node)
}
