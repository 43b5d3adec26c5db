//! Finding the project that a config belongs to, and its standing run, which holds its services.
//!
//! A project's key is `id:ID` if its config has an `id`, or else `file:REAL_PATH`. The real path
//! changes when a link such as `current` is repointed, but the project stays the same. So a config
//! with no active run under its own key is compared with the paths that each run was started by.

mod checkout;
mod old_links;
mod paths;

use std::path::{Path, PathBuf};

use upkeep_core::{Plan, Project, RunId, RunState};
use upkeep_store::config_paths::{self, ConfigPaths};
use upkeep_store::projects;

pub use self::checkout::{Checkout, LocatedStatus, SameNameProject};
pub use self::paths::{absolute_keeping_links, shell_dir};
use crate::{Client, Result, Run, RunExt, standing_run};

struct Candidate {
    run: Run,
    state: RunState,
    paths: ConfigPaths,
}

/// `project` is read from the config, and `file` is the path by which the user named the config.
/// The result has the run's key and overrides, and a `file` that keeps the links in that path.
pub fn find(client: &Client, mut project: Project, file: &Path) -> Result<(Project, Option<Run>)> {
    let real = upkeep_config::resolve(file)?;
    let link = paths::absolute_keeping_links(file).filter(|path| *path != real);
    let link = link.or_else(|| paths::via_current_link(&real));
    let mut run = standing_run(client, &project.key)?;
    let state = run.as_ref().map(Run::state);
    if let Some(Ok(state)) = &state {
        project.overrides = state.overrides().to_vec();
    }
    let is_active = state.is_some_and(|state| state.map_or(true, |state| state.is_active()));
    if key_path(&project.key).is_some()
        && !is_active
        && let Some(found) = best_match(client, &project, &real, link.as_deref())?
    {
        project.overrides = found.state.overrides().to_vec();
        project.key = found.state.project.map_or(project.key, |known| known.key);
        run = Some(found.run);
    }
    // A command that names the real folder does not make the project forget its link.
    let recorded =
        || config_paths::read(&run.as_ref()?.dir)?.linked.into_iter().rfind(leads_to(&real));
    if project.file.is_some() {
        project.file = link.or_else(recorded).or(project.file);
    }
    project.name = stable_name(&project.key, &real, project.name);
    Ok((project, run))
}

/// The run whose config is at `real` now, or was there earlier.
fn best_match(
    client: &Client,
    project: &Project,
    real: &Path,
    link: Option<&Path>,
) -> Result<Option<Candidate>> {
    let (mut matches, mut guesses) = (Vec::new(), Vec::new());
    let ids = projects::possible_standing_runs(&client.home)?;
    for run in ids.iter().map(|id| Run::new(client, id)).filter(Run::is_standing) {
        let Some(candidate) = Candidate::load(run) else { continue };
        let ConfigPaths { linked, real: earlier } = &candidate.paths;
        let is_linked = linked.iter().any(leads_to(real));
        if is_linked || earlier.iter().any(|path| path == real) {
            let is_latest = earlier.last().is_some_and(|path| path == real);
            matches.push(((candidate.state.is_active(), is_latest, is_linked), candidate));
        } else if let Some(link) = link
            && old_links::matches(&candidate.run, &candidate.state, link, project) == Some(true)
        {
            guesses.push(candidate);
        }
    }
    let best = matches.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, candidate)| candidate);
    // A guess counts only if it is the only guess.
    Ok(best.or_else(|| guesses.pop().filter(|_| guesses.is_empty())))
}

impl Candidate {
    /// `None` if the run is unreadable, or its project is known by an `id`.
    fn load(run: Run) -> Option<Self> {
        let state = run.state().ok()?;
        let project = state.project.as_ref()?;
        let first = key_path(&project.key)?;
        let mut paths = config_paths::read(&run.dir).unwrap_or_default();
        paths.real.insert(0, first.into());
        paths.linked.extend(project.file.clone().filter(|file| !paths.real.contains(file)));
        Some(Self { run, state, paths })
    }
}

/// A project's config, if it still exists: the path that last named it, or else that path's target.
pub fn config_file(run: &Run, project: &Project) -> Option<PathBuf> {
    let named = project.file.clone()?;
    let real = || config_paths::read(&run.dir)?.real.pop();
    Some(named).filter(|file| file.exists()).or_else(|| real().filter(|file| file.exists()))
}

/// Assigns a newly loaded plan to the project that [`find`] returned.
pub fn assign(plan: &mut Plan, project: &Project) {
    let own = &mut plan.project;
    if let Some((real, _)) = key_path(&own.key).zip(key_path(&project.key)) {
        own.name = stable_name(&project.key, real, own.name.clone());
        own.key.clone_from(&project.key);
    }
    if own.key == project.key && project.file.as_ref().is_some_and(|file| file.exists()) {
        own.file.clone_from(&project.file);
    }
}

fn leads_to(real: &Path) -> impl Fn(&PathBuf) -> bool {
    move |path| upkeep_config::resolve(path).is_ok_and(|target| target == real)
}

/// The folder of a project's config or, with no config, the folder that it was started in.
pub fn folder(project: &Project) -> Option<&Path> {
    project.file.as_deref().or_else(|| key_path(&project.key))?.parent()
}

/// The real path that the config had when the project was first started, unless it has an `id`.
pub fn key_path(key: &str) -> Option<&Path> {
    key.strip_prefix("file:").map(Path::new)
}

/// A project that is named after its folder keeps the name of the folder that it started in.
fn stable_name(key: &str, real: &Path, name: RunId) -> RunId {
    match key_path(key) {
        Some(first) if name == default_name(real) => default_name(first),
        _ => name,
    }
}

fn default_name(file: &Path) -> RunId {
    let folder = file.parent().and_then(Path::file_name).unwrap_or_default();
    RunId::sanitized(&folder.to_string_lossy())
}
