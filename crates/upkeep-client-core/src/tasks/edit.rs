//! `upkeep edit`: changing the tasks of a run. The client parses the edits, and the daemon applies
//! them. A run keeps its commands (specs) and variables in private side files until it is done.

use std::fmt::Display;
use std::sync::Arc;

use upkeep_core::{
    CommandLine, ConfigOrigin, EnvLayers, Environment, Event, EventData, InstanceId, Kind,
    OnceCommand, Progress, ReopenRequest, ResolvedEnv, RunState, Spec, StoredSpecs, data_folder,
};
use upkeep_model::plan::stored_variables;
use upkeep_store::side_files::SideFileDir;

use crate::surfaces::check_may_open_gates;
use crate::{Error, ErrorExt, Result, Run, RunExt, project, standing_run};

/// The longest batch of edits, in bytes.
pub const MAX_BATCH: usize = 16 << 20;

impl Run {
    /// Applies a batch of edits, written as `{"commands": [{"op": …}]}`, and returns its event.
    ///
    /// A batch applies whole or not at all. A rejected batch is journalled too, and is a
    /// [`Refused`](crate::ErrorKind::Refused) error here.
    pub fn edit(&self, batch: impl AsRef<[u8]>) -> Result<Event> {
        let state = self.state()?;
        // An edit can open or bypass a gate, which awaits a person. Some agents may not do that.
        let mut gates = state.nodes.values().filter(|node| node.definition.kind == Kind::Gate);
        if gates.any(|gate| !gate.satisfies_dependents()) {
            check_may_open_gates("edit a run that has a closed gate")?;
        }
        let submit = |state: &RunState| self.send_once(self.read_batch(state, batch.as_ref())?);
        let event = match submit(&state) {
            // The run ended, and deleted its side files, after its state was read.
            Err(_) if !state.has_deleted_files() && self.state()?.has_deleted_files() => {
                submit(&self.state()?)?
            }
            result => result?,
        };
        let event = event.ok_or_else(|| Error::failed("the journal has no record of the edit"))?;
        match event.parse_data() {
            Some(EventData::EditRejected { reason }) => {
                Err(Error::refused(format!("the batch was rejected: {reason}")))
            }
            _ => Ok(event),
        }
    }

    /// Parses a batch. A parse error goes into the command, so that the daemon journals it.
    fn read_batch(&self, state: &RunState, batch: &[u8]) -> Result<OnceCommand> {
        if batch.len() > MAX_BATCH {
            let reason = format!("a batch may be at most {} MiB long", MAX_BATCH >> 20);
            return Ok(OnceCommand::Edit(Err(reason)));
        }
        // The daemon explains why the run of a project's services takes no edits.
        let Some(run) = &state.task_run else { return Ok(OnceCommand::Edit(Ok(Vec::new()))) };
        if run.progress == Progress::Stopped {
            return Ok(OnceCommand::Edit(Err("the run has been stopped".into())));
        }
        // `Some` only for a finished run, which is reopened with its variables loaded afresh.
        let origin = run.origin.as_ref().filter(|_| state.has_deleted_files());
        let files = SideFileDir::of(&self.dir);
        let (specs, inherited) = match origin {
            Some(origin) => self.reload_variables(state, origin)?,
            None => (files.get(run.spec_file)?, files.get(run.environment)?),
        };
        // Work out which variables a new task would see, since the batch may refer to them.
        let placeholder: InstanceId = "node".parse().map_err(Error::failed)?;
        let home = self.client.home();
        let mut builtins =
            ResolvedEnv::builtin_variables(home, self.id(), &placeholder, None, state.ports());
        builtins.overlay(&state.url_variables(placeholder.node()));
        builtins.set(data_folder::VARIABLE, state.data_folder(home, self.id(), placeholder.node()));
        let empty_spec = Spec::new(CommandLine::Argv(Vec::new()));
        let layers = EnvLayers::new(specs.into(), empty_spec, inherited, builtins);
        let known =
            layers.resolve().map_or_else(|_| layers.inherited.clone(), |resolved| resolved.env);
        let inherit =
            run.origin.as_ref().map(|origin| origin.inherit_env.clone()).unwrap_or_default();
        Ok(match upkeep_config::edits(batch, &layers.specs.dir, &known, &inherit) {
            Ok(batch) if origin.is_some() => {
                let (specs, environment) = (Arc::unwrap_or_clone(layers.specs), layers.inherited);
                OnceCommand::Reopen(Box::new(ReopenRequest { batch, specs, environment }))
            }
            batch => OnceCommand::Edit(batch),
        })
    }

    /// The project's variables and the environment, for a finished run that has deleted its own.
    fn reload_variables(
        &self,
        state: &RunState,
        origin: &ConfigOrigin,
    ) -> Result<(StoredSpecs, Environment)> {
        let specs = StoredSpecs { dir: origin.dir.clone(), ..StoredSpecs::default() };
        let caller: Environment = std::env::vars_os().collect();
        let Some(project) = state.project.as_ref().filter(|_| origin.has_project_variables) else {
            return Ok((specs, caller));
        };
        let unreadable = |cause: &dyn Display| {
            Error::refused(format!(
                "the run is done, so the edit needs the project's variables from its config: {cause}"
            ))
        };
        let file = project::config_file(self, project)
            .ok_or_else(|| unreadable(&"the file no longer exists"))?;
        let mut visible = Environment::default();
        if let Some(standing) = standing_run(&self.client, &project.key)? {
            let state = standing.state()?;
            visible = stored_variables(&state, &standing.side_files(&state));
        }
        visible.overlay(&caller);
        let plan = upkeep_config::load_with_overrides(&file, &project.overrides, &visible)
            .map_err(|error| unreadable(&error))?;
        let mut environment = caller;
        for name in plan.env.iter().flat_map(|assignment| assignment.variables()) {
            environment.assign(name, visible.get(name));
        }
        Ok((StoredSpecs { env: plan.env, ..specs }, environment))
    }
}
