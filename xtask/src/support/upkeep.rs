//! Builds the binary under test, and runs its commands as a user would.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use upkeep_core::{NodeStatus, Status};
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;

use super::{command, guard, workspace};

/// Which binary a lane tests.
#[derive(clap::Args)]
pub struct Binary {
    /// Test this upkeep, and build none
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

/// How to build the binary, if none is given.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Profile {
    Debug,
    Release,
}

impl Binary {
    /// The path given with `--binary`, or else that of a fresh build.
    pub fn get(&self, profile: Profile) -> Result<PathBuf> {
        if let Some(path) = &self.binary {
            return path.canonicalize().with_context(|| format!("no binary at {}", path.display()));
        }
        let (profile, folder) = match profile {
            Profile::Debug => ("dev", "debug"),
            Profile::Release => ("release", "release"),
        };
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(workspace()).args(["build", "--bin", "upkeep", "--profile", profile]);
        command::run(super::remove_cargo_variables(&mut cargo))?;
        Ok(super::target_folder()?.join(folder).join("upkeep"))
    }
}

/// Runs upkeep for one project, with the lane's own home.
pub struct Upkeep {
    binary: PathBuf,
    home: PathBuf,
    project: PathBuf,
}

impl Upkeep {
    /// `project` is the folder of an `upkeep.toml`.
    pub fn new(binary: PathBuf, project: &Path) -> Result<Self> {
        Ok(Self { binary, home: guard::scratch()?.join("home"), project: project.into() })
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).current_dir(&self.project).env("UPKEEP_HOME", &self.home);
        command
    }

    /// Runs a command that must succeed, and returns its stdout.
    pub fn run(&self, args: &[&str]) -> Result<String> {
        command::output(&mut self.command(args))
    }

    /// Kills the daemon without triggering the watchdog, by freezing it so that `daemon stop` has
    /// to kill.
    pub fn kill_daemon_permanently(&self, pid: u32) -> Result<()> {
        Snapshot::of(pid).context("no daemon")?.signal(Signal::STOP)?;
        self.run(&["daemon", "stop"]).map(drop)
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_str(&self.run(&["status", "--json"])?)?)
    }

    /// One instance's entry in `status --json`.
    pub fn node(&self, name: &str) -> Result<NodeStatus> {
        let node = self.status()?.nodes.into_iter().find(|node| node.name.to_string() == name);
        node.with_context(|| format!("`status` does not list {name}"))
    }

    /// Every event so far.
    pub fn events(&self) -> Result<Vec<Value>> {
        let text = self.run(&["monitor", "--json"])?;
        let mut lines = text.lines().map(serde_json::from_str).collect::<Result<Vec<_>, _>>()?;
        lines.pop().context("`monitor` did not end with a cursor")?;
        Ok(lines)
    }

    /// Every alarm so far, as `KIND NODE`.
    pub fn alarms(&self) -> Result<Vec<String>> {
        let word = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        let alarms = self.events()?.into_iter().filter(|event| event["alarm"] == true);
        Ok(alarms
            .map(|event| format!("{} {}", word(&event["kind"]), word(&event["node"])))
            .collect())
    }
}
