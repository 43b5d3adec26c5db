//! Finds the values to mask in a run's side files, the private files that hold its environments,
//! its alerts and its specs, which say how to launch each node.
//!
//! Every file is read, even if it is no longer in use: a process may have printed a secret that has
//! since been rotated. Templates are not expanded, so a value that one builds is masked in pieces.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use serde::Deserialize;
use serde_json::Value;
use upkeep_core::alert::StoredAlerts;
use upkeep_core::upgrade::FetchRequest;
use upkeep_core::{
    Assignment, Environment, InheritEnv, StoredSpecs, Template, mentioned_variables,
};

use super::digests::{self, Digests};
use super::mask::Secrets;
use super::{read_values, rules};
use crate::side_files::SideFileDir;
use crate::{FileError, RunDir};

/// Collects the values of a run's env files and `env` tables, and of the inherited variables that
/// its config names or whose names suggest a secret. Those that were read from files and commands
/// are known by their digests.
///
/// An error means that a file could not be read, so some values may be missing.
pub fn of_run(run: &RunDir) -> (Secrets, Result<(), FileError>) {
    let (side_files, mut found) = (SideFileDir::of(run), Collector::default());
    let mut result = Ok(());
    for (id, _) in side_files.stored().map_err(|error| result = Err(error)).unwrap_or_default() {
        match side_files.get(id) {
            Ok(content) => found.add_file(&content),
            Err(error) if error.is_missing() => {}
            Err(error) => result = Err(error),
        }
    }
    // Digests are stored before side files are deleted, so reading them last misses no secret.
    match Digests::load(run) {
        Ok(digests) => found.secrets.digests = digests,
        Err(error) => result = Err(error),
    }
    for instance in run.instances().map_err(|error| result = Err(error)).unwrap_or_default() {
        match read_values::load(run, &instance) {
            Ok(digests) => found.secrets.read_digests.extend(digests),
            Err(error) => result = Err(error),
        }
    }
    (found.finish(), result)
}

/// Stores a digest of each secret in the run's side files, so that any of the files can be deleted.
pub fn store_digests(run: &RunDir) -> Result<(), FileError> {
    let (secrets, collected) = of_run(run);
    collected.and_then(|()| digests::add(run, secrets.digests, secrets.values))
}

#[derive(Default)]
struct Collector {
    secrets: Secrets,
    /// The variables that a template, a script or `inherit_env` names.
    named: BTreeSet<String>,
    inherited: Vec<Environment>,
}

impl Collector {
    fn add_file(&mut self, content: &Value) {
        if let Ok(environment) = Environment::deserialize(content) {
            self.inherited.push(environment);
        } else if let Ok(specs) = StoredSpecs::deserialize(content) {
            specs.env.iter().for_each(|assignment| self.add_assignment(assignment));
            for spec in specs.nodes.values() {
                spec.env.iter().for_each(|assignment| self.add_assignment(assignment));
                spec.texts().into_iter().for_each(|text| self.add_names_in(text));
                if let InheritEnv::Only(names) = &spec.inherit_env {
                    self.named.extend(names.iter().cloned());
                }
            }
            self.inherited.push(specs.fallback);
            for (name, value) in specs.overrides.iter() {
                self.secrets.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
            }
        } else if let Ok(StoredAlerts { env, alerts }) = StoredAlerts::deserialize(content) {
            env.env.iter().for_each(|assignment| self.add_assignment(assignment));
            let templates = alerts.iter().flat_map(|(_, alert)| alert.templates());
            templates.for_each(|template| self.add_names_in(template.as_str()));
            self.inherited.push(env.inherited);
        }
    }

    fn add_assignment(&mut self, assignment: &Assignment) {
        assignment.texts().for_each(|text| self.add_names_in(text));
        match fetch_request(assignment) {
            // Only a URL can be secret. The paths and hashes are in the command that recovers from a
            // failed rollback, which must stay usable.
            Some(request) => {
                self.secrets.add(request.source.iter().filter(|it| it.contains("://")))
            }
            None => self.add_literal_text(&assignment.name, &assignment.value),
        }
    }

    /// Adds each piece of text between a template's variables as a line, and so as its own secret.
    fn add_literal_text(&mut self, name: &str, template: &Template) {
        if let Ok(pieces) = template.expand(|_| Some(OsStr::new("\n"))) {
            self.secrets.add_variable(name, &pieces.to_string_lossy());
        }
    }

    /// Records the name in each `$NAME` and `${NAME}`. A default counts as a value of its variable.
    fn add_names_in(&mut self, text: &str) {
        self.named.extend(mentioned_variables(text).map(String::from));
        let Ok(template) = text.parse::<Template>() else { return };
        for reference in template.references() {
            let default = text[reference.span.clone()].split_once(":-");
            if let Some(default) =
                default.and_then(|(_, rest)| rest.strip_suffix('}')?.parse().ok())
            {
                self.add_literal_text(reference.name, &default);
            }
        }
    }

    fn finish(mut self) -> Secrets {
        for (name, value) in self.inherited.iter().flat_map(Environment::iter) {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            if self.named.contains(&*name) || rules::is_secret_name(&name) {
                self.secrets.add_variable(&name, &value);
            }
        }
        self.secrets
    }
}

/// The job that upkeep gives to its own task that fetches a version, if `assignment` passes that.
fn fetch_request(assignment: &Assignment) -> Option<FetchRequest> {
    if assignment.name != FetchRequest::VARIABLE {
        return None;
    }
    let json = assignment.value.expand(|_| None).ok()?;
    serde_json::from_str(json.to_str()?).ok()
}
