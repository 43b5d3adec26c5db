//! Reads a project's own config, its overrides, and all that it includes.
//!
//! A *part* is a config together with the overrides that are merged over it. A problem with an
//! include is reported at that item of `include`, and the other files are still read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::slice;

use toml::de::DeValue;

use super::pattern::{Includes, MAX_SEARCHED, Pattern, Search, SearchError};
use super::{ConfigFile, Files, Role, Selection, Storage, local_file_of};
use crate::document::{self, Value};
use crate::problem::{Diagnostics, Error};
use crate::source::{MAX_CONFIG_BYTES, ReadError, SourceFile};
use crate::{keys, project};

const MAX_INCLUDED: usize = 1000;
const MAX_DEPTH: usize = 16;
const MAX_OVERRIDES: usize = 16;

/// Fails if a file that no `include` names cannot be read. Other problems go to `diagnostics`.
pub(crate) fn collect(selection: Selection<'_>, diagnostics: &Diagnostics) -> Result<Files, Error> {
    if selection.overrides.len() > MAX_OVERRIDES {
        let message = format!("a project may have at most {MAX_OVERRIDES} override files");
        return Err(Error::new(message, "merge some of them"));
    }
    let (dir, _) = project::locate(selection.file)?;
    let path = dir.join(selection.file.file_name().unwrap_or_default());
    let mut collector = Collector {
        selection,
        diagnostics,
        dir,
        files: Files::default(),
        seen: HashSet::new(),
        open: Vec::new(),
        search_budget: MAX_SEARCHED,
    };
    collector.add_part(&path, None)?;
    Ok(collector.files)
}

struct Collector<'a> {
    selection: Selection<'a>,
    diagnostics: &'a Diagnostics,
    /// The real folder of the project's own config.
    dir: PathBuf,
    files: Files,
    /// The real paths of the parts.
    seen: HashSet<PathBuf>,
    /// The real paths of the parts whose includes are being read, outermost first.
    open: Vec<PathBuf>,
    search_budget: usize,
}

impl Collector<'_> {
    fn add_part(&mut self, path: &Path, including: Option<usize>) -> Result<(), Error> {
        let (real, base) = (project::resolve(path)?, project::resolve(&path.with_file_name(""))?);
        let (part, first_file) = (self.files.including_parts.len(), self.files.all.len());
        self.files.including_parts.push(including);
        self.seen.insert(real.clone());

        let is_own_config = including.is_none();
        let (shown, named) = match self.selection {
            Selection { file, overrides, .. } if is_own_config => (file, overrides),
            _ => (path, &[][..]),
        };
        let bytes = self.selection.storage.read(path);
        self.add_file(path, shown, bytes, Role::Part, part, &base)?;
        let local = local_file_of(shown).filter(|local| self.merges_local_file(local, named));
        let local = local.iter().map(|file| (file, Role::LocalOverride));
        for (file, role) in local.chain(named.iter().map(|file| (file, Role::NamedOverride))) {
            self.add_file(file, file, Storage::Disk.read(file), role, part, &base)?;
        }

        self.open.push(real);
        self.follow_includes(first_file, part, &base);
        self.open.pop();
        Ok(())
    }

    /// A local file that is also named with `--file` is merged only where it is named.
    fn merges_local_file(&self, local: &Path, named: &[PathBuf]) -> bool {
        let is_local = |file: &PathBuf| project::resolve(file) == project::resolve(local);
        self.selection.has_local_files && Storage::Disk.has(local) && !named.iter().any(is_local)
    }

    /// `base` is the absolute folder at which the file's relative paths start.
    fn add_file(
        &mut self,
        path: &Path,
        shown: &Path,
        bytes: Result<Vec<u8>, ReadError>,
        role: Role,
        part: usize,
        base: &Path,
    ) -> Result<(), Error> {
        let bytes = bytes.map_err(|error| match role {
            Role::NamedOverride => project::unreadable(shown, &error).with_help(|_| {
                Some("check the path; a file named by `--file` is used until `upkeep down`".into())
            }),
            _ => project::unreadable(shown, &error),
        })?;
        let (name, previous) = (shown.display().to_string(), self.files.all.last());
        let start = previous.map_or(0, |file| file.source.start + file.source.text.len() + 1);
        if previous.is_some() && (start + bytes.len()) as u64 > MAX_CONFIG_BYTES {
            let limit = MAX_CONFIG_BYTES >> 20;
            let message = format!("with {name}, the config's files total more than {limit} MiB");
            return Err(Error::new(message, "split the project").in_file(&name));
        }
        let folder = base.strip_prefix(&self.dir).unwrap_or(base).to_owned();
        let source = SourceFile::decode_config(name, start, folder, &bytes);
        self.files.all.push(ConfigFile { source, path: path.into(), role, part });
        Ok(())
    }

    /// Lists are replaced, so only the last `include` among a part's files counts.
    fn follow_includes(&mut self, first_file: usize, part: usize, base: &Path) {
        let sources = self.files.all[first_file..].iter().map(|file| file.source.clone());
        let sources = Vec::from_iter(sources);
        let key = keys::INCLUDE.name;
        // Most configs include nothing, and need not be parsed for this.
        for source in sources.iter().rev().filter(|source| source.text.contains(key)) {
            let Some(top) = document::parse_top_level_key(source, key) else {
                self.files.is_incomplete = true;
                return;
            };
            let top = DeValue::Table(top);
            let top = Value::root(slice::from_ref(source), self.diagnostics, &top);
            if let Some(value) = top.entries("").unwrap_or_default().first() {
                self.files.is_incomplete |= self.include_all(value, part, base).is_none();
                return;
            }
        }
    }

    /// Returns `None` after a problem that leaves it unknown which files are included.
    fn include_all(&mut self, value: &Value<'_>, part: usize, base: &Path) -> Option<()> {
        let Includes { patterns, exclusions } = Includes::read(value)?;
        for pattern in &patterns {
            let (storage, budget) = (self.selection.storage, &mut self.search_budget);
            let found = Search { storage, base, exclusions: &exclusions, budget }.find(pattern);
            let report = |error: SearchError| {
                let help = "narrow the glob, or exclude folders with an item that starts with `!`";
                pattern.item.error(error.to_string(), help);
            };
            let found = found.map_err(report).ok()?;
            if found.is_empty() {
                // A mistyped glob would otherwise make `up` stop the services that it used to match.
                pattern.item.error("this glob matches no file", "correct it, or remove it");
            }
            for path in &found {
                self.include(path, pattern, part)?;
            }
        }
        Some(())
    }

    /// Returns `None` at a limit.
    fn include(&mut self, path: &Path, pattern: &Pattern<'_>, part: usize) -> Option<()> {
        let item = &pattern.item;
        let real = project::resolve(path).unwrap_or_else(|_| path.into());
        let is_matched_by_own_glob = pattern.has_wildcard() && self.open.last() == Some(&real);
        let cycle_start = self.open.iter().position(|open| *open == real);
        if let Some(start) = cycle_start.filter(|_| !is_matched_by_own_glob) {
            let cycle = self.open[start..].iter().chain([&real]);
            let name = |file: &PathBuf| {
                file.strip_prefix(&self.dir).unwrap_or(file).to_string_lossy().into_owned()
            };
            let cycle = Vec::from_iter(cycle.map(name)).join(" → ");
            item.error(format!("`include` forms a cycle: {cycle}"), "remove one of these includes");
        }
        if self.seen.contains(&real) {
            return Some(());
        } else if self.open.len() > MAX_DEPTH {
            let message = format!("includes are nested deeper than the limit of {MAX_DEPTH}");
            return item.reject(message, "include this file from a config further out");
        } else if self.files.including_parts.len() > MAX_INCLUDED {
            let message = format!("`include` matches more than the limit of {MAX_INCLUDED} files");
            return item.reject(message, "narrow the glob, or split the project");
        }
        if let Err(error) = self.add_part(path, Some(part)) {
            for problem in error.problems() {
                item.error(&problem.message, problem.help.as_deref().unwrap_or_default());
            }
        }
        Some(())
    }
}
