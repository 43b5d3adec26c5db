//! Takes one step of an order, other than a download. Every function here blocks.

use upkeep_core::NodeName;
use upkeep_fleet_model::host::{Scope, Step, StepError};
use upkeep_fleet_model::order::{Artifact, ProjectConfig};

use super::command::{Upkeep, mask};
use super::project::Project;
use super::up::Up;
use super::{download, self_upgrade};
use crate::Result;

/// `None` if it is not known how the step went, as when the daemon was killed meanwhile.
pub(super) fn take(project: &Project, step: &Step) -> Option<Result<(), StepError>> {
    match prepare(project, step) {
        Ok(Some(command)) => Some(command.run()?.map_err(|error| masked(error, project))),
        Ok(None) => Some(Ok(())),
        Err(error) => Some(Err(StepError::Refused(error.to_string()))),
    }
}

fn masked(mut error: StepError, project: &Project) -> StepError {
    let (StepError::Refused(text) | StepError::Failed(text)) = &mut error;
    if let Ok(Some(run)) = project.run() {
        *text = mask(text, &run);
    }
    error
}

/// Does the agent's own part of a step, and returns the command for the rest, if there is any.
fn prepare<'a>(project: &'a Project, step: &Step) -> Result<Option<Upkeep<'a>>> {
    let upkeep = Upkeep::new(&project.client);
    let in_project = |upkeep: Upkeep<'a>| -> Result<Upkeep<'a>> {
        Ok(upkeep.args(["--file"]).args([project.config_file()?]))
    };
    // The config is checked before each use, because a link may have changed since it was stored.
    let checked = |upkeep| project.load_stored().and_then(|_| in_project(upkeep));
    let command = match step {
        Step::Download(_) => return Ok(None),
        Step::WriteConfig(config) => return replace_config(project, config).map(|()| None),
        Step::RestoreConfig(config) => return project.write_config(config).map(|()| None),
        Step::Upgrade(release) => {
            let upkeep = checked(upkeep)?.args(["upgrade", release.name.as_str(), "--detach"]);
            let upkeep = upkeep.args(["--version", release.version.as_str()]);
            match &release.artifact {
                Some(artifact) => with_source(upkeep, project, artifact)?,
                None => upkeep,
            }
        }
        Step::Rollback { release, version } => checked(upkeep)?.args([
            "rollback",
            release.as_str(),
            "--detach",
            "--to",
            version.as_str(),
        ]),
        Step::Up { scope, without } => match Up::new(&project.load_stored()?, scope, without)? {
            Some(Up { names, left_out }) => in_project(upkeep)?
                .args(["up"])
                .args(left_out.iter().map(|name| format!("--leave-out={name}")))
                .args(names.iter().map(NodeName::as_str)),
            None => return Ok(None),
        },
        Step::Stop(_) if project.run()?.is_none() => return Ok(None),
        Step::Stop(Scope::Project) => in_project(upkeep)?.args(["down"]),
        Step::Stop(Scope::Services(names)) => {
            in_project(upkeep)?.args(["stop"]).args(names.iter().map(NodeName::as_str))
        }
        Step::Restart(names) => {
            checked(upkeep)?.args(["restart"]).args(names.iter().map(ToString::to_string))
        }
        Step::UpgradeDaemon { version, artifact } => {
            self_upgrade::keep_binary(project)?;
            let upkeep = upkeep.args(self_upgrade::COMMAND).args(["--version", version.as_str()]);
            with_source(upkeep, project, artifact)?
        }
        Step::RestoreDaemon => {
            upkeep.args(self_upgrade::COMMAND).args([self_upgrade::kept_binary(project)])
        }
    };
    Ok(Some(command))
}

fn replace_config(project: &Project, config: &ProjectConfig) -> Result<()> {
    project.load(config)?;
    // A config that cannot be read could not be put back, so that error is a refusal too.
    if project.read_config()?.as_ref() != Some(config) {
        project.write_config(config)?;
    }
    Ok(())
}

fn with_source<'a>(
    upkeep: Upkeep<'a>,
    project: &Project,
    artifact: &Artifact,
) -> Result<Upkeep<'a>> {
    let path = download::path_of(project, artifact)?;
    Ok(upkeep.args([path]).args(["--sha256", &artifact.sha256]))
}
