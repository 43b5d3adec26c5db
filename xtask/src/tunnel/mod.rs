//! The `tunnel` lane (`calls` and `conformance`) and the `hub` lane (`scale`).

mod calls;
mod conformance;
mod proxy;
pub mod scale;

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::mcp::Options;
use crate::support::{self, Profile, Report, Upkeep, guard};

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let binary = options.binary.get(Profile::Debug)?;
    calls::run(&binary, report)?;
    conformance::run(&binary, report)
}

/// A hub on loopback, in its own folder, which is also the device's project.
struct Hub {
    upkeep: Upkeep,
    folder: PathBuf,
    port: u16,
    process: Option<Child>,
}

impl Hub {
    /// Writes the hub's config, without starting it.
    fn new(binary: &Path, name: &str, config: &str) -> Result<Self> {
        let (folder, port) =
            (guard::scratch()?.join(name), TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        fs::create_dir(&folder)?;
        fs::write(folder.join("hub.toml"), format!("listen = '127.0.0.1:{port}'\n{config}"))?;
        Ok(Self { upkeep: Upkeep::new(binary.into(), &folder)?, folder, port, process: None })
    }

    /// Starts the hub, after killing the previous process if there is one.
    fn start(&mut self) -> Result<u32> {
        self.kill()?;
        let log =
            fs::File::options().create(true).append(true).open(self.folder.join("hub.log"))?;
        let (process, _) = spawn_and_read_line(self.upkeep.command(&["hub"]).stderr(log))
            .with_context(|| fs::read_to_string(self.folder.join("hub.log")).unwrap_or_default())?;
        Ok(self.process.insert(process).id())
    }

    fn kill(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }

    fn issue(&self, kind: &str, name: &str) -> Result<String> {
        Ok(self.upkeep.run(&["hub", "issue", kind, name])?.trim().into())
    }

    /// Logs this machine in as the device `laptop`.
    fn log_in(&self, url: &str, flags: &[&str]) -> Result<()> {
        fs::write(self.folder.join("token"), self.issue("device", "laptop")?)?;
        self.upkeep.run(&[&["tunnel", "login", url, "--token-file", "token"], flags].concat())?;
        self.wait_until_running()
    }

    /// Waits until the hub reports every server of every device as running.
    fn wait_until_running(&self) -> Result<()> {
        support::eventually(|| {
            let status: Value =
                serde_json::from_str(&self.upkeep.run(&["hub", "status", "--json"])?)?;
            let devices = status["devices"].as_array().context("there are no devices")?;
            let mut servers =
                devices.iter().filter_map(|device| device["servers"].as_array()).flatten();
            let other = servers.find(|server| server["state"] != "running");
            ensure!(other.is_none(), "{other:?}");
            Ok(())
        })
    }
}

/// Starts a program, and waits for the line that it prints once it listens.
fn spawn_and_read_line(command: &mut Command) -> Result<(Child, String)> {
    let mut process = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let line = BufReader::new(process.stdout.take().context("no pipe")?).lines().next();
    Ok((process, line.context("it has exited")??))
}
