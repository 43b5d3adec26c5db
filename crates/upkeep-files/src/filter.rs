//! Says which paths a list of globs matches, and in which folders to look for them.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// Files that editors and tools write on their own, without an edit.
const IGNORED_NAMES: [&str; 7] = [".git", "__pycache__", ".DS_Store", ".*.sw?", "*~", ".#*", "#*#"];

/// The `patterns` are as written in the config, relative to `base`.
#[derive(Clone)]
pub struct Globs {
    pub base: PathBuf,
    pub patterns: Vec<String>,
    pub includes_gitignored: bool,
    pub home: PathBuf,
}

#[derive(Default)]
pub struct PathFilter {
    pub base: PathBuf,
    pub includes_gitignored: bool,
    scopes: Vec<GlobScope>,
    /// Two patterns for each scope: the glob itself, and the contents of a folder that it matches.
    included: GlobSet,
    excluded: GlobSet,
    ignored: GlobSet,
    /// upkeep's own state folder, which is left out because each launch writes to it.
    home: PathBuf,
}

/// The part of the filesystem in which one glob can match.
struct GlobScope {
    /// The glob as written.
    glob: String,
    /// The glob's literal start, up to the first component with a wildcard.
    prefix: PathBuf,
    /// How many components follow the prefix. `None` if the glob has `**`.
    depth: Option<usize>,
}

impl PathFilter {
    /// This can take seconds, so it must not run on the event loop.
    pub fn new(globs: &Globs) -> Result<Self, globset::Error> {
        let Globs { base, patterns, includes_gitignored, home } = globs;
        let (mut included, mut excluded) = (GlobSet::builder(), GlobSet::builder());
        let (mut ignored, mut scopes) = (GlobSet::builder(), Vec::new());
        for glob in patterns {
            let (prefix, rest) = split(base, glob.strip_prefix('!').unwrap_or(glob));
            let start = globset::escape(prefix.to_string_lossy().trim_end_matches('/'));
            let whole = [&[start.as_str()], &rest[..]].concat().join("/");
            let set = if glob.starts_with('!') { &mut excluded } else { &mut included };
            // A glob that matches a folder matches everything in it.
            add(set, &whole)?;
            add(set, &format!("{whole}/**"))?;
            if !glob.starts_with('!') {
                let depth = Some(rest.len()).filter(|_| !glob.contains("**"));
                scopes.push(GlobScope { glob: glob.clone(), prefix, depth });
            }
        }
        IGNORED_NAMES.iter().try_for_each(|name| add(&mut ignored, &format!("**/{name}")))?;
        Ok(Self {
            base: base.into(),
            includes_gitignored: *includes_gitignored,
            scopes,
            included: included.build()?,
            excluded: excluded.build()?,
            ignored: ignored.build()?,
            home: home.canonicalize().unwrap_or_else(|_| home.into()),
        })
    }

    /// The existing folders to scan from, so that anything created below them later is noticed.
    pub fn roots(&self) -> Vec<PathBuf> {
        let root = |GlobScope { prefix, depth, .. }: &GlobScope| {
            if prefix.starts_with(&self.base) {
                return Some(self.base.clone());
            }
            // A glob with no wildcard is watched from its parent, to notice its replacement.
            let folders = prefix.ancestors().skip(usize::from(*depth == Some(0)));
            folders.into_iter().find(|folder| folder.is_dir()).map(PathBuf::from)
        };
        let mut roots: Vec<PathBuf> = self.scopes.iter().filter_map(root).collect();
        roots.sort();
        roots.dedup_by(|later, earlier| later.starts_with(earlier));
        roots
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &Path> {
        self.scopes.iter().map(|scope| scope.prefix.as_path())
    }

    /// Whether a glob's literal prefix is this path or lies below it. That overrides `.gitignore`.
    pub fn is_named_literally(&self, path: &Path) -> bool {
        self.scopes.iter().any(|scope| scope.prefix.starts_with(path))
    }

    /// Whether the path is a file that the globs cover, or a folder that may contain such a file.
    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let text = path.to_string_lossy();
        let may_contain_match = |GlobScope { prefix, depth, .. }: &GlobScope| {
            let below = path.strip_prefix(prefix).map(|below| below.components().count());
            below.is_ok_and(|below| depth.is_none_or(|depth| below < depth))
        };
        let is_on_the_way =
            || self.is_named_literally(path) || self.scopes.iter().any(may_contain_match);
        let is_included = self.included.is_match(&*text) || is_folder && is_on_the_way();
        let is_ignored = || {
            (self.ignored.is_match(&*text) || path == self.home) && !self.is_named_literally(path)
        };
        is_included && !self.excluded.is_match(&*text) && !is_ignored()
    }

    /// The first glob that matches none of `files`, apart from the globs that exclude.
    pub(crate) fn first_unmatched<'a>(
        &self,
        files: impl Iterator<Item = &'a Path>,
    ) -> Option<&str> {
        let (mut unmatched, mut matches) = (Vec::from_iter(0..self.scopes.len()), Vec::new());
        for file in files {
            if unmatched.is_empty() {
                break;
            }
            self.included.matches_into(&*file.to_string_lossy(), &mut matches);
            unmatched.retain(|scope| matches.iter().all(|pattern| pattern / 2 != *scope));
        }
        unmatched.first().map(|scope| self.scopes[*scope].glob.as_str())
    }
}

fn add(set: &mut GlobSetBuilder, glob: &str) -> Result<(), globset::Error> {
    set.add(GlobBuilder::new(glob).literal_separator(true).build()?);
    Ok(())
}

/// Splits a glob into its literal prefix, as an absolute path, and the remaining components.
fn split<'a>(base: &Path, glob: &'a str) -> (PathBuf, Vec<&'a str>) {
    let (mut prefix, mut rest) = (base.to_owned(), Vec::new());
    for part in Path::new(glob).components() {
        let name = part.as_os_str().to_str().unwrap_or_default();
        match part {
            Component::CurDir => {}
            _ if !rest.is_empty() || name.contains(['*', '?', '[', '{', '\\']) => rest.push(name),
            Component::ParentDir => drop(prefix.pop()),
            _ => prefix.push(part),
        }
    }
    (prefix, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_its_files_and_only_the_folders_on_the_way_to_them() {
        for (globs, path, is_folder, is_covered) in [
            ("*.py", "a.py", false, true),
            ("*.py", "src", true, false),
            ("*.py", "src/a.py", false, false),
            ("**/*.py", "src/deep", true, true),
            ("**/*.py", "src/deep/a.py", false, true),
            ("**/*.py", "src/a.txt", false, false),
            ("./src/", "src/deep/a.txt", false, true),
            ("src/*/a.{rs,c}", "src/x", true, true),
            ("src/*/a.{rs,c}", "src/x/y", true, false),
            ("src/*/a.{rs,c}", "src/x/a.c", false, true),
            ("src/lib/*.rs", "src", true, true),
            ("src/lib/*.rs", "docs", true, false),
            ("** !**/*.log", "x/a.log", false, false),
            ("** !tmp", "tmp", true, false),
            ("**", "src/.a.py.swp", false, false),
            ("**", ".git", true, false),
            ("**", "state", true, false),
            (".git/HEAD", ".git", true, true),
            ("../lib/**", "/lib/a", false, true),
            ("/etc/app.conf", "/etc/app.conf", false, true),
        ] {
            let base = Path::new("/my [app]");
            let (patterns, home) = (globs.split(' ').map(Into::into).collect(), base.join("state"));
            let all = Globs { base: base.into(), patterns, includes_gitignored: false, home };
            let filter = PathFilter::new(&all).unwrap();
            assert_eq!(filter.matches(&base.join(path), is_folder), is_covered, "{globs} {path}");
        }
    }
}
