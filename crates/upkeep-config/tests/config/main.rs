//! Tests of the config reader's public API, on real files.

#![cfg(test)]
#![recursion_limit = "256"]
#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "test code may assume Unix"
)]

mod ad_hoc;
mod alerts;
mod env_files;
mod errors;
mod expose;
mod includes;
mod keys;
mod limits;
mod overrides;
mod portable;
mod projects;
mod releases;
mod rollouts;
mod secrets;
mod settings;
mod tasks;
mod variables;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use upkeep_config::{Error, load};
use upkeep_core::{EnvLayers, Environment, Plan, StoredSpecs};

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().canonicalize().unwrap()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn load(&self, config: impl AsRef<[u8]>) -> Result<Plan, Error> {
        load(&self.write("upkeep.toml", config), &inherited())
    }
}

fn inherited() -> Environment {
    [("PATH", "/bin"), ("STAGE", "dev"), ("TOKEN", "hunter2")].into_iter().collect()
}

fn plan(config: &str) -> Plan {
    Folder::new().load(config).unwrap_or_else(|error| panic!("{error}"))
}

fn error(config: impl AsRef<[u8]>) -> Error {
    Folder::new().load(config).unwrap_err()
}

/// A config whose one service, `web`, has these lines from line 3 on.
fn web(lines: &str) -> String {
    format!("[service.web]\nrun = 'x'\n{lines}\n")
}

/// Asserts that there is just one problem, and that it says this.
#[track_caller]
fn assert_says(error: &Error, words: &str) {
    assert_eq!(error.problems().len(), 1, "{error}");
    let problem = &error.problems()[0];
    let said = format!("{} {}", problem.message, problem.help.as_deref().unwrap_or_default());
    assert!(said.contains(words), "no {words:?} in\n{error}");
}

fn positions(error: &Error) -> Vec<(usize, usize)> {
    error.problems().iter().filter_map(|problem| problem.line.zip(problem.column)).collect()
}

/// The value that the first node's process would get.
fn variable(plan: &Plan, name: &str) -> String {
    let (dir, env) = (plan.dir.clone(), plan.env.clone());
    let recipes = StoredSpecs { dir, env, ..StoredSpecs::default() };
    let own = [("PORT", "8000")].into_iter().filter(|_| plan.nodes[0].port.is_some()).collect();
    let placement = EnvLayers::new(recipes.into(), plan.nodes[0].spec.clone(), inherited(), own)
        .resolve()
        .unwrap();
    placement.env.get(name).unwrap().to_str().unwrap().into()
}
