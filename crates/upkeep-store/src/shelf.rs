//! A release's folder: its versions, the link to the current one, and the record of its last upgrade.
//!
//! Services of other users run from here, so unlike the home it is not private.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use upkeep_os::lock::Lock;
use upkeep_protocol::upgrade::{Record, Release, ReleaseFolder, Shelf, Version};
use upkeep_protocol::{NodeName, Plan};

use crate::error::{Doing, FileError};
use crate::{atomic, files, json};

const RECORD: &str = "last-upgrade.json";
const LOCK: &str = ".lock";

const TRASH: &str = ".trash";

/// What is in the folder of each of a config's releases.
pub fn folders(plan: &Plan) -> BTreeMap<NodeName, ReleaseFolder> {
    let read = |release: &Release| {
        let dir = ReleaseDir(&release.dir);
        let current = dir.current().ok().flatten();
        (release.name.clone(), ReleaseFolder { current, versions: dir.versions() })
    };
    plan.releases.iter().map(read).collect()
}

/// The folder of one release, which need not exist.
#[derive(Debug, Clone, Copy)]
pub struct ReleaseDir<'a>(pub &'a Path);

impl ReleaseDir<'_> {
    /// Makes the folder, and locks it for one upgrade. `None` if another daemon has.
    pub fn lock(self) -> Result<Option<Lock>, FileError> {
        fs::create_dir_all(self.0).doing("create", self.0)?;
        let path = self.0.join(LOCK);
        Lock::try_acquire(&path).doing("lock", &path)
    }

    /// Where a version is put together.
    pub fn staging(self) -> PathBuf {
        Shelf::staging(self.0)
    }

    /// The version that `current` names. Anything else than such a link is an error.
    pub fn current(self) -> Result<Option<Version>, FileError> {
        let link = Shelf::link(self.0);
        if link.symlink_metadata().is_err() {
            return Ok(None);
        }
        let named = fs::read_link(&link).ok().and_then(|target| {
            let version: Version = target.file_name()?.to_str()?.parse().ok()?;
            let folder = self.0.join(target.parent()?).canonicalize().ok();
            (folder == Shelf::versions(self.0).canonicalize().ok()).then_some(version)
        });
        let stranger = || io::Error::other("it is not a link to a folder in `versions`");
        named.ok_or_else(stranger).map(Some).doing("use", &link)
    }

    /// Has `current` name a version, or go, in one step that outlasts a power cut.
    pub fn link(self, version: Option<&Version>) -> Result<(), FileError> {
        let link = Shelf::link(self.0);
        let repoint = |version: &Version| {
            let draft = atomic::temp_path(&link);
            symlink(Shelf::version(Path::new(""), version), &draft)?;
            fs::rename(&draft, &link).inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        if self.current()?.as_ref() != version {
            version.map_or_else(|| files::remove(&link), repoint).doing("repoint", &link)?;
        }
        files::sync_parent(&link).doing("sync", self.0)
    }

    /// The versions that have a folder, the most recently made first.
    pub fn versions(self) -> Vec<Version> {
        let entries = fs::read_dir(Shelf::versions(self.0)).into_iter().flatten().flatten();
        let dated = entries.filter(|entry| entry.path().is_dir()).filter_map(|entry| {
            let version: Version = entry.file_name().to_str()?.parse().ok()?;
            Some((Reverse(entry.metadata().and_then(|it| it.modified()).ok()), version))
        });
        BTreeSet::from_iter(dated).into_iter().map(|(_, version)| version).collect()
    }

    /// Deletes all versions but the `spared`, and as many of the others as make `keep` in all:
    /// first the `preferred`, then the newest. Only the holder of the lock calls this.
    pub fn prune(
        self,
        spared: &[Version],
        preferred: &[Version],
        keep: u32,
    ) -> Result<(), FileError> {
        let (mut others, trash) = (self.versions(), self.0.join(TRASH));
        let all = others.len();
        others.retain(|version| !spared.contains(version));
        others.sort_by_key(|it| preferred.iter().position(|good| good == it).unwrap_or(usize::MAX));
        let room = (keep as usize).saturating_sub(all - others.len());

        atomic::sweep(self.0);
        [&trash, &self.staging()].into_iter().try_for_each(|dir| remove_tree(dir))?;
        for version in others.iter().skip(room) {
            // Moved first, so that no folder of `versions` is ever half there.
            let folder = Shelf::version(self.0, version);
            fs::rename(&folder, &trash).doing("remove", &folder)?;
            remove_tree(&trash)?;
        }
        Ok(())
    }

    /// Replaces `last-upgrade.json`, which monitoring of any user may read.
    pub fn publish(self, record: &Record) -> Result<(), FileError> {
        let path = self.0.join(RECORD);
        let mut text =
            serde_json::to_vec_pretty(record).map_err(io::Error::from).doing("write", &path)?;
        text.push(b'\n');
        atomic::write_readable(&path, &text)
    }

    /// What `last-upgrade.json` says, if there is one.
    pub fn record(self) -> Result<Option<Record>, FileError> {
        json::optional(json::read_any(&self.0.join(RECORD)))
    }
}

/// An archive may hold folders that not even their owner can write to.
fn remove_tree(dir: &Path) -> Result<(), FileError> {
    let remove = || files::if_present(fs::remove_dir_all(dir)).map(drop);
    let open_up = || {
        let mut pending = vec![dir.to_owned()];
        while let Some(dir) = pending.pop() {
            let _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
            let entries = fs::read_dir(dir).into_iter().flatten().flatten();
            let folders = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|folder| folder.path()));
        }
    };
    remove().inspect_err(|_| open_up()).or_else(|_| remove()).doing("remove", dir)
}
