//! The project that a command applies to: its config file, its run, or both. A plan is a loaded
//! config. A project's run is what the daemon has recorded of its services and tasks (nodes), which
//! includes the stored environment: the variables of the commands that started them.

pub mod certificates;
pub mod discovery;
mod env_commands;
mod overrides;
mod pm2_env;
mod project_env;
mod selector;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use upkeep_client::{Client, InstanceId, Run, RunId};
use upkeep_client_core::project::{self, Checkout};
use upkeep_client_core::{ClientExt, RunExt};
use upkeep_config::Problem;
use upkeep_core::{
    Environment, EnvironmentUpdate, Plan, Project, RunState, SideFileCache, UnknownNode,
};
use upkeep_import::Format;
use upkeep_store::projects;

pub use self::discovery::{Purpose, current_dir};
pub use self::pm2_env::Pm2EnvArg;
pub use self::project_env::ProjectEnvArg;
pub use self::selector::{GlobRange, ProfileArg, Selection, Selector};
use crate::{CliError, GlobalArgs, import};

pub struct ProjectScope {
    pub client: Client,
    pub project: Project,
    /// `None` until the project has been started.
    pub run: Option<Run>,
    pub file: Option<PathBuf>,
    /// Which of the caller's variables replace the stored environment.
    pub env_update: EnvironmentUpdate,
    /// The values of `-e`.
    pub overrides: Environment,
    pub pm2_env: Option<String>,
    /// The run's name, or the name it will get unless another project takes that first.
    pub name: RunId,
    purpose: Purpose,
    /// Whether `--file`, `UPKEEP_FILE` or `--run` named the project.
    is_explicit: bool,
    warnings: OnceCell<Vec<Problem>>,
}

pub fn client() -> Result<Client, CliError> {
    Ok(Client::from_env()?.with_program(upkeep_os::daemon::own_executable()))
}

pub fn named_run(id: Option<&RunId>, global: &GlobalArgs) -> Result<Run, CliError> {
    match id {
        Some(id) => Ok(client()?.run(id)?),
        None => ProjectScope::find(global)?.required_run().cloned(),
    }
}

impl ProjectScope {
    /// Works with an invalid config, so that services can always be inspected and stopped.
    pub fn find(global: &GlobalArgs) -> Result<Self, CliError> {
        Self::find_for(Purpose::Inspect, global)
    }

    pub fn find_for(purpose: Purpose, global: &GlobalArgs) -> Result<Self, CliError> {
        let (client, named) = (client()?, global.config_files());
        let (mut project, run, file) = if let Some(id) = &global.run {
            let run = client.run(id)?;
            let unknown = Project::new(id.clone(), "");
            let state = run.state()?;
            let overrides = state.overrides().to_vec();
            let project = Project { overrides, ..state.project.unwrap_or(unknown) };
            let file = project::config_file(&run, &project);
            (project, Some(run), file)
        } else {
            discovery::find_project(named.first().map(PathBuf::as_path), purpose, &client)?
        };
        if let (Some(file), [_, named @ ..]) = (&file, named.as_slice())
            && !named.is_empty()
        {
            project.overrides = overrides::resolve(file, named)?;
        }
        let free_name = || projects::free_name(client.home_dir(), &project.name);
        let name = run.as_ref().map_or_else(free_name, |run| Ok(run.id().clone()));
        let name = name.map_err(CliError::failed)?;
        let (env_update, overrides, warnings) = Default::default();
        let is_explicit = global.names_project() || !named.is_empty();
        Ok(Self {
            client,
            project,
            run,
            file,
            env_update,
            overrides,
            pm2_env: None,
            name,
            purpose,
            is_explicit,
            warnings,
        })
    }

    /// The project's folder, and the other projects that have the same name.
    pub fn checkout(&self) -> Checkout {
        Checkout::of(&self.client, &self.project)
    }

    /// The run's state, which is empty if there is no run yet.
    pub fn state(&self) -> Result<RunState, CliError> {
        Ok(self.run.as_ref().map(Run::state).transpose()?.unwrap_or_default())
    }

    pub fn plan(&self) -> Result<Option<Plan>, CliError> {
        self.file.as_deref().map(|file| self.load(file)).transpose()
    }

    pub fn required_plan(&self) -> Result<Plan, CliError> {
        self.load(self.file.as_deref().ok_or_else(no_config_error)?)
    }

    /// The config, for a command that only needs its names. A missing env file or variable, as in a
    /// new checkout, does not keep it from loading.
    pub fn plan_for_listing(&self) -> Result<Plan, CliError> {
        self.required_plan().or_else(|error| {
            let file = self.file.as_deref().filter(|file| Format::detect(file).is_none());
            let portable =
                file.map(|file| upkeep_config::load_portable(file, &Environment::default()));
            portable.and_then(Result::ok).map(|portable| portable.plan).ok_or(error)
        })
    }

    pub fn required_run(&self) -> Result<&Run, CliError> {
        match (&self.run, &self.file) {
            (Some(run), _) => Ok(run),
            (None, None) => Err(no_config_error()),
            (None, Some(_)) => Err(CliError::refused(format!(
                "{} has never been started\nhelp: `upkeep up` starts it",
                self.name
            ))),
        }
    }

    /// The run, for a command that acts on the process of `name`.
    pub fn run_with(&self, name: &InstanceId) -> Result<&Run, CliError> {
        if !self.run_has(name)? {
            return Err(CliError::failed(format!("{name} has never been started")));
        }
        self.required_run()
    }

    /// Whether the run has a node with this name. Fails if the config has no such node either.
    pub fn run_has(&self, name: &InstanceId) -> Result<bool, CliError> {
        let (in_run, _) = self.split_known(std::slice::from_ref(name))?;
        Ok(!in_run.is_empty())
    }

    /// Splits names into those that the run knows and those that are only in the config, such as a
    /// node that was just added. Fails on a name that is in neither.
    pub fn split_known(
        &self,
        names: &[InstanceId],
    ) -> Result<(Vec<InstanceId>, Vec<InstanceId>), CliError> {
        let state = self.state()?;
        let (known, rest): (Vec<_>, Vec<_>) =
            names.iter().cloned().partition(|name| state.select(name).next().is_some());
        if !rest.is_empty() {
            let plan = match self.run {
                Some(_) => self.plan_for_listing().ok(),
                None => Some(self.plan_for_listing()?),
            };
            check_names(&rest, &state, plan.as_ref())?;
        }
        Ok((known, rest))
    }

    fn load(&self, file: &Path) -> Result<Plan, CliError> {
        let environment = self.environment()?;
        let shows_warnings = matches!(self.purpose, Purpose::Up | Purpose::Start | Purpose::Check);
        let (mut plan, mut warnings) = match Format::detect(file) {
            Some(format) => self.import(file, format, &environment)?,
            None if self.pm2_env.is_some() => {
                return Err(CliError::refused(format!(
                    "`--pm2-env` is for pm2's configs, and {} is upkeep's own\n\
                     help: leave it out, or name the pm2 config with `--file`",
                    import::display_path(file)
                )));
            }
            None => {
                let overrides = &self.project.overrides;
                let plan = upkeep_config::load_with_overrides(file, overrides, &environment)?;
                let pasted = || upkeep_config::pasted_in_commands(file, overrides);
                (plan, if shows_warnings { pasted() } else { Vec::new() })
            }
        };
        // The `pasted_in` checks warn of suspicious characters that came in with pasted text.
        warnings.extend(upkeep_config::pasted_in_env_files(&plan, &environment));
        let is_first_load = self.warnings.set(warnings).is_ok();
        if is_first_load && shows_warnings {
            import::print_warnings(self.warnings());
        }
        project::assign(&mut plan, &self.project);
        Ok(plan)
    }

    fn import(
        &self,
        file: &Path,
        format: Format,
        env: &Environment,
    ) -> Result<(Plan, Vec<Problem>), CliError> {
        let is_starting = matches!(self.purpose, Purpose::Up | Purpose::Start);
        // Reading a JavaScript config runs it, so the user must have chosen that file at some time.
        let may_execute_config = is_starting || self.is_explicit || self.has_started_config()?;
        if !may_execute_config {
            import::reject_js_config(file)?;
        }
        let (state, files) = self.stored_state()?;
        let selected = self.pm2_env.clone().or_else(|| pm2_env::remembered(&state, &files));
        let selected = selected.as_deref();
        let conversion = upkeep_import::convert_with_pm2_env(file, format, file, env, selected)?;
        let mut plan = conversion.plan(env)?;
        if let Some(name) = selected {
            pm2_env::remember(name, &mut plan);
        }
        Ok((plan, conversion.warnings))
    }

    /// Whether the run has nodes from the config, and not only ad hoc commands.
    fn has_started_config(&self) -> Result<bool, CliError> {
        let state = self.state()?;
        Ok(state.instances().filter_map(|(id, _)| state.definition(id)).any(|node| !node.ad_hoc))
    }

    /// The config's warnings. Empty until the config is loaded.
    pub fn warnings(&self) -> &[Problem] {
        self.warnings.get().map_or(&[], Vec::as_slice)
    }

    /// The stored variables (except with `--update-env`), overridden by the caller's, then by `-e`.
    pub fn environment(&self) -> Result<Environment, CliError> {
        let mut environment = self.stored_variables()?;
        environment.overlay(&env::vars_os().collect());
        environment.overlay(&self.overrides);
        Ok(environment)
    }

    /// The stored values of the variables that templates use. `--update-env` leaves none.
    fn stored_variables(&self) -> Result<Environment, CliError> {
        if self.env_update == EnvironmentUpdate::All {
            return Ok(Environment::default());
        }
        let (state, files) = self.stored_state()?;
        Ok(upkeep_model::plan::stored_variables(&state, &files))
    }

    /// The run's state, and the side files (commands and variables) that the state refers to.
    pub fn stored_state(&self) -> Result<(RunState, SideFileCache), CliError> {
        let state = self.state()?;
        let files = self.run.as_ref().map(|run| run.side_files(&state));
        Ok((state, files.unwrap_or_default()))
    }
}

pub fn instances(plan: &Plan) -> impl Iterator<Item = InstanceId> {
    plan.nodes.iter().flat_map(|node| InstanceId::all_of(&node.name, node.replicas))
}

/// Fails on a name that is in neither the run nor the config.
pub fn check_names(
    names: &[InstanceId],
    state: &RunState,
    plan: Option<&Plan>,
) -> Result<(), UnknownNode> {
    let known = state.instances().map(|(id, _)| id.clone());
    let all: BTreeSet<InstanceId> = known.chain(plan.into_iter().flat_map(instances)).collect();
    match names.iter().find(|name| !all.iter().any(|id| name.selects(id))) {
        Some(name) => Err(UnknownNode::new(name, all)),
        None => Ok(()),
    }
}

fn no_config_error() -> CliError {
    CliError::refused(
        "there is no upkeep.toml in this folder or above it\n\
         help: create one with `upkeep init`, or name a config with `--file`\n\
         help: `upkeep start NAME -- COMMAND…` supervises a command without a config\n\
         help: `upkeep status --all` shows your other projects",
    )
}
