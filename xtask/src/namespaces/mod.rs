//! The `namespaces` lane: checks that need control of the machine, such as PID 1, PID reuse, a full
//! disk, hidden processes and clock jumps.
//!
//! Each scenario runs in a new copy of this program, in its own PID and mount namespaces, with a
//! small tmpfs as its home. The wall clock has no namespace, so it is faked.

mod clock;
mod full_disk;
mod hidden;
mod no_inodes;
mod no_processes;
mod pid_one;
mod pid_reuse;
mod release_disk;
mod slow_machine;
mod unprivileged;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use upkeep_core::State;
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;

use crate::support::{Binary, Profile, Report, Upkeep, command, eventually, guard};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// Run this one scenario; the namespaces already exist
    #[arg(long, hide = true)]
    inside: Option<Scenario>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    PidOne,
    PidReuse,
    ReleaseDisk,
    FullDisk,
    NoInodes,
    NoProcesses,
    Hidden,
    SlowMachine,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let binary = options.binary.get(Profile::Debug)?;
    match options.inside {
        Some(Scenario::PidOne) => return pid_one::run(&Sandbox::set(binary)?, report),
        Some(Scenario::PidReuse) => return pid_reuse::run(&Sandbox::set(binary)?, report),
        Some(Scenario::ReleaseDisk) => return release_disk::run(&Sandbox::set(binary)?, report),
        Some(Scenario::FullDisk) => return full_disk::run(&Sandbox::set(binary)?, report),
        Some(Scenario::NoInodes) => return no_inodes::run(&Sandbox::set(binary)?, report),
        Some(Scenario::NoProcesses) => {
            return no_processes::run(&unprivileged::sandbox(&binary)?, report);
        }
        Some(Scenario::Hidden) => return hidden::run(&unprivileged::sandbox(&binary)?, report),
        Some(Scenario::SlowMachine) => return slow_machine::run(&Sandbox::set(binary)?, report),
        None => {}
    }
    for scenario in Scenario::value_variants().iter().filter_map(Scenario::to_possible_value) {
        let mut inside = in_new_namespaces()?;
        inside.args(["namespaces", "--inside", scenario.get_name(), "--binary"]).arg(&binary);
        report.check(&format!("all of {}", scenario.get_name()), || command::run(&mut inside));
    }
    clock::run(&Sandbox::with(binary, |dir| Ok(fs::create_dir_all(dir)?))?, report)
}

/// A command that runs this program again in new namespaces. The caller adds the arguments.
pub fn in_new_namespaces() -> Result<Command> {
    command::output(unshare()?.arg("true")).context(
        "this lane needs util-linux's `unshare`, and either root with CAP_SYS_ADMIN or a kernel \
         that lets users make user namespaces",
    )?;
    let mut inside = unshare()?;
    // The shell is PID 1, and reaps orphans while it waits.
    inside.args(["sh", "-c", r#""$@"; exit"#, "sh"]).arg(std::env::current_exe()?);
    Ok(inside)
}

/// An `unshare` command that runs its arguments as PID 1 and root in new namespaces.
fn unshare() -> Result<Command> {
    let mut unshare = Command::new("unshare");
    if command::output(Command::new("id").arg("-u"))?.trim() != "0" {
        unshare.args(["--user", "--map-root-user"]);
    }
    unshare.args(["--pid", "--fork", "--mount-proc", "--kill-child", "--propagation", "private"]);
    Ok(unshare)
}

/// A scenario's project and home.
struct Sandbox {
    upkeep: Upkeep,
    project: PathBuf,
    home: PathBuf,
}

impl Sandbox {
    fn set(binary: PathBuf) -> Result<Self> {
        Self::with(binary, mount_tmpfs)
    }

    fn with(binary: PathBuf, make: fn(&Path) -> Result<()>) -> Result<Self> {
        let [project, home] =
            ["app", "home"].map(|name| guard::scratch().map(|scratch| scratch.join(name)));
        let (project, home) = (project?, home?);
        make(&project)?;
        make(&home)?;
        Ok(Self { upkeep: Upkeep::new(binary, &project)?, project, home })
    }

    fn write(&self, file: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.project.join(file), text)?)
    }

    /// Runs a command that must exit with `code`, and returns its stderr.
    fn exits(&self, code: i32, args: &[&str]) -> Result<String> {
        let output = self.upkeep.command(args).output()?;
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(
            output.status.code() == Some(code),
            "{args:?} ended with {}: {said}",
            output.status
        );
        Ok(said)
    }

    /// The PID of a service, which must be running.
    fn pid(&self, name: &str) -> Result<u32> {
        let node = self.upkeep.node(name)?;
        node.pid.filter(|_| node.state == State::Running).with_context(|| format!("{node:?}"))
    }

    fn daemon_pid(&self) -> Result<u32> {
        let status: Value =
            serde_json::from_str(&self.upkeep.run(&["daemon", "status", "--json"])?)?;
        Ok(serde_json::from_value(status["pid"].clone())?)
    }

    /// Kills a service's process, and waits until its replacement is running.
    fn crash(&self, name: &str) -> Result<()> {
        let old = self.pid(name)?;
        kill(old)?;
        eventually(|| {
            ensure!(self.pid(name)? != old, "{name} is still said to run as {old}");
            Ok(())
        })
    }
}

/// Mounts a 4 MiB tmpfs on `dir`. Call this only inside the namespaces of [`in_new_namespaces`].
pub fn mount_tmpfs(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    command::run(
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs"]).arg(dir),
    )
}

/// Kills a process, and waits until its PID is free.
fn kill(pid: u32) -> Result<()> {
    Snapshot::of(pid)
        .with_context(|| format!("there is no process {pid}"))?
        .signal(Signal::KILL)?;
    eventually(|| is_gone(pid))
}

fn is_gone(pid: u32) -> Result<()> {
    ensure!(Snapshot::of(pid).is_none(), "process {pid} is still there");
    Ok(())
}
