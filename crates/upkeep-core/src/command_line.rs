//! A command in a config: a shell script, or a list of words.

use serde::{Deserialize, Serialize};

use crate::Template;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CommandLine {
    /// A script for `sh -c`. The shell expands its variables.
    Shell(String),
    Argv(Vec<Template>),
}

impl CommandLine {
    /// Empty for a script, because the shell expands that.
    pub fn templates(&self) -> &[Template] {
        match self {
            Self::Shell(_) => &[],
            Self::Argv(words) => words,
        }
    }

    pub(crate) fn texts(&self) -> Vec<&str> {
        match self {
            Self::Shell(script) => vec![script],
            Self::Argv(words) => words.iter().map(Template::as_str).collect(),
        }
    }
}
