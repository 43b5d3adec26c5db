//! Absolute paths that keep their symbolic links, by which a project is recognised after a deploy.
//!
//! The OS resolves the links in the current folder, so only the shell's `PWD` still has them.

use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use upkeep_store::config_paths;

use crate::Client;

/// The current folder as the shell names it.
///
/// A shell that entered a project through a link stays in the old folder when the link is
/// repointed. The user's commands are meant for the link's new target.
pub fn shell_dir(client: &Client, current: &Path) -> PathBuf {
    // Each run records the paths that its config has had: `linked` through a symlink, and `real`.
    let is_repointed = |shell: &Path| {
        let runs = client.runs().unwrap_or_default();
        runs.iter().filter_map(|run| config_paths::read(&run.dir)).any(|paths| {
            let was_here =
                |linked| paths.real.iter().any(|real| led_to(linked, real, shell, current));
            paths.linked.iter().any(|linked| was_here(linked))
        })
    };
    let is_usable = |shell: &PathBuf| {
        let Ok(real) = fs::canonicalize(shell) else { return false };
        let has_link = real != *shell;
        real == current || has_link && is_repointed(shell)
    };
    pwd().filter(is_usable).unwrap_or_else(|| current.into())
}

/// Whether `shell` led to `current` at the time when `linked` led to `real`.
fn led_to(linked: &Path, real: &Path, shell: &Path, current: &Path) -> bool {
    let (link, target) = without_common_suffix(linked, real);
    shell.strip_prefix(link).is_ok_and(|below| target.join(below) == current)
}

/// For `/srv/current/app/upkeep.toml` and `/srv/v2/app/upkeep.toml`, `/srv/current` and `/srv/v2`.
pub(super) fn without_common_suffix<'a>(one: &'a Path, other: &'a Path) -> (&'a Path, &'a Path) {
    let mut pairs = one.ancestors().zip(other.ancestors());
    pairs.find(|(one, other)| one.file_name() != other.file_name()).unwrap_or((one, other))
}

/// The absolute form of a path, with no `.` or `..`. `None` if the path is not UTF-8, or would mean
/// something else to another process.
pub fn absolute_keeping_links(path: &Path) -> Option<PathBuf> {
    let start = if path.is_absolute() {
        PathBuf::new()
    } else {
        let current = env::current_dir().ok()?;
        let is_here = |shell: &PathBuf| fs::canonicalize(shell).is_ok_and(|real| real == current);
        pwd().filter(is_here).unwrap_or(current)
    };
    let mut absolute = PathBuf::new();
    for part in start.join(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => {
                // For the OS, `link/..` is the folder above the link's target.
                if absolute.is_symlink() {
                    absolute = fs::canonicalize(&absolute).ok()?;
                }
                absolute.pop();
            }
            _ => absolute.push(part),
        }
    }
    let is_per_process =
        ["/proc", "/dev/fd", "/dev/stdin"].iter().any(|prefix| absolute.starts_with(prefix));
    (!is_per_process && absolute.to_str().is_some()).then_some(absolute)
}

/// The path of a config through a link called `current`, if such a link leads to its release. A
/// program that enters the link, unlike a shell, leaves no trace of it in `PWD`.
pub(super) fn via_current_link(real: &Path) -> Option<PathBuf> {
    real.ancestors().skip(2).find_map(|folder| {
        let link = Some(folder.join("current")).filter(|link| link.is_symlink())?;
        let release = fs::canonicalize(&link)
            .ok()
            .filter(|target| target.starts_with(folder) && target != folder)?;
        Some(link.join(real.strip_prefix(release).ok()?))
    })
}

fn pwd() -> Option<PathBuf> {
    env::var_os("PWD").map(PathBuf::from).filter(|path| path.is_absolute())
}
