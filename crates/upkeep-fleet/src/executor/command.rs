//! Runs one of upkeep's own commands in a child process. An order then does exactly what an admin's
//! command would, and the memory that this takes is returned when the child exits.

use std::ffi::OsStr;
use std::process::{Command, Output, Stdio};

use serde::Deserialize;
use upkeep_client_core::daemon::background::background_command;
use upkeep_client_core::{Client, ClientExt, Run, RunExt};
use upkeep_fleet_model::host::StepError;
use upkeep_os::daemon::own_executable;

use crate::host::secrets_of;

/// The exit code of a command that changed nothing.
const REFUSED: i32 = 2;

/// What each quoted line of a process's output starts with.
const QUOTE: &str = "  │ ";

/// How many of a failed process's last lines a failure quotes.
const QUOTED_LINES: usize = 5;

pub(super) struct Upkeep<'a> {
    client: &'a Client,
    command: Command,
}

/// The part of the JSON of `up`, `restart`, `stop` and `down` that explains a failure.
#[derive(Deserialize)]
struct Report {
    nodes: Vec<NodeReport>,
}

#[derive(Deserialize)]
struct NodeReport {
    error: Option<String>,
    output: Vec<String>,
}

impl<'a> Upkeep<'a> {
    pub fn new(client: &'a Client) -> Self {
        let mut command = background_command(&own_executable(), client.home_dir());
        // What the daemon has set for the agent must not be stored for the project's services.
        for name in ["WATCHDOG_USEC", "WATCHDOG_PID"] {
            command.env_remove(name);
        }
        command.arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { client, command }
    }

    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(words);
        self
    }

    /// `None` if the command or the daemon was killed, so that its result says nothing of the step.
    pub fn run(mut self) -> Option<Result<(), StepError>> {
        let daemon = || self.client.daemon().ok().and_then(|daemon| daemon.pid);
        let daemon_before = daemon();
        let output = match self.command.output() {
            Ok(output) => output,
            Err(cause) => {
                return Some(Err(StepError::Refused(format!("cannot run upkeep: {cause}"))));
            }
        };
        match output.status.code()? {
            0 => Some(Ok(())),
            _ if daemon_before.is_none() || daemon() != daemon_before => None,
            REFUSED => Some(Err(StepError::Refused(explain(&output)))),
            _ => Some(Err(StepError::Failed(explain(&output)))),
        }
    }
}

/// Masks the secrets of `run` in the explanation of a failure, which is about to leave the host.
pub(super) fn mask(explanation: &str, run: &Run) -> String {
    let secrets = secrets_of(run.dir());
    let lines = explanation.lines().map(|line| match line.starts_with(QUOTE) {
        true => secrets.scrub_output(line),
        false => secrets.scrub(line),
    });
    Vec::from_iter(lines).join("\n")
}

fn explain(output: &Output) -> String {
    let nodes = serde_json::from_slice(&output.stdout).map_or(Vec::new(), |it: Report| it.nodes);
    let failure = nodes.into_iter().find_map(|node| {
        let last_lines = &node.output[node.output.len().saturating_sub(QUOTED_LINES)..];
        Some(last_lines.iter().fold(node.error?, |text, line| text + "\n" + QUOTE + line))
    });
    let stderr = String::from_utf8_lossy(&output.stderr);
    // Warnings may come before the error.
    let error = stderr.split_once("error: ").map_or(&*stderr, |(_, error)| error).trim();
    failure.unwrap_or_else(|| match error {
        "" => format!("upkeep failed with {}", output.status),
        error => error.into(),
    })
}
