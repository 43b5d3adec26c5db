//! `installation.json`: how the home's daemon is installed, if it is.

use std::fs;
use std::os::unix::fs::MetadataExt;

use upkeep_manager::{Installation, Unit};

use crate::error::{FileError, IoContext};
use crate::home::Home;
use crate::{atomic, files, json};

const VERSION: u32 = 1;

/// `None` if it is not installed. A record that was copied from another home does not count.
pub fn read(home: &Home) -> Result<Option<Installation>, FileError> {
    let stored: Option<Installation> = json::optional(json::read(&home.installation(), VERSION))?;
    let Some(installation) = stored else { return Ok(None) };
    let here = fs::metadata(home.path()).context("inspect", home.path())?;
    let is_here = fs::metadata(&installation.home)
        .is_ok_and(|there| (there.dev(), there.ino()) == (here.dev(), here.ino()));
    Ok((is_here && here.uid() == installation.uid).then_some(installation))
}

/// Replaces the record.
pub fn write(home: &Home, installation: &Installation) -> Result<(), FileError> {
    json::write_versioned(&home.installation(), VERSION, installation)
}

/// Removes the record, if there is one.
pub fn remove(home: &Home) -> Result<(), FileError> {
    let path = home.installation();
    files::remove(&path).and_then(|()| files::sync_parent(&path)).context("remove", &path)
}

/// Writes a unit so that it outlasts a power cut. It holds no secret, and managers want it public.
pub fn write_unit(Unit { path, text }: &Unit) -> Result<(), FileError> {
    path.parent().map_or(Ok(()), fs::create_dir_all).context("make the folder of", path)?;
    atomic::write_readable(path, text.as_bytes())
}

/// Removes a unit, if it is there.
pub fn remove_unit(Unit { path, .. }: &Unit) -> Result<(), FileError> {
    files::remove(path).context("remove", path)
}
