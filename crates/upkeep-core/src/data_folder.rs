//! Where each node's data folder is, which the node gets as `UPKEEP_DATA`.
//!
//! The folder is `data/PROJECT/NODE` in the home (upkeep's state folder), and upkeep never deletes
//! it. In an isolated run, which is one `upkeep run --isolated`, it is `scratch/RUN.TIME/NODE`
//! instead, and lasts only as long as that run.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::names::truncate;
use crate::{NodeName, RunId, RunState, Timestamp};

pub const VARIABLE: &str = "UPKEEP_DATA";

/// The folder of the home that holds each project's lasting data.
pub const LASTING_ROOT: &str = "data";

/// The folder of the home that holds each isolated run's data.
pub const SCRATCH_ROOT: &str = "scratch";

/// A project's folder has a short name, because the path of a Unix socket is limited to 104 bytes.
const MAX_LABEL_BYTES: usize = 16;
const HASH_BYTES: usize = 8;

/// The lasting folder of a node. It depends only on the project's key, and not on the name of the
/// project's run, which pruning can free for another project.
pub fn lasting(home: &Path, project_key: &str, node: &NodeName) -> PathBuf {
    let label = match project_key.split_once(':') {
        Some(("file", config)) => config.rsplit('/').nth(1).unwrap_or_default(),
        Some((_, id)) => id,
        None => project_key,
    };
    let (label, digest) = (RunId::sanitized(label), Sha256::digest(project_key));
    let label = truncate(label.as_str(), MAX_LABEL_BYTES);
    let project = format!("{label}-{}", hex::encode(&digest[..HASH_BYTES]));
    home.join(LASTING_ROOT).join(project).join(node.as_str())
}

/// The run that a folder in [`SCRATCH_ROOT`] was made for.
pub fn run_of_scratch(folder: &Path) -> Option<RunId> {
    folder.file_stem()?.to_str()?.parse().ok()
}

impl RunState {
    /// The data folder of a node of this run, which is named `run`.
    pub fn data_folder(&self, home: &Path, run: &RunId, node: &NodeName) -> PathBuf {
        match self.scratch_folder(home, run) {
            Some(scratch) => scratch.join(node.as_str()),
            None => lasting(home, self.project.as_ref().map_or("", |project| &project.key), node),
        }
    }

    /// The parent of all data folders of this run, if it is isolated. The time in its name keeps a
    /// run from finding the data of an earlier run with the same name.
    pub fn scratch_folder(&self, home: &Path, run: &RunId) -> Option<PathBuf> {
        let began = self.task_run.as_ref().filter(|run| run.isolated)?.began;
        let millis = began.since(Timestamp::default()).as_millis();
        Some(home.join(SCRATCH_ROOT).join(format!("{run}.{millis}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' data is at these paths, so a change to them would lose it.
    #[test]
    fn the_path_of_a_lasting_folder_never_changes() {
        let path = |key| lasting("/home".as_ref(), key, &"db".parse().unwrap());
        assert_eq!(
            path("file:/srv/my shop/upkeep.toml"),
            Path::new("/home/data/my-shop-7f571b603ce66091/db")
        );
        assert_eq!(
            path("id:../a-long-name-of-a-shop"),
            Path::new("/home/data/a-long-name-of-a-59e37037b70c868c/db")
        );
    }
}
