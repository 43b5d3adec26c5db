//! Each project's `prune` settings, as of the last command that read its config.
//!
//! They are in no journal, since they are about all of a project's runs, and it may have no standing
//! one. A project with the defaults has no file.

use std::path::PathBuf;

use upkeep_core::PrunePolicy;

use crate::error::{FileError, IoContext};
use crate::home::Home;
use crate::{files, json, projects};

const VERSION: u32 = 1;

/// The policy of the project with this key.
pub fn read(home: &Home, key: &str) -> Result<PrunePolicy, FileError> {
    json::optional(json::read(&path(home, key), VERSION)).map(Option::unwrap_or_default)
}

/// Stores it, and says whether that changed anything.
pub fn update(home: &Home, key: &str, policy: &PrunePolicy) -> Result<bool, FileError> {
    if read(home, key).is_ok_and(|stored| stored == *policy) {
        return Ok(false);
    }
    let (dir, path) = (home.prune_policies(), path(home, key));
    if *policy == PrunePolicy::default() {
        files::remove(&path).context("remove", &path)?;
    } else {
        files::create_dir_synced(&dir).context("create", &dir)?;
        json::write_versioned(&path, VERSION, policy)?;
    }
    Ok(true)
}

fn path(home: &Home, key: &str) -> PathBuf {
    home.prune_policies().join(projects::file_name(key))
}
