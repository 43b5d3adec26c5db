//! Side files, for what the journal refers to and must not hold, such as environment values.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use upkeep_core::{FileId, RunState, SideFiles};
use upkeep_os::disk;

use crate::error::{FileError, IoContext};
use crate::files::{self, NumberedFiles};
use crate::home::RunDir;
use crate::json;

const VERSION: u32 = 1;
const FILES: NumberedFiles = NumberedFiles { prefix: "", suffix: ".json" };

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    v: u32,
    value: T,
}

/// The side files of one run. Anyone may read them; one caller at a time adds and removes them.
#[derive(Clone, Debug)]
pub struct SideFileDir {
    dir: PathBuf,
}

impl SideFileDir {
    /// Those of `run`.
    pub fn of(run: &RunDir) -> Self {
        Self { dir: run.private() }
    }

    /// Stores `value` under an id that the run has never used. No event may name it before [`Self::sync`].
    pub fn put<T: Serialize>(&self, value: &T) -> Result<FileId, FileError> {
        self.put_all([value]).map(|ids| ids[0])
    }

    /// As [`Self::put`] for each of `values`, in order.
    pub fn put_all<T: Serialize>(
        &self,
        values: impl IntoIterator<Item = T>,
    ) -> Result<Vec<FileId>, FileError> {
        files::create_dir(&self.dir).context("create", &self.dir)?;
        let first = self.next_id()?.0;
        let mut ids = Vec::new();
        // No event names these files yet, so a torn one harms nobody.
        for (id, value) in (first..).map(FileId).zip(values) {
            let path = self.path(id);
            let bytes = json::encode(&path, &Stored { v: VERSION, value })?;
            let file = files::options().create_new(true).open(&path);
            file.and_then(|mut file| file.write_all(&bytes)).context("write", &path)?;
            ids.push(id);
        }
        Ok(ids)
    }

    /// Makes files that were put outlast a power cut. It blocks on the disk.
    pub fn sync(&self, ids: &[FileId]) -> Result<(), FileError> {
        // The folder is new along with its first file.
        let parent = self.dir.parent().filter(|_| ids.contains(&FileId(1)));
        let folders = [self.dir.as_path()].into_iter().chain(parent).map(PathBuf::from);
        for path in ids.iter().map(|&id| self.path(id)).chain(folders) {
            File::open(&path).and_then(|file| disk::sync(&file)).context("sync", &path)?;
        }
        Ok(())
    }

    /// The id that the next value to be stored gets.
    pub fn next_id(&self) -> Result<FileId, FileError> {
        Ok(FileId(self.ids()?.last().map_or(1, |last| last + 1)))
    }

    /// The specs and environments that `state` names, apart from those that cannot be read.
    pub fn load(&self, state: &RunState) -> SideFiles {
        let mut files = SideFiles::default();
        self.load_missing(state, &mut files);
        files
    }

    /// As [`Self::load`], for those that `files` does not have yet.
    pub fn load_missing(&self, state: &RunState, files: &mut SideFiles) {
        for id in BTreeSet::from_iter(state.spec_files()) {
            if !files.recipes.contains_key(&id) {
                files.recipes.extend(self.get(id).map(|recipes| (id, recipes)));
            }
        }
        for id in BTreeSet::from_iter(state.environment_files()) {
            if !files.environments.contains_key(&id) {
                files.environments.extend(self.get(id).map(|environment| (id, environment)));
            }
        }
    }

    /// Stores `value` in place of a file that has been damaged.
    pub fn replace<T: Serialize>(&self, id: FileId, value: &T) -> Result<(), FileError> {
        files::create_dir_synced(&self.dir).context("create", &self.dir)?;
        json::write(&self.path(id), &Stored { v: VERSION, value })
    }

    /// What was stored under `id`. An error never quotes the file.
    pub fn get<T: DeserializeOwned>(&self, id: FileId) -> Result<T, FileError> {
        let path = self.path(id);
        if path.metadata().is_ok_and(|metadata| metadata.len() == 0) {
            return Err(io::Error::from(io::ErrorKind::NotFound)).context("read", &path);
        }
        json::read(&path, VERSION).map(|stored: Stored<T>| stored.value)
    }

    /// A file as it is on disk, for [`Self::restore`].
    pub fn bytes(&self, id: FileId) -> Option<Vec<u8>> {
        json::read_bytes(&self.path(id)).ok().filter(|bytes| !bytes.is_empty())
    }

    /// Writes a file again if it is missing or empty.
    pub fn restore(&self, id: FileId, bytes: &[u8]) -> Result<(), FileError> {
        let path = self.path(id);
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(());
        }
        files::create_dir(&self.dir).context("create", &self.dir)?;
        crate::atomic::write(&path, bytes)
    }

    /// Keeps the ids up to this one, whose file may have been deleted, from being given again.
    pub fn reserve(&self, id: FileId) -> Result<(), FileError> {
        let path = self.path(id);
        if path.exists() || self.next_id()? > id {
            return Ok(());
        }
        files::create_dir(&self.dir)
            .and_then(|()| files::create(&path))
            .map(drop)
            .context("create", &path)
    }

    /// Deletes all but `needed`. The events that let go of the others must be durable first.
    pub fn retain(&self, needed: &BTreeSet<FileId>) -> Result<(), FileError> {
        let ids = self.ids()?;
        for id in ids.iter().copied().map(FileId).filter(|id| !needed.contains(id)) {
            let path = self.path(id);
            // The highest is emptied instead: its name is what keeps ids from being used again.
            let gone = match ids.last() == Some(&id.0) {
                true => files::create(&path).map(drop),
                false => files::remove(&path),
            };
            gone.context("remove", &path)?;
        }
        Ok(())
    }

    /// The files that hold something.
    pub fn stored(&self) -> Result<Vec<(FileId, PathBuf)>, FileError> {
        let all = self.ids()?.into_iter().map(|id| (FileId(id), self.path(FileId(id))));
        Ok(all.filter(|(_, path)| path.metadata().is_ok_and(|file| file.len() > 0)).collect())
    }

    fn ids(&self) -> Result<Vec<u64>, FileError> {
        FILES.list(&self.dir).context("list", &self.dir)
    }

    fn path(&self, id: FileId) -> PathBuf {
        FILES.path(&self.dir, id.0)
    }
}
