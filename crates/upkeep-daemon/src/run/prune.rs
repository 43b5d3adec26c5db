//! Letting go of a run's files. The client has chosen them, and each is looked at again here,
//! where no start can come between the look and the removal.

use upkeep_core::{InstanceId, RunState};
use upkeep_model::Now;
use upkeep_store::{FileError, RunDir, discard, journal::SyncJob};

use super::RunDriver;

impl RunDriver {
    /// Passes over whatever is in use. Side files go once the journal is on disk.
    pub fn prune(&mut self, now: Now, mut instances: Vec<InstanceId>) -> Result<(), FileError> {
        instances.retain(|id| {
            self.state().is_prunable(id)
                && !self.keepers.contains_key(id)
                && !upkeep_keeper::is_in_use(&self.dir.instance(id))
        });
        instances.iter().try_for_each(|id| discard::move_to_trash(&self.dir.instance(id)))?;
        self.model.prune_nodes(now, &instances);
        self.files.request_sweep();
        Ok(())
    }

    /// A job that deletes the journal's segments that start before `offset`.
    pub fn trim_before(&mut self, offset: u64) -> Result<SyncJob, FileError> {
        self.recorder.trim_before(offset)
    }

    /// Whether its folder can go. A sync that is under way would write to a successor's.
    pub fn can_go(&self) -> bool {
        !self.has_work() && self.keepers.is_empty() && is_abandoned(&self.dir, self.state())
    }
}

/// Whether a run wants nothing, and nothing lives in its folders, whatever the journal says.
pub(crate) fn is_abandoned(dir: &RunDir, state: &RunState) -> bool {
    let is_idle = |id: &InstanceId| !upkeep_keeper::is_in_use(&dir.instance(id));
    state.is_down() && dir.instances().is_ok_and(|all| all.iter().all(is_idle))
}
