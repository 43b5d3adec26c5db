//! The readiness and health checks that a service can have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{CommandLine, Template};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    /// Passes if a connection is accepted. The address is `HOST:PORT`, or `PORT` on loopback.
    Tcp(Template),
    Http {
        /// A full URL, or a path on the instance's own port.
        url: Template,
        /// The accepted statuses. Empty means any 2xx.
        status: Vec<u16>,
        headers: BTreeMap<String, Template>,
    },
    /// Passes if the command exits with code 0.
    Exec(CommandLine),
    /// Passes once the incarnation has printed a line that matches this regular expression.
    Output(Template),
    Control,
}

impl Probe {
    pub(crate) fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Tcp(text) | Self::Output(text) => vec![text],
            Self::Http { url, headers, .. } => headers.values().chain([url]).collect(),
            Self::Exec(command) => command.templates().iter().collect(),
            Self::Control => Vec::new(),
        }
    }

    pub(crate) fn texts(&self) -> Vec<&str> {
        match self {
            Self::Exec(command) => command.texts(),
            _ => self.templates().into_iter().map(Template::as_str).collect(),
        }
    }
}
