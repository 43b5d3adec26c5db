//! One run in a view of the home.

use std::collections::BTreeMap;

use upkeep_core::{NodeName, Progress, RunId, Status};

/// One run.
#[derive(Debug, Clone, PartialEq)]
pub struct RunView {
    /// As `status` gives it, but for `memory_bytes` and `status_text`, which no event tells of.
    pub status: Status,
    /// Whether it is a project's standing run, as opposed to a task run.
    pub standing: bool,
    /// The name of its project.
    pub project: Option<RunId>,
    /// What each node needs.
    pub needs: BTreeMap<NodeName, Vec<NodeName>>,
}

impl RunView {
    /// Whether it is a task run that has come to rest.
    pub fn has_ended(&self) -> bool {
        self.status.progress.is_some_and(|progress| progress != Progress::Running)
    }
}
