//! Side files: numbered private files for what may be secret, such as commands and variables.
//! Events in the journal refer to them by number.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use upkeep_core::{FileId, RunState, SideFileCache};
use upkeep_os::disk;

use crate::files::{self, NumberedFiles};
use crate::{FileError, IoContext, RunDir, json};

const VERSION: u32 = 1;
const FILES: NumberedFiles = NumberedFiles { prefix: "", suffix: ".json" };

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    v: u32,
    value: T,
}

/// The side files of one run. Anyone may read them, but only one caller at a time may change them.
#[derive(Clone, Debug)]
pub struct SideFileDir {
    dir: PathBuf,
}

impl SideFileDir {
    pub fn of(run: &RunDir) -> Self {
        Self { dir: run.private() }
    }

    /// Stores `value` under a new id. No event may refer to the id before [`Self::sync`].
    pub fn put<T: Serialize>(&self, value: &T) -> Result<FileId, FileError> {
        self.put_all([value]).map(|ids| ids[0])
    }

    pub fn put_all<T: Serialize>(
        &self,
        values: impl IntoIterator<Item = T>,
    ) -> Result<Vec<FileId>, FileError> {
        files::create_dir(&self.dir).context("create", &self.dir)?;
        let first = self.next_id()?.0;
        let mut ids = Vec::new();
        // No event refers to these files yet, so a partial write is harmless.
        for (id, value) in (first..).map(FileId).zip(values) {
            let path = self.path(id);
            let bytes = json::encode(&path, &Stored { v: VERSION, value })?;
            let file = files::options().create_new(true).open(&path);
            file.and_then(|mut file| file.write_all(&bytes)).context("write", &path)?;
            ids.push(id);
        }
        Ok(ids)
    }

    /// Makes the files durable. Blocks on the disk.
    pub fn sync(&self, ids: &[FileId]) -> Result<(), FileError> {
        // The folder was created along with file 1, so its parent needs a sync too.
        let parent = self.dir.parent().filter(|_| ids.contains(&FileId(1)));
        let folders = [self.dir.as_path()].into_iter().chain(parent).map(PathBuf::from);
        for path in ids.iter().map(|&id| self.path(id)).chain(folders) {
            File::open(&path).and_then(|file| disk::sync(&file)).context("sync", &path)?;
        }
        Ok(())
    }

    pub fn next_id(&self) -> Result<FileId, FileError> {
        Ok(FileId(self.ids()?.last().map_or(1, |last| last + 1)))
    }

    /// Reads the launch settings (specs) and environments that `state` refers to, if readable.
    pub fn load(&self, state: &RunState) -> SideFileCache {
        let mut files = SideFileCache::default();
        self.load_missing(state, &mut files);
        files
    }

    pub fn load_missing(&self, state: &RunState, files: &mut SideFileCache) {
        for id in BTreeSet::from_iter(state.spec_files()) {
            if !files.specs.contains_key(&id) {
                files.specs.extend(self.get(id).map(|specs| (id, specs)));
            }
        }
        for id in BTreeSet::from_iter(state.environment_files()) {
            if !files.environments.contains_key(&id) {
                files.environments.extend(self.get(id).map(|environment| (id, environment)));
            }
        }
    }

    /// Durably replaces the contents of an existing id.
    pub fn replace<T: Serialize>(&self, id: FileId, value: &T) -> Result<(), FileError> {
        files::create_dir_synced(&self.dir).context("create", &self.dir)?;
        json::write(&self.path(id), &Stored { v: VERSION, value })
    }

    /// An error never quotes the file, which may hold secrets.
    pub fn get<T: DeserializeOwned>(&self, id: FileId) -> Result<T, FileError> {
        let path = self.path(id);
        // An empty file only keeps its id from being reused.
        if path.metadata().is_ok_and(|metadata| metadata.len() == 0) {
            return Err(io::Error::from(io::ErrorKind::NotFound)).context("read", &path);
        }
        json::read(&path, VERSION).map(|stored: Stored<T>| stored.value)
    }

    /// The raw contents of a file, for [`Self::restore`].
    pub fn bytes(&self, id: FileId) -> Option<Vec<u8>> {
        json::read_bytes(&self.path(id)).ok().filter(|bytes| !bytes.is_empty())
    }

    /// Writes a file back from [`Self::bytes`], unless it is still there.
    pub fn restore(&self, id: FileId, bytes: &[u8]) -> Result<(), FileError> {
        let path = self.path(id);
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(());
        }
        files::create_dir(&self.dir).context("create", &self.dir)?;
        crate::atomic::write(&path, bytes)
    }

    /// Prevents the reuse of ids up to `id`, whose file may have been deleted.
    pub fn reserve(&self, id: FileId) -> Result<(), FileError> {
        let path = self.path(id);
        if path.exists() || self.next_id()? > id {
            return Ok(());
        }
        let created = files::create_dir(&self.dir).and_then(|()| files::create(&path));
        created.map(drop).context("create", &path)
    }

    /// Deletes all files but the `needed`. The events that freed the others must be durable first.
    pub fn retain(&self, needed: &BTreeSet<FileId>) -> Result<(), FileError> {
        let ids = self.ids()?;
        for id in ids.iter().copied().map(FileId).filter(|id| !needed.contains(id)) {
            let path = self.path(id);
            // The newest file is only emptied, because its name prevents the reuse of ids.
            match ids.last() == Some(&id.0) {
                true => drop(files::create(&path).context("remove", &path)?),
                false => files::delete(&path)?,
            }
        }
        Ok(())
    }

    /// The files that are not empty.
    pub fn stored(&self) -> Result<Vec<(FileId, PathBuf)>, FileError> {
        let all = self.ids()?.into_iter().map(|id| (FileId(id), self.path(FileId(id))));
        Ok(all.filter(|(_, path)| path.metadata().is_ok_and(|file| file.len() > 0)).collect())
    }

    fn ids(&self) -> Result<Vec<u64>, FileError> {
        FILES.list(&self.dir).context("list", &self.dir)
    }

    pub(crate) fn path(&self, id: FileId) -> PathBuf {
        FILES.path(&self.dir, id.0)
    }
}
