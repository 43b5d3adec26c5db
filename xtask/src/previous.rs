//! The `previous` lane: checks that this build takes over services that the previous release
//! started.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use upkeep_core::State;
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;
use upkeep_store::Home;

use crate::support::{self, Binary, Profile, Report, Upkeep, command, guard};

const PREVIOUS_COMMIT: &str = "a85fc1e";

const CONFIG: &str = r#"
env = { WORD = "${WORD:-default}" }

[task.seed]
run = """
false
echo seeded >>seeds
"""

[service.web]
run = "python3 -m http.server --bind 127.0.0.1 $PORT"
port = "auto"
needs = "seed"
ready.http = "/"

# The process that this leaves behind keeps its first keeper from being replaced.
[service.forker]
run = "sleep 600 & echo $! >>leftovers; exec sleep 600"
ready.exec = "test -s leftovers"
leftovers = "keep"
"#;

const DAEMONIZING: &str = r#"
[service.worker]
run = "sleep 600 & echo $! >worker.pid"
pidfile = "worker.pid"
"#;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// The previous release; by default it is built from the git history
    #[arg(long, value_name = "PATH")]
    previous: Option<PathBuf>,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let folder = guard::scratch()?.join("app");
    fs::create_dir_all(&folder)?;
    let write_config =
        |worker: &str| fs::write(folder.join("upkeep.toml"), [CONFIG, worker].concat());
    write_config("[service.worker]\nrun = 'sleep 600'")?;
    let previous =
        options.previous.clone().map_or_else(build_previous, |path| Ok(path.canonicalize()?))?;
    let old = Upkeep::new(previous.clone(), &folder)?;
    let binary = options.binary.get(Profile::Debug)?;
    let new = Upkeep::new(binary.clone(), &folder)?;
    command::output(old.command(&["up"]).env("WORD", "stored").env_remove("PYTHONUNBUFFERED"))?;
    let (first, old_daemon) = (web(&new)?, daemon_pid(&new)?);

    report.check("status finds no difference, and up replaces only the daemon", || {
        for node in new.status()?.nodes {
            ensure!(node.differs == Some(Vec::new()), "{} differs: {:?}", node.name, node.differs);
        }
        for args in [&["up", "--json", "--dry-run"][..], &["up", "--json"]] {
            let report: Value = serde_json::from_str(&new.run(args)?)?;
            ensure!(report["changes"] == json!([]), "{report}");
        }
        ensure!(daemon_pid(&new)? != old_daemon, "the old daemon still runs");
        ensure!(web(&new)?.is_same_process(&first), "web was restarted");
        ensure!(fs::read_to_string(folder.join("seeds"))? == "seeded\n", "seed ran again");
        ensure!(new.alarms()?.is_empty(), "{:?}", new.alarms()?);
        Ok(())
    });
    report.check("a restart after a crash keeps the stored command and environment", || {
        first.signal_group(Signal::KILL)?;
        let second = support::eventually(|| {
            let second = web(&new)?;
            ensure!(!second.is_same_process(&first), "web has not been restarted");
            Ok(second)
        })?;
        ensure!(second.has_variable("WORD", "stored"), "it has lost WORD");
        ensure!(!second.has_variable("PYTHONUNBUFFERED", "1"), "it has a new default");
        Ok(())
    });
    report.check("a restart by a command brings the new defaults, and keeps stored values", || {
        new.run(&["restart", "web"])?;
        let third = web(&new)?;
        ensure!(third.has_variable("WORD", "stored"), "it has lost WORD");
        ensure!(third.has_variable("PYTHONUNBUFFERED", "1"), "it lacks the new default");
        Ok(())
    });
    report.check("a key that the old keeper would skip takes effect", || {
        write_config(DAEMONIZING)?;
        new.run(&["up", "worker"])?;
        let written = fs::read_to_string(folder.join("worker.pid"))?.trim().parse().ok();
        ensure!(new.node("worker")?.pid == written, "the pidfile was not followed");
        Ok(())
    });
    report.check("a key that an old keeper lacks is pending until a new keeper has it", || {
        write_config(&format!("log.max_age = '1d'\n{DAEMONIZING}"))?;
        new.run(&["up", "forker"])?;
        let pending = new.node("forker")?.pending_settings;
        ensure!(pending == ["log.max_age"], "{pending:?} is pending");
        ensure!(
            new.run(&["status"])?.contains("keeper is replaced: log.max_age"),
            "it is not shown"
        );
        stop_forker(&new, &folder)?;
        new.run(&["start", "forker"])?;
        ensure!(new.node("forker")?.pending_settings.is_empty(), "it is still pending");
        Ok(())
    });
    report.check("down leaves no process", || stop_all(&new, &folder));
    report.check("daemon upgrade from the previous release restarts no service", || {
        write_config("")?;
        let installed = guard::scratch()?.join("upkeep");
        fs::copy(&previous, &installed)?;
        let upkeep = Upkeep::new(installed.clone(), &folder)?;
        // The earlier checks have left a home that only the new release can read.
        fs::remove_dir_all(upkeep.home())?;
        upkeep.run(&["up"])?;
        let (before, old_daemon) = (new.node("web")?, daemon_pid(&new)?);
        let record = upkeep.run(&["daemon", "upgrade", &binary.to_string_lossy(), "--json"])?;
        ensure!(serde_json::from_str::<Value>(&record)?["status"] == "SUCCESS", "{record}");
        ensure!(fs::read(&installed)? == fs::read(&binary)?, "the binary was not replaced");
        ensure!(daemon_pid(&upkeep)? != old_daemon, "the old daemon still runs");
        let after = upkeep.node("web")?;
        ensure!((after.pid, after.keeper_pid) == (before.pid, before.keeper_pid), "{after:?}");
        ensure!(upkeep.alarms()?.is_empty(), "{:?}", upkeep.alarms()?);
        stop_all(&upkeep, &folder)
    });
    Ok(())
}

/// Stops `forker`, kills every process that it has left behind, and waits for its keeper to exit.
fn stop_forker(upkeep: &Upkeep, folder: &Path) -> Result<()> {
    let dir = Home::at(upkeep.home()).run(&upkeep.status()?.run).instance(&"forker".parse()?);
    upkeep.run(&["stop", "forker"])?;
    for pid in fs::read_to_string(folder.join("leftovers"))?.lines() {
        Snapshot::of(pid.parse()?).context("a leftover has gone")?.signal(Signal::KILL)?;
    }
    fs::remove_file(folder.join("leftovers"))?;
    support::eventually(|| {
        ensure!(!upkeep_os::lock::is_held(dir.join("keeper.lock"))?, "its keeper still runs");
        Ok(())
    })
}

fn stop_all(upkeep: &Upkeep, folder: &Path) -> Result<()> {
    stop_forker(upkeep, folder)?;
    upkeep.run(&["down"])?;
    upkeep.run(&["daemon", "stop"])?;
    guard::wait_until_alone()
}

fn web(upkeep: &Upkeep) -> Result<Snapshot> {
    let node = upkeep.node("web")?;
    ensure!(node.state == State::Running, "web is {}", node.state);
    node.pid.and_then(Snapshot::of).context("web has no process")
}

fn daemon_pid(upkeep: &Upkeep) -> Result<Value> {
    Ok(serde_json::from_str::<Value>(&upkeep.run(&["daemon", "status", "--json"])?)?["pid"].take())
}

/// Builds the previous release. The build is cached in the target folder, so only the first run is
/// slow.
fn build_previous() -> Result<PathBuf> {
    let source = support::target_folder()?.join(PREVIOUS_COMMIT);
    let archive = guard::scratch()?.join("previous.tar");
    fs::create_dir_all(&source)?;
    let mut git = Command::new("git");
    git.current_dir(support::workspace()).args(["archive", PREVIOUS_COMMIT, "--output"]);
    command::run(git.arg(&archive))?;
    command::run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&source))?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&source).args([
        "build",
        "--locked",
        "--bin",
        "upkeep",
        "--target-dir",
        "target",
    ]);
    command::run(support::remove_cargo_variables(&mut cargo))?;
    Ok(source.join("target/debug/upkeep"))
}
