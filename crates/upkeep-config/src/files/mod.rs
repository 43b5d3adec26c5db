//! Finds and reads the files that make up one project.
//!
//! A *part* is the project's own config, or a config that it includes. An *override* is a file that
//! is merged over a part: the `upkeep.local.toml` beside it, or a file named by a further `--file`.
//! This module follows the includes, and `document` then merges the files into one tree of values.

mod collect;
mod including;
mod pattern;
mod storage;

use std::iter;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub(crate) use collect::collect;
pub use including::including_config;
pub(crate) use storage::Storage;

use crate::project::FILE_NAME;
use crate::source::SourceFile;

/// The override that is merged over the `upkeep.toml` in its folder without being named.
pub const LOCAL_FILE_NAME: &str = "upkeep.local.toml";

/// The files to start from.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    /// The project's own config.
    pub file: &'a Path,
    /// The overrides that a command named, in the order in which they are merged.
    pub overrides: &'a [PathBuf],
    pub has_local_files: bool,
    /// Where the parts are. Overrides are always on disk.
    pub storage: Storage<'a>,
}

impl<'a> Selection<'a> {
    /// What a command on this machine reads.
    pub fn on_disk(file: &'a Path, overrides: &'a [PathBuf]) -> Self {
        Self { file, overrides, has_local_files: true, storage: Storage::Disk }
    }
}

#[derive(Default)]
pub(crate) struct Files {
    /// In the order read, which starts with the project's own config.
    pub all: Vec<ConfigFile>,
    /// For each part, the part that includes it. Part 0 is the project's own config.
    pub including_parts: Vec<Option<usize>>,
    /// Whether a problem may have hidden an included file.
    pub is_incomplete: bool,
}

pub(crate) struct ConfigFile {
    pub source: Rc<SourceFile>,
    /// An absolute path, unless a command named the file.
    pub path: PathBuf,
    pub role: Role,
    /// The part that this file is, or is merged over.
    pub part: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Part,
    LocalOverride,
    NamedOverride,
}

impl Files {
    /// `part`, the part that includes it, and so on up to the project's own config.
    pub fn outwards_from(&self, part: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(part), |part| self.including_parts[*part])
    }

    /// The file that holds a position (see [`SourceFile::start`]).
    pub fn at(&self, position: usize) -> &ConfigFile {
        &self.all[self.all.partition_point(|file| file.source.start <= position) - 1]
    }
}

/// Where the local override of `config` would be. Only an `upkeep.toml` can have one.
pub(crate) fn local_file_of(config: &Path) -> Option<PathBuf> {
    config.ends_with(FILE_NAME).then(|| config.with_file_name(LOCAL_FILE_NAME))
}
