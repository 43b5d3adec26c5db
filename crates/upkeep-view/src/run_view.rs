//! What `top` and the dashboard show of one run.

use std::collections::BTreeMap;

use upkeep_core::{NodeName, Progress, RunId, Status};

#[derive(Debug, Clone, PartialEq)]
pub struct RunView {
    /// As `upkeep status` gives it, without `memory_bytes` and `status_text`, which no event has.
    pub status: Status,
    pub standing: bool,
    pub project: Option<RunId>,
    pub needs: BTreeMap<NodeName, Vec<NodeName>>,
}

impl RunView {
    pub fn has_ended(&self) -> bool {
        self.status.progress.is_some_and(|progress| progress != Progress::Running)
    }
}
