//! Other tools' configs: finding one by its usual name, and telling what is not honoured of it.

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
};

use upkeep_client::{Client, Run};
use upkeep_client_core::{RunExt, project};
use upkeep_import::USUAL_NAMES;

use crate::{CliError, import::display_path, output};

/// What a command wants a project for. It matters only where the config is another tool's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To see or stop what runs.
    Inspect,
    /// To read the config, and run nothing.
    Check,
    /// To make the config true.
    Up,
    /// To start nodes by name, which may have been given on a command line.
    Start,
    /// To run a command, which needs no config.
    AdHoc,
    /// To offer MCP servers, which no other supervisor's config has.
    Serve,
}

/// How far a project has been used.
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

/// The config that `--file` names, and its path through the links that lead to it.
pub fn named_config(
    path: &Path,
    purpose: Purpose,
    client: &Client,
) -> Result<(Option<PathBuf>, PathBuf), CliError> {
    let mut file = path.to_owned();
    if let Some(current) = env::current_dir().ok().filter(|_| path.is_relative()) {
        let shell = project::shell_dir(client, &current);
        if upkeep_config::resolve(&shell).is_ok_and(|real| real != current) {
            file = shell.join(path);
        }
    }
    if file.is_dir() {
        let own = file.join(upkeep_config::FILE_NAME);
        let others = existing_files(&file, &USUAL_NAMES);
        let other = if own.exists() { None } else { select(&file, others, purpose, client)? };
        file = other.unwrap_or(own);
    }
    Ok((Some(file.clone()), file))
}

/// The config at or above the current folder, and its path through the links that the shell
/// followed. With no config, that path is where an `upkeep.toml` would be.
pub fn nearest_config(
    purpose: Purpose,
    client: &Client,
) -> Result<(Option<PathBuf>, PathBuf), CliError> {
    let shell = project::shell_dir(client, &current_dir()?);
    let real = shell.canonicalize().or_else(|_| current_dir())?;
    let file = match upkeep_config::find(&real) {
        None if purpose != Purpose::Serve => find(&real, purpose, client)?,
        own => own.inspect(|own| warn_if_old_config_is_up(own, client)),
    };
    let path = file.clone().unwrap_or_else(|| real.join(upkeep_config::FILE_NAME));
    let holds_it = |dir: &&Path| dir.canonicalize().is_ok_and(|dir| path.parent() == Some(&dir));
    let linked = shell.ancestors().find(holds_it).zip(path.file_name());
    Ok((file, linked.map_or_else(|| path.clone(), |(dir, name)| dir.join(name))))
}

/// The config in this folder, or in the nearest one above it that has any.
fn find(start: &Path, purpose: Purpose, client: &Client) -> Result<Option<PathBuf>, CliError> {
    if let Some(dir) = start.ancestors().find(|dir| !existing_files(dir, &USUAL_NAMES).is_empty()) {
        return select(start, existing_files(dir, &USUAL_NAMES), purpose, client);
    }
    // What runs can still be seen and stopped once its file is gone.
    if purpose == Purpose::Inspect && activity_of_folder(start, client)? != Activity::Running {
        for file in USUAL_NAMES.map(|name| start.join(name)) {
            if !file.exists() && is_up(&file, client)? {
                return Ok(Some(file));
            }
        }
    }
    Ok(None)
}

/// Those of these names that are files in a folder.
pub fn existing_files(dir: &Path, names: &[&str]) -> Vec<PathBuf> {
    names.iter().map(|name| dir.join(name)).filter(|file| file.is_file()).collect()
}

fn is_up(file: &Path, client: &Client) -> Result<bool, CliError> {
    Ok(activity_of_file(file, client)? == Activity::Running)
}

/// A file that was converted while it ran is still a project, which the new one knows nothing of.
pub fn warn_if_up(file: &Path, client: &Client) {
    if is_up(file, client).unwrap_or(false) {
        let file = display_path(file);
        output::warning(&format!(
            "{file} is running as a separate project\n\
             help: stop it with `upkeep down --file {file}` before `upkeep up`"
        ));
    }
}

/// Until an upkeep.toml is up, a command that finds it may be meant for the config beside it.
fn warn_if_old_config_is_up(own: &Path, client: &Client) {
    let others = existing_files(&own.with_file_name(""), &USUAL_NAMES);
    if !others.is_empty() && !output::is_completing() && !is_up(own, client).unwrap_or(true) {
        others.iter().for_each(|file| warn_if_up(file, client));
    }
}

/// The one that is in use needs no asking. `None` is the project of the folder `start`, which has
/// the commands that were supervised there with no config.
fn select(
    start: &Path,
    files: Vec<PathBuf>,
    purpose: Purpose,
    client: &Client,
) -> Result<Option<PathBuf>, CliError> {
    let mut uses = Vec::new();
    for file in &files {
        uses.push((activity_of_file(file, client)?, Some(file.clone())));
    }
    if !matches!(purpose, Purpose::Up | Purpose::Check) {
        uses.push((activity_of_folder(start, client)?, None));
    }
    let enough = if purpose == Purpose::Inspect { Activity::Stopped } else { Activity::Running };
    let most = uses.iter().map(|(it, _)| *it).max().unwrap_or(enough).max(enough);
    uses.retain(|(it, _)| *it == most);
    match uses.as_slice() {
        [(_, only)] => Ok(only.clone()),
        _ if purpose == Purpose::AdHoc && files.len() > 1 => Ok(None),
        _ => choose(files),
    }
}

fn activity_of_file(file: &Path, client: &Client) -> Result<Activity, CliError> {
    Ok(activity(project::find(client, upkeep_config::identify(file)?, file)?.1))
}

fn activity_of_folder(dir: &Path, client: &Client) -> Result<Activity, CliError> {
    let file = dir.join(upkeep_config::FILE_NAME);
    Ok(activity(project::find(client, upkeep_config::folder_project(dir)?, &file)?.1))
}

fn activity(run: Option<Run>) -> Activity {
    match run {
        Some(run) if run.state().is_ok_and(|state| state.is_active()) => Activity::Running,
        Some(_) => Activity::Stopped,
        None => Activity::NeverStarted,
    }
}

/// The only file, or the one that the person at the terminal picks.
pub fn choose(mut files: Vec<PathBuf>) -> Result<Option<PathBuf>, CliError> {
    if files.len() <= 1 {
        return Ok(files.pop());
    }
    let names: Vec<_> = files.iter().map(|file| display_path(file)).collect();
    let refusal = CliError::refused(format!(
        "there is no upkeep.toml, but there are several other configs: {}\nhelp: name one, as in `--file {}`",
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
        let is_picked = |(number, name): (usize, &String)| {
            [name, &number.to_string()].contains(&&line.trim().into())
        };
        if let Some(index) = (1..).zip(&names).position(is_picked) {
            return Ok(Some(files.swap_remove(index)));
        }
    }
}
