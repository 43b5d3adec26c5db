//! Runs upkeep as PID 1 of a container, and restarts that container with the same home.

use std::fs;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use upkeep_core::State;
use upkeep_os::process::{self, Snapshot};
use upkeep_os::signal::Signal;

use super::{Sandbox, kill, unshare};
use crate::support::{Report, eventually};

const CONFIG: &str = r#"
    [service.db]
    run = "exec sleep 100001"
    ready = { after = "100ms" }
    restart = "never"
    critical = true

    [service.web]
    run = "exec sleep 100002"
    ready = { after = "100ms" }
    needs = "db"
"#;

const FOREGROUND: &[&str] = &["up", "--foreground"];
const DAEMON: &[&str] = &["daemon", "run"];

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    sandbox.write("upkeep.toml", CONFIG)?;
    report.check("as PID 1 it reaps orphans, outlives its daemon and stops in order", || {
        let container = Container::start(sandbox, FOREGROUND)?;
        container.lose_the_daemon()?;
        let web = container.find("sleep 100002")?;
        kill(web.parent)?;
        kill(web.pid)?;
        eventually(|| container.find("sleep 100002"))?;
        container.stop(Signal::TERM)
    });
    report.check("a container that was killed comes up again, with no alarm", || {
        let container = Container::start(sandbox, FOREGROUND)?;
        let alarms = sandbox.upkeep.alarms()?;
        drop(container);
        Container::start(sandbox, FOREGROUND)?.stop(Signal::INT)?;
        ensure!(sandbox.upkeep.alarms()? == alarms, "{:?}", sandbox.upkeep.alarms()?);
        Ok(())
    });
    report.check("a container exits with its critical node's code", || {
        let mut container = Container::start(sandbox, FOREGROUND)?;
        kill(container.find("sleep 100001")?.pid)?;
        container.exits(137)
    });
    report.check("`daemon run` outlives a crash, stops in order and brings services back", || {
        drop(Container::start(sandbox, FOREGROUND)?);
        let container = Container::start(sandbox, DAEMON)?;
        container.lose_the_daemon()?;
        container.stop(Signal::TERM)?;
        Container::start(sandbox, DAEMON)?.stop(Signal::INT)
    });
    report.check(
        "a `daemon stop` that has to kill ends the container, and starts no daemon",
        || {
            let mut container = Container::start(sandbox, DAEMON)?;
            container.find("daemon run")?.signal(Signal::STOP)?;
            // The command may be killed along with the container, so ignore its status.
            container.inside()?.args(["daemon", "stop"]).output()?;
            container.exits(0)
        },
    );
    report.check(
        "`daemon upgrade` is refused, since the services would end with the daemon",
        || {
            let container = Container::start(sandbox, DAEMON)?;
            let output =
                container.inside()?.args(["daemon", "upgrade", "/no/such/source"]).output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.code() == Some(2) && said.contains("main process"), "{said}");
            container.stop(Signal::TERM)
        },
    );
    Ok(())
}

/// A PID namespace, seen from outside. Dropping this kills every process in it.
struct Container<'a> {
    sandbox: &'a Sandbox,
    unshare: Child,
}

impl<'a> Container<'a> {
    /// Starts `upkeep ARGS` as PID 1, and waits until both services are running.
    fn start(sandbox: &'a Sandbox, args: &[&str]) -> Result<Self> {
        let (upkeep, mut command) = (sandbox.upkeep.command(args), unshare()?);
        command.arg(upkeep.get_program()).args(args).current_dir(&sandbox.project);
        let unshare = command.env("UPKEEP_HOME", &sandbox.home).stdin(Stdio::null()).spawn()?;
        let container = Self { sandbox, unshare };
        eventually(|| {
            container.find("sleep 100002")?;
            ensure!(sandbox.upkeep.node("web")?.state == State::Running, "web is not running");
            Ok(())
        })?;
        Ok(container)
    }

    fn processes(&self) -> impl Iterator<Item = Snapshot> {
        process::descendants(self.unshare.id()).into_iter().filter_map(Snapshot::of)
    }

    fn init(&self) -> Result<Snapshot> {
        self.processes()
            .find(|process| process.parent == self.unshare.id())
            .context("it has no PID 1")
    }

    /// An `upkeep` command that runs inside the container, as with `docker exec`.
    fn inside(&self) -> Result<Command> {
        let mut command = Command::new("nsenter");
        command.args(["--pid", "--mount", "--target", &self.init()?.pid.to_string()]);
        command.arg(self.sandbox.upkeep.command(&[]).get_program());
        command.env("UPKEEP_HOME", &self.sandbox.home);
        Ok(command)
    }

    /// Finds a descendant of PID 1 whose command line contains `words`.
    fn find(&self, words: &str) -> Result<Snapshot> {
        let mut below = self.processes().filter(|process| process.parent != self.unshare.id());
        let line = |pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        below
            .find(|process| line(process.pid).replace('\0', " ").contains(words))
            .with_context(|| format!("no `{words}` runs in the container"))
    }

    /// Kills the daemon, and checks that it is replaced. `kill` waits until the process is reaped,
    /// which tests PID 1 too.
    fn lose_the_daemon(&self) -> Result<()> {
        let db = self.find("sleep 100001")?.pid;
        kill(self.find("daemon run")?.pid)?;
        eventually(|| self.sandbox.exits(0, &["daemon", "status"]))?;
        ensure!(self.find("sleep 100001")?.pid == db, "db was restarted");
        Ok(())
    }

    fn stop(mut self, signal: Signal) -> Result<()> {
        eventually(|| self.sandbox.pid("web"))?;
        let before = self.sandbox.upkeep.events()?.len();
        self.init()?.signal(signal)?;
        self.exits(0)?;
        let events = self.sandbox.upkeep.events()?;
        let stops = events[before..].iter().filter(|event| event["kind"] == "service-stopped");
        let order: Vec<_> = stops.map(|event| &event["node"]).collect();
        ensure!(order == ["web", "db"], "the stops were {order:?}");
        Ok(())
    }

    fn exits(&mut self, code: i32) -> Result<()> {
        let status = eventually(|| self.unshare.try_wait()?.context("the container still runs"))?;
        ensure!(status.code() == Some(code), "the container ended with {status}");
        Ok(())
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        // PID 1 is reaped only after everything else in its namespace has exited.
        if matches!(self.unshare.try_wait(), Ok(None)) {
            let _ = self.init().map(|init| init.signal(Signal::KILL));
            let _ = self.unshare.wait();
        }
    }
}
