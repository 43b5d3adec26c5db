//! Finds the config file that a command applies to.
//!
//! An `upkeep.toml` always wins: the nearest, or the one above it that includes it. Without one,
//! another tool's config is found by its usual name. If there are several, the one whose project is
//! running is chosen, or else the user is asked.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use upkeep_client::{Client, Run};
use upkeep_client_core::{RunExt, project};
use upkeep_core::Project;
use upkeep_import::{USUAL_NAMES, usual_files};

use crate::import::display_path;
use crate::{CliError, output};

/// Why a command needs the project. This matters only when the config is another tool's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To inspect or stop what is running.
    Inspect,
    /// To read the config without running anything.
    Check,
    /// To apply the config.
    Up,
    /// To start services by name, even ad hoc ones, which were given on the command line.
    Start,
    /// To run an ad hoc command, which needs no config.
    AdHoc,
    /// To offer MCP servers, which other supervisors' configs cannot declare.
    Serve,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    NeverStarted,
    Stopped,
    Running,
}

pub fn current_dir() -> Result<PathBuf, CliError> {
    env::current_dir()
        .map_err(|error| CliError::refused(format!("cannot find the current folder: {error}")))
}

/// The project of the config that `--file` names, or else of the nearest config, with the run that
/// holds its services and its config file, if it has them.
pub fn find_project(
    named: Option<&Path>,
    purpose: Purpose,
    client: &Client,
) -> Result<(Project, Option<Run>, Option<PathBuf>), CliError> {
    let (file, linked_path) = match named {
        Some(path) => named_config(path, purpose, client).map(|file| (Some(file.clone()), file))?,
        None => nearest_config(purpose, client)?,
    };
    let project = match &file {
        Some(file) => upkeep_config::identify(file)?,
        None => upkeep_config::folder_project(&linked_path.with_file_name(""))?,
    };
    let (project, run) = project::find(client, project, &linked_path)?;
    if let Some(file) = file.as_ref().filter(|file| run.is_none() && !file.exists()) {
        let message = format!("there is no file {}", file.display());
        let help = "`--file` takes a config, or the folder of an upkeep.toml";
        return Err(CliError::refused(format!("{message}\nhelp: {help}")));
    }
    Ok((project, run, file))
}

/// Returns the config that `--file` names, with symlinks unresolved.
fn named_config(path: &Path, purpose: Purpose, client: &Client) -> Result<PathBuf, CliError> {
    let mut file = path.to_owned();
    if let Some(current) = env::current_dir().ok().filter(|_| path.is_relative()) {
        // If a link in the shell's path now leads elsewhere, `path` is relative to its new target.
        let shell_dir = project::shell_dir(client, &current);
        if upkeep_config::resolve(&shell_dir).is_ok_and(|real| real != current) {
            file = shell_dir.join(path);
        }
    }
    if file.is_dir() {
        let native = file.join(upkeep_config::FILE_NAME);
        let others = usual_files(&file);
        let other = if native.exists() { None } else { select(&file, others, purpose, client)? };
        file = other.unwrap_or(native);
    }
    Ok(file)
}

/// Returns the config in or above the current folder, and its path through the symlinks that the
/// shell followed. Without a config, that path is where an `upkeep.toml` would be.
fn nearest_config(
    purpose: Purpose,
    client: &Client,
) -> Result<(Option<PathBuf>, PathBuf), CliError> {
    let shell_dir = project::shell_dir(client, &current_dir()?);
    let real = shell_dir.canonicalize().or_else(|_| current_dir())?;
    let file = match upkeep_config::find(&real) {
        Some(nearest) => Some(project_config(&nearest, client)?),
        None if purpose == Purpose::Serve => None,
        None => find_other_tools_config(&real, purpose, client)?,
    };
    let path = file.clone().unwrap_or_else(|| real.join(upkeep_config::FILE_NAME));
    let holds_config =
        |dir: &&Path| dir.canonicalize().is_ok_and(|dir| path.parent() == Some(&dir));
    let linked_path = shell_dir.ancestors().find(holds_config).zip(path.file_name());
    Ok((file, linked_path.map_or_else(|| path.clone(), |(dir, name)| dir.join(name))))
}

/// The config of the project that the nearest `upkeep.toml` belongs to.
fn project_config(nearest: &Path, client: &Client) -> Result<PathBuf, CliError> {
    let config = upkeep_config::including_config(nearest)?;
    if config != nearest && !output::is_completing() {
        // It may have been started before it was included.
        warn_if_up(nearest, client);
    }
    warn_if_old_config_is_up(&config, client);
    Ok(config)
}

/// Finds another tool's config in `start`, or in the nearest folder above it that has one.
fn find_other_tools_config(
    start: &Path,
    purpose: Purpose,
    client: &Client,
) -> Result<Option<PathBuf>, CliError> {
    if let Some(dir) = start.ancestors().find(|dir| !usual_files(dir).is_empty()) {
        return select(start, usual_files(dir), purpose, client);
    }
    // A running project can still be inspected and stopped after its file is deleted.
    if purpose == Purpose::Inspect && activity_of_folder(start, client)? != Activity::Running {
        for file in USUAL_NAMES.map(|name| start.join(name)) {
            if !file.exists() && is_up(&file, client)? {
                return Ok(Some(file));
            }
        }
    }
    Ok(None)
}

pub fn existing_files(dir: &Path, names: &[&str]) -> Vec<PathBuf> {
    names.iter().map(|name| dir.join(name)).filter(|file| file.is_file()).collect()
}

fn is_up(file: &Path, client: &Client) -> Result<bool, CliError> {
    Ok(activity_of_file(file, client)? == Activity::Running)
}

/// Warns if `file` is running as a project. An `upkeep.toml` that includes it, or was converted
/// from it, is a separate project, and would start everything a second time.
pub fn warn_if_up(file: &Path, client: &Client) {
    if is_up(file, client).unwrap_or(false) {
        let file = display_path(file);
        output::warning(&format!(
            "{file} is running as a separate project\n\
             help: stop it with `upkeep down --file {file}` before `upkeep up`"
        ));
    }
}

/// Until the `upkeep.toml` is up, the user may have meant the older config in the same folder.
fn warn_if_old_config_is_up(native: &Path, client: &Client) {
    let others = usual_files(&native.with_file_name(""));
    let may_warn = !others.is_empty() && !output::is_completing();
    if may_warn && !is_up(native, client).unwrap_or(true) {
        others.iter().for_each(|file| warn_if_up(file, client));
    }
}

/// Picks the config whose project is most active, and asks the user if that does not decide. `None`
/// is the config-less project of the folder `start`, which holds ad hoc commands.
fn select(
    start: &Path,
    files: Vec<PathBuf>,
    purpose: Purpose,
    client: &Client,
) -> Result<Option<PathBuf>, CliError> {
    let mut candidates = Vec::new();
    for file in &files {
        candidates.push((activity_of_file(file, client)?, Some(file.clone())));
    }
    if !matches!(purpose, Purpose::Up | Purpose::Check) {
        candidates.push((activity_of_folder(start, client)?, None));
    }
    // A stopped project is preferred only for inspecting. Any other command needs it running.
    let min_activity =
        if purpose == Purpose::Inspect { Activity::Stopped } else { Activity::Running };
    let highest = candidates.iter().map(|(activity, _)| *activity).fold(min_activity, Ord::max);
    candidates.retain(|(activity, _)| *activity == highest);
    match candidates.as_slice() {
        [(_, only)] => Ok(only.clone()),
        _ if purpose == Purpose::AdHoc && files.len() > 1 => Ok(None),
        _ => choose(files),
    }
}

fn activity_of_file(file: &Path, client: &Client) -> Result<Activity, CliError> {
    activity(upkeep_config::identify(file)?, file, client)
}

fn activity_of_folder(dir: &Path, client: &Client) -> Result<Activity, CliError> {
    activity(upkeep_config::folder_project(dir)?, &dir.join(upkeep_config::FILE_NAME), client)
}

fn activity(project: Project, file: &Path, client: &Client) -> Result<Activity, CliError> {
    let (_, Some(run)) = project::find(client, project, file)? else {
        return Ok(Activity::NeverStarted);
    };
    let is_active = run.state().is_ok_and(|state| state.is_active());
    Ok(if is_active { Activity::Running } else { Activity::Stopped })
}

pub fn choose(mut files: Vec<PathBuf>) -> Result<Option<PathBuf>, CliError> {
    if files.len() <= 1 {
        return Ok(files.pop());
    }
    let names: Vec<_> = files.iter().map(|file| display_path(file)).collect();
    let refusal = CliError::refused(format!(
        "there is no upkeep.toml, but there are several other configs: {}\n\
         help: name one, as in `--file {}`",
        names.join(", "),
        names[0]
    ));
    if !output::can_prompt() {
        return Err(refusal);
    }
    output::note("There is no upkeep.toml, but there are several other configs:");
    (1..).zip(&names).for_each(|(number, name)| output::note(format_args!("  {number}  {name}")));
    loop {
        let _ = write!(io::stderr(), "Which one? [1-{}] ", names.len());
        let mut line = String::new();
        if io::stdin().read_line(&mut line).is_err() || line.trim().is_empty() {
            return Err(refusal);
        }
        let answer = line.trim();
        let is_picked =
            |(number, name): (usize, &String)| name == answer || number.to_string() == answer;
        if let Some(index) = (1..).zip(&names).position(is_picked) {
            return Ok(Some(files.swap_remove(index)));
        }
    }
}
