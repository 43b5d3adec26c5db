//! A project that the fleet deploys to this host: the folder `ROOT/PROJECT`, its config, and its
//! run (the daemon's record of its services).
//!
//! Everything that an order names is reached through [`Project`], which refuses a folder, a link
//! or an `id` that leads out of the root.

use std::env;
use std::path::{Component, Path, PathBuf};

use upkeep_client_core::{Client, Run, RunExt, project};
use upkeep_config::FILE_NAME;
use upkeep_core::{Environment, Plan, RunId};
use upkeep_fleet_model::order::{ProjectConfig, daemon_project};

use super::store;
use crate::host::HostContext;
use crate::{Error, ErrorExt, Result};

#[derive(Debug, Clone)]
pub(super) struct Project {
    pub client: Client,
    pub name: RunId,
    /// Where the agent keeps its own files for the project.
    pub state_dir: PathBuf,
    root: PathBuf,
}

/// A config that is valid on this host, and stays inside the root.
pub(super) struct Loaded {
    pub plan: Plan,
    pub run: Option<Run>,
}

impl Project {
    pub fn new(context: &HostContext, name: &RunId) -> Self {
        Self {
            client: context.client.clone(),
            name: name.clone(),
            state_dir: store::projects_dir(context).join(name.as_str()),
            root: context.root.clone(),
        }
    }

    /// Whether this stands for upkeep itself, and so has no folder.
    pub fn is_daemon(&self) -> bool {
        self.name == daemon_project()
    }

    /// The path of the config, which need not exist.
    pub fn config_file(&self) -> Result<PathBuf> {
        let dir = self.root.join(self.name.as_str());
        let file = dir.join(FILE_NAME);
        self.confine(&dir).and_then(|()| self.confine(&file)).map(|()| file)
    }

    /// The run of the config that is in the folder now.
    pub fn run(&self) -> Result<Option<Run>> {
        let file = self.config_file()?;
        Ok(self.find(upkeep_config::identify(&file)?, &file)?.1)
    }

    /// Loads the config that is in the folder now.
    pub fn load_stored(&self) -> Result<Loaded> {
        if self.read_config()?.is_none() {
            return Err(Error::refused(format!(
                "{} has not been deployed to this host",
                self.name
            )));
        }
        self.load_with(upkeep_config::load_with_overrides)
    }

    /// Checks `config` as if it were in the folder, with the host's own env files and variables.
    pub fn load(&self, config: &ProjectConfig) -> Result<Loaded> {
        self.check_paths(config)?;
        self.load_with(|file, overrides, environment| {
            upkeep_config::load_texts(file, &config.files, overrides, environment)
        })
    }

    /// `read` gets the config's path, and the overrides and variables that a command would have.
    fn load_with(
        &self,
        read: impl FnOnce(&Path, &[PathBuf], &Environment) -> Result<Plan, upkeep_config::Error>,
    ) -> Result<Loaded> {
        let (file, present_run) = (self.config_file()?, self.run()?);
        let state = present_run.as_ref().map(Run::state).transpose()?.unwrap_or_default();
        let files = present_run.as_ref().map(|run| run.side_files(&state)).unwrap_or_default();
        let mut environment = upkeep_model::plan::stored_variables(&state, &files);
        environment.overlay(&Environment::from_iter(env::vars_os()));
        let mut plan = read(&file, state.overrides(), &environment)?;
        for release in &plan.releases {
            self.confine(&release.dir)?;
        }
        let (identity, run) = self.find(plan.project.clone(), &file)?;
        if !state.is_down() && run.as_ref().map(Run::id) != present_run.as_ref().map(Run::id) {
            let message = "the config changes the project's `id`, so its services would run twice";
            return Err(Error::refused(message).with_help("run `upkeep down` on the host first"));
        }
        project::assign(&mut plan, &identity);
        Ok(Loaded { plan, run })
    }

    /// A config's `id` finds its run wherever that was started, which may be in another folder.
    fn find(
        &self,
        identity: upkeep_core::Project,
        file: &Path,
    ) -> Result<(upkeep_core::Project, Option<Run>)> {
        let (identity, run) = project::find(&self.client, identity, file)?;
        let known = run.as_ref().map(Run::state).transpose()?.and_then(|state| state.project);
        if let Some(folder) = known.as_ref().and_then(project::folder)
            && upkeep_config::resolve(folder)? != upkeep_config::resolve(&file.with_file_name(""))?
        {
            let message =
                format!("the config's `id` is that of the project in {}", folder.display());
            return Err(Error::refused(message).with_help("give each project an `id` of its own"));
        }
        Ok((identity, run))
    }

    pub fn confine(&self, path: &Path) -> Result<()> {
        // Links are resolved as far as the path exists, so a `..` may be left in the rest.
        let real = upkeep_config::resolve(path)?;
        let climbs = real.components().any(|part| part == Component::ParentDir);
        if real.starts_with(&self.root) && real != self.root && !climbs {
            return Ok(());
        }
        let (path, root) = (path.display(), self.root.display());
        Err(Error::refused(format!("{path} is not inside {root}, the root of this host"))
            .with_help("a host acts only inside the `--root` that it joined with"))
    }
}
