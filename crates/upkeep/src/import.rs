//! Other tools' configs: finding one by its usual name, and telling what is not honoured of it.

use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use upkeep_client::{Client, Run};
use upkeep_client_core::{RunExt, project};
use upkeep_config::Problem;
use upkeep_import::{Format, USUAL_NAMES};

use crate::{
    commands::completions::is_completing, error::CliError, output, render::single_line,
    scope::Purpose,
};

/// How far a project has been used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    NeverStarted,
    Stopped,
    Running,
}

/// The config in this folder, or in the nearest one above it that has any.
pub fn find(start: &Path, purpose: Purpose, client: &Client) -> Result<Option<PathBuf>, CliError> {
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

/// The config in this folder.
pub fn find_in(dir: &Path, purpose: Purpose, client: &Client) -> Result<Option<PathBuf>, CliError> {
    select(dir, existing_files(dir, &USUAL_NAMES), purpose, client)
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
            "{file} is up, as a project of its own\n\
             help: stop it with `upkeep down --file {file}` before `upkeep up`"
        ));
    }
}

/// Until an upkeep.toml is up, a command that finds it may be meant for the config beside it.
pub fn warn_if_old_config_is_up(own: &Path, client: &Client) {
    let others = existing_files(&own.with_file_name(""), &USUAL_NAMES);
    if !others.is_empty() && !is_completing() && !is_up(own, client).unwrap_or(true) {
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
        "there is no upkeep.toml, and several other configs: {}\nhelp: name one, as in `--file {}`",
        names.join(", "),
        names[0]
    ));
    let can_ask = io::stderr().is_terminal() && upkeep_os::terminal::can_read_stdin();
    if !can_ask || is_completing() {
        return Err(refusal);
    }
    output::note("There is no upkeep.toml, and several other configs:");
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

/// A command that runs nothing does not run a program that it merely came upon.
pub fn reject_js_config(file: &Path, format: Format) -> Result<(), CliError> {
    if format != Format::JavaScript {
        return Ok(());
    }
    Err(CliError::refused(format!(
        "{0} is a program, and reading it would run it with `node`\n\
         help: to allow that, add `--file {0}`; `upkeep up` does so by itself",
        display_path(file)
    )))
}

/// What holds for several lines of a file is said once, with all of them.
pub fn print_warnings(warnings: &[Problem]) {
    const MAX_SHOWN: usize = 100;
    let mut lines = HashMap::<_, Vec<_>>::new();
    for Problem { file, line, message, .. } in warnings {
        lines.entry((file, message)).or_default().push(line.unwrap_or(1).to_string());
    }
    let omitted = lines.len().saturating_sub(MAX_SHOWN);
    for Problem { file, message, .. } in warnings {
        if lines.len() > omitted
            && let Some(lines) = lines.remove(&(file, message))
        {
            let file = display_path(Path::new(file.as_deref().unwrap_or_default()));
            output::warning(&format!("{file}:{}: {message}", lines.join(",")));
        }
    }
    if omitted > 0 {
        output::warning(&format!("and {omitted} more\nhelp: `upkeep check --json` lists them"));
    }
}

/// A path from the current folder, if it is in that.
pub fn display_path(file: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    single_line(&file.strip_prefix(here).unwrap_or(file).to_string_lossy()).to_string()
}
