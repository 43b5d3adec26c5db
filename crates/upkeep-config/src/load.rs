//! Reads a whole config into a `Plan`: all that it declares. This is the crate's main entry point.

use std::path::Path;
use std::rc::Rc;

use upkeep_core::{Environment, InheritEnv, Plan, Project, Template};

use crate::document::{self, Table, Value};
use crate::env::{self, ProjectVariables};
use crate::keys::{self, Section};
use crate::outline::NodeOutline;
use crate::problem::Error;
use crate::size_limit::{self, MAX_PLAN_BYTES, SizeLimit};
use crate::source::{self, MAX_CONFIG_BYTES, SourceFile};
use crate::{alert, endpoints, graph, node, project, prune, release};

/// A config that has been checked for use on other machines.
#[derive(Debug)]
pub struct Portable {
    pub text: String,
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
    /// A machine whose variables, env files and users are not known here.
    Other,
}

/// Reads and checks a config. Templates are checked against `environment`, but not expanded.
pub fn load(file: &Path, environment: &Environment) -> Result<Plan, Error> {
    let source = read_source(file, MAX_CONFIG_BYTES)?;
    Ok(load_source(file, &source, Machine::This(environment))?.0)
}

pub fn load_text(file: &Path, text: &str, environment: &Environment) -> Result<Plan, Error> {
    let source = SourceFile::decode(file.display().to_string(), 0, text.as_bytes());
    Ok(load_source(file, &source, Machine::This(environment))?.0)
}

/// Checks all of a config that does not depend on a machine's variables, env files or users.
pub fn load_portable(file: &Path) -> Result<Portable, Error> {
    let source = read_source(file, MAX_CONFIG_BYTES)?;
    let (plan, env_files) = load_source(file, &source, Machine::Other)?;
    Ok(Portable { text: source.text.clone(), plan, env_files })
}

/// Reads any text file of at most `limit` bytes, without a byte order mark and with Unix line ends.
pub fn read_text(file: &Path, limit: u64) -> Result<String, Error> {
    Ok(read_source(file, limit)?.text.clone())
}

fn read_source(file: &Path, limit: u64) -> Result<Rc<SourceFile>, Error> {
    let bytes = source::read(file, limit).map_err(|error| project::unreadable(file, &error))?;
    document::decode_text(file, &bytes)
}

/// Also returns the paths of the env files that were not read.
fn load_source(
    file: &Path,
    source: &Rc<SourceFile>,
    machine: Machine<'_>,
) -> Result<(Plan, Vec<Template>), Error> {
    let (dir, project) = project::locate(file)?;
    let loaded = document::parse_and_read(source, |root| read(&root, project, &dir, machine))?;
    let fits_in_a_request =
        |plan: &Plan| serde_json::to_writer(SizeLimit(MAX_PLAN_BYTES), plan).is_ok();
    loaded.filter(|(plan, _)| fits_in_a_request(plan)).ok_or_else(|| {
        Error::new(size_limit::too_large(), size_limit::TOO_LARGE_HELP).in_file(&source.name)
    })
}

fn read(
    root: &Value<'_>,
    project: Project,
    dir: &Path,
    machine: Machine<'_>,
) -> Option<(Plan, Vec<Template>)> {
    let top = Table::new(root, Section::Top)?;
    // An outline is the part of a node that other nodes depend on, such as its name and port.
    let outlines = NodeOutline::all(&top)?;
    let needs = graph::check(&outlines);

    let nothing = Environment::default();
    let mut variables = match machine {
        Machine::This(inherited) => {
            node::check_accounts(&outlines);
            ProjectVariables::new(inherited, dir, &outlines, root.diagnostics)
        }
        Machine::Other => {
            ProjectVariables::new(&nothing, dir, &outlines, root.diagnostics).on_other_machine()
        }
    };
    let env = variables.read_shared_env(&top, &outlines);
    let inherit = top.read(keys::INHERIT_ENV, env::read_inherit_env).unwrap_or(InheritEnv::Default);
    let read_node = |(outline, needs)| node::read(outline, needs, &inherit, &variables, dir);
    let mut nodes: Vec<_> = outlines.iter().zip(needs).filter_map(read_node).collect();
    node::timezone::apply_default(&top, &mut nodes);
    let project = project::read(&top, project);
    endpoints::check(&outlines, &nodes, &project.name);
    let releases = release::read_all(&top, &outlines, &mut nodes, &variables, dir);
    let alerts = alert::read_all(&top, &inherit, &variables);
    let plan = Plan {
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
