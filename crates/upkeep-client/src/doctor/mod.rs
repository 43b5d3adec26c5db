//! Looking a home over for what is wrong, and mending what can be mended safely.
//!
//! An `Exam` is what was gathered once. A check is a function from that to its findings, with a row
//! in `CHECKS`. Checks change nothing: a finding may name a `Repair`, which is made only on request.

mod daemon;
mod exam;
mod machine;
mod repair;
mod runs;
mod services;

use std::fmt::Display;

use serde::Serialize;

use self::{exam::Exam, repair::Repair};
use crate::{Client, Error};

type Check = fn(&Exam<'_>) -> Vec<Finding>;

/// Each check's name, and what is said when it finds nothing.
const CHECKS: &[(&str, Check, &str)] = &[
    ("home", machine::home, "it is yours, and closed to others"),
    ("filesystem", machine::filesystem, "the home is on a local disk"),
    ("disk", machine::disk, "there is room"),
    ("daemon", daemon::presence, "none runs, and none is needed"),
    ("lock", daemon::lock, "it agrees with the socket"),
    ("socket", daemon::socket, "nothing is in its way"),
    ("state-file", daemon::state_file, "it says nothing untrue"),
    ("versions", daemon::versions, "all that runs is this release"),
    ("units", daemon::units, "the daemon is not installed, so commands start it"),
    ("upgrade", daemon::upgrade, "no upgrade of upkeep itself is left undone"),
    ("records", runs::records, "they agree with the process table"),
    ("projects", runs::projects, "each has its config"),
    ("journals", runs::journals, "each can be read"),
    ("services", services::check, "none has failed, is silent or keeps crashing"),
    ("alerts", runs::alerts, "none is failing"),
    ("releases", runs::releases, "no upgrade has left one in need of a person"),
    ("descriptors", machine::descriptors, "there are enough"),
    ("processes", machine::processes, "there is room for more"),
    ("file-watching", machine::file_watching, "there is room for more"),
    ("pipes", machine::pipes, "new ones have their full size"),
];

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
    /// Whether [`Client::doctor`] can mend it.
    pub fixable: bool,
    #[serde(skip)]
    repair: Option<Repair>,
}

impl Finding {
    fn ok(message: impl Display) -> Self {
        let (status, message) = (Severity::Ok, message.to_string());
        Self { check: "", status, message, help: None, fixable: false, repair: None }
    }

    fn warning(message: impl Display, help: impl Display) -> Self {
        Self { status: Severity::Warning, help: Some(help.to_string()), ..Self::ok(message) }
    }

    fn problem(message: impl Display, help: impl Display) -> Self {
        Self { status: Severity::Problem, ..Self::warning(message, help) }
    }

    /// A problem from an error, with that error's own help if it has any.
    fn failure(error: &Error, help: &str) -> Self {
        let text = error.to_string();
        let (message, help) = text.split_once("\nhelp: ").unwrap_or((&text, help));
        Self::problem(message, help)
    }

    fn mended_by(self, repair: Repair) -> Self {
        Self { fixable: true, repair: Some(repair), ..self }
    }
}

/// A repair that was tried.
#[derive(Debug, Serialize)]
pub struct Repaired {
    /// The check that called for it.
    pub check: &'static str,
    /// What was to be done.
    pub action: &'static str,
    /// Why it was not.
    pub error: Option<String>,
}

/// What [`Client::doctor`] found.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// Whether there is no problem. There may be warnings.
    pub ok: bool,
    /// How things stand, after any repairs. Each check has at least one.
    pub findings: Vec<Finding>,
    /// The repairs, in order.
    pub repairs: Vec<Repaired>,
}

impl Client {
    /// Runs every check. With `fix` it makes the repairs that they call for, and looks again.
    #[doc(hidden)]
    pub fn doctor(&self, fix: bool) -> Diagnosis {
        let (mut findings, mut repairs) = (self.examine(), Vec::new());
        let mut tried = Vec::new();
        // One at a time, since a repair may make another needless, or bring one to light.
        while fix && let Some((check, repair)) = next_repair(&findings, &tried) {
            let error = repair.make(self).err().map(|error| error.to_string());
            repairs.push(Repaired { check, action: repair.action(), error });
            tried.push(repair);
            findings = self.examine();
        }
        let ok = findings.iter().all(|finding| finding.status != Severity::Problem);
        Diagnosis { ok, findings, repairs }
    }

    fn examine(&self) -> Vec<Finding> {
        let exam = Exam::of(self);
        let run = |&(check, look, when_well): &(&'static str, Check, &str)| {
            let found = look(&exam);
            let well = found.is_empty().then(|| Finding::ok(when_well));
            found.into_iter().chain(well).map(move |finding| Finding { check, ..finding })
        };
        CHECKS.iter().flat_map(run).collect()
    }
}

fn next_repair(findings: &[Finding], tried: &[Repair]) -> Option<(&'static str, Repair)> {
    let called_for = findings.iter().filter_map(|finding| Some((finding.check, finding.repair?)));
    called_for.filter(|(_, repair)| !tried.contains(repair)).min_by_key(|(_, repair)| *repair)
}

/// Names the first few, and counts the rest.
fn list(names: &[impl Display]) -> String {
    const NAMED: usize = 3;
    let first: Vec<String> = names.iter().take(NAMED).map(ToString::to_string).collect();
    match names.len().saturating_sub(NAMED) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
