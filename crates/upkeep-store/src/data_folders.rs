//! Creates the folders that nodes get as `UPKEEP_DATA`, and deletes the *scratch* folders: those of
//! one `upkeep run --isolated`. [`upkeep_core::data_folder`] says where they are in the home, which
//! is upkeep's state folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use upkeep_core::data_folder::{self, SCRATCH_ROOT};
use upkeep_os::account::Account;
use upkeep_os::fs::{Access, MetadataExt, set_owner};

use crate::{FileError, Home, IoContext, discard, files, journal};

/// Creates a folder for the daemon's own user, unless it exists.
pub fn create(folder: &Path) -> Result<(), FileError> {
    files::create_dir(folder).context("create", folder)?;
    // Only root opens the way to a folder, and root can change the mode of any.
    let _ = make_private(folder);
    Ok(())
}

/// A program may have opened its folder, as `cp -a` does, or a task may have made it with `mkdir`.
fn make_private(folder: &Path) -> Result<(), FileError> {
    let is_open =
        |found: fs::Metadata| found.is_dir() && !found.access().is_enterable_by_owner_only();
    if fs::symlink_metadata(folder).is_ok_and(is_open) {
        Access::PRIVATE_DIR.set(folder).context("set the mode of", folder)?;
    }
    Ok(())
}

/// Creates a folder in `home` for another user, and lets all users pass through the folders between
/// the two. Everything else in those folders is private by its own mode.
pub fn create_for(account: &Account, home: &Path, folder: &Path) -> Result<(), FileError> {
    create(folder)?;
    set_owner(folder, account).context("set the owner of", folder)?;
    // The other nodes' folders are about to come within reach.
    let mut neighbours = folder.parent().into_iter().flat_map(files::readable_entries);
    neighbours.try_for_each(|neighbour| make_private(&neighbour.path()))?;
    let mut parents = folder.ancestors().skip(1).take_while(|parent| parent.starts_with(home));
    parents
        .try_for_each(|parent| Access::UNLISTED_DIR.set(parent).context("give access to", parent))
}

/// A folder above `home` that certainly keeps this user out of the home.
pub fn closed_parent(account: &Account, home: &Path) -> Option<PathBuf> {
    let is_closed = |parent: &&Path| {
        fs::metadata(parent).is_ok_and(|folder| {
            folder.owner() != account.uid && folder.access().is_enterable_by_owner_only()
        })
    };
    let real = fs::canonicalize(home).ok()?;
    let mut parents = home.ancestors().skip(1).chain(real.ancestors().skip(1));
    parents.find(is_closed).map(Path::to_owned)
}

/// Deletes the scratch folders whose runs have ended or are gone. Returns the errors.
pub fn delete_unused_scratch(home: &Home) -> Vec<FileError> {
    let is_unused = |folder: &PathBuf| {
        let Some(run) = data_folder::run_of_scratch(folder) else { return false };
        // A run whose journal cannot be read may still be running.
        journal::load(&home.run(&run)).is_ok_and(|(state, _)| {
            state.is_down() || state.scratch_folder(home.path(), &run).as_ref() != Some(folder)
        })
    };
    let folders =
        files::readable_entries(&home.path().join(SCRATCH_ROOT)).map(|entry| entry.path());
    folders.filter(is_unused).filter_map(|folder| delete_scratch(&folder).err()).collect()
}

/// Deletes a scratch folder, even if a program has made folders in it read-only, as Go does.
pub fn delete_scratch(folder: &Path) -> Result<(), FileError> {
    match discard::delete(folder) {
        Err(error) if error.cause.kind() == io::ErrorKind::PermissionDenied => {
            discard::walk(folder, |path, metadata| {
                if metadata.is_dir() {
                    let _ = Access::PRIVATE_DIR.set(path);
                }
            });
            discard::delete(folder)
        }
        result => result,
    }
}
