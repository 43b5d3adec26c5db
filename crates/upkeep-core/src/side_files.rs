//! The contents of a run's private side files, which its events name by number.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{Environment, FileId, NodeState, Recipes, Spec};

/// The side files that have been read. One that is damaged is absent.
#[derive(Debug, Clone, Default)]
pub struct SideFiles {
    /// Those that hold specs.
    pub recipes: BTreeMap<FileId, Arc<Recipes>>,
    /// Those that hold an inherited environment.
    pub environments: BTreeMap<FileId, Arc<Environment>>,
}

/// The content of one side file.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum SideFile {
    /// Specs.
    Recipes(Arc<Recipes>),
    /// An inherited environment.
    Environment(Arc<Environment>),
}

impl SideFiles {
    /// Adds a file.
    pub fn insert(&mut self, id: FileId, file: SideFile) {
        match file {
            SideFile::Recipes(recipes) => drop(self.recipes.insert(id, recipes)),
            SideFile::Environment(environment) => drop(self.environments.insert(id, environment)),
        }
    }

    /// The environment in a file.
    pub fn environment(&self, id: Option<FileId>) -> Option<&Environment> {
        self.environments.get(&id?).map(Arc::as_ref)
    }

    /// The spec that a node's next process is started from, and the file that holds it.
    pub fn spec(&self, node: &NodeState) -> Option<(&Recipes, &Spec)> {
        let recipes = self.recipes.get(&node.definition.spec)?;
        Some((recipes, recipes.specs.get(&node.definition.name)?))
    }
}
