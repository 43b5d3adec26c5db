//! The folders that outlive the versions of a deployed application, such as its uploads. Each
//! shared path in `RELEASE/versions/VERSION` is a relative link to the same path under
//! `RELEASE/shared`.
//!
//! A version that was installed before a path was shared has a real folder there, and may be
//! writing to it. That folder and a link trade places in one step, so the path is never missing and
//! open files stay valid. If the shared folder exists already, the two are merged, and the files
//! that lose their name to another are kept under `conflicts`.

mod merge;
mod owner;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{io, iter};

use upkeep_core::upgrade::{Owner, ReleaseInfo};
use upkeep_os::fs::{Access, FileIdentity, exchange, symlink};

use self::merge::Merge;
use crate::error::{IoContext, ReasonExt, quote_path};
use crate::scratch::{make_folders, sync};
use crate::tree::{relative_name, set_access};
use crate::{Reason, Result, UpgradeError};

const SHARED: &str = "shared";
const CONFLICTS: &str = "conflicts";

pub struct Shared {
    release: PathBuf,
    /// The folder of the version that is being fetched or checked.
    target: PathBuf,
    pub paths: Vec<PathBuf>,
    /// Who gets the folders that are new or come with a version. `None` means this process.
    owner: Option<Owner>,
}

/// What a version has at a shared path.
enum Found {
    Nothing,
    Folder,
    /// A link to the shared folder, or to a shared folder above it.
    Link(PathBuf),
}

impl Shared {
    /// `into` is the absolute path of a version's folder.
    pub fn new(
        into: &Path,
        paths: &[PathBuf],
        programs: &[PathBuf],
        owner: Option<&Owner>,
    ) -> Result<Self> {
        let paths = paths.iter().map(|path| relative_name(path)).collect::<Result<Vec<_>>>()?;
        for program in programs.iter().filter_map(|program| relative_name(program).ok()) {
            if let Some(path) = paths.iter().find(|path| program.starts_with(path)) {
                let program = quote_path(&program);
                let why = format!("it holds the program {program}, which each version must bring");
                return Err(cannot_share(path, &why));
            }
        }
        let release = into.ancestors().nth(2).unwrap_or(into).to_owned();
        Ok(Self { release, target: into.into(), paths, owner: owner.cloned() })
    }

    /// Fails if a fetched version cannot take the links. Removes those that it has already, as the
    /// copy of a kept version does.
    pub fn check_fetched(&self, root: &Path) -> Result<()> {
        for path in &self.paths {
            if let Found::Link(link) = self.inspect(root, path, "the source")? {
                fs::remove_file(&link).context("remove", &link)?;
            }
        }
        Ok(())
    }

    /// Links the current version and the target, if they exist, and keeps the files that they have.
    pub fn link_installed(&self) -> Result<()> {
        let current = fs::read_link(ReleaseInfo::current_link(&self.release)).ok();
        let current = (current.as_deref().and_then(Path::file_name))
            .map(|name| ReleaseInfo::versions_dir(&self.release).join(name));
        let target = Some(&self.target).filter(|target| Some(*target) != current.as_ref());
        let versions = || current.iter().chain(target).filter(|version| version.is_dir());
        // Every path is checked before any is changed.
        for version in versions() {
            for path in &self.paths {
                self.inspect(version, path, &quote_path(version))?;
            }
        }
        for version in versions() {
            let installed_at = version.metadata().and_then(|folder| folder.modified());
            let is_current = Some(version) == current.as_ref();
            self.paths.iter().try_for_each(|path| self.link(version, path, is_current))?;
            // Pruning orders versions by this time.
            let _ = installed_at.and_then(|time| File::open(version)?.set_modified(time));
        }
        Ok(())
    }

    /// Links a version that is still in the scratch folder. The files that it brings are added to
    /// the shared folders, unless their names are taken.
    pub fn link_fetched(&self, root: &Path) -> Result<()> {
        for path in &self.paths {
            let in_version = root.join(path);
            if in_version.is_dir() {
                self.hand_over(&in_version)?;
                self.make_shared(root, path)?;
                Merge { from: &in_version, to: &self.folder(path), path, is_in_use: false }
                    .add()?;
                fs::remove_dir_all(&in_version).context("remove", &in_version)?;
            } else {
                self.make_shared(root, path)?;
            }
            make_link(root, path)?;
        }
        Ok(())
    }

    fn folder(&self, path: &Path) -> PathBuf {
        self.release.join(SHARED).join(path)
    }

    fn hand_over(&self, folder: &Path) -> Result<()> {
        self.owner.iter().try_for_each(|owner| owner::hand_over(folder, owner))
    }

    /// Fails if `path`, or a folder above it, is a file or a link that leads somewhere else.
    fn inspect(&self, version: &Path, path: &Path, place: &str) -> Result<Found> {
        let mut name = PathBuf::new();
        for part in path {
            name.push(part);
            let in_version = version.join(&name);
            let leads_to_shared = || {
                let shared = FileIdentity::of(self.folder(&name));
                let is_same_folder = shared.is_some() && shared == FileIdentity::of(&in_version);
                is_shared_link(&in_version, &name) || is_same_folder
            };
            let what = match in_version.symlink_metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Found::Nothing),
                Err(error) => return Err(error).context("read", &in_version),
                Ok(found) if found.is_dir() => continue,
                Ok(found) if !found.is_symlink() => "a file",
                Ok(_) if leads_to_shared() => return Ok(Found::Link(in_version)),
                Ok(_) => "a link",
            };
            let name = quote_path(&name);
            let why = format!("{name} is {what} in {place}, and only real folders can be shared");
            return Err(cannot_share(path, &why));
        }
        Ok(Found::Folder)
    }

    fn link(&self, version: &Path, path: &Path, is_current: bool) -> Result<()> {
        if FileIdentity::of(version.join("../..")) != FileIdentity::of(&self.release) {
            let why = format!("{} is reached through a link", quote_path(version));
            return Err(cannot_share(path, &why));
        }
        match self.inspect(version, path, &quote_path(version))? {
            Found::Link(_) => self.make_shared(version, path),
            Found::Nothing => {
                self.make_shared(version, path).and_then(|()| make_link(version, path))
            }
            Found::Folder => {
                self.hand_over(&version.join(path))?;
                match self.move_whole(version, path)? {
                    true => Ok(()),
                    false => self.merge(version, path, is_current),
                }
            }
        }
    }

    /// Moves the version's folder to be the shared folder. Returns false if the shared folder
    /// exists already, or is on another disk.
    fn move_whole(&self, version: &Path, path: &Path) -> Result<bool> {
        let (in_version, shared) = (version.join(path), self.folder(path));
        self.make_shared(version, parent(path))?;
        // A process that was killed in `replace_with_link` leaves the link here.
        if is_shared_link(&shared, path) {
            fs::remove_file(&shared).context("remove", &shared)?;
        }
        if shared.symlink_metadata().is_ok() {
            return Ok(false);
        }
        match replace_with_link(&in_version, &shared, &link_target(path)) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => return Ok(false),
            result => result.context("move", &in_version)?,
        }
        sync(parent(&shared))?;
        sync(parent(&in_version)).map(|()| true)
    }

    /// Merges a version's folder into the shared folder. If two files have the same name, the
    /// current version's file wins over the shared file, which wins over any other version's.
    fn merge(&self, version: &Path, path: &Path, is_current: bool) -> Result<()> {
        let (in_version, shared) = (version.join(path), self.folder(path));
        self.make_shared(version, path)?;
        let merge = Merge { from: &in_version, to: &shared, path, is_in_use: is_current };
        if is_current {
            let displaced = self.conflicts_folder(SHARED.as_ref(), path)?;
            let added = merge.displace_into(&displaced).and_then(|()| merge.add());
            added.and(self.clean_up_conflicts(Merge { from: &displaced, ..merge }))?;
        } else {
            merge.add()?;
        }
        let old = self.conflicts_folder(version.file_name().unwrap_or_default().as_ref(), path)?;
        replace_with_link(&in_version, &old, &link_target(path)).context("move", &in_version)?;
        sync(parent(&old))?;
        sync(parent(&in_version))?;
        // The version may have written more files since the first pass.
        let rest = Merge { from: &old, is_in_use: false, ..merge };
        let move_rest = || rest.add().and_then(|()| self.clean_up_conflicts(rest));
        move_rest()?;
        // A call that found the old folder just before the exchange can create its file after that
        // pass has listed the folder. The folder is then still there.
        if old.is_dir() { move_rest() } else { Ok(()) }
    }

    /// An unused path under `conflicts`, whose parent exists. `origin` says whose files it is for.
    fn conflicts_folder(&self, origin: &Path, path: &Path) -> Result<PathBuf> {
        let conflicts = self.release.join(CONFLICTS);
        make_folders(&conflicts)?;
        set_access(&conflicts, Access::PRIVATE_DIR)?;
        let (mut folder, mut number) = (conflicts.join(origin).join(path), 1);
        while folder.symlink_metadata().is_ok() {
            number += 1;
            folder = conflicts.join(format!("{}~{number}", origin.display())).join(path);
        }
        make_folders(parent(&folder)).map(|()| folder)
    }

    /// Leaves under `conflicts` only what the shared folder does not have.
    fn clean_up_conflicts(&self, merge: Merge<'_>) -> Result<()> {
        if merge.from.is_dir() {
            merge.remove_duplicates()?;
        }
        for folder in merge.from.ancestors().take_while(|folder| *folder != self.release) {
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }

    /// Creates a shared folder. None is left on failure, or the next attempt would keep its owner.
    fn make_empty(&self, shared: &Path) -> Result<()> {
        make_folders(shared)?;
        self.hand_over(shared).inspect_err(|_| _ = fs::remove_dir(shared))
    }

    /// Creates the missing folders of a shared path, with the owners and modes of the version's.
    fn make_shared(&self, version: &Path, path: &Path) -> Result<()> {
        let mut name = PathBuf::new();
        make_folders(&self.release.join(SHARED))?;
        for part in path {
            name.push(part);
            let (in_version, shared) = (version.join(&name), self.folder(&name));
            if shared.is_dir() {
                continue;
            }
            if shared.symlink_metadata().is_ok() {
                return Err(cannot_share(
                    path,
                    &format!("{} is not a folder", quote_path(&shared)),
                ));
            }
            match in_version.symlink_metadata() {
                Ok(original) if original.is_dir() => merge::make_folder(&shared, &original)?,
                _ if self.paths.contains(&name) => self.make_empty(&shared)?,
                _ => make_folders(&shared)?,
            }
            sync(parent(&shared))?;
        }
        Ok(())
    }
}

/// The target of the link at `path` in any version.
fn link_target(path: &Path) -> PathBuf {
    let release: PathBuf = iter::repeat_n("..", path.iter().count() + 1).collect();
    release.join(SHARED).join(path)
}

/// Whether `link` is what a version has at `path` if that is shared.
fn is_shared_link(link: &Path, path: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| target == link_target(path))
}

fn make_link(version: &Path, path: &Path) -> Result<()> {
    let link = version.join(path);
    make_folders(parent(&link))?;
    symlink(link_target(path), &link).context("create", &link)?;
    sync(parent(&link))
}

/// Moves `folder` to the unused path `to`, and leaves a link in its place, atomically if possible.
fn replace_with_link(folder: &Path, to: &Path, target: &Path) -> io::Result<()> {
    symlink(target, to)?;
    let Err(error) = exchange(folder, to) else { return Ok(()) };
    fs::remove_file(to)?;
    if error.kind() != io::ErrorKind::Unsupported {
        return Err(error);
    }
    fs::rename(folder, to)?;
    symlink(target, folder)
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn cannot_share(path: &Path, why: &str) -> UpgradeError {
    Reason::Archive.because(format!("cannot share {}: {why}", quote_path(path)))
}
