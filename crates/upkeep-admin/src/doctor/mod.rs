//! `upkeep doctor`: checking a home for problems, and repairing those that can be repaired safely.
//!
//! A check is a function from a `CheckContext` to its findings, with a row in `CHECKS`. Checks
//! change nothing. A finding may name a `Repair`, which is applied only with `--fix`.

mod context;
mod daemon;
mod finding;
mod machine;
mod repair;
mod runs;
mod services;

use serde::Serialize;
use upkeep_client_core::Client;

pub use self::finding::{Finding, Severity};
use self::{context::CheckContext, repair::Repair};

type Check = fn(&CheckContext<'_>) -> Vec<Finding>;

/// Each check's name, its function, and the message for when it finds nothing.
const CHECKS: &[(&str, Check, &str)] = &[
    ("home", machine::home, "it is yours, and closed to others"),
    ("filesystem", machine::filesystem, "the home is on a local disk"),
    ("disk", machine::disk, "there is room"),
    ("daemon", daemon::liveness, "none runs, and none is needed"),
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

/// A repair that was attempted.
#[derive(Debug, Serialize)]
pub struct RepairResult {
    /// The check that asked for the repair.
    pub check: &'static str,
    pub action: &'static str,
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// Whether no finding is a problem. There may be warnings.
    pub ok: bool,
    /// The findings after any repairs. Each check has at least one.
    pub findings: Vec<Finding>,
    pub repairs: Vec<RepairResult>,
}

/// Runs every check. With `fix`, applies the repairs that the checks ask for, and checks again.
pub fn run(client: &Client, fix: bool) -> Diagnosis {
    let (mut findings, mut repairs) = (run_checks(client), Vec::new());
    let mut tried = Vec::new();
    // One at a time, since a repair may make another unnecessary, or reveal another.
    while fix && let Some((check, repair)) = next_repair(&findings, &tried) {
        let error = repair.apply(client).err().map(|error| error.to_string());
        repairs.push(RepairResult { check, action: repair.action(), error });
        tried.push(repair);
        findings = run_checks(client);
    }
    let ok = findings.iter().all(|finding| finding.status != Severity::Problem);
    Diagnosis { ok, findings, repairs }
}

fn run_checks(client: &Client) -> Vec<Finding> {
    let context = CheckContext::gather(client);
    let run = |&(check, run_check, ok_message): &(&'static str, Check, &str)| {
        let found = run_check(&context);
        let well = found.is_empty().then(|| Finding::ok(ok_message));
        found.into_iter().chain(well).map(move |finding| Finding { check, ..finding })
    };
    CHECKS.iter().flat_map(run).collect()
}

fn next_repair(findings: &[Finding], tried: &[Repair]) -> Option<(&'static str, Repair)> {
    let called_for = findings.iter().filter_map(|finding| Some((finding.check, finding.repair?)));
    called_for.filter(|(_, repair)| !tried.contains(repair)).min_by_key(|(_, repair)| *repair)
}
