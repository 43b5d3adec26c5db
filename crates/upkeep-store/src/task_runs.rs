//! Creates the folder of a task run, which is one `upkeep run`. A person waits for this before each
//! task, so nothing is synced until the run's side files (its commands and variables) are written.
//! Then everything is synced at the same time, and only after that is the run's first event written.

use std::fs::File;
use std::path::PathBuf;
use std::{panic, thread};

use upkeep_core::FileId;
use upkeep_os::disk;

use crate::side_files::SideFileDir;
use crate::{FileError, Home, IoContext, RunDir, files, journal};

/// Creates the run's folder and its empty journal. [`sync_new`] makes both durable.
pub fn create(home: &Home, run: &RunDir, epoch: &str) -> Result<(), FileError> {
    files::create_dir_synced(&home.runs_dir()).context("create", &home.runs_dir())?;
    journal::Writer::create_unsynced(run, epoch)?;
    // Without the marker, a reader only has to look into the journal.
    let _ = files::create(&run.task_run_marker());
    Ok(())
}

/// Whether the run is known to be a task run, at the cost of one look at its folder.
pub(crate) fn is_marked(run: &RunDir) -> bool {
    run.task_run_marker().exists()
}

/// Makes a new run's folders and its few `side_files` durable. Blocks on the disk.
pub fn sync_new(home: &Home, run: &RunDir, side_files: &[FileId]) -> Result<(), FileError> {
    let store = SideFileDir::of(run);
    let folders = [home.runs_dir(), run.path().to_owned(), run.journal(), run.private()];
    sync_together(&Vec::from_iter(side_files.iter().map(|id| store.path(*id)).chain(folders)))
}

/// Syncs each path on a thread of its own, so that the disk can serve all of them with one flush.
fn sync_together(paths: &[PathBuf]) -> Result<(), FileError> {
    let sync =
        |path: &PathBuf| File::open(path).and_then(|file| disk::sync(&file)).context("sync", path);
    thread::scope(|scope| {
        let spawn = |path| thread::Builder::new().spawn_scoped(scope, move || sync(path));
        let threads = Vec::from_iter(paths.iter().map(spawn));
        paths.iter().zip(threads).try_for_each(|(path, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
            // The OS has refused a thread.
            Err(_) => sync(path),
        })
    })
}
