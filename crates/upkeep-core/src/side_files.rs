//! The contents of a run's private side files, which its events name by number.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{Environment, FileId, NodeState, Spec, StoredSpecs};

/// The side files that have been read. One that is damaged is absent.
#[derive(Debug, Clone, Default)]
pub struct SideFileCache {
    /// Those that hold specs.
    pub specs: BTreeMap<FileId, Arc<StoredSpecs>>,
    /// Those that hold an inherited environment.
    pub environments: BTreeMap<FileId, Arc<Environment>>,
}

/// The content of one side file.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum SideFile {
    /// Specs.
    Specs(Arc<StoredSpecs>),
    /// An inherited environment.
    Environment(Arc<Environment>),
}

impl SideFileCache {
    /// Adds a file.
    pub fn insert(&mut self, id: FileId, file: SideFile) {
        match file {
            SideFile::Specs(recipes) => drop(self.specs.insert(id, recipes)),
            SideFile::Environment(environment) => drop(self.environments.insert(id, environment)),
        }
    }

    /// The environment in a file.
    pub fn environment(&self, id: Option<FileId>) -> Option<&Environment> {
        self.environments.get(&id?).map(Arc::as_ref)
    }

    /// The spec that a node's next process is started from, and the file that holds it.
    pub fn spec(&self, node: &NodeState) -> Option<(&StoredSpecs, &Spec)> {
        let recipes = self.specs.get(&node.definition.spec)?;
        Some((recipes, recipes.nodes.get(&node.definition.name)?))
    }
}
