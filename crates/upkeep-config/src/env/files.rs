//! Reads the files named by `env_file`, and caches them because many nodes may name the same file.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use upkeep_core::{Environment, ExpandError};

use super::declaration::Declaration;
use super::dotenv;
use crate::document::Value;
use crate::size_limit::TOO_LARGE_HELP;
use crate::source::{self, ReadError, SourceFile};

/// The largest env file, in bytes.
const MAX_ENV_FILE: u64 = 1 << 20;

/// The limit on the total size of a project's env files, in bytes.
const MAX_TOTAL: usize = 32 << 20;

type Entries = Option<Rc<[Declaration]>>;

pub(super) struct EnvFiles<'a> {
    dir: &'a Path,
    parsed: RefCell<HashMap<String, Entries>>,
    total: Cell<usize>,
}

impl<'a> EnvFiles<'a> {
    pub fn new(dir: &'a Path) -> Self {
        Self { dir, parsed: RefCell::default(), total: Cell::new(0) }
    }

    pub fn read(&self, item: &Value<'_>, inherited: &Environment) -> Entries {
        item.non_empty_text()?;
        let template = item.template()?;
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
            return None;
        }
        // Errors show the path unexpanded, because it may contain a secret variable.
        let shown = self.dir.join(template.as_str()).display().to_string();
        let report = |error: &_| item.error(format!("cannot read {shown}: {error}"), help(error));
        let bytes = source::read(&path, MAX_ENV_FILE).inspect_err(report).ok()?;
        self.total.update(|total| total + bytes.len());
        if self.total.get() > MAX_TOTAL {
            let message = format!("the env files total more than {} MiB", MAX_TOTAL >> 20);
            return item.reject(message, TOO_LARGE_HELP);
        }
        let source = SourceFile::decode(shown, self.parsed.borrow().len() + 1, &bytes);
        let is_text = item.diagnostics.check_encoding(&source);
        let mut entries = is_text.then(|| dotenv::parse(&source, item.diagnostics)).flatten();
        for entry in entries.iter_mut().flatten() {
            entry.assignment.file = Some(template.clone());
        }
        let entries = entries.map(Rc::from);
        self.parsed.borrow_mut().insert(template.as_str().into(), entries.clone());
        entries
    }
}

fn help(error: &ReadError) -> &'static str {
    match error {
        ReadError::Missing => "create it, or remove it from `env_file`",
        ReadError::IsFolder | ReadError::NotRegular => "an env file must be a regular file",
        ReadError::TooLarge(_) => "put large values in files, and pass their paths",
        ReadError::Other(_) => "check the path and its permissions",
    }
}
