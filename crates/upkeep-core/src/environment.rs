//! A set of environment variables, and the names of the variables that upkeep sets itself.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::NodeName;

/// Names and values need not be UTF-8.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn assign(&mut self, name: &str, value: Option<&OsStr>) {
        match value {
            Some(value) => self.set(name, value),
            None => drop(self.0.remove(OsStr::new(name))),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// Sets every variable of `other`, replacing existing values.
    pub fn overlay(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Shows only names, so that `{:?}` cannot leak a secret into a log.
impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// How much of a node's stored environment the caller's environment replaces.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EnvironmentUpdate {
    /// Nothing, because the caller is the API or an MCP client and not the user's shell.
    Nothing,
    /// The variables that a template uses and the caller has set.
    #[default]
    Named,
    /// Everything, as `--update-env` asks.
    All,
}

/// A name or value as serialized: a plain JSON string unless it is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Text(String),
    Bytes(OsString),
}

impl Serialize for Environment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let store =
            |text: &OsStr| text.to_owned().into_string().map_or_else(Stored::Bytes, Stored::Text);
        serializer.collect_seq(self.iter().map(|(name, value)| (store(name), store(value))))
    }
}

impl<'de> Deserialize<'de> for Environment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let load = |stored: Stored| match stored {
            Stored::Text(text) => OsString::from(text),
            Stored::Bytes(bytes) => bytes,
        };
        let pairs = Vec::<(Stored, Stored)>::deserialize(deserializer)?;
        Ok(pairs.into_iter().map(|(name, value)| (load(name), load(value))).collect())
    }
}

/// The variable that gives other nodes the port of `node`: `UPKEEP_PORT_MY_DB` for `my-db`.
pub fn port_variable(node: &NodeName) -> String {
    format!("UPKEEP_PORT_{}", variable_suffix(node))
}

/// The variable that gives other nodes the URL of the exposed `node`.
pub fn url_variable(node: &NodeName) -> String {
    format!("UPKEEP_URL_{}", variable_suffix(node))
}

fn variable_suffix(node: &NodeName) -> String {
    node.as_str().to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_")
}

/// Whether upkeep may set this variable itself, which would override a user's value.
pub fn is_reserved_variable(name: &str) -> bool {
    name == "PWD"
        || name.strip_prefix("UPKEEP_").is_some_and(|rest| {
            matches!(
                rest,
                "RUN" | "NODE" | "HOME" | "DATA" | "REPLICA" | "MARK" | "PID" | "VERSION"
            ) || rest.starts_with("PORT_")
                || rest.starts_with("URL_")
        })
}

/// The names in each `$NAME` and `${NAME}` of a template or a shell script.
pub fn mentioned_variables(text: &str) -> impl Iterator<Item = &str> {
    let is_end = |character: char| !character.is_alphanumeric() && character != '_';
    text.split('$')
        .skip(1)
        .filter_map(move |rest| rest.trim_start_matches('{').split(is_end).next())
}
