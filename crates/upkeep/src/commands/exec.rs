//! `upkeep exec`: replaces this process with a command in a service's or task's environment. The
//! environment has layers: inherited variables, the config's, and upkeep's built-in ones. These
//! come from what was stored when the service started, or else from the plan (the loaded config).

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::Args;
use upkeep_client::InstanceId;
use upkeep_client_core::commands::planned_urls;
use upkeep_core::{
    EnvLayers, Environment, Kind, NodeName, Plan, Port, ProcessRole, ResolvedEnv, RunState,
    StoredSpecs, UnknownNode, data_folder, url_variable,
};
use upkeep_daemon::ExecError;
use upkeep_model::plan::exec_environment;

use super::options::EnvArgs;
use crate::render::changes;
use crate::scope::{self, ProjectScope, Selector};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs};

#[derive(Debug, Args)]
#[command(after_help = "\
Exits with the command's exit code, 127 if it was not found, or 126 if it could not be run.

Example:
  upkeep exec web -- sh -c 'psql \"$DATABASE_URL\"'")]
pub struct ExecArgs {
    /// A service or task, or one replica such as web#2
    name: Selector,
    #[command(flatten)]
    overrides: EnvArgs,
    /// The command to run
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl ExecArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let mut scope = ProjectScope::find(global)?;
        scope.overrides = self.overrides.env.into_iter().collect();
        let name = scope.select_one(&self.name)?;
        let (state, files) = scope.stored_state()?;
        let mut caller = std::env::vars_os().collect::<Environment>();
        // A running instance keeps the layers that it was started with, even if the config changes.
        let uses_stored = |id: &&InstanceId| {
            let is_ad_hoc = state.definition(id).is_some_and(|node| node.ad_hoc);
            state.current(id).is_some() || scope.file.is_none() || is_ad_hoc
        };
        // While a replica is being replaced, `web` means its current process, and `web@b` is exact.
        let is_selected = |id: &&InstanceId| name.is_alternate() || !state.is_superseded(id);
        let stored = state.select(&name).filter(is_selected).find(uses_stored).map(|id| {
            let help = "`upkeep up` stores them again";
            let damaged = format!("the stored settings of {id} are damaged\nhelp: {help}");
            EnvLayers::for_instance(&state, &files, scope.client.home(), &scope.name, id)
                .ok_or(CliError::failed(damaged))
        });
        caller.overlay(&scope.overrides);
        let (mut layers, plan) = match stored.transpose()? {
            Some(layers) if scope.file.is_none() || !selects_other_env_file(&layers, &caller) => {
                (layers, None)
            }
            _ => {
                let plan = scope.required_plan()?;
                (declared_layers(&scope, &state, &plan, &name)?, Some(plan))
            }
        };
        let (inherited, kept_variables) =
            exec_environment(&state, &files, plan.as_ref(), name.node(), &caller);
        changes::note_kept_variables(&kept_variables, "`-e NAME=VALUE` overrides");
        layers.inherited = inherited;
        layers.builtin.overlay(&scope.overrides);
        Err(match upkeep_daemon::exec(layers, self.command) {
            ExecError::Unset(error) if plan.is_some() => CliError::failed(format!(
                "{error}\nhelp: an `auto` port is chosen by the first `upkeep up`"
            )),
            ExecError::NotFound(message) => CliError::Message(ExitStatus(127), message),
            ExecError::NotRunnable(message) => CliError::Message(ExitStatus(126), message),
            error => CliError::failed(error),
        })
    }
}

/// Whether the caller's variables expand an `env_file` path to a different file than was stored.
fn selects_other_env_file(layers: &EnvLayers, caller: &Environment) -> bool {
    let assignments = layers.specs.env.iter().chain(&layers.spec.env);
    let files = assignments.flat_map(|assignment| &assignment.file);
    let mut names = files.flat_map(|file| file.variables());
    names.any(|name| caller.get(name).is_some_and(|now| layers.inherited.get(name) != Some(now)))
}

/// The environment layers that the config gives an instance now, without inherited variables.
fn declared_layers(
    scope: &ProjectScope,
    state: &RunState,
    plan: &Plan,
    name: &InstanceId,
) -> Result<EnvLayers, CliError> {
    let unknown = || UnknownNode::new(name, scope::instances(plan));
    let id = &scope::instances(plan).find(|id| name.selects(id)).ok_or_else(unknown)?;

    let mut ports: BTreeMap<&NodeName, u16> = state.ports().collect();
    for node in &plan.nodes {
        if let Some(Port::Fixed(port)) = node.port {
            ports.insert(&node.name, port);
        }
    }
    let node = plan.nodes.iter().find(|node| node.name == *id.node()).ok_or_else(unknown)?;
    let first_port = match node.port {
        Some(Port::Fixed(port)) => Some(port),
        _ => state.nodes.get(&node.name).and_then(|stored| stored.definition.port),
    };
    let port = first_port.and_then(|first| node.policy.port_of(first, &state.active_id(id)));
    let mut builtin =
        ResolvedEnv::builtin_variables(scope.client.home(), &scope.name, id, port, ports);
    let data = data_folder::lasting(scope.client.home(), &plan.project.key, id.node());
    builtin.set(data_folder::VARIABLE, data);
    let urls = planned_urls(&scope.client, &scope.name, state, plan)?;
    builtin.overlay(&urls.into_iter().map(|(name, url)| (url_variable(&name), url)).collect());

    let specs =
        StoredSpecs { dir: plan.dir.clone(), env: plan.env.clone(), ..StoredSpecs::default() };
    let layers = EnvLayers::new(specs.into(), node.spec.clone(), Environment::default(), builtin);
    let role =
        if node.kind == Kind::Mcp { ProcessRole::SharedMcpServer } else { ProcessRole::Node };
    Ok(EnvLayers { role, ..layers })
}
