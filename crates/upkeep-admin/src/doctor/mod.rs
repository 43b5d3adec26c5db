//! `upkeep doctor`: checks a home (upkeep's state folder), and repairs what can be repaired safely.
//!
//! A check is a function from a `CheckContext` to its findings, with a row in `CHECKS`. Checks
//! change nothing. A finding may name a `Repair`, which is applied only with `--fix`.

mod certificates;
mod context;
mod daemon;
mod finding;
mod fleet;
mod machine;
mod repair;
mod runs;
mod services;

use serde::Serialize;
use upkeep_client_core::Client;

use self::context::CheckContext;
pub use self::finding::{Finding, Severity};
use self::repair::Repair;

type Check = fn(&CheckContext<'_>) -> Vec<Finding>;

/// Each check's name, its function, and the message for when it finds nothing.
const CHECKS: &[(&str, Check, &str)] = &[
    ("home", machine::home, "the home is yours, and private"),
    ("filesystem", machine::filesystem, "the home is on a local disk"),
    ("disk", machine::disk, "enough free space"),
    ("daemon", daemon::liveness, "not running, and not needed"),
    ("lock", daemon::lock, "consistent with the socket"),
    ("socket", daemon::socket, "no problems found"),
    ("state-file", daemon::state_file, "consistent with the daemon"),
    ("versions", daemon::versions, "every upkeep process is this version"),
    ("units", daemon::units, "not installed as a service; commands start the daemon"),
    ("upgrade", daemon::upgrade, "no unfinished upgrade of upkeep"),
    ("records", runs::records, "consistent with the running processes"),
    ("projects", runs::projects, "every project has its config"),
    ("journals", runs::journals, "all readable"),
    ("services", services::check, "none failed, not responding or crash-looping"),
    ("certificates", certificates::check, "none that cannot be used"),
    ("alerts", runs::alerts, "none failing"),
    ("releases", runs::releases, "no failed upgrade needs attention"),
    ("fleet", fleet::check, "this machine is in no fleet"),
    ("descriptors", machine::descriptors, "below the limit"),
    ("processes", machine::processes, "below the limit"),
    ("file-watching", machine::file_watching, "below the limit"),
    ("pipes", machine::pipes, "new pipes get their full size"),
];

#[derive(Debug, Serialize)]
pub struct RepairResult {
    pub check: &'static str,
    pub action: &'static str,
    pub error: Option<String>,
}

#[derive(Debug)]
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
        let all_clear = found.is_empty().then(|| Finding::ok(ok_message));
        found.into_iter().chain(all_clear).map(move |finding| Finding { check, ..finding })
    };
    CHECKS.iter().flat_map(run).collect()
}

/// The untried repair that is declared first in `Repair`, and the check that asks for it.
fn next_repair(findings: &[Finding], tried: &[Repair]) -> Option<(&'static str, Repair)> {
    let requested = findings.iter().filter_map(|finding| Some((finding.check, finding.repair?)));
    requested.filter(|(_, repair)| !tried.contains(repair)).min_by_key(|(_, repair)| *repair)
}
