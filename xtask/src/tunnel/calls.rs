//! Calls a real MCP server through a hub and a device, while cutting the link, killing the hub and
//! revoking the device.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;

use super::Hub;
use super::proxy::Proxy;
use crate::mcp::clients::{self, Client, LIMIT};
use crate::mcp::kit::Kit;
use crate::support::{self, Report, procfs};

const CONFIG: &str = "tls = { cert = 'hub.pem', key = 'hub.pem' }\n\
                      [device.laptop.server.files]\n[client.me]\nallow = ['laptop/files']";

/// A certificate for 127.0.0.1, and its key.
const CERTIFICATE: &str = "crates/upkeep/tests/e2e/loopback.pem";

/// Longer than a device waits before its first two retries.
const QUIET: Duration = Duration::from_secs(4);

pub fn run(binary: &Path, report: &mut Report) -> Result<()> {
    let kit = Kit::new("clients", &clients::NPM, &clients::PYPI)?;
    let mut hub = Hub::new(binary, "calls", CONFIG)?;
    let certificate = hub.folder.join("hub.pem");
    fs::copy(support::workspace().join(CERTIFICATE), &certificate)?;
    fs::write(
        hub.folder.join("upkeep.toml"),
        kit.server("files", &["mcp-server-filesystem", "."]),
    )?;
    hub.start()?;
    let proxy = Proxy::to(hub.port)?;
    hub.log_in(
        &format!("https://127.0.0.1:{}", proxy.port),
        &["--offer", "files", "--ca-file", "hub.pem"],
    )?;
    let url = format!("https://127.0.0.1:{}/mcp/laptop/files", hub.port);
    let to = json!({ "url": url, "token": hub.issue("client", "me")? });
    let mut client = Client::start(
        kit.command("node").arg("client.mjs").env("NODE_EXTRA_CA_CERTS", certificate),
    )?;

    let child = process(&hub)?;
    let has_stayed = |hub: &Hub| {
        ensure!(process(hub)?.pid == child.pid, "the server's process was replaced");
        Ok(())
    };
    for revision in ["old", "new"] {
        report.check(
            &format!(
                "{revision} revision: a cut link fails the call in flight, and the next works"
            ),
            || {
                client.session(revision, to.clone(), |client| {
                    interrupt(client, &child, "link to its device ended", || {
                        proxy.cut();
                        Ok(())
                    })?;
                    hub.wait_until_running()?;
                    read(client)?;
                    has_stayed(&hub)
                })
            },
        );
        report.check(
            &format!("{revision} revision: so does `kill -9` of the hub, once it is started again"),
            || {
                client.session(revision, to.clone(), |client| {
                    interrupt(client, &child, "", || hub.kill())
                })?;
                hub.start()?;
                hub.wait_until_running()?;
                client.session(revision, to.clone(), read)?;
                has_stayed(&hub)
            },
        );
    }
    report.check("a revoked device stops its server, and dials no more", || {
        let connections = proxy.connections();
        hub.upkeep.run(&["hub", "revoke", "device", "laptop"])?;
        support::eventually(|| {
            let status = status(&hub)?;
            ensure!(status["state"] == "needs_reauth", "{status}");
            ensure!(!child.refresh().is_some_and(|child| child.alive), "the server is alive");
            Ok(())
        })?;
        thread::sleep(QUIET);
        ensure!(proxy.connections() == connections, "it has dialled again");
        Ok(())
    });
    hub.kill()
}

fn status(hub: &Hub) -> Result<Value> {
    Ok(serde_json::from_str(&hub.upkeep.run(&["tunnel", "status", "--json"])?)?)
}

fn process(hub: &Hub) -> Result<Snapshot> {
    let pid = serde_json::from_value(status(hub)?["servers"][0]["pid"].take()).ok();
    pid.and_then(Snapshot::of).context("the server has no process")
}

fn read(client: &mut Client) -> Result<()> {
    client.expect("read_text_file", json!({ "path": "package.json" }), "dependencies")
}

/// Runs `disrupt` while a call is in flight. The call must then fail promptly, with `reason` in its
/// error.
fn interrupt(
    client: &mut Client,
    child: &Snapshot,
    reason: &str,
    disrupt: impl FnOnce() -> Result<()>,
) -> Result<()> {
    read(client)?;
    // Stop the server first, so that the call stays in flight however fast the tool is.
    child.signal(Signal::STOP)?;
    support::eventually(|| {
        ensure!(procfs::is_frozen(child.pid), "the server has not stopped");
        Ok(())
    })?;
    // Use a different tool, so that its late response cannot be mistaken for that of the next call.
    let tool = "list_allowed_directories";
    client.send(&json!({ "tool": tool, "arguments": {} }))?;
    support::eventually(|| {
        ensure!(clients::unread(child.pid) > tool.len(), "the call has not arrived");
        Ok(())
    })?;
    let disrupted_at = Instant::now();
    disrupt()?;
    let (answer, took) = (client.receive()?, disrupted_at.elapsed());
    child.signal(Signal::CONT)?;
    ensure!(
        answer["error"].as_str().is_some_and(|error| error.contains(reason)),
        "it gave {answer}"
    );
    ensure!(took <= LIMIT, "the call failed only after {took:?}");
    Ok(())
}
