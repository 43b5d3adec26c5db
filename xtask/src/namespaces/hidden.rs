//! Supervises services that are missing from `/proc`: with `hidepid=2`, it hides processes that are
//! not dumpable.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Sandbox, is_gone, kill, unprivileged};
use crate::support::{Report, command, eventually};

const CONFIG: &str = r#"
    [service.web]
    run = ["./sleep", "100000"]
    ready = { exec = "true" }
    stop = { grace = "1h" }

    [service.stubborn]
    run = "trap '' TERM; exec ./sleep 100000"
    ready = { after = "100ms" }
    stop = { grace = "100ms" }
"#;

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let upkeep = &sandbox.upkeep;
    command::run(Command::new("mount").args(["-o", "remount,hidepid=2", "/proc"]))?;
    // An execute-only program is not dumpable, like a program with file capabilities.
    fs::copy("/bin/sleep", sandbox.project.join("sleep"))?;
    unprivileged::set_mode(sandbox.project.join("sleep"), 0o111)?;
    sandbox.write("upkeep.toml", CONFIG)?;
    upkeep.run(&["up"])?;

    report.check("a hidden service is running, with a daemon and with none", || {
        let pid = sandbox.pid("web")?;
        upkeep.run(&["exec", "web", "--", "test", "!", "-e", &format!("/proc/{pid}")])?;
        upkeep.run(&["daemon", "stop"])?;
        ensure!(sandbox.pid("web")? == pid);
        upkeep.run(&["up"])?;
        ensure!(sandbox.pid("web")? == pid && upkeep.alarms()?.is_empty());
        Ok(())
    });
    report.check("its crash is noticed", || sandbox.crash("web"));
    report.check("it gets its stop signal, and is killed if it ignores that", || {
        let pids = [sandbox.pid("web")?, sandbox.pid("stubborn")?];
        upkeep.run(&["restart", "web", "stubborn"])?;
        pids.into_iter().try_for_each(is_gone)
    });
    report.check("a new keeper takes it over, and can stop it", || {
        let pids = [sandbox.pid("web")?, sandbox.pid("stubborn")?];
        for name in ["web", "stubborn"] {
            upkeep.node(name)?.keeper_pid.into_iter().try_for_each(kill)?;
            eventually(|| {
                ensure!(upkeep.node(name)?.best_effort, "{name} has no new keeper");
                Ok(())
            })?;
        }
        ensure!(pids == [sandbox.pid("web")?, sandbox.pid("stubborn")?], "one was replaced");
        upkeep.run(&["down"])?;
        pids.into_iter().try_for_each(|pid| eventually(|| is_gone(pid)))
    });
    Ok(())
}
