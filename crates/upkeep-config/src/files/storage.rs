//! Where a project's config files are read from: the disk, or texts that have not been written yet.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::source::{self, MAX_CONFIG_BYTES, ReadError};

#[derive(Clone, Copy)]
pub(crate) enum Storage<'a> {
    Disk,
    /// The text of each file, by its absolute path. No other file exists.
    Texts(&'a BTreeMap<PathBuf, &'a str>),
}

pub(super) struct FolderEntry {
    pub name: OsString,
    /// False for a link to a folder.
    pub is_folder: bool,
}

impl Storage<'_> {
    pub(super) fn read(self, file: &Path) -> Result<Vec<u8>, ReadError> {
        match self {
            Self::Disk => source::read(file, MAX_CONFIG_BYTES),
            Self::Texts(texts) => {
                texts.get(file).map(|text| text.as_bytes().to_vec()).ok_or(ReadError::Missing)
            }
        }
    }

    /// A dangling link or an unreadable path counts as present, so that reading it reports why.
    pub(super) fn has(self, file: &Path) -> bool {
        match self {
            Self::Disk => !file.symlink_metadata().is_err_and(|error| is_absent(&error)),
            Self::Texts(texts) => texts.contains_key(file),
        }
    }

    /// Lists at most `limit` entries. A path that is not a folder has none.
    pub(super) fn list(self, folder: &Path, limit: usize) -> io::Result<Vec<FolderEntry>> {
        let Self::Texts(texts) = self else { return list_on_disk(folder, limit) };
        let first_step = |file: &PathBuf| {
            let mut steps = file.strip_prefix(folder).ok()?.iter();
            Some((steps.next()?.to_owned(), steps.next().is_some()))
        };
        let entries = BTreeMap::from_iter(texts.keys().filter_map(first_step));
        let entries = entries.into_iter().map(|(name, is_folder)| FolderEntry { name, is_folder });
        Ok(entries.take(limit).collect())
    }
}

fn list_on_disk(folder: &Path, limit: usize) -> io::Result<Vec<FolderEntry>> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        Ok(FolderEntry { name: entry.file_name(), is_folder })
    };
    match fs::read_dir(folder) {
        Ok(entries) => entries.take(limit).map(describe).collect(),
        Err(error) if is_absent(&error) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
