//! A run's side files, read once and kept at hand.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use serde::{Serialize, de::DeserializeOwned};
use upkeep_core::{
    Environment, FileId, RunState, SideFile, SideFileCache, StoredSpecs, alert::StoredAlerts,
};
use upkeep_model::alerts::Cleanup;
use upkeep_store::{FileError, home::RunDir, secrets, side_files::SideFileDir};

pub(crate) struct SideFiles {
    store: SideFileDir,
    cache: SideFileCache,
    /// Whether some may no longer be needed.
    needs_sweep: bool,
    /// Those that the command in progress has put, and that are not known to be on disk.
    unsynced: Vec<FileId>,
    /// Whether that command has put any, which no event names yet.
    is_in_command: bool,
}

impl SideFiles {
    pub fn new(dir: &RunDir) -> Self {
        Self {
            store: SideFileDir::of(dir),
            cache: SideFileCache::default(),
            needs_sweep: false,
            unsynced: Vec::new(),
            is_in_command: false,
        }
    }

    pub fn recipes(&mut self, id: FileId) -> Result<Arc<StoredSpecs>, FileError> {
        cached(&self.store, &mut self.cache.specs, id)
    }

    pub fn environment(&mut self, id: FileId) -> Result<Arc<Environment>, FileError> {
        cached(&self.store, &mut self.cache.environments, id)
    }

    /// Those that have been read so far.
    pub fn cached(&self) -> &SideFileCache {
        &self.cache
    }

    /// All that `state` names, apart from those that cannot be read.
    pub fn all(&mut self, state: &RunState) -> &SideFileCache {
        self.store.load_missing(state, &mut self.cache);
        &self.cache
    }

    pub fn next_id(&self) -> Result<FileId, FileError> {
        self.store.next_id()
    }

    /// Stores files that have been numbered from [`Self::next_id`].
    pub fn put_all(&mut self, files: Vec<(FileId, SideFile)>) -> Result<(), FileError> {
        if !files.is_empty() {
            (self.needs_sweep, self.is_in_command) = (true, true);
            self.unsynced.extend(self.store.put_all(files.iter().map(|(_, file)| file))?);
            files.into_iter().for_each(|(id, file)| self.cache.insert(id, file));
        }
        Ok(())
    }

    /// Stores a file, which no event may name before [`Self::sync_job`] has been run.
    pub fn put(&mut self, value: &impl Serialize) -> Result<FileId, FileError> {
        (self.needs_sweep, self.is_in_command) = (true, true);
        self.store.put(value).inspect(|id| self.unsynced.push(*id))
    }

    /// What makes the files that were put durable, if there are any.
    pub fn sync_job(&self) -> Option<impl FnOnce() -> Result<(), FileError> + Send + use<>> {
        let (private, ids) = (self.store.clone(), self.unsynced.clone());
        (!ids.is_empty()).then_some(move || private.sync(&ids))
    }

    pub fn mark_synced(&mut self) {
        self.unsynced.clear();
    }

    /// Files that the command put and did not sync are not used again.
    pub fn end_command(&mut self) {
        self.is_in_command = false;
        for id in self.unsynced.drain(..) {
            self.cache.environments.remove(&id);
        }
    }

    pub fn put_recipes(&mut self, recipes: StoredSpecs) -> Result<FileId, FileError> {
        let id = self.put(&recipes)?;
        self.cache.specs.insert(id, Arc::new(recipes));
        Ok(id)
    }

    /// The same environment as before keeps its file.
    pub fn put_environment(&mut self, environment: Environment) -> Result<FileId, FileError> {
        if let Some((id, _)) =
            self.cache.environments.iter().find(|(_, known)| ***known == environment)
        {
            return Ok(*id);
        }
        self.put_new_environment(environment)
    }

    pub fn put_new_environment(&mut self, environment: Environment) -> Result<FileId, FileError> {
        let id = self.put(&environment)?;
        self.cache.environments.insert(id, Arc::new(environment));
        Ok(id)
    }

    /// Puts `environment` in place of each that nodes go on inheriting and that has been damaged.
    pub fn repair_environments(
        &mut self,
        state: &RunState,
        environment: &Environment,
    ) -> Result<(), FileError> {
        for id in state.nodes.values().filter_map(|node| node.environment) {
            if self.environment(id).is_err_and(|error| error.is_corrupt() || error.is_missing()) {
                self.store.replace(id, environment)?;
            }
        }
        Ok(())
    }

    pub fn request_sweep(&mut self) {
        self.needs_sweep = true;
    }

    /// Deletes what `state` does not need. The events that led to it must be on disk.
    pub fn sweep(
        &mut self,
        dir: &RunDir,
        state: &RunState,
        cleanup: Cleanup,
    ) -> Result<(), FileError> {
        if self.is_in_command || !std::mem::take(&mut self.needs_sweep) {
            return Ok(());
        }
        match cleanup {
            Cleanup::Everything => secrets::remove_digests(dir)?,
            Cleanup::KeepDigests { finished_alerts } => {
                secrets::store_digests(dir)?;
                if let Some(id) = finished_alerts {
                    let mut alerts: StoredAlerts = self.store.get(id)?;
                    if alerts.drop_unnamed_variables() {
                        self.store.replace(id, &alerts)?;
                    }
                }
            }
        }
        let needed = state.files();
        self.cache.specs.retain(|id, _| needed.contains(id));
        self.cache.environments.retain(|id, _| needed.contains(id));
        self.store.retain(&needed)
    }
}

fn cached<T: DeserializeOwned>(
    private: &SideFileDir,
    cache: &mut BTreeMap<FileId, Arc<T>>,
    id: FileId,
) -> Result<Arc<T>, FileError> {
    Ok(Arc::clone(match cache.entry(id) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(Arc::new(private.get(id)?)),
    }))
}
