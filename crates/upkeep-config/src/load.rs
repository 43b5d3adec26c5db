//! Reads a whole config into a `Plan`: all that it declares. This is the crate's main entry point.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use upkeep_core::{Environment, InheritEnv, Plan, Project, Template};

use crate::document::{self, Document, Table};
use crate::env::{self, ProjectVariables};
use crate::files::{ConfigFile, LOCAL_FILE_NAME, Role, Selection, Storage};
use crate::keys::{self, Section};
use crate::outline::NodeOutline;
use crate::problem::Error;
use crate::size_limit::{self, MAX_PLAN_BYTES, SizeLimit};
use crate::{alert, endpoints, graph, included, node, project, prune, release, source};

/// A config that has been checked for use on other machines.
#[derive(Debug)]
pub struct Portable {
    /// The text of the config and of each that it includes, by its path in the project's folder.
    pub texts: BTreeMap<String, String>,
    /// Where local overrides would be in their folders. None of them has been read.
    pub local_files: Vec<PathBuf>,
    /// It lacks the variables of the env files, so it cannot be run.
    pub plan: Plan,
    /// The paths of the env files that the config names. None of them has been read.
    pub env_files: Vec<Template>,
}

/// The machine on which a config will run.
#[derive(Clone, Copy)]
enum Machine<'a> {
    /// This machine, with these inherited variables.
    This(&'a Environment),
    /// A machine whose variables, env files and users are not known. These are this machine's.
    Other(&'a Environment),
}

/// Reads and checks a config, with its includes and local overrides. Templates are checked against
/// `environment`, but not expanded.
pub fn load(file: &Path, environment: &Environment) -> Result<Plan, Error> {
    load_with_overrides(file, &[], environment)
}

/// Like [`load`], and then merges each of `overrides` over the result.
pub fn load_with_overrides(
    file: &Path,
    overrides: &[PathBuf],
    environment: &Environment,
) -> Result<Plan, Error> {
    let selection = Selection::on_disk(file, overrides);
    Ok(load_selection(selection, Machine::This(environment), |_| ())?.plan)
}

/// Reads `text` as if it were in `file`, with no override and no other config to include.
pub fn load_text(file: &Path, text: &str, environment: &Environment) -> Result<Plan, Error> {
    let path = project::locate(file)?.0.join(file.file_name().unwrap_or_default());
    let texts = BTreeMap::from([(path, text)]);
    let storage = Storage::Texts(&texts);
    let selection = Selection { file, overrides: &[], has_local_files: false, storage };
    Ok(load_selection(selection, Machine::This(environment), |_| ())?.plan)
}

/// Reads the `texts` of a [`Portable`] as if they had been written to the folder of `file`. Fails
/// if one of them is not included, and so might be any kind of file.
pub fn load_texts(
    file: &Path,
    texts: &BTreeMap<String, String>,
    overrides: &[PathBuf],
    environment: &Environment,
) -> Result<Plan, Error> {
    let (dir, _) = project::locate(file)?;
    let texts = BTreeMap::from_iter(texts.iter().map(|(path, text)| (dir.join(path), &**text)));
    let storage = Storage::Texts(&texts);
    let selection = Selection { file, overrides, has_local_files: true, storage };
    let first_unused = |read: &[ConfigFile]| {
        let parts = read.iter().filter(|file| file.role == Role::Part);
        texts.keys().find(|path| !parts.clone().any(|part| part.path == **path))
    };
    let loaded = load_selection(selection, Machine::This(environment), first_unused)?;
    match loaded.about_files {
        Some(unused) => {
            let message = format!("the config does not include {}", unused.display());
            Err(Error::new(message, "include it, or leave it out"))
        }
        None => Ok(loaded.plan),
    }
}

/// Checks all of a config that does not depend on a machine's variables, env files, users or
/// overrides. `environment` has this machine's variables, which only locate its env files.
pub fn load_portable(file: &Path, environment: &Environment) -> Result<Portable, Error> {
    let selection = Selection { has_local_files: false, ..Selection::on_disk(file, &[]) };
    let copy = |read: &[ConfigFile]| {
        Vec::from_iter(read.iter().map(|file| (file.path.clone(), file.source.text.clone())))
    };
    let Loaded { plan, unread_env_files: env_files, about_files: parts } =
        load_selection(selection, Machine::Other(environment), copy)?;
    let local_files = parts.iter().map(|(path, _)| path.with_file_name(LOCAL_FILE_NAME)).collect();
    let by_relative_path = |(path, text): (PathBuf, String)| {
        let is_plain = |path: &&Path| path.components().all(|c| matches!(c, Component::Normal(_)));
        let relative = path.strip_prefix(&plan.dir).ok().filter(is_plain).ok_or_else(|| {
            let message = format!("{} is outside the project's folder", path.display());
            Error::new(message, "only the files in that folder can be sent to another machine")
        })?;
        Ok((relative.to_string_lossy().into_owned(), text))
    };
    let texts = parts.into_iter().map(by_relative_path).collect::<Result<_, Error>>()?;
    Ok(Portable { texts, local_files, plan, env_files })
}

/// Reads any text file of at most `limit` bytes, without a byte order mark and with Unix line ends.
pub fn read_text(file: &Path, limit: u64) -> Result<String, Error> {
    let bytes = source::read(file, limit).map_err(|error| project::unreadable(file, &error))?;
    Ok(document::decode_text(file, &bytes)?.text.clone())
}

struct Loaded<T> {
    plan: Plan,
    unread_env_files: Vec<Template>,
    /// What the caller found out about the config files that were read.
    about_files: T,
}

fn load_selection<T>(
    selection: Selection<'_>,
    machine: Machine<'_>,
    inspect_files: impl FnOnce(&[ConfigFile]) -> T,
) -> Result<Loaded<T>, Error> {
    let (dir, project) = project::locate(selection.file)?;
    let project = Project { overrides: selection.overrides.to_vec(), ..project };
    let loaded = document::read_project(selection, |document| {
        let (plan, unread_env_files) = read(document, project, &dir, machine)?;
        Some(Loaded { plan, unread_env_files, about_files: inspect_files(&document.files.all) })
    })?;
    let fits_in_a_request =
        |plan: &Plan| serde_json::to_writer(SizeLimit(MAX_PLAN_BYTES), plan).is_ok();
    loaded.filter(|loaded| fits_in_a_request(&loaded.plan)).ok_or_else(|| {
        let error = Error::new(size_limit::too_large(), size_limit::TOO_LARGE_HELP);
        error.in_file(&selection.file.display().to_string())
    })
}

/// Also returns the paths of the env files that were not read.
fn read(
    document: &Document<'_>,
    project: Project,
    dir: &Path,
    machine: Machine<'_>,
) -> Option<(Plan, Vec<Template>)> {
    let root = &document.root;
    let top = Table::new(root, Section::Top)?;
    // An outline is the part of a node that other nodes depend on, such as its name and port.
    let mut outlines = NodeOutline::all(&top)?;
    included::assign(document, &mut outlines);
    let inherited = if let Machine::This(inherited) = machine { Some(inherited) } else { None };
    env::numbers::expand(&top, &mut outlines, dir, inherited)?;
    let needs = graph::check(&outlines);

    let nothing = Environment::default();
    let mut variables = match machine {
        Machine::This(inherited) => {
            node::check_accounts(&outlines);
            ProjectVariables::new(inherited, dir, &outlines, root.diagnostics)
        }
        Machine::Other(local) => ProjectVariables::new(&nothing, dir, &outlines, root.diagnostics)
            .on_other_machine(local),
    };
    let env = variables.read_shared_env(&top, &outlines);
    let inherit = top.read(keys::INHERIT_ENV, env::read_inherit_env).unwrap_or(InheritEnv::Default);
    let read_node = |(outline, needs)| node::read(outline, needs, &inherit, &variables, dir);
    let mut nodes: Vec<_> = outlines.iter().zip(needs).filter_map(read_node).collect();
    node::timezone::apply_default(&top, &mut nodes);
    node::terminal::apply_default(&top, &mut nodes);
    node::log::apply_default(&top, &outlines, &mut nodes);
    let project = project::read(&top, project);
    endpoints::check(&outlines, &nodes, &project.name);
    let releases = release::read_all(&top, &outlines, &mut nodes, &variables, dir);
    let alerts = alert::read_all(&top, &inherit, &variables);
    let plan = Plan {
        stale_tasks: Default::default(),
        inherit_env: inherit,
        project,
        dir: dir.into(),
        env,
        nodes,
        releases,
        alerts,
        prune: Some(top.read(keys::PRUNE, prune::read).unwrap_or_default()),
    };
    Some((plan, variables.into_unread_files()))
}
