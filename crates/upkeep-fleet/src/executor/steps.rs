//! Takes one step of an order, other than a download. Every function here blocks.

use std::collections::BTreeSet;

use upkeep_client_core::{Run, RunExt};
use upkeep_core::{Kind, Node, NodeName};
use upkeep_fleet_model::host::{Scope, Step, StepError};
use upkeep_fleet_model::order::{Artifact, ProjectConfig};
use upkeep_store::release_dir::ReleaseDir;

use super::command::{Upkeep, mask};
use super::project::{Loaded, Project};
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
        Step::Up(scope) => match names_for_up(&project.load_stored()?, scope)? {
            Some(names) => {
                in_project(upkeep)?.args(["up"]).args(names.iter().map(NodeName::as_str))
            }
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

/// The names to give `up`, where no names mean the whole project. `None` if it would start nothing.
///
/// What cannot start before a release's first deploy is left out.
pub(super) fn names_for_up(loaded: &Loaded, scope: &Scope) -> Result<Option<BTreeSet<NodeName>>> {
    let blocked = nodes_without_version(loaded)?;
    let nodes = loaded.plan.nodes.iter().filter(|node| !blocked.contains(&node.name));
    let is_named = |node: &&Node| match scope {
        Scope::Project => node.kind == Kind::Service && node.autostart,
        Scope::Services(names) => names.contains(&node.name),
    };
    if *scope == Scope::Project && blocked.is_empty() {
        return Ok(Some(BTreeSet::new()));
    }
    let names = BTreeSet::from_iter(nodes.filter(is_named).map(|node| node.name.clone()));
    Ok((!names.is_empty()).then_some(names))
}

/// The nodes of the releases that have no version yet, and the nodes that need those.
fn nodes_without_version(Loaded { plan, run }: &Loaded) -> Result<BTreeSet<&NodeName>> {
    let state = run.as_ref().map(Run::state).transpose()?.unwrap_or_default();
    let unversioned = plan.releases.iter().filter(|release| {
        let has_version = state.releases.get(&release.name).is_some_and(|it| it.current.is_some())
            || ReleaseDir(&release.dir).current().is_ok_and(|current| current.is_some());
        !has_version && !state.services_of(&release.name).any(|(_, service)| service.wanted)
    });
    let unversioned = BTreeSet::from_iter(unversioned.map(|release| &release.name));
    let mut blocked = BTreeSet::<&NodeName>::new();
    loop {
        let is_blocked = |node: &&Node| {
            node.release.as_ref().is_some_and(|release| unversioned.contains(release))
                || node.needs.iter().any(|need| blocked.contains(need))
        };
        let found =
            BTreeSet::from_iter(plan.nodes.iter().filter(is_blocked).map(|node| &node.name));
        if found.len() == blocked.len() {
            return Ok(blocked);
        }
        blocked = found;
    }
}
