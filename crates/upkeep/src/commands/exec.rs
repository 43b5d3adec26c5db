//! `exec`.

use std::{collections::BTreeMap, ffi::OsString, sync::Arc};

use clap::Args;
use upkeep_client::InstanceId;
use upkeep_core::{
    EnvLayers, Environment, Kind, NodeName, Plan, Port, ProcessRole, ResolvedEnv, RunState,
    SideFileCache, StoredSpecs, UnknownNode,
};
use upkeep_daemon::ExecError;
use upkeep_model::plan::exec_environment;

use super::options::Overrides;
use crate::{
    cli::Global,
    failure::{Code, Failure, Outcome},
    render::changes,
    scope::{self, Scope},
};

#[derive(Debug, Args)]
#[command(after_help = "\
The exit code is the command's; 127 if it was not found, and 126 if it could not be run.

Example:
  upkeep exec web -- sh -c 'psql \"$DATABASE_URL\"'")]
pub struct Exec {
    /// A node, or a single replica such as web#2
    name: InstanceId,
    #[command(flatten)]
    overrides: Overrides,
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self, global: &Global) -> Outcome {
        let overrides = self.overrides.environment();
        let scope = Scope::find(global)?.overriding(overrides.clone());
        let (state, files) = scope.stored()?;
        let mut caller = std::env::vars_os().collect::<Environment>();
        let is_going = |id: &&InstanceId| state.current(id).is_some() || scope.file.is_none();
        let is_ad_hoc = |id: &&InstanceId| state.definition(id).is_some_and(|it| it.ad_hoc);
        let stored = state.select(&self.name).find(|id| is_going(id) || is_ad_hoc(id));
        let stored = stored.map(|id| as_stored(&scope, &state, &files, id)).transpose()?;
        caller.overlay(&overrides);
        let (mut layers, plan) = match stored {
            Some(layers) if scope.file.is_none() || !names_other_env_file(&layers, &caller) => {
                (layers, None)
            }
            _ => {
                let plan = scope.required_plan()?;
                (as_declared(&scope, &state, &plan, &self.name)?, Some(plan))
            }
        };
        let (inherited, kept) =
            exec_environment(&state, &files, plan.as_ref(), self.name.node(), &caller);
        changes::kept_variables(&kept, "`-e NAME=VALUE` overrides");
        layers.inherited = inherited;
        layers.builtin.overlay(&overrides);
        Err(match upkeep_daemon::exec(layers, self.command) {
            ExecError::Unset(error) if plan.is_some() => Failure::failed(format!(
                "{error}\nhelp: an `auto` port is chosen by the first `upkeep up`"
            )),
            ExecError::NotFound(message) => Failure::Message(Code::Passed(127), message),
            ExecError::NotRunnable(message) => Failure::Message(Code::Passed(126), message),
            error => Failure::failed(error),
        })
    }
}

/// The layers of a running instance, whatever the config says by now.
fn as_stored(
    scope: &Scope,
    state: &RunState,
    files: &SideFileCache,
    id: &InstanceId,
) -> Result<EnvLayers, Failure> {
    EnvLayers::for_instance(state, files, scope.client.home(), scope.name(), id).ok_or_else(|| {
        Failure::failed(format!("what is stored of {id} is damaged; `upkeep up` stores it again"))
    })
}

/// Whether the caller's variables lead to another env file than the one whose contents are stored.
fn names_other_env_file(layers: &EnvLayers, caller: &Environment) -> bool {
    let files = layers.specs.env.iter().chain(&layers.spec.env).flat_map(|it| &it.file);
    let mut names = files.flat_map(|file| file.variables());
    names.any(|name| caller.get(name).is_some_and(|it| layers.inherited.get(name) != Some(it)))
}

/// The layers that an instance would get if it were started now, apart from what it inherits.
fn as_declared(
    scope: &Scope,
    state: &RunState,
    plan: &Plan,
    name: &InstanceId,
) -> Result<EnvLayers, Failure> {
    let unknown = || UnknownNode::new(name, scope::instances(plan));
    let id = &scope::instances(plan).find(|id| name.selects(id)).ok_or_else(unknown)?;

    let mut ports: BTreeMap<&NodeName, u16> = state.ports().collect();
    for node in &plan.nodes {
        if let Some(Port::Fixed(port)) = node.port {
            ports.insert(&node.name, port);
        }
    }
    let offset = u16::try_from(id.replica().map_or(0, |replica| replica - 1)).ok();
    let port =
        ports.get(id.node()).zip(offset).and_then(|(first, offset)| first.checked_add(offset));
    let own = ResolvedEnv::builtin_variables(scope.client.home(), scope.name(), id, port, ports);

    let node = plan.nodes.iter().find(|node| node.name == *id.node()).ok_or_else(unknown)?;
    let recipes =
        StoredSpecs { dir: plan.dir.clone(), env: plan.env.clone(), ..StoredSpecs::default() };
    let layers = EnvLayers::new(Arc::new(recipes), node.spec.clone(), Environment::default(), own);
    Ok(EnvLayers {
        role: if node.kind == Kind::Mcp { ProcessRole::SharedMcpServer } else { ProcessRole::Node },
        ..layers
    })
}
