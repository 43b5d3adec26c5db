//! The paths by which a project's config has been reached.
//!
//! A project keeps the key that it was first started with. These paths lead back to it once a
//! link, such as a deploy's `current`, has been repointed to another folder.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::FileError;
use crate::home::RunDir;
use crate::json;

const VERSION: u32 = 1;
const FILE_NAME: &str = "config-paths.json";

/// The most paths that are kept of each kind. The oldest go first.
const MAX_PATHS: usize = 256;

/// Absolute paths of one project's config. Each list has its newest last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ConfigPaths {
    /// Those that pass through a symbolic link.
    pub linked: Vec<PathBuf>,
    /// Where the config really was.
    pub real: Vec<PathBuf>,
}

/// `None` if nothing is recorded, as for a run that upkeep 0.1.0 started.
pub fn read(run: &RunDir) -> Option<ConfigPaths> {
    json::read(&run.path().join(FILE_NAME), VERSION).ok()
}

/// Records that the config at `file` has been applied. Only the daemon calls this.
pub fn record(run: &RunDir, file: &Path) -> Result<(), FileError> {
    let Ok(real) = fs::canonicalize(file) else { return Ok(()) };
    let before = read(run).unwrap_or_default();
    let mut paths = before.clone();
    if real != file {
        push(&mut paths.linked, file.into());
    }
    push(&mut paths.real, real);
    if paths == before {
        return Ok(());
    }
    json::write_versioned(&run.path().join(FILE_NAME), VERSION, &paths)
}

fn push(paths: &mut Vec<PathBuf>, newest: PathBuf) {
    paths.retain(|path| *path != newest);
    paths.push(newest);
    paths.drain(..paths.len().saturating_sub(MAX_PATHS));
}
