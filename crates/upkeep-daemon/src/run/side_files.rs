//! Reads, caches, writes and deletes a run's side files. They hold what may be secret and so stays
//! out of the journal: environments, and specs, which are the nodes' commands and launch settings.
//!
//! A command writes its files first, syncs them, and only then records the events that refer to
//! them. Files that no event refers to any more are deleted by a sweep.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::convert::Infallible;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use upkeep_core::{
    Definition, Edit, EnvLayers, Environment, FileId, InstanceId, Node, RunState, SideFile,
    SideFileCache, Spec, StoredSpecs,
};
use upkeep_store::side_files::SideFileDir;
use upkeep_store::{FileError, Home, RunDir, projects, secrets};

use crate::launch_context::ContextError;

pub(crate) struct SideFiles {
    pub home: Home,
    pub dir: RunDir,
    store: SideFileDir,
    cache: SideFileCache,
    /// The bytes of each file in use, to write it again if someone deletes it.
    backups: BTreeMap<FileId, Vec<u8>>,
    needs_sweep: bool,
    /// The files that the current command has written and not yet synced.
    unsynced: Vec<FileId>,
    /// Whether the current command has written files. A sweep must not delete them yet.
    is_in_command: bool,
}

impl SideFiles {
    pub(super) fn new(home: &Home, dir: &RunDir) -> Self {
        Self {
            home: home.clone(),
            dir: dir.clone(),
            store: SideFileDir::of(dir),
            cache: SideFileCache::default(),
            backups: BTreeMap::new(),
            needs_sweep: false,
            unsynced: Vec::new(),
            is_in_command: false,
        }
    }

    pub fn specs(&mut self, id: FileId) -> Result<Arc<StoredSpecs>, FileError> {
        cached(&self.store, &mut self.cache.specs, id)
    }

    pub fn environment(&mut self, id: FileId) -> Result<Arc<Environment>, FileError> {
        cached(&self.store, &mut self.cache.environments, id)
    }

    pub fn read_spec<T>(
        &mut self,
        state: &RunState,
        id: &InstanceId,
        read: impl FnOnce(&Spec) -> T,
    ) -> Option<T> {
        self.specs(state.definition(id)?.spec).ok()?.nodes.get(id.node()).map(read)
    }

    pub fn layers(&mut self, state: &RunState, id: &InstanceId) -> Result<EnvLayers, ContextError> {
        let incomplete = || ContextError::Incomplete(id.clone());
        self.specs(state.definition(id).ok_or_else(incomplete)?.spec)?;
        if let Some(file) = state.current(id).and_then(|current| current.environment) {
            self.environment(file)?;
        }
        if let Some(file) = state.nodes.get(id.node()).and_then(|node| node.environment) {
            // This only fills in variables that an MCP client lacks, so it is optional.
            let _ = self.environment(file);
        }
        EnvLayers::for_instance(state, &self.cache, self.home.path(), self.dir.id(), id)
            .ok_or_else(incomplete)
    }

    pub fn load_all(&mut self, state: &RunState) -> &SideFileCache {
        self.store.load_missing(state, &mut self.cache);
        &self.cache
    }

    /// Writes a file. No event may refer to it before [`Self::sync_job`] has run.
    pub fn put(&mut self, value: &impl Serialize) -> Result<FileId, FileError> {
        (self.needs_sweep, self.is_in_command) = (true, true);
        self.store.put(value).inspect(|id| self.unsynced.push(*id))
    }

    /// Writes files whose ids the caller has counted up from [`SideFileDir::next_id`].
    pub fn put_all(&mut self, files: Vec<(FileId, SideFile)>) -> Result<(), FileError> {
        if !files.is_empty() {
            (self.needs_sweep, self.is_in_command) = (true, true);
            self.unsynced.extend(self.store.put_all(files.iter().map(|(_, file)| file))?);
            files.into_iter().for_each(|(id, file)| self.cache.insert(id, file));
        }
        Ok(())
    }

    /// Reuses the file of an equal environment, if there is one.
    pub fn put_environment(&mut self, environment: Environment) -> Result<FileId, FileError> {
        match self.cache.environments.iter().find(|(_, known)| ***known == environment) {
            Some((id, _)) => Ok(*id),
            None => self.put_new_environment(environment),
        }
    }

    /// Writes the two files of a new or reopened task run. Files with lower numbers than the specs
    /// count as deleted from then on, so both files are new, and the specs come first.
    pub fn put_task_run(
        &mut self,
        specs: StoredSpecs,
        environment: Environment,
    ) -> Result<(FileId, FileId), FileError> {
        Ok((self.put_specs(specs)?, self.put_new_environment(environment)?))
    }

    /// Moves the specs in a batch of edits to one side file, which gets its folder and variables
    /// from the specs in `base`. If two nodes have the same name, the later replaces the earlier.
    pub fn put_edits(
        &mut self,
        batch: Vec<Edit<Node>>,
        base: Option<FileId>,
    ) -> Result<Vec<Edit<Definition>>, FileError> {
        let mut file = FileId::default();
        if let Some(base) = base.filter(|_| batch.iter().any(|edit| edit.node().is_some())) {
            let nodes = batch.iter().filter_map(Edit::node);
            let nodes = nodes.map(|node| (node.name.clone(), node.spec.clone())).collect();
            let base = Arc::unwrap_or_clone(self.specs(base)?);
            file = self.put_specs(StoredSpecs { nodes, ..base })?;
        }
        let define = |edit: Edit<Node>| {
            edit.try_map(|node, _| Ok::<_, Infallible>(Definition::from_node(&node, file)))
        };
        Ok(batch.into_iter().flat_map(define).collect())
    }

    fn put_specs(&mut self, specs: StoredSpecs) -> Result<FileId, FileError> {
        let id = self.put(&specs)?;
        self.cache.specs.insert(id, Arc::new(specs));
        Ok(id)
    }

    fn put_new_environment(&mut self, environment: Environment) -> Result<FileId, FileError> {
        let id = self.put(&environment)?;
        self.cache.environments.insert(id, Arc::new(environment));
        Ok(id)
    }

    pub fn sync_job(&self) -> Option<impl FnOnce() -> Result<(), FileError> + Send + use<>> {
        let (store, ids) = (self.store.clone(), self.unsynced.clone());
        (!ids.is_empty()).then_some(move || store.sync(&ids))
    }

    pub fn mark_synced(&mut self) {
        self.unsynced.clear();
    }

    /// Makes sure that no later command reuses a file that was never synced.
    pub fn end_command(&mut self) {
        self.is_in_command = false;
        for id in self.unsynced.drain(..) {
            self.cache.environments.remove(&id);
        }
    }

    /// Replaces each damaged environment that a node still inherits with `environment`.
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

    /// Keeps a copy in memory of exactly the files that `state` refers to.
    pub fn update_backups(&mut self, state: &RunState) {
        let needed = state.files();
        self.backups.retain(|id, _| needed.contains(id));
        for id in needed {
            if !self.backups.contains_key(&id) {
                self.backups.extend(self.store.bytes(id).map(|bytes| (id, bytes)));
            }
        }
    }

    /// Writes deleted side files again, and the record of the run's project.
    pub fn restore(&mut self, state: &RunState) -> Result<(), FileError> {
        self.update_backups(state);
        self.backups.iter().try_for_each(|(id, bytes)| self.store.restore(*id, bytes))?;
        // A new file must not get a number that the journal still refers to.
        state.files().last().map_or(Ok(()), |last| self.store.reserve(*last))?;
        let project = state.project.as_ref().filter(|_| state.task_run.is_none());
        project.map_or(Ok(()), |project| projects::restore(&self.home, &self.dir, &project.key))
    }

    pub fn request_sweep(&mut self) {
        self.needs_sweep = true;
    }

    /// Deletes the files that `state` does not refer to, if a sweep was requested. The events that
    /// led to `state` must be durable. An event may quote a secret from such a file, so the
    /// secrets' digests are kept for masking while an alert `has_undelivered` events, and while the
    /// machine is in a fleet, to which it may publish any event again.
    pub fn sweep(&mut self, state: &RunState, has_undelivered: bool) -> Result<(), FileError> {
        if self.is_in_command || !std::mem::take(&mut self.needs_sweep) {
            return Ok(());
        }
        let needed = state.files();
        let is_in_fleet = self.home.fleet_dir().exists();
        if !has_undelivered && !is_in_fleet {
            secrets::remove_digests(&self.dir)?;
        } else if self.store.stored()?.iter().any(|(id, _)| !needed.contains(id)) {
            secrets::store_digests(&self.dir)?;
        }
        self.cache.specs.retain(|id, _| needed.contains(id));
        self.cache.environments.retain(|id, _| needed.contains(id));
        self.store.retain(&needed)
    }
}

fn cached<T: DeserializeOwned>(
    store: &SideFileDir,
    cache: &mut BTreeMap<FileId, Arc<T>>,
    id: FileId,
) -> Result<Arc<T>, FileError> {
    Ok(Arc::clone(match cache.entry(id) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(Arc::new(store.get(id)?)),
    }))
}
