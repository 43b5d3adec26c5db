//! What planning must know that is not in the journal. The caller reads it from the disk and the
//! OS.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use upkeep_core::upgrade::ReleaseFolder;
use upkeep_core::{FileId, NodeName, SideFileCache};

/// The default is enough for a stop.
#[derive(Debug, Clone)]
pub struct PlanContext {
    /// The side files that the state names.
    pub files: SideFileCache,
    /// The number of the next side file.
    pub next_file: FileId,
    /// The contents of the folder of each release in the config.
    pub releases: BTreeMap<NodeName, ReleaseFolder>,
    /// The nodes of an ad-hoc start that already have logs from earlier processes.
    pub with_logs: BTreeSet<NodeName>,
    /// The ports that are assigned to other runs.
    pub other_ports: BTreeSet<u16>,
    pub is_port_free: fn(u16) -> bool,
    /// Picks where the search for a free port starts.
    pub seed: u64,
    /// upkeep's own binary, which fetches releases.
    pub program: PathBuf,
}

impl Default for PlanContext {
    fn default() -> Self {
        let (files, releases, with_logs, other_ports, seed, program) = Default::default();
        let (next_file, is_port_free) = (FileId(1), |_| true);
        Self { files, next_file, releases, with_logs, other_ports, is_port_free, seed, program }
    }
}
