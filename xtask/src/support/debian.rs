//! Finds programs from Debian's packages, without installing them.
//!
//! Installing a server's package would start that server, now or at the next boot. So a missing
//! package is unpacked into the lane's scratch folder instead.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{command, guard};

/// The folder that holds `program`. If the machine lacks it, `package` is unpacked first.
pub fn folder_of(program: &str, package: &str) -> Result<PathBuf> {
    // Trials that run side by side must neither unpack a package twice, nor use half of it, and
    // only one lane at a time can update apt's lists.
    let _alone = super::lock("apt")?;
    let find = |root: &Path| program_folders(root).find(|folder| folder.join(program).is_file());
    if let Some(folder) = find(Path::new("/")) {
        return Ok(folder);
    }
    unpack(package).with_context(|| format!("`{program}` is missing; install `{package}`"))?;
    find(&root()?).with_context(|| format!("`{package}` has no `{program}`"))
}

/// The `LD_LIBRARY_PATH` that unpacked programs need.
pub fn libraries() -> Result<std::ffi::OsString> {
    let root = root()?;
    let folders = ["usr/lib", "lib"].into_iter().flat_map(|lib| entries(&root.join(lib)));
    let folders = folders.filter(|folder| folder.to_string_lossy().contains("-linux-"));
    // PulseAudio, which Chromium links, keeps a library in a folder of its own.
    Ok(env::join_paths(folders.flat_map(|folder| [folder.join("pulseaudio"), folder]))?)
}

/// The folder into which packages are unpacked.
pub fn root() -> Result<PathBuf> {
    Ok(guard::scratch()?.join("debian"))
}

fn program_folders(root: &Path) -> impl Iterator<Item = PathBuf> {
    let postgres = entries(&root.join("usr/lib/postgresql")).into_iter().rev();
    postgres.map(|version| version.join("bin")).chain([root.join("usr/bin"), root.join("usr/sbin")])
}

/// Unpacks a package, with those of its dependencies that are not installed.
fn unpack(package: &str) -> Result<()> {
    let archives = guard::scratch()?.join("archives").join(package);
    fs::create_dir_all(archives.join("partial"))?;
    let download = || {
        let mut apt = Command::new("apt-get");
        apt.args(["install", "--download-only", "--yes", "--no-install-recommends", package]);
        apt.arg(format!("-oDir::Cache::Archives={}", archives.display()));
        command::output(apt.arg("-oDebug::NoLocking=true"))
    };
    download().or_else(|_| {
        command::output(Command::new("apt-get").arg("update"))?;
        download()
    })?;
    for archive in entries(&archives).iter().filter(|path| path.extension() == Some("deb".as_ref()))
    {
        command::run(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(root()?))?;
    }
    Ok(())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
