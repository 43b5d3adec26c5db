//! Measuring and deleting whole folders.
//!
//! Deleting takes two steps. The daemon renames a folder to a hidden name, which is quick and
//! which no kill can leave half done. Whoever asked for that then deletes what is hidden.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::error::{FileError, IoContext};
use crate::{atomic, files};

/// Takes a folder out of use. If its parent has no room even for a new name, it is deleted now.
pub fn move_to_trash(dir: &Path) -> Result<(), FileError> {
    match files::if_present(fs::rename(dir, atomic::temp_path(dir))).context("remove", dir) {
        Err(error) if error.is_disk_full() => delete(dir),
        renamed => renamed.map(drop),
    }
}

/// The folders in `parent` that have been set aside.
pub fn trash_in(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let hidden = entries.filter(|entry| atomic::is_temp(&entry.file_name()));
    let folders = hidden.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| entry.path()).collect()
}

/// Deletes a folder. It follows no link, and others may be deleting the same folder.
pub fn delete(dir: &Path) -> Result<(), FileError> {
    files::if_present(fs::remove_dir_all(dir)).map(drop).context("remove", dir)
}

/// Calls `visit` for `path` and for all that can be listed below it. It follows no link.
pub fn walk(path: &Path, mut visit: impl FnMut(&Path, &Metadata)) {
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir() {
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|it| it.path()));
        }
        visit(&path, &metadata);
    }
}

/// What a file, or all the files of a folder, amount to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskUsage {
    /// The disk space that they hold.
    pub bytes: u64,
    /// When the last of them was written.
    pub written: Option<SystemTime>,
}

impl DiskUsage {
    /// Measures `path`.
    pub fn of(path: &Path) -> Self {
        let mut total = Self::default();
        walk(path, |_, metadata| {
            total.bytes += metadata.blocks() * files::BLOCK;
            total.written =
                total.written.max(metadata.modified().ok().filter(|_| metadata.is_file()));
        });
        total
    }
}
