//! The file watcher's snapshot of the files that a service's `restart_on_change` matches. Listing a
//! folder again and comparing it with the snapshot shows which files have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;
use std::{fs, io};

use ignore::gitignore::Gitignore;
use upkeep_files::PathFilter;
use upkeep_model::FileChange;
use upkeep_os::fs::{FileIdentity, MetadataExt};
use upkeep_os::shortage::is_shortage;
use upkeep_os::watch::Watcher;

use super::symlinks;

const MAX_ENTRIES: usize = 200_000;

const GITIGNORE: &str = ".gitignore";

/// The `.gitignore` files that apply in a folder, outermost first.
type IgnoreRules = Vec<Rc<Gitignore>>;

#[derive(Default)]
pub(super) struct TreeSnapshot {
    filter: PathFilter,
    pub watcher: Watcher,
    folders: BTreeMap<PathBuf, Folder>,
    /// The number of files and subfolders in all `folders`.
    entries: usize,
    /// Folders that could not be listed for lack of file descriptors or memory.
    unlisted: BTreeSet<PathBuf>,
    /// Whether the last listing failed in that way, so that the failure is logged only once.
    is_out_of_resources: bool,
    /// Each file that has changed since the last report, with its state before that.
    changed_files: BTreeMap<PathBuf, Option<FileStamp>>,
    /// The symlinks in the globs' literal prefixes (`src` in `src/**/*.rs`), with their targets.
    links: BTreeMap<PathBuf, PathBuf>,
    /// Each symlink that has changed since the last report, with its target before that.
    changed_links: BTreeMap<PathBuf, Option<PathBuf>>,
    last_changed_at: Option<SystemTime>,
    failure: Option<String>,
    has_reported_failure: bool,
}

/// Whether what a scan finds counts as a change, or only updates the snapshot.
#[derive(Clone, Copy, PartialEq)]
enum Differences {
    Record,
    Ignore,
}

#[derive(Default)]
struct Folder {
    inherited: IgnoreRules,
    /// This folder's own `.gitignore`.
    own: Option<(FileStamp, Rc<Gitignore>)>,
    files: BTreeMap<PathBuf, FileStamp>,
    /// With each folder's identity, because a recreated folder needs a new watch.
    subfolders: BTreeMap<PathBuf, FileIdentity>,
    /// The folders that this folder's symlinks point into. Edits to those files happen there.
    linked: BTreeSet<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FileStamp {
    modified: Option<SystemTime>,
    size: u64,
    id: FileIdentity,
}

impl FileStamp {
    fn of(metadata: &fs::Metadata) -> Self {
        Self { modified: metadata.modified().ok(), size: metadata.len(), id: metadata.identity() }
    }
}

impl TreeSnapshot {
    pub fn new(filter: PathFilter) -> Self {
        let mut snapshot = Self { filter, ..Self::default() };
        snapshot.links = snapshot.watch_links();
        snapshot.scan_new_roots(Differences::Ignore);
        snapshot
    }

    /// Whether the project's folder exists.
    pub fn has_base(&self) -> bool {
        self.filter.base.is_dir()
    }

    /// Every watched folder, and the project's folder even if it has not been scanned yet.
    pub fn folders(&self) -> BTreeSet<PathBuf> {
        self.folders.keys().chain([&self.filter.base]).cloned().collect()
    }

    pub fn take_unlisted(&mut self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut self.unlisted)
    }

    /// The most recently modified file, ignoring times in the future.
    pub fn newest(&self) -> Option<FileChange> {
        let (now, files) =
            (SystemTime::now(), self.folders.values().flat_map(|folder| &folder.files));
        let times = files.filter_map(|(path, stamp)| Some((stamp.modified?, path)));
        let link_time = |link: &Path| fs::symlink_metadata(link).ok()?.modified().ok();
        let times =
            times.chain(self.links.keys().filter_map(|link| Some((link_time(link)?, link))));
        let (at, path) = times.filter(|(at, _)| *at <= now).max()?;
        Some(self.change(path, 1, at))
    }

    /// Lists these folders again, and returns whether a watched file has changed.
    pub fn rescan(&mut self, folders: &BTreeSet<PathBuf>) -> bool {
        let before = self.last_changed_at.take();
        self.rescan_links();
        let with_links_there =
            self.folders.iter().filter(|(_, folder)| !folder.linked.is_disjoint(folders));
        let with_links_there: BTreeSet<PathBuf> =
            with_links_there.map(|(path, _)| path.clone()).collect();
        for path in folders.union(&with_links_there) {
            if let Some(folder) = self.folders.get(path) {
                self.scan(path, folder.inherited.clone(), Differences::Record);
            }
        }
        self.scan_new_roots(Differences::Record);
        let has_changes = self.last_changed_at.is_some();
        self.last_changed_at = self.last_changed_at.max(before);
        has_changes
    }

    /// What has changed since the last call. A file that came and went meanwhile does not count.
    pub fn take_change(&mut self) -> Option<FileChange> {
        let (touched, at) = (std::mem::take(&mut self.changed_files), self.last_changed_at.take()?);
        let stamp = |path: &Path| self.folders.get(path.parent()?)?.files.get(path).copied();
        let repointed = std::mem::take(&mut self.changed_links);
        let links =
            repointed.iter().filter(|(link, before)| self.links.get(*link) != before.as_ref());
        let files = touched.iter().filter(|(path, before)| stamp(path) != **before);
        let files = files.map(|(path, _)| path).filter(|path| !repointed.contains_key(*path));
        let mut changed = links.map(|(link, _)| link).chain(files);
        let first = changed.next()?;
        Some(self.change(first, 1 + changed.count(), at))
    }

    /// Why some files cannot be watched. Only the first such reason is ever returned.
    pub fn take_failure(&mut self) -> Option<String> {
        let reason = self.failure.take()?;
        (!std::mem::replace(&mut self.has_reported_failure, true)).then_some(reason)
    }

    fn change(&self, path: &Path, count: usize, at: SystemTime) -> FileChange {
        FileChange { path: self.display_path(path), count, at: at.into() }
    }

    fn display_path(&self, path: &Path) -> String {
        path.strip_prefix(&self.filter.base).unwrap_or(path).to_string_lossy().into()
    }

    /// Finds the symlinks in the globs' literal prefixes, and watches the folder of each.
    fn watch_links(&mut self) -> BTreeMap<PathBuf, PathBuf> {
        let find = |filter: &PathFilter| -> BTreeMap<_, _> {
            filter.prefixes().flat_map(symlinks::symlinks_in).collect()
        };
        let found = find(&self.filter);
        if found.is_empty() {
            return found;
        }
        for folder in found.keys().filter_map(|link| link.parent()) {
            // A symlink that cannot be watched is still compared whenever another folder changes.
            let _ = self.watcher.add(folder);
        }
        // A symlink may have changed before its folder was watched.
        find(&self.filter)
    }

    /// A symlink with a new target is a change, even if the files behind it look the same.
    fn rescan_links(&mut self) {
        let new = self.watch_links();
        if new == self.links {
            return;
        }
        let old = std::mem::replace(&mut self.links, new);
        for link in old.keys().chain(self.links.keys()) {
            if old.get(link) != self.links.get(link) {
                self.changed_links.entry(link.clone()).or_insert_with(|| old.get(link).cloned());
                self.last_changed_at = self.last_changed_at.max(Some(changed_at(link)));
            }
        }
        // The same paths now name other folders, which need new watches.
        for path in self.folders.keys().cloned().collect::<Vec<_>>() {
            self.drop_folder(&path, Differences::Ignore);
        }
        self.scan_new_roots(Differences::Ignore);
    }

    /// Scans the top folders that are not in the snapshot. If such a root is removed, as by a clean
    /// build, the nearest folder above it becomes the root.
    fn scan_new_roots(&mut self, differences: Differences) {
        for root in self.filter.roots() {
            if !self.folders.contains_key(&root) {
                self.scan(&root, rules_above(&root), differences);
            }
        }
    }

    /// Lists a folder and its new subfolders, and notes how they differ from the snapshot.
    fn scan(&mut self, path: &Path, inherited: IgnoreRules, differences: Differences) {
        let is_new = !self.folders.contains_key(path);
        let old = self.folders.remove(path).unwrap_or_default();
        self.entries -= old.files.len() + old.subfolders.len();
        let listed = self.list(path, inherited.clone(), &old);
        let is_gone = listed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        let was_out_of_resources = self.is_out_of_resources;
        self.is_out_of_resources = listed.as_ref().is_err_and(is_shortage);
        let new = match listed {
            Ok(new) => new,
            // Keep the old listing, or the folder's files would look deleted.
            Err(error) if self.is_out_of_resources => {
                if !was_out_of_resources {
                    tracing::warn!("cannot list {}, and will try again: {error}", path.display());
                }
                self.entries += old.files.len() + old.subfolders.len();
                self.folders.insert(path.into(), Folder { inherited, ..old });
                self.unlisted.insert(path.into());
                return;
            }
            Err(error) => {
                // What upkeep cannot read, its services probably cannot read either.
                if self.filter.is_named_literally(path)
                    && error.kind() == io::ErrorKind::PermissionDenied
                {
                    self.failure =
                        Some(format!("cannot read {}: {error}", self.display_path(path)));
                }
                self.watcher.forget(path);
                Folder::default()
            }
        };
        // Files that only appear or disappear because `.gitignore` changed have not been edited.
        let rules_of = |folder: &Folder| folder.own.as_ref().map(|(stamp, _)| *stamp);
        let has_same_rules = is_gone || is_new || rules_of(&old) == rules_of(&new);
        for file in
            old.files.keys().chain(new.files.keys()).filter(|_| differences == Differences::Record)
        {
            let (before, after) = (old.files.get(file), new.files.get(file));
            let is_in_both = before.is_some() && after.is_some();
            if before != after && (has_same_rules || is_in_both) {
                self.record_change(file, before.copied());
            }
        }
        let is_kept = |folder: &PathBuf| {
            has_same_rules && old.subfolders.get(folder) == new.subfolders.get(folder)
        };
        let differences = if has_same_rules { differences } else { Differences::Ignore };
        for folder in old.subfolders.keys().filter(|folder| !is_kept(folder)) {
            self.drop_folder(folder, differences);
            // A folder that was moved into place can hold files much older than the move.
            if differences == Differences::Record && self.last_changed_at.is_some() {
                self.last_changed_at = self.last_changed_at.max(Some(changed_at(folder)));
            }
        }
        // A folder that was seen to be deleted can come back with the same inode.
        let needs_scan =
            |subfolder: &&PathBuf| !is_kept(subfolder) || !self.folders.contains_key(*subfolder);
        let to_scan: Vec<PathBuf> = new.subfolders.keys().filter(needs_scan).cloned().collect();
        let rules = new.rules();
        self.entries += new.files.len() + new.subfolders.len();
        if !is_gone {
            self.folders.insert(path.into(), new);
        }
        for folder in to_scan {
            // Ignore rules do not apply inside a folder that is watched in spite of them.
            let rules =
                if is_ignored(&rules, &folder, true) { IgnoreRules::new() } else { rules.clone() };
            self.scan(&folder, rules, differences);
        }
    }

    fn list(&mut self, path: &Path, inherited: IgnoreRules, old: &Folder) -> io::Result<Folder> {
        self.watcher.add(path)?;
        let gitignore = path.join(GITIGNORE);
        let own = fs::metadata(&gitignore).ok().filter(fs::Metadata::is_file).map(|metadata| {
            let stamp = FileStamp::of(&metadata);
            let known = old.own.clone().filter(|(known, _)| *known == stamp);
            known.unwrap_or_else(|| (stamp, read_gitignore(&gitignore)))
        });
        let mut folder = Folder { inherited, own, ..Folder::default() };
        let rules = folder.rules();
        for entry in fs::read_dir(path)?.flatten() {
            let path = entry.path();
            let is_named = self.filter.is_named_literally(&path);
            // To avoid loops, a symlink to a folder is followed only if a glob names it literally.
            let is_folder = if is_named {
                path.is_dir()
            } else {
                entry.file_type().is_ok_and(|kind| kind.is_dir())
            };
            let follows_gitignore = !is_named && !self.filter.includes_gitignored;
            let is_gitignored = || follows_gitignore && is_ignored(&rules, &path, is_folder);
            if !self.filter.matches(&path, is_folder) || is_gitignored() {
                continue;
            }
            if self.entries + folder.files.len() + folder.subfolders.len() >= MAX_ENTRIES {
                let limit = format!("the limit of {MAX_ENTRIES} files and folders");
                self.failure = Some(format!("its globs match more than {limit}"));
                break;
            }
            if !is_folder && entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                let links = symlinks::symlinks_in(&path).into_iter().map(|(link, _)| link);
                for step in links.chain(fs::canonicalize(&path)) {
                    let watched_folder =
                        step.parent().filter(|parent| self.watcher.add(parent).is_ok());
                    folder.linked.extend(watched_folder.map(Into::into));
                }
            }
            let Ok(metadata) = fs::metadata(&path) else { continue };
            if is_folder {
                folder.subfolders.insert(path, metadata.identity());
            } else if metadata.is_file() {
                folder.files.insert(path, FileStamp::of(&metadata));
            }
        }
        Ok(folder)
    }

    fn drop_folder(&mut self, path: &Path, differences: Differences) {
        let Some(folder) = self.folders.remove(path) else { return };
        self.entries -= folder.files.len() + folder.subfolders.len();
        self.watcher.forget(path);
        for (file, stamp) in folder.files.iter().filter(|_| differences == Differences::Record) {
            self.record_change(file, Some(*stamp));
        }
        folder.subfolders.keys().for_each(|folder| self.drop_folder(folder, differences));
    }

    fn record_change(&mut self, file: &Path, before: Option<FileStamp>) {
        self.changed_files.entry(file.into()).or_insert(before);
        self.last_changed_at = self.last_changed_at.max(Some(changed_at(file)));
    }
}

impl Folder {
    fn rules(&self) -> IgnoreRules {
        self.inherited.iter().chain(self.own.as_ref().map(|(_, own)| own)).cloned().collect()
    }
}

/// When a file was last written, moved or removed, or a symlink on its path changed. This uses the
/// change time: a copy can keep its old modification time, and the time of the scan may be later
/// than a start that already saw the change.
fn changed_at(file: &Path) -> SystemTime {
    let nearest = file.ancestors().find_map(|path| fs::metadata(path).ok());
    let links = symlinks::symlinks_in(file)
        .into_iter()
        .filter_map(|(link, _)| link.symlink_metadata().ok());
    let latest = nearest.into_iter().chain(links).map(|metadata| metadata.change_time()).max();
    latest.map_or_else(SystemTime::now, |since| SystemTime::UNIX_EPOCH + since)
}

fn read_gitignore(path: &Path) -> Rc<Gitignore> {
    let (rules, _invalid_lines) = Gitignore::new(path);
    Rc::new(rules)
}

fn is_ignored(rules: &IgnoreRules, path: &Path, is_folder: bool) -> bool {
    let matched = |rules: &Rc<Gitignore>| {
        let matched = rules.matched(path, is_folder);
        (!matched.is_none()).then(|| matched.is_ignore())
    };
    rules.iter().rev().find_map(matched).unwrap_or(false)
}

/// The ignore rules from the top of the Git repository down to the parent of `root`.
fn rules_above(root: &Path) -> IgnoreRules {
    let Some(top) = root.ancestors().position(|folder| folder.join(".git").exists()) else {
        return IgnoreRules::new();
    };
    let folders: Vec<&Path> = root.ancestors().take(top + 1).collect();
    let mut rules = IgnoreRules::new();
    for (child, parent) in folders.iter().zip(&folders[1..]).rev() {
        rules.push(read_gitignore(&parent.join(GITIGNORE)));
        if is_ignored(&rules, child, true) {
            // The root is watched in spite of these rules, so they do not apply inside it.
            rules.clear();
        }
    }
    rules
}
