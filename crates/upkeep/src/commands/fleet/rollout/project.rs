//! The project that a fleet's command is about, and the config that a deploy sends to the hosts.
//!
//! A fleet knows a project by the name in its config. The project need never have run here.

use std::env;
use std::path::PathBuf;

use upkeep_client::RunId;
use upkeep_config::{FILE_NAME, Portable};
use upkeep_core::{Environment, Plan, Template};
use upkeep_fleet::operator::Folder;
use upkeep_fleet_model::order::{MAX_CONFIG_BYTES, ProjectConfig, daemon_project};
use upkeep_import::Format;

use crate::scope::{ProjectScope, Purpose};
use crate::{CliError, GlobalArgs};

/// A config that has been checked for the hosts.
pub struct Deployable {
    pub plan: Plan,
    pub config: ProjectConfig,
    /// This machine's env files, overrides and releases, which must not reach the hosts.
    pub local_paths: Vec<PathBuf>,
}

impl Deployable {
    pub fn load(folder: &Folder, global: &GlobalArgs) -> Result<Self, CliError> {
        let file = find_config(global)?.ok_or_else(|| no_project("--file"))?;
        if Format::detect(&file).is_some() {
            return Err(CliError::refused(format!(
                "a fleet takes only upkeep's own config, and {} is another tool's\n\
                 help: `upkeep init` converts it",
                file.display()
            )));
        }
        if global.config_files().len() > 1 {
            return Err(CliError::refused(
                "a fleet takes one config with what it includes, and no override\n\
                 help: give `--file` once",
            ));
        }
        let variables: Environment = env::vars_os().collect();
        let Portable { mut texts, local_files, plan, env_files } =
            upkeep_config::load_portable(&file, &variables)?;
        if plan.dir.starts_with(upkeep_config::resolve(folder.path())?) {
            return Err(CliError::refused(format!(
                "{} runs the fleet itself, and is not for its hosts\n\
                 help: run this in your project's folder, or name its config with --file",
                file.display()
            )));
        }
        // On a host, the project's own config always has the usual name.
        let own_name = file.file_name().unwrap_or_default().to_string_lossy();
        let own_text = texts.remove(&*own_name).unwrap_or_default();
        if texts.insert(FILE_NAME.into(), own_text).is_some() {
            return Err(CliError::refused(format!(
                "on the hosts {own_name} becomes {FILE_NAME}, so it cannot include a file of that name\n\
                 help: rename the included file"
            )));
        }
        let config = ProjectConfig { files: texts };
        if config.size() > MAX_CONFIG_BYTES {
            return Err(CliError::refused(format!(
                "a fleet takes a config of at most {} KiB, with all that it includes\nhelp: split the project",
                MAX_CONFIG_BYTES >> 10
            )));
        }
        check_name(&plan.project.name)?;
        let local_path = |path: &Template| path.expand(|name| variables.get(name)).ok();
        let env_files = env_files.iter().filter_map(local_path).map(|path| plan.dir.join(path));
        let releases = plan.releases.iter().map(|release| release.dir.clone());
        let local_paths = env_files.chain(releases).chain(local_files).collect();
        Ok(Self { plan, config, local_paths })
    }
}

/// The name that `--run` gives, or else that of the config's project, even if the config is invalid.
pub fn find_name(global: &GlobalArgs) -> Result<Option<RunId>, CliError> {
    if global.run.is_some() {
        return Ok(global.run.clone());
    }
    let project =
        find_config(global)?.map(|file| upkeep_config::identify_portable(&file)).transpose()?;
    Ok(project.map(|project| project.name))
}

pub fn required_name(global: &GlobalArgs) -> Result<RunId, CliError> {
    let name = find_name(global)?.ok_or_else(|| no_project("--file or --run"))?;
    check_name(&name).map(|()| name)
}

fn find_config(global: &GlobalArgs) -> Result<Option<PathBuf>, CliError> {
    // For this purpose, other tools' configs are not searched for.
    Ok(ProjectScope::find_for(Purpose::Serve, global)?.file)
}

fn check_name(name: &RunId) -> Result<(), CliError> {
    if *name == daemon_project() {
        return Err(CliError::refused(format!(
            "the name {name} is kept for upgrades of upkeep itself\n\
             help: give the project another `name` in its config"
        )));
    }
    Ok(())
}

fn no_project(flags: &str) -> CliError {
    CliError::refused(format!(
        "there is no upkeep.toml in this folder or above it\n\
         help: run this in your project's folder, or name the project with {flags}"
    ))
}
