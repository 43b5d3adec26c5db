//! Finds the project that includes a config, so that a command in that config's folder acts on it.

use std::fs;
use std::path::{Path, PathBuf};

use upkeep_os::fs::MetadataExt;

use super::{Selection, collect};
use crate::problem::{Diagnostics, Error};
use crate::project::{FILE_NAME, resolve};

/// The outermost `upkeep.toml` above `config` that includes it, directly or not, or else `config`.
///
/// Fails if that is in doubt, because either guess could start or stop the wrong project.
pub fn including_config(config: &Path) -> Result<PathBuf, Error> {
    let mut outermost = config.to_owned();
    for outer in config.ancestors().skip(2).map(|folder| folder.join(FILE_NAME)) {
        if outer.is_file() && includes(&outer, &outermost)? {
            outermost = outer;
        }
    }
    Ok(outermost)
}

fn includes(outer: &Path, inner: &Path) -> Result<bool, Error> {
    let diagnostics = Diagnostics::default();
    let selection = Selection::on_disk(outer, &[]);
    // A local override that cannot be read is an error of the outer project, and must not hide it.
    let files = collect(selection, &diagnostics)
        .or_else(|_| collect(Selection { has_local_files: false, ..selection }, &diagnostics));
    // A config that this user cannot read is not one of this user's projects.
    let Ok(files) = files else { return Ok(false) };
    let real = resolve(inner)?;
    let is_included = files.all.iter().any(|file| resolve(&file.path).is_ok_and(|it| it == real));
    let (outer_name, inner_name) = (outer.display(), inner.display());
    if !is_included && files.is_incomplete {
        let message = format!("{outer_name} has errors, and may include {inner_name}");
        let help = format!("see them with `upkeep check --file {outer_name}`, or use `--file`");
        return Err(Error::new(message, help));
    }
    if is_included && !is_trusted(outer, inner) {
        let message = format!("{outer_name} includes {inner_name}, but belongs to another user");
        return Err(Error::new(message, "choose one of them with `--file`"));
    }
    Ok(is_included)
}

/// Anybody can put a config in a shared folder such as /tmp, and its commands would run as this
/// user. So `outer` must belong to this user, to root, or to the owner of `inner`.
fn is_trusted(outer: &Path, inner: &Path) -> bool {
    const ROOT: u32 = 0;
    let other_owner = |file: &Path| fs::symlink_metadata(file).ok()?.other_owner();
    other_owner(outer).is_none_or(|owner| owner == ROOT || Some(owner) == other_owner(inner))
}
