//! Putting back a journal whose files were deleted or replaced while its writer was at work.

use upkeep_core::RunState;

use super::Writer;
use crate::error::{FileError, IoContext};
use crate::journal::{SEGMENTS, load, snapshot};
use crate::{atomic, files};

impl Writer {
    /// Whether readers see what is appended.
    pub fn is_in_place(&self) -> bool {
        self.segment.is_in_place()
    }

    /// Whether readers have something to fold the kept events onto.
    pub fn has_base(&self) -> bool {
        let may_be_folded_whole = self.snapshot.size == 0;
        snapshot::snapshot_path(&self.dir).exists()
            || may_be_folded_whole && SEGMENTS.path(&self.dir, 0).exists()
    }

    /// Goes on in a new segment, past any that a backup has brought. The one that was open is
    /// written out again first, so its events and cursors stay valid.
    pub fn reopen(&mut self) -> Result<(), FileError> {
        files::create_dir(&self.dir).context("create", &self.dir)?;
        self.segment.write_again()?;
        self.skip_past(self.end().max(load::end(&self.run)?))?;
        // On a full disk the journal must still take what fits.
        let _ = self.ensure_reserve();
        Ok(())
    }

    /// Saves `state`, the fold of all that was appended, without waiting for the disk. Should a
    /// power cut take some of those events, the next writer goes on after the snapshot.
    pub fn save_snapshot_now(&mut self, state: &RunState) -> Result<(), FileError> {
        let bytes = snapshot::encode(&self.dir, state, self.end())?;
        self.request_snapshot();
        atomic::write_unsynced(&snapshot::snapshot_path(&self.dir), &bytes)
    }
}
