//! Which paths the globs of `restart_on_change` mean.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// What editors and tools write by themselves, with no edit behind it.
const IGNORED_NAMES: [&str; 7] = [".git", "__pycache__", ".DS_Store", ".*.sw?", "*~", ".#*", "#*#"];

/// The globs as the config has them.
#[derive(Clone)]
pub(crate) struct Globs {
    pub base: PathBuf,
    pub patterns: Vec<String>,
    pub home: PathBuf,
}

impl Globs {
    /// This can take seconds, so it is not for the daemon's loop.
    pub(super) fn compile(&self) -> Result<PathFilter, globset::Error> {
        PathFilter::new(&self.base, &self.patterns, &self.home)
    }
}

pub(super) struct PathFilter {
    /// The config's folder.
    pub(super) base: PathBuf,
    scopes: Vec<GlobScope>,
    included: GlobSet,
    excluded: GlobSet,
    ignored: GlobSet,
    /// upkeep's own files, which each restart changes.
    home: PathBuf,
}

/// Where one glob can match.
struct GlobScope {
    /// Its start, up to the first name with a wildcard.
    prefix: PathBuf,
    /// How many names follow that, unless any number may.
    depth: Option<usize>,
}

impl PathFilter {
    fn new(base: &Path, globs: &[String], home: &Path) -> Result<Self, globset::Error> {
        let (mut included, mut excluded) = (GlobSet::builder(), GlobSet::builder());
        let (mut litter, mut reaches) = (GlobSet::builder(), Vec::new());
        for glob in globs {
            let (stem, rest) = split(base, glob.strip_prefix('!').unwrap_or(glob));
            let start = globset::escape(stem.to_string_lossy().trim_end_matches('/'));
            let whole = [&[start.as_str()], &rest[..]].concat().join("/");
            let set = if glob.starts_with('!') { &mut excluded } else { &mut included };
            // A folder stands for all that is in it.
            add(set, &whole)?;
            add(set, &format!("{whole}/**"))?;
            if !glob.starts_with('!') {
                let depth = Some(rest.len()).filter(|_| !glob.contains("**"));
                reaches.push(GlobScope { prefix: stem, depth });
            }
        }
        IGNORED_NAMES.iter().try_for_each(|name| add(&mut litter, &format!("**/{name}")))?;
        Ok(Self {
            base: base.into(),
            scopes: reaches,
            included: included.build()?,
            excluded: excluded.build()?,
            ignored: litter.build()?,
            home: home.canonicalize().unwrap_or_else(|_| home.into()),
        })
    }

    /// The folders to start from. They exist, so what is made below them later is noticed.
    pub(super) fn roots(&self) -> Vec<PathBuf> {
        let root = |GlobScope { prefix: stem, depth }: &GlobScope| {
            if stem.starts_with(&self.base) {
                return Some(self.base.clone());
            }
            let folders = stem.ancestors().skip(usize::from(*depth == Some(0)));
            folders.into_iter().find(|folder| folder.is_dir()).map(PathBuf::from)
        };
        let mut roots: Vec<PathBuf> = self.scopes.iter().filter_map(root).collect();
        roots.sort();
        roots.dedup_by(|later, earlier| later.starts_with(earlier));
        roots
    }

    /// The start of each glob, up to its first wildcard.
    pub(super) fn prefixes(&self) -> impl Iterator<Item = &Path> {
        self.scopes.iter().map(|reach| reach.prefix.as_path())
    }

    /// Whether a glob spells this path out, which outranks `.gitignore`.
    pub(super) fn is_named_literally(&self, path: &Path) -> bool {
        self.scopes.iter().any(|reach| reach.prefix.starts_with(path))
    }

    /// Whether it is a file to watch, or a folder that may hold one.
    pub(super) fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let text = path.to_string_lossy();
        let leads_on = |GlobScope { prefix: stem, depth }: &GlobScope| {
            let below = path.strip_prefix(stem).map(|below| below.components().count());
            below.is_ok_and(|below| depth.is_none_or(|depth| below < depth))
        };
        let is_way = || self.is_named_literally(path) || self.scopes.iter().any(leads_on);
        (self.included.is_match(&*text) || is_folder && is_way())
            && !self.excluded.is_match(&*text)
            && (self.is_named_literally(path)
                || !self.ignored.is_match(&*text) && path != self.home)
    }
}

fn add(set: &mut GlobSetBuilder, glob: &str) -> Result<(), globset::Error> {
    set.add(GlobBuilder::new(glob).literal_separator(true).build()?);
    Ok(())
}

/// The path that a glob spells out, and the names after that.
fn split<'a>(base: &Path, glob: &'a str) -> (PathBuf, Vec<&'a str>) {
    let (mut stem, mut rest) = (base.to_owned(), Vec::new());
    for part in Path::new(glob).components() {
        let name = part.as_os_str().to_str().unwrap_or_default();
        match part {
            Component::CurDir => {}
            _ if !rest.is_empty() || name.contains(['*', '?', '[', '{', '\\']) => rest.push(name),
            Component::ParentDir => drop(stem.pop()),
            _ => stem.push(part),
        }
    }
    (stem, rest)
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
            let list: Vec<String> = globs.split(' ').map(Into::into).collect();
            let interest = PathFilter::new(base, &list, &base.join("state")).unwrap();
            assert_eq!(interest.matches(&base.join(path), is_folder), is_covered, "{globs} {path}");
        }
    }
}
