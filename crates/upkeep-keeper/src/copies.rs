//! Telling a copy of a home from the original, whose processes its files still name.

use std::path::{Path, PathBuf};
use std::{fs, io};

use upkeep_core::{InstanceId, RunId};
use upkeep_os::{fs::is_still_at, process::Snapshot};
use upkeep_store::origin::{self, Origin};
use upkeep_store::{Home, RunDir};

use crate::record;
use crate::{discovery::split_instance_folder, instance::recorded_process};

/// The home that this one is a copy of, until a daemon has run in the copy.
pub fn original_of(home: &Home) -> Option<PathBuf> {
    match origin::of(home) {
        Origin::ThisFolder | Origin::Moved => None,
        // The original may have been moved away, and be in use at its new path.
        Origin::Restored => owner_of_recorded_processes(home)
            .filter(|owner| origin::of(&Home::at(owner)) == Origin::ThisFolder),
        Origin::CopyOf(original) => Some(original),
        Origin::Unknown => owner_of_recorded_processes(home),
    }
}

/// Takes from a copy the hard links by which the original's daemon could be reached.
pub fn unlink_from_original(home: &Home) -> io::Result<()> {
    let shared = origin::shared_daemon_files(home);
    if shared.is_empty() || original_of(home).is_none() {
        return Ok(());
    }
    shared.iter().try_for_each(|path| remove(path))
}

/// Deletes a copy's keeper records, which name the original's processes.
pub fn forget_processes(run: &RunDir) -> io::Result<()> {
    run.instances()?.iter().try_for_each(|id| remove(&run.instance(id).join(record::FILE)))
}

/// Another home that holds the files which a process of this home's records has open. This is all
/// there is to go by in a home that an earlier upkeep made, or whose original has been moved.
fn owner_of_recorded_processes(home: &Home) -> Option<PathBuf> {
    let here = fs::File::open(home.path()).ok()?;
    let owner = |run: &RunId, id: &InstanceId| {
        let process = Snapshot::of(recorded_process(&home.run(run).instance(id))?.pid())?;
        // Its keeper has the lock open, and the process itself its pipes.
        let holders = Snapshot::of(process.parent).into_iter().chain([process]);
        let mut paths = holders.filter(Snapshot::shares_our_paths).flat_map(|it| it.open_paths());
        paths.find_map(|path| {
            let (owner, its_run, its_id) = split_instance_folder(path.parent()?)?;
            ((&its_run, &its_id) == (run, id) && path.exists()).then_some(owner)
        })
    };
    let mut owners = home.runs().ok()?.into_iter().flat_map(|run| {
        let instances = home.run(&run).instances().unwrap_or_default();
        instances.into_iter().filter_map(move |id| owner(&run, &id))
    });
    owners.next().filter(|owner| !is_still_at(&here, owner))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
