//! What a check reports.

use std::fmt::Display;

use serde::Serialize;
use upkeep_client_core::{Error, ErrorExt};

use super::repair::Repair;

/// How bad a [`Finding`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// All is well.
    Ok,
    /// upkeep does its job for now.
    Warning,
    /// It does not, or is about to fail.
    Problem,
}

/// One thing that a check has seen.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The name of the check.
    pub check: &'static str,
    /// How bad it is.
    pub status: Severity,
    /// What was seen.
    pub message: String,
    /// What to do, unless all is well.
    pub help: Option<String>,
    /// Whether `doctor --fix` can mend it.
    pub fixable: bool,
    #[serde(skip)]
    pub(super) repair: Option<Repair>,
}

impl Finding {
    pub(super) fn ok(message: impl Display) -> Self {
        let (status, message) = (Severity::Ok, message.to_string());
        Self { check: "", status, message, help: None, fixable: false, repair: None }
    }

    pub(super) fn warning(message: impl Display, help: impl Display) -> Self {
        Self { status: Severity::Warning, help: Some(help.to_string()), ..Self::ok(message) }
    }

    pub(super) fn problem(message: impl Display, help: impl Display) -> Self {
        Self { status: Severity::Problem, ..Self::warning(message, help) }
    }

    /// A problem from an error, with that error's own help if it has any.
    pub(super) fn from_error(error: &Error, help: &str) -> Self {
        Self::problem(error.message(), error.help().unwrap_or(help))
    }

    pub(super) fn with_repair(self, repair: Repair) -> Self {
        Self { fixable: true, repair: Some(repair), ..self }
    }
}

/// Names the first few, and counts the rest.
pub(super) fn summarize(names: &[impl Display]) -> String {
    const NAMED: usize = 3;
    let first: Vec<String> = names.iter().take(NAMED).map(ToString::to_string).collect();
    match names.len().saturating_sub(NAMED) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
