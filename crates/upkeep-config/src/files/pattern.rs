//! The items of `include`: paths and globs of configs, and the search for the files that they match.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use super::LOCAL_FILE_NAME;
use super::storage::{FolderEntry, Storage};
use crate::document::Value;

const MAX_PATTERNS: usize = 256;
const MAX_LENGTH: usize = 1024;

/// The most files and folders that all of a project's globs may look at.
pub(super) const MAX_SEARCHED: usize = 100_000;

const HELP: &str = "write a path or a glob, such as \"apps/*/upkeep.toml\"";

/// The value of an `include` key.
#[derive(Default)]
pub(super) struct Includes<'a> {
    pub patterns: Vec<Pattern<'a>>,
    /// The items that start with `!`.
    pub exclusions: Vec<GlobMatcher>,
}

pub(super) struct Pattern<'a> {
    /// The item of `include`, at which problems are reported.
    pub item: Value<'a>,
    steps: Vec<Step>,
}

/// What one component of a pattern matches.
enum Step {
    Literal(OsString),
    Parent,
    Wildcard(GlobMatcher),
    /// `**`.
    AnyFolders,
}

impl<'a> Includes<'a> {
    /// Returns `None` if any item is invalid.
    pub fn read(value: &Value<'a>) -> Option<Self> {
        let items = value.items();
        if let Some(first_too_many) = items.get(MAX_PATTERNS) {
            let message = format!("`include` has more than the limit of {MAX_PATTERNS} items");
            return first_too_many.reject(message, "match several files with one glob");
        }
        let mut includes = Self::default();
        let invalid_items = items.iter().filter(|item| includes.add(item).is_none()).count();
        (invalid_items == 0).then_some(includes)
    }

    fn add(&mut self, item: &Value<'a>) -> Option<()> {
        let text = item.non_empty_text()?;
        if text.len() > MAX_LENGTH {
            let message = format!("the glob is longer than the limit of {MAX_LENGTH} bytes");
            return item.reject(message, HELP);
        } else if text.starts_with("~/") || text.contains("${") {
            let help = "write the path from this file's folder, or from `/`";
            return item.reject("neither `~` nor a variable is expanded in `include`", help);
        }
        if let Some(excluded) = text.strip_prefix('!') {
            let excluded = excluded.trim_start_matches("./").trim_end_matches('/');
            self.exclusions.push(compile(excluded, item)?);
            return Some(());
        }
        let path = Path::new(text);
        if !text.ends_with(".toml") {
            return item.reject("the name of an included file must end in `.toml`", HELP);
        } else if path.ends_with(LOCAL_FILE_NAME) {
            let help = "remove it: it is merged over the upkeep.toml in its folder by itself";
            return item.reject(format!("{LOCAL_FILE_NAME} cannot be included"), help);
        }
        let components = path.components().filter(|component| *component != Component::CurDir);
        let steps = components.map(|component| Step::read(component, item));
        self.patterns.push(Pattern { item: item.clone(), steps: steps.collect::<Option<_>>()? });
        Some(())
    }
}

impl Pattern<'_> {
    pub fn has_wildcard(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Wildcard(_) | Step::AnyFolders))
    }
}

impl Step {
    fn read(component: Component<'_>, item: &Value<'_>) -> Option<Self> {
        let text = component.as_os_str().to_string_lossy();
        Some(match &*text {
            ".." => Self::Parent,
            "**" => Self::AnyFolders,
            glob if glob.contains(['*', '?', '[', '{']) => Self::Wildcard(compile(glob, item)?),
            _ => Self::Literal(component.as_os_str().into()),
        })
    }
}

fn compile(glob: &str, item: &Value<'_>) -> Option<GlobMatcher> {
    match GlobBuilder::new(glob).literal_separator(true).build() {
        Ok(glob) => Some(glob.compile_matcher()),
        Err(error) => item.reject(format!("this is not a glob: {}", error.kind()), HELP),
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SearchError {
    #[error("the globs of `include` look at more than the limit of {MAX_SEARCHED} files")]
    TooWide,
    #[error("cannot list {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
}

/// The search for the patterns of one `include`.
pub(super) struct Search<'a> {
    pub storage: Storage<'a>,
    /// The absolute folder at which patterns and exclusions start.
    pub base: &'a Path,
    pub exclusions: &'a [GlobMatcher],
    /// What is left of [`MAX_SEARCHED`].
    pub budget: &'a mut usize,
}

impl Search<'_> {
    /// The files that a glob matches. A path without wildcards is returned even if it is missing.
    pub fn find(&mut self, pattern: &Pattern<'_>) -> Result<BTreeSet<PathBuf>, SearchError> {
        let mut found = BTreeSet::new();
        self.walk(self.base.to_owned(), &pattern.steps, &mut found)?;
        if pattern.has_wildcard() {
            found.retain(|file| !file.ends_with(LOCAL_FILE_NAME) && self.storage.has(file));
        }
        Ok(found)
    }

    fn walk(
        &mut self,
        path: PathBuf,
        steps: &[Step],
        found: &mut BTreeSet<PathBuf>,
    ) -> Result<(), SearchError> {
        if self.is_excluded(&path) {
            return Ok(());
        }
        let Some((step, rest)) = steps.split_first() else {
            found.insert(path);
            return Ok(());
        };
        match step {
            Step::Literal(name) => self.walk(path.join(name), rest, found)?,
            Step::Parent => self.walk(path.parent().unwrap_or(&path).to_owned(), rest, found)?,
            Step::Wildcard(glob) => {
                let names_hidden_files = glob.glob().glob().starts_with('.');
                for entry in self.list(&path)? {
                    if glob.is_match(&entry.name) && (names_hidden_files || !is_hidden(&entry)) {
                        self.walk(path.join(entry.name), rest, found)?;
                    }
                }
            }
            Step::AnyFolders => {
                for entry in self.list(&path)? {
                    if entry.is_folder && !is_hidden(&entry) && entry.name != "node_modules" {
                        self.walk(path.join(entry.name), steps, found)?;
                    }
                }
                self.walk(path, rest, found)?;
            }
        }
        Ok(())
    }

    fn is_excluded(&self, path: &Path) -> bool {
        let relative = path.strip_prefix(self.base).unwrap_or(path);
        path != self.base && self.exclusions.iter().any(|glob| glob.is_match(relative))
    }

    fn list(&mut self, folder: &Path) -> Result<Vec<FolderEntry>, SearchError> {
        let entries = self.storage.list(folder, *self.budget);
        let entries = entries.map_err(|error| SearchError::Unreadable(folder.into(), error))?;
        // The folder counts too, so that even a search of empty folders ends.
        let left = self.budget.checked_sub(entries.len() + 1);
        *self.budget = left.unwrap_or(0);
        left.map(|_| entries).ok_or(SearchError::TooWide)
    }
}

fn is_hidden(entry: &FolderEntry) -> bool {
    entry.name.as_encoded_bytes().starts_with(b".")
}
