//! Runs upkeep without root's exemptions from resource limits and `hidepid`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Sandbox, mount_tmpfs};
use crate::support::guard;

/// A user id that has no other processes, since those would count against its limit.
const USER: u32 = 61_234;

/// A scenario in which each command runs as another user. A user namespace has no other user, so
/// there the command drops all capabilities instead. A command's `LIMIT` variable is passed to
/// `prlimit`.
pub(super) fn sandbox(binary: &Path) -> Result<Sandbox> {
    let (copy, wrapper) =
        (guard::scratch()?.join("upkeep"), guard::scratch()?.join("unprivileged"));
    let sandbox = Sandbox::with(wrapper.clone(), mount_tmpfs)?;
    let has_user = [&sandbox.project, &sandbox.home]
        .iter()
        .all(|dir| chown(dir, Some(USER), Some(USER)).is_ok());
    let drop_rights = match has_user {
        true => format!("--reuid={USER} --regid={USER} --clear-groups"),
        false => "--bounding-set=-all".into(),
    };
    fs::copy(binary, &copy)?;
    let script = format!(
        "#!/bin/sh\nexec setpriv {drop_rights} prlimit ${{LIMIT:---core=0}} -- {} \"$@\"\n",
        copy.display()
    );
    fs::write(&wrapper, script)?;
    set_mode(wrapper, 0o755)?;
    Ok(sandbox)
}

pub(super) fn set_mode(path: PathBuf, mode: u32) -> Result<()> {
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}
