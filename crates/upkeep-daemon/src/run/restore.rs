//! Writing a run's files again from memory after someone removed them, and squaring a journal that
//! was restored or lost with what is outside it.

use std::collections::BTreeMap;

use upkeep_core::{FileId, RunState};
use upkeep_model::{Now, Run};
use upkeep_store::{FileError, RunDir, projects, release_dir::ReleaseDir, side_files::SideFileDir};

use super::RunDriver;

/// The bytes of the side files that a run needs.
pub(crate) type SideFileCopies = BTreeMap<FileId, Vec<u8>>;

/// Comes before the adoption, which decides what to take over and what to start.
pub(crate) fn reconcile(now: Now, model: &mut Run, dir: &RunDir) {
    if model.state().task_run.is_none() {
        let running = upkeep_keeper::discovery::running_instances(dir);
        if !running.is_empty() {
            model.define_missing_nodes(now, projects::recorded_project(dir), &running);
        }
    }
    let releases = &model.state().releases;
    // The last daemon ended before the release's folder took the end of its upgrade. A folder that
    // lacks the version is instead an older backup, whose own link is the one to go by.
    let is_unfinished = |name| {
        let Some(release) = releases.get(name) else { return false };
        let folder = ReleaseDir(&release.dir);
        let version = release.current.as_ref().filter(|_| !release.is_packaged);
        release.record.as_ref().is_some_and(|record| folder.is_behind(record))
            && version.is_none_or(|version| folder.versions().contains(version))
    };
    for (name, release) in releases.iter().filter(|(_, release)| release.upgrade.is_none()) {
        let folder = ReleaseDir(&release.dir);
        if let Some(record) = release.record.as_ref().filter(|_| is_unfinished(name)) {
            let linked = if release.is_packaged {
                Ok(())
            } else {
                folder.set_current(release.current.as_ref())
            };
            linked
                .and_then(|()| folder.write_record(record))
                .unwrap_or_else(|it| tracing::warn!("{it}"));
        }
    }
    let links = releases.iter().filter_map(|(name, release)| {
        let current = ReleaseDir(&release.dir).current().ok()?;
        Some((name.clone(), current.filter(|_| !is_unfinished(name))?))
    });
    let links = links.collect();
    model.follow_release_links(now, &links);
}

/// Whether a process runs that a journal with nothing left to do does not know of.
pub(crate) fn has_unknown_process(dir: &RunDir, state: &RunState) -> bool {
    state.task_run.is_none() && !upkeep_keeper::discovery::running_instances(dir).is_empty()
}

impl RunDriver {
    /// Whether its folder was deleted with nothing left to do, as one may to forget a project.
    pub fn is_forgotten(&self) -> bool {
        !self.has_work()
            && self.state().is_down()
            && matches!(self.dir.path().try_exists(), Ok(false))
    }

    /// Writes again whichever of the run's files are gone, so that a reader who comes next finds
    /// what the daemon knows.
    pub fn restore_files(&mut self, now: Now) {
        if !self.recorder.is_readable() {
            self.recorder.reopen_if_removed();
            // The snapshot must not be ahead of the journal.
            self.advance(now);
            self.recorder.save_snapshot_now(self.model.state());
        }
        // On a full disk this fails at each try, which is no news.
        let _ = self.restore_small_files();
    }

    /// Reads the side files that are new, and lets go of those that are out of use.
    pub(crate) fn copy_side_files(&mut self) {
        let (needed, private) = (self.model.state().files(), SideFileDir::of(&self.dir));
        self.side_file_copies.retain(|id, _| needed.contains(id));
        for id in needed {
            if !self.side_file_copies.contains_key(&id) {
                self.side_file_copies.extend(private.bytes(id).map(|bytes| (id, bytes)));
            }
        }
    }

    pub(crate) fn restore_small_files(&mut self) -> Result<(), FileError> {
        self.copy_side_files();
        let (state, private) = (self.model.state(), SideFileDir::of(&self.dir));
        self.side_file_copies.iter().try_for_each(|(id, bytes)| private.restore(*id, bytes))?;
        state.files().last().map_or(Ok(()), |last| private.reserve(*last))?;
        let project = state.project.as_ref().filter(|_| state.task_run.is_none());
        project.map_or(Ok(()), |project| projects::restore(&self.home, &self.dir, &project.key))
    }
}
