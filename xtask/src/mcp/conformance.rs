//! The `conformance` lane: runs the official MCP conformance suite against a stdio server behind
//! upkeep.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Options;
use super::kit::Kit;
use crate::support::{Profile, Report, Upkeep, guard};

pub const NPM: [&str; 2] = [
    "old@npm:@modelcontextprotocol/conformance@0.1.16",
    "new@npm:@modelcontextprotocol/conformance@0.2.0-alpha.12",
];

/// The suite skips each of this scenario's checks, whatever the server.
const SKIPPED: &str = "tasks-status-notifications";

/// One run of the suite.
#[derive(Clone, Copy)]
pub struct Trial {
    pub title: &'static str,
    pub suite: &'static str,
    pub flags: &'static [&'static str],
    pub server: &'static str,
    pub scenarios: usize,
    /// Name prefixes of the scenarios that are allowed to fail.
    pub allowed_failures: &'static [&'static str],
}

const STATELESS_FLAGS: &[&str] = &["--requirements", "2026-07-28"];

pub const TRIALS: [Trial; 3] = [
    Trial {
        title: "stateful revisions",
        suite: "old",
        flags: &[],
        server: "both",
        scenarios: 30,
        allowed_failures: &[],
    },
    Trial {
        title: "stateless revision",
        suite: "new",
        flags: STATELESS_FLAGS,
        server: "both",
        scenarios: 50,
        allowed_failures: &[SKIPPED],
    },
    Trial {
        title: "stateless revision, translated for a stateful server",
        suite: "new",
        flags: STATELESS_FLAGS,
        server: "old",
        scenarios: 50,
        // A stateful server has no tasks extension, and cannot say which stateless request its own
        // request belongs to.
        allowed_failures: &["tasks-", "input-required-result-"],
    },
];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Check {
    id: String,
    status: String,
    error_message: Option<String>,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, project) = (options.binary.get(Profile::Debug)?, guard::scratch()?);
    let kit = Kit::new("conformance", &NPM, &[])?;
    let servers =
        ["both", "old"].map(|revisions| kit.server(revisions, &["node", "subject.mjs", revisions]));
    fs::write(project.join("upkeep.toml"), servers.concat())?;
    let upkeep = Upkeep::new(binary, &project)?;
    let (url, _) = super::serve(&upkeep, &["--no-auth"])?;

    for (number, trial) in TRIALS.iter().enumerate() {
        trial.run(&kit, &url, &project.join(format!("results-{number}")), report)?;
        upkeep.run(&["stop", trial.server])?;
    }
    report.check("there was no alarm", || {
        let alarms = upkeep.alarms()?;
        ensure!(alarms.is_empty(), "{alarms:?}");
        Ok(())
    });
    Ok(())
}

impl Trial {
    /// Runs the suite against this trial's server, which is under `url`.
    pub fn run(&self, kit: &Kit, url: &str, results: &Path, report: &mut Report) -> Result<()> {
        let mut suite = kit.command("node");
        suite
            .arg(format!("node_modules/{}/dist/index.js", self.suite))
            .arg("server")
            .args(self.flags);
        // Ignore the exit code, which also counts the scenarios that are allowed to fail.
        let output = suite
            .args(["--url", &format!("{url}/{}", self.server), "--output-dir"])
            .arg(results)
            .output()?;
        let scenarios =
            read(results).with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        check_results(self, &scenarios, report);
        Ok(())
    }
}

fn check_results(trial: &Trial, scenarios: &BTreeMap<String, Vec<Check>>, report: &mut Report) {
    let failures = |checks: &[Check]| -> Vec<String> {
        let failed = checks.iter().filter(|check| check.status == "FAILURE");
        failed
            .map(|check| {
                format!("{}: {}", check.id, check.error_message.as_deref().unwrap_or_default())
            })
            .collect()
    };
    let failed = scenarios.iter().filter(|(_, checks)| {
        !checks.iter().any(|check| check.status == "SUCCESS") || !failures(checks).is_empty()
    });
    let (allowed_failures, wrong): (Vec<_>, Vec<_>) = failed
        .partition(|(name, _)| trial.allowed_failures.iter().any(|start| name.starts_with(start)));
    let passed = scenarios.len() - allowed_failures.len() - wrong.len();
    report.check(
        &format!("{}: {passed} of {} scenarios pass", trial.title, scenarios.len()),
        || {
            let wrong: Vec<_> = wrong
                .iter()
                .map(|(name, checks)| format!("{name}: {:#?}", failures(checks)))
                .collect();
            ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
            ensure!(scenarios.len() == trial.scenarios, "{} should have run", trial.scenarios);
            Ok(())
        },
    );
    allowed_failures.iter().for_each(|(name, _)| println!("       not expected to pass: {name}"));
}

/// Reads the results. The suite writes a folder `server-NAME-TIME` for each scenario.
fn read(results: &Path) -> Result<BTreeMap<String, Vec<Check>>> {
    const TIME: usize = "-2027-01-05T10-00-00-000Z".len();
    let read = |folder: std::io::Result<fs::DirEntry>| {
        let folder = folder?;
        let name = folder.file_name().to_string_lossy().into_owned();
        let name =
            name.get("server-".len()..name.len().saturating_sub(TIME)).context("a stray file")?;
        // A scenario that aborted has no such file.
        let checks = fs::read(folder.path().join("checks.json")).unwrap_or_else(|_| "[]".into());
        Ok((name.to_owned(), serde_json::from_slice(&checks)?))
    };
    fs::read_dir(results)?.map(read).collect()
}
