//! Lists the files that a set of globs matches, with what `stat` says of each, and reads none.

use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use upkeep_os::fs::{FileIdentity, MetadataExt};
use upkeep_store::IoContext;
use upkeep_store::files::if_present;

use crate::error::{Error, Result};
use crate::filter::PathFilter;

pub(crate) const MAX_ENTRIES: usize = 500_000;

/// More than one tick of the clock with which a filesystem stamps files.
const TICK: Duration = Duration::from_millis(50);
/// The same, for a filesystem that keeps only whole seconds. FAT keeps even ones.
const COARSE_TICK: Duration = Duration::from_secs(3);

pub(crate) struct Listing {
    /// Sorted by path.
    pub files: Vec<ListedFile>,
    /// The time since 1970, from just before the first file was looked at.
    pub began_at: Duration,
}

/// An edit changes at least one of these fields, unless the file is not [settled](Self::is_settled).
#[derive(Hash)]
pub(crate) struct ListedFile {
    /// Not a `PathBuf`, which is several times slower to sort and hash.
    pub path: OsString,
    /// Whether this is a symbolic link that stands for the text of its target.
    pub is_link: bool,
    pub is_executable: bool,
    /// The ctime, which moves even if a program puts the modification time back.
    pub changed_at: Duration,
    modified_at: Option<SystemTime>,
    size: u64,
    identity: FileIdentity,
}

impl ListedFile {
    fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self {
            path: path.into(),
            is_link: metadata.is_symlink(),
            is_executable: metadata.is_executable(),
            changed_at: metadata.change_time(),
            modified_at: metadata.modified().ok(),
            size: metadata.len(),
            identity: metadata.identity(),
        }
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Whether any edit after `time` gives the file a new ctime. Two edits within one tick of the
    /// filesystem's clock get the same times, so only the contents can tell them apart.
    pub fn is_settled(&self, time: Duration) -> bool {
        let tick = if self.changed_at.subsec_nanos() == 0 { COARSE_TICK } else { TICK };
        self.changed_at.saturating_add(tick) < time
    }
}

/// Which symbolic links stand for what they lead to. A broken link never does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FollowLinks {
    All,
    /// Those that a glob names without a wildcard.
    Named,
}

impl Listing {
    /// `on_folder` gets each folder in which a change could affect the listing, before it is read.
    pub fn of(
        filter: &PathFilter,
        follow: FollowLinks,
        on_folder: &mut dyn FnMut(&Path),
    ) -> Result<Self> {
        let began_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (files, ancestors) = (Vec::new(), Vec::new());
        let mut walk = Walk { filter, follow, on_folder, files, ancestors, entries: 0 };
        filter.roots().iter().try_for_each(|root| walk.visit_folder(root))?;
        walk.files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { files: walk.files, began_at })
    }
}

struct Walk<'a, 'callback> {
    filter: &'a PathFilter,
    follow: FollowLinks,
    on_folder: &'callback mut dyn FnMut(&Path),
    files: Vec<ListedFile>,
    /// The folders that are being listed. A link that leads back to one of them is a loop.
    ancestors: Vec<FileIdentity>,
    entries: usize,
}

impl Walk<'_, '_> {
    fn visit_folder(&mut self, folder: &Path) -> Result<()> {
        let metadata = if_present(fs::metadata(folder)).context("read", folder)?;
        let identity = metadata.map(|metadata| metadata.identity());
        let Some(identity) = identity.filter(|identity| !self.ancestors.contains(identity)) else {
            return Ok(());
        };
        (self.on_folder)(folder);
        // Subfolders wait until this folder is closed, so a deep tree needs few descriptors.
        let mut subfolders = Vec::new();
        let entries = if_present(fs::read_dir(folder)).context("list", folder)?;
        for entry in entries.into_iter().flatten() {
            self.visit_entry(&entry.context("list", folder)?, &mut subfolders)?;
        }
        self.ancestors.push(identity);
        subfolders.iter().try_for_each(|subfolder| self.visit_folder(subfolder))?;
        self.ancestors.pop();
        Ok(())
    }

    fn visit_entry(&mut self, entry: &DirEntry, subfolders: &mut Vec<PathBuf>) -> Result<()> {
        let path = entry.path();
        let Some(kind) = if_present(entry.file_type()).context("read", &path)? else {
            return Ok(());
        };
        let is_followed = kind.is_symlink()
            && (self.follow == FollowLinks::All || self.filter.is_named_literally(&path));
        let target = is_followed.then(|| fs::metadata(&path).ok()).flatten();
        let is_folder = target.as_ref().map_or(kind.is_dir(), Metadata::is_dir);
        if !self.filter.matches(&path, is_folder) {
            return Ok(());
        }
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(Error::TooManyFiles);
        }
        if is_folder {
            subfolders.push(path);
            return Ok(());
        }
        // An edit to the file behind a link happens in that file's own folder.
        let real_path = target.as_ref().and_then(|_| fs::canonicalize(&path).ok());
        if let Some(folder) = real_path.as_deref().and_then(Path::parent) {
            (self.on_folder)(folder);
        }
        let metadata = if_present(target.map_or_else(|| entry.metadata(), Ok));
        // Sockets, named pipes and devices have no contents to compare.
        let has_contents = |metadata: &Metadata| metadata.is_file() || metadata.is_symlink();
        if let Some(metadata) = metadata.context("read", &path)?.filter(has_contents) {
            self.files.push(ListedFile::new(path, &metadata));
        }
        Ok(())
    }
}
