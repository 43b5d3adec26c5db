//! Why a task's files cannot be compared, or its result cannot be stored.

use std::io;
use std::path::PathBuf;

use upkeep_store::FileError;

use crate::listing::MAX_ENTRIES;

/// Each text completes "the result is not cached, because…".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Glob(#[from] globset::Error),
    /// Probably a mistake, which would hide each change to the files that were meant.
    #[error("`{0}` matches no file")]
    Unmatched(String),
    #[error("the globs cover more than the limit of {MAX_ENTRIES} files and folders")]
    TooManyFiles,
    #[error(transparent)]
    File(#[from] FileError),
    /// The file is unknown if it was removed.
    #[error("{} changed while the task ran", .0.as_ref().map_or("an input".into(), |file| file.to_string_lossy()))]
    ChangedDuringRun(Option<PathBuf>),
    #[error("the task also ran elsewhere meanwhile, or its inputs could not be read at its start")]
    UnknownStart,
    #[error("the task got Ctrl-C")]
    Interrupted,
    #[error("the task was stopped")]
    Cancelled,
    #[error("cannot wait for changes: {0}")]
    Watch(io::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
