//! Reads the files named by `env_file`, and caches them because many nodes may name the same file.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::rc::Rc;

use upkeep_core::{Assignment, Environment, ExpandError, Template};

use super::declaration::{Declaration, reject_reserved};
use super::dotenv::{self, EnvSyntax};
use crate::document::{Table, Value};
use crate::keys::{self, Section};
use crate::problem::{Diagnostics, Error};
use crate::size_limit::TOO_LARGE_HELP;
use crate::source::{self, ReadError, SourceFile};

/// The largest env file, in bytes.
const MAX_ENV_FILE: u64 = 1 << 20;

/// The limit on the total size of a project's env files, in bytes.
const MAX_TOTAL: usize = 32 << 20;

/// `None` if the file could not be read or parsed, which has been reported.
type Entries = Option<Rc<[Declaration]>>;

pub(super) struct EnvFiles<'a> {
    dir: &'a Path,
    pub syntax: EnvSyntax,
    parsed: RefCell<HashMap<String, Entries>>,
    total: Cell<usize>,
}

/// One item of `env_file`: a path, or a table with a path.
pub(super) struct EnvFile<'a> {
    pub path: Value<'a>,
    is_required: bool,
}

impl<'a> EnvFile<'a> {
    pub fn read(item: &Value<'a>) -> Option<Self> {
        if !item.raw.is_table() {
            return Some(Self { path: item.clone(), is_required: true });
        }
        let table = Table::new(item, Section::EnvFile)?;
        let is_required = table.parse(keys::ENV_FILE_IS_REQUIRED).unwrap_or(true);
        let help = || format!("write it like `{}`", Section::EnvFile.example());
        let path = table.get(keys::ENV_FILE_PATH).cloned();
        let path = path.or_else(|| item.reject("this env file has no `path`", help()))?;
        Some(Self { path, is_required })
    }
}

impl<'a> EnvFiles<'a> {
    pub fn new(dir: &'a Path) -> Self {
        Self { dir, syntax: EnvSyntax::default(), parsed: RefCell::default(), total: Cell::new(0) }
    }

    pub fn read(&self, item: &Value<'_>, inherited: &Environment) -> Entries {
        let EnvFile { path: item, is_required } = EnvFile::read(item)?;
        let template = path_from_project(&item, inherited)?;
        let path = match template.expand(|name| inherited.get(name)) {
            Ok(path) => self.dir.join(path),
            Err(error @ ExpandError::TooLong(_)) => return item.reject(error.to_string(), ""),
            Err(error) => {
                let help = "the path of an env file can use only inherited variables";
                return item.reject(error.to_string(), help);
            }
        };
        if let Some(entries) = self.parsed.borrow().get(template.as_str()) {
            return entries.clone();
        }
        if self.total.get() > MAX_TOTAL {
            // The file that passed the limit has been reported already.
            return None;
        }
        // Errors show the path unexpanded, because it may contain a secret variable.
        let shown = self.dir.join(template.as_str()).display().to_string();
        let report = |error: &_| item.error(format!("cannot read {shown}: {error}"), help(error));
        let bytes = match source::read(&path, MAX_ENV_FILE) {
            Err(ReadError::Missing) if !is_required => return Some(Rc::default()),
            read => read.inspect_err(report).ok()?,
        };
        self.total.update(|total| total + bytes.len());
        if self.total.get() > MAX_TOTAL {
            return item.reject(total_too_large(), TOO_LARGE_HELP);
        }
        let source = SourceFile::decode(shown, self.parsed.borrow().len() + 1, &bytes);
        let entries = parse(&source, &template, self.syntax, item.diagnostics).map(Rc::from);
        self.parsed.borrow_mut().insert(template.as_str().into(), entries.clone());
        entries
    }
}

/// The path in `item`, changed to start at the project's folder if an included config has it.
pub(super) fn path_from_project(item: &Value<'_>, inherited: &Environment) -> Option<Template> {
    item.non_empty_text()?;
    let written = item.template()?;
    // A path whose variables are not known is left as it is.
    let expanded = written.expand(|name| inherited.get(name));
    let is_relative = expanded.is_ok_and(|path| Path::new(&path).is_relative());
    if !is_relative || item.folder().as_os_str().is_empty() {
        return Some(written);
    }
    format!("{}/{written}", Template::literal(&item.folder().to_string_lossy())).parse().ok()
}

/// What some env files hold now. Each file is named by its path as a config wrote it.
#[derive(Debug, Default)]
pub struct EnvFileContents {
    pub found: BTreeMap<String, Vec<Assignment>>,
    /// The files that do not exist, or whose path uses a variable that is not set.
    pub missing: Vec<String>,
}

/// Reads env files again, without the config in `dir` that named them.
pub fn read_env_files<'a>(
    dir: &Path,
    inherited: &Environment,
    paths: impl IntoIterator<Item = &'a Template>,
) -> Result<EnvFileContents, Error> {
    let (mut contents, diagnostics) = (EnvFileContents::default(), Diagnostics::default());
    let mut total = 0;
    for (order, template) in (1..).zip(paths) {
        let shown = dir.join(template.as_str()).display().to_string();
        let read = match template.expand(|name| inherited.get(name)) {
            Ok(path) => source::read(&dir.join(path), MAX_ENV_FILE),
            Err(ExpandError::Unset(_)) => Err(ReadError::Missing),
            Err(error) => return Err(Error::new(error.to_string(), "").in_file(&shown)),
        };
        let bytes = match read {
            Ok(bytes) => bytes,
            Err(ReadError::Missing) => {
                contents.missing.push(template.to_string());
                continue;
            }
            Err(error) => {
                let message = format!("cannot read {shown}: {error}");
                return Err(Error::new(message, help(&error)).in_file(&shown));
            }
        };
        total += bytes.len();
        if total > MAX_TOTAL {
            return Err(Error::new(total_too_large(), TOO_LARGE_HELP).in_file(&shown));
        }
        let source = SourceFile::decode(shown, order, &bytes);
        let entries = parse(&source, template, EnvSyntax::Upkeep, &diagnostics).unwrap_or_default();
        reject_reserved(&entries, &diagnostics);
        let assignments = entries.into_iter().map(|entry| entry.assignment);
        contents.found.insert(template.to_string(), assignments.collect());
    }
    diagnostics.finish()?;
    Ok(contents)
}

fn parse(
    source: &Rc<SourceFile>,
    path: &Template,
    syntax: EnvSyntax,
    diagnostics: &Diagnostics,
) -> Option<Vec<Declaration>> {
    let is_text = diagnostics.check_encoding(source);
    let mut entries = is_text.then(|| dotenv::parse(source, syntax, diagnostics)).flatten()?;
    for entry in &mut entries {
        entry.assignment.file = Some(path.clone());
    }
    Some(entries)
}

fn total_too_large() -> String {
    format!("the env files total more than {} MiB", MAX_TOTAL >> 20)
}

fn help(error: &ReadError) -> &'static str {
    match error {
        ReadError::Missing => {
            "create it, or make it optional: `{ path = \"…\", required = false }`"
        }
        ReadError::IsFolder | ReadError::NotRegular => "an env file must be a regular file",
        ReadError::TooLarge(_) => "put large values in files, and pass their paths",
        ReadError::Other(_) => "check the path and its permissions",
    }
}
