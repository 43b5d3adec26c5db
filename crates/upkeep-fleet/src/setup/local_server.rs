//! Finds what would keep a new fleet's server from running on this machine.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use super::ServerFolder;
use crate::nats::{OLDEST_SERVER, old_server_message};

/// These are only warnings, since each can be put right before the servers are started.
pub(super) fn warnings(servers: &[ServerFolder]) -> Vec<String> {
    let local = Vec::from_iter(servers.iter().filter(|server| server.is_local));
    if local.is_empty() {
        return Vec::new();
    }
    let taken_ports = local.iter().filter_map(|server| {
        let listener = upkeep_os::port::other_listener(server.address.listen(), &BTreeSet::new())?;
        Some(format!("{listener}\nhelp: to use a NATS that is running, give `init` --existing"))
    });
    taken_ports.chain(program_problem()).collect()
}

fn program_problem() -> Option<String> {
    let (major, minor, patch) = OLDEST_SERVER;
    let output = match Command::new("nats-server").arg("--version").stdin(Stdio::null()).output() {
        Ok(output) => output,
        Err(cause) => {
            return Some(format!(
                "cannot run nats-server: {cause}\n\
                 help: install version {major}.{minor}.{patch} or later, from https://nats.io/download"
            ));
        }
    };
    // It prints a line such as `nats-server: v2.15.1`.
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.trim().rsplit_once(" v")?.1;
    let mut numbers = version.split(['.', '-']).map(|number| number.parse().ok());
    let found: (i64, i64, i64) = (numbers.next()??, numbers.next()??, numbers.next()??);
    (found < OLDEST_SERVER).then(|| old_server_message(version))
}
