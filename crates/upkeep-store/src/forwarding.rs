//! How far a run's logs have been forwarded. Only the home's forwarder writes this file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use upkeep_core::{InstanceId, LogOffsets, NodeName};

use crate::{FileError, RunDir, json};

const VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Where the output that has been delivered ends, in the log of each instance.
    pub positions: BTreeMap<InstanceId, LogOffsets>,
    /// Why the last delivery failed, for each node whose output is waiting.
    pub errors: BTreeMap<NodeName, String>,
    /// The output that rotation deleted before it was delivered, since the project last came up.
    pub lost_bytes: u64,
}

/// A missing or damaged file gives no positions, so that output is sent twice and not lost.
pub fn read(run: &RunDir) -> Progress {
    json::read(&run.forwarding(), VERSION).unwrap_or_default()
}

pub fn write(run: &RunDir, progress: &Progress) -> Result<(), FileError> {
    json::write_versioned(&run.forwarding(), VERSION, progress)
}
