//! Putting back a journal whose files were deleted or replaced while its writer was at work.

use upkeep_core::RunState;

use super::Writer;
use crate::error::{FileError, IoContext};
use crate::journal::{SEGMENTS, load, snapshot};
use crate::{atomic, files};

impl Writer {
    /// Whether readers see appended events. They do not if the segment was deleted or replaced.
    pub fn is_in_place(&self) -> bool {
        self.segment.is_in_place()
    }

    /// Whether readers have a snapshot or the first segment to compute the state from.
    pub fn has_base(&self) -> bool {
        let may_be_folded_whole = self.snapshot.size == 0;
        snapshot::snapshot_path(&self.dir).exists()
            || may_be_folded_whole && SEGMENTS.path(&self.dir, 0).exists()
    }

    /// Recovers after the segment was deleted or replaced. The open segment is written out again,
    /// so its events and cursors stay valid. Writing continues past any segment that a restored
    /// backup added.
    pub fn reopen(&mut self) -> Result<(), FileError> {
        files::create_dir(&self.dir).context("create", &self.dir)?;
        self.segment.write_again()?;
        self.skip_past(self.end().max(load::end(&self.run)?))?;
        // On a full disk the journal must still accept what fits.
        let _ = self.ensure_reserve();
        Ok(())
    }

    /// Saves a snapshot without a sync. `state` must reflect all appended events. If a power cut
    /// loses some of those events, the next writer continues after the snapshot.
    pub fn save_snapshot_now(&mut self, state: &RunState) -> Result<(), FileError> {
        let bytes = snapshot::encode(&self.dir, state, self.end())?;
        self.request_snapshot();
        atomic::write_unsynced(&snapshot::snapshot_path(&self.dir), &bytes)
    }
}
