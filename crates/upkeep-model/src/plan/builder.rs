//! A command while it is being planned: its events, and the state that they lead to.

use std::{collections::BTreeMap, sync::Arc};

use upkeep_core::{
    Environment, EventData, FileId, InstanceId, RunState, SideFile, SideFileCache, StoredSpecs,
    Timestamp,
};

use super::{PlanContext, PlannedCommand};
use crate::Targets;

pub(super) struct PlanBuilder {
    /// The run's state with the facts so far folded in.
    pub state: RunState,
    /// The run's side files, and those that the command adds.
    pub files: SideFileCache,
    pub now: Timestamp,
    facts: Vec<(Option<InstanceId>, EventData)>,
    new_files: Vec<(FileId, SideFile)>,
    next_file: FileId,
    /// The file of each environment, so that an equal one is not stored again.
    environments: BTreeMap<Arc<Environment>, FileId>,
}

impl PlanBuilder {
    pub fn new(state: &RunState, context: &PlanContext, now: Timestamp) -> Self {
        let stored = context.files.environments.iter();
        Self {
            state: state.clone(),
            files: context.files.clone(),
            now,
            facts: Vec::new(),
            new_files: Vec::new(),
            next_file: context.next_file,
            environments: stored.map(|(id, it)| (Arc::clone(it), *id)).collect(),
        }
    }

    /// Adds a fact about the whole run.
    pub fn record(&mut self, fact: EventData) {
        self.record_about(None, fact);
    }

    pub fn record_about(&mut self, about: Option<InstanceId>, fact: EventData) {
        self.state.apply_data(about.as_ref(), fact.clone(), self.now);
        self.facts.push((about, fact));
    }

    /// The number that the next file to be stored gets.
    pub fn next_file(&self) -> FileId {
        self.next_file
    }

    pub fn store_recipes(&mut self, recipes: StoredSpecs) -> FileId {
        self.store(SideFile::Specs(Arc::new(recipes)))
    }

    pub fn store_environment(&mut self, environment: &Arc<Environment>) -> FileId {
        if let Some(id) = self.environments.get(environment) {
            return *id;
        }
        let id = self.store(SideFile::Environment(Arc::clone(environment)));
        self.environments.insert(Arc::clone(environment), id);
        id
    }

    pub fn finish(self, targets: Targets) -> PlannedCommand {
        PlannedCommand { files: self.new_files, targets, facts: self.facts }
    }

    fn store(&mut self, file: SideFile) -> FileId {
        let id = self.next_file;
        self.next_file = FileId(id.0 + 1);
        self.files.insert(id, file.clone());
        self.new_files.push((id, file));
        id
    }
}
