//! The official conformance suite, run through a hub and a device.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{Hub, spawn_and_read_line};
use crate::mcp::conformance::{NPM, TRIALS, Trial};
use crate::mcp::kit::Kit;
use crate::support::Report;

/// Scenarios in which the server sends the client a request. Each uses its own session, and a
/// shared server process cannot say which session a request is for.
const QUESTIONS: [&str; 3] = ["tools-call-sampling", "tools-call-elicitation", "elicitation-"];

pub fn run(binary: &Path, report: &mut Report) -> Result<()> {
    let kit = Kit::new("conformance", &NPM, &[])?;
    let [old, new, translated] = TRIALS;
    // Each trial gets its own server process, because a process keeps the revision that it started
    // with.
    let trials = [
        (Trial { server: "first", allowed_failures: &QUESTIONS, ..old }, old.server),
        (Trial { server: "second", ..new }, new.server),
        (Trial { server: "third", ..translated }, translated.server),
    ];
    let tables =
        trials.map(|(trial, _)| format!("[device.laptop.server.{}]\n", trial.server)).concat();
    let mut hub =
        Hub::new(binary, "conformance", &(tables + "[client.suite]\nallow = ['laptop']"))?;
    let servers = trials
        .map(|(trial, revisions)| kit.server(trial.server, &["node", "subject.mjs", revisions]));
    fs::write(hub.folder.join("upkeep.toml"), servers.concat())?;
    hub.start()?;
    let offers = trials.map(|(trial, _)| ["--offer", trial.server]).concat();
    hub.log_in(&format!("http://127.0.0.1:{}", hub.port), &offers)?;

    let mut bearer = kit.command("node");
    bearer.arg("bearer.mjs").arg(hub.port.to_string()).env("TOKEN", hub.issue("client", "suite")?);
    let url = format!("http://127.0.0.1:{}/mcp/laptop", spawn_and_read_line(&mut bearer)?.1);
    trials
        .iter()
        .try_for_each(|(trial, _)| trial.run(&kit, &url, &hub.folder.join(trial.server), report))
}
