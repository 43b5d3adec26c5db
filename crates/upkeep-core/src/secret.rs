//! Secrets: variables whose value is read from a file or a command for each spawn.
//!
//! A config and a run's files hold only a secret's [`SecretSource`]. Whoever launches a process
//! carries out the [`SecretRead`]s of its layers of variables, and keeps the [`SecretValues`] in
//! memory. A variable whose template uses a secret is treated as a secret too.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Assignment, CommandLine, EnvLayers, Environment, ExpandError, ResolvedEnv, Template};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SecretSource {
    pub origin: SecretOrigin,
    /// The folder of the config that declares the secret, as a path from the project's folder.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub folder: PathBuf,
    #[serde(with = "crate::duration::millis", rename = "timeout_ms")]
    pub timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecretOrigin {
    File(Template),
    Command(CommandLine),
}

impl SecretSource {
    pub fn templates(&self) -> &[Template] {
        match &self.origin {
            SecretOrigin::File(path) => std::slice::from_ref(path),
            SecretOrigin::Command(command) => command.templates(),
        }
    }

    /// Every string that may mention a variable, including a shell script.
    pub fn texts(&self) -> Vec<&str> {
        match &self.origin {
            SecretOrigin::File(path) => vec![path.as_str()],
            SecretOrigin::Command(command) => command.texts(),
        }
    }
}

/// The values that were read for one process. A value belongs to a name and a source together, so
/// it is never used for a variable whose source has since changed.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValues(Vec<SecretValue>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct SecretValue {
    name: String,
    source: SecretSource,
    value: String,
}

impl SecretValues {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, read: &SecretRead, value: String) {
        self.0.push(SecretValue { name: read.name.clone(), source: read.source.clone(), value });
    }

    /// Each variable's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|secret| (secret.name.as_str(), secret.value.as_str()))
    }

    fn get(&self, name: &str, source: &SecretSource) -> Option<&str> {
        let found = self.0.iter().find(|secret| secret.name == name && secret.source == *source);
        found.map(|secret| secret.value.as_str())
    }
}

/// Shows only names, so that `{:?}` cannot leak a value into a log.
impl fmt::Debug for SecretValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|(name, _)| name)).finish()
    }
}

/// How to get the value of one secret, with the templates of its source expanded.
#[derive(Debug, Clone)]
pub struct SecretRead {
    pub name: String,
    pub source: SecretSource,
    pub method: ReadMethod,
}

#[derive(Debug, Clone)]
pub enum ReadMethod {
    File {
        path: PathBuf,
        /// The path as an error may show it, with its variables unexpanded.
        shown: String,
    },
    Command {
        argv: Vec<OsString>,
        dir: PathBuf,
        env: Environment,
    },
}

impl SecretRead {
    fn new(
        name: &str,
        source: &SecretSource,
        project_dir: &Path,
        env: &ResolvedEnv,
    ) -> Result<Self, ExpandError> {
        let dir: PathBuf = project_dir.join(&source.folder).components().collect();
        let method = match &source.origin {
            SecretOrigin::File(path) => {
                ReadMethod::File { path: dir.join(env.expand(path)?), shown: env.redacted(path) }
            }
            SecretOrigin::Command(command) => {
                // A password manager needs the caller's session, which the node may not inherit.
                let mut variables = env.template_variables().clone();
                variables.set("PWD", &dir);
                ReadMethod::Command { argv: env.argv(command)?, dir, env: variables }
            }
        };
        Ok(Self { name: name.into(), source: source.clone(), method })
    }
}

impl EnvLayers {
    /// The reads of the secrets that the process gets, as they are or inside other variables.
    pub fn secret_reads(&self) -> Result<Vec<SecretRead>, ExpandError> {
        self.reads_of(self.passed_secrets())
    }

    /// Like [`Self::secret_reads`], for only the secrets that make up the variables in `names`.
    pub fn secret_reads_for<'a>(
        &'a self,
        names: BTreeSet<&'a str>,
    ) -> Result<Vec<SecretRead>, ExpandError> {
        self.reads_of(self.secrets_behind(names))
    }

    /// Whether the process gets a secret that has no value in `self.secrets`.
    pub fn lacks_secrets(&self) -> bool {
        self.passed_secrets().iter().any(|(name, source)| self.secrets.get(name, source).is_none())
    }

    fn reads_of(
        &self,
        secrets: Vec<(&str, &SecretSource)>,
    ) -> Result<Vec<SecretRead>, ExpandError> {
        if secrets.is_empty() {
            return Ok(Vec::new());
        }
        let env = self.resolve()?;
        let read = |(name, source)| SecretRead::new(name, source, &self.specs.dir, &env);
        secrets.into_iter().map(read).collect()
    }

    fn passed_secrets(&self) -> Vec<(&str, &SecretSource)> {
        let passed = self.assignments().filter(|(_, is_passed)| *is_passed);
        self.secrets_behind(passed.map(|(assignment, _)| assignment.name.as_str()).collect())
    }

    /// Follows `names` back through the assignments. A secret that is overridden, and that no
    /// template has used before then, is left out.
    fn secrets_behind<'a>(
        &'a self,
        mut names: BTreeSet<&'a str>,
    ) -> Vec<(&'a str, &'a SecretSource)> {
        let mut secrets = Vec::<(&str, &SecretSource)>::new();
        for (assignment, _) in self.assignments().rev() {
            let name = assignment.name.as_str();
            if self.builtin.get(name).is_none() && names.remove(name) {
                names.extend(assignment.value.variables());
                let secret = assignment.secret.as_deref().map(|source| (name, source));
                let new = secret.filter(|secret| !secrets.contains(secret));
                secrets.extend(new);
            }
        }
        secrets.reverse();
        secrets
    }
}

/// The variables of one process that are secrets or are made from secrets. A variable has no value
/// here if one of its secrets has not been read.
#[derive(Clone, Default)]
pub(crate) struct SecretVariables(BTreeMap<String, Option<OsString>>);

impl SecretVariables {
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name)?.as_deref()
    }

    /// Applies an assignment, and returns whether its variable is now one of these. `plain` has the
    /// other variables that templates can use.
    pub fn assign(
        &mut self,
        assignment: &Assignment,
        values: &SecretValues,
        plain: &Environment,
    ) -> Result<bool, ExpandError> {
        let Assignment { name, value: template, secret, .. } = assignment;
        let used = || template.variables().filter_map(|used| self.0.get(used));
        let value = if let Some(source) = secret {
            values.get(name, source).map(OsString::from)
        } else if self.0.is_empty() || used().next().is_none() {
            self.0.remove(name);
            return Ok(false);
        } else if used().any(Option::is_none) {
            None
        } else {
            Some(template.expand(|used| self.get(used).or_else(|| plain.get(used)))?)
        };
        self.0.insert(name.clone(), value);
        Ok(true)
    }
}

/// Shows only names, so that `{:?}` cannot leak a value into a log.
impl fmt::Debug for SecretVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ProcessRole, Spec, StoredSpecs};

    fn plain(name: &str, value: &str) -> Assignment {
        Assignment::new(name, value.parse().unwrap())
    }

    fn secret(name: &str) -> Assignment {
        let origin = SecretOrigin::File(Template::literal(name));
        let source = SecretSource { origin, folder: PathBuf::new(), timeout: Duration::ZERO };
        Assignment { secret: Some(source.into()), ..plain(name, "") }
    }

    fn layers(project: Vec<Assignment>, node: Vec<Assignment>) -> EnvLayers {
        let specs = StoredSpecs { env: project, ..StoredSpecs::default() };
        let (spec, inherited) = (Spec { env: node, ..Spec::default() }, [("A", "stale")]);
        EnvLayers::new(specs.into(), spec, inherited.into_iter().collect(), Environment::default())
    }

    fn names_read(layers: &EnvLayers) -> Vec<String> {
        layers.secret_reads().unwrap().into_iter().map(|read| read.name).collect()
    }

    #[test]
    fn only_the_secrets_that_reach_the_process_are_read() {
        let project = ["A", "B", "C", "D"].map(secret).into();
        let mut layers = layers(project, vec![plain("A", "1"), plain("B", "${B}!")]);
        layers.builtin.set("C", "from -e");
        assert_eq!(names_read(&layers), ["B", "D"]);
        layers.role = ProcessRole::SharedMcpServer;
        assert_eq!(names_read(&layers), ["B"]);
    }

    #[test]
    fn a_secret_reaches_variables_and_no_argument() {
        let mut layers = layers(vec![secret("A")], vec![plain("URL", "pg://${A}@db")]);
        let unread = layers.resolve().unwrap().env;
        assert!(layers.lacks_secrets() && unread.get("A").or(unread.get("URL")).is_none());

        let read = layers.secret_reads().unwrap().remove(0);
        layers.secrets.insert(&read, "hush".into());
        let (resolved, url) = (layers.resolve().unwrap(), "${URL}".parse().unwrap());
        assert_eq!(resolved.env.get("URL").unwrap(), "pg://hush@db");
        assert_eq!(resolved.expand_with_secrets(&url).unwrap(), "pg://hush@db");
        assert!(resolved.argv(&CommandLine::Argv(vec![url])).is_err());
        assert!(!layers.lacks_secrets() && !format!("{layers:?}{resolved:?}").contains("hush"));
    }
}
