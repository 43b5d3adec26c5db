//! Gives unrelated processes the recorded PIDs of the daemon, a keeper and a service, and checks
//! that upkeep leaves them alone.

use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use upkeep_core::{Exit, State};

use super::{Sandbox, kill};
use crate::support::{Report, eventually};

const CONFIG: &str = r#"
    [service.web]
    run = "exec sleep 100000"
    restart = "never"
    ready = { after = "100ms" }
"#;

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    sandbox.write("upkeep.toml", CONFIG)?;
    report.check("status and `daemon stop` take no stranger for upkeep's own", || {
        with_reused_pids(sandbox, || {
            let web = sandbox.upkeep.node("web")?;
            ensure!(
                (web.state, web.pid, web.keeper_pid) == (State::Crashed, None, None),
                "{web:?}"
            );
            sandbox.exits(3, &["daemon", "status"])?;
            sandbox.exits(0, &["daemon", "stop"]).map(drop)
        })
    });
    report.check("an exit status that the system no longer has is null", || {
        with_reused_pids(sandbox, || {
            sandbox.upkeep.run(&["daemon", "start"])?;
            let exit = sandbox.upkeep.node("web")?.last_exit;
            ensure!(exit == Some(Exit { code: None, signal: None }), "{exit:?}");
            Ok(())
        })
    });
    report.check("`signal` does not reach a stranger", || {
        with_reused_pids(sandbox, || sandbox.exits(1, &["signal", "KILL", "web"]).map(drop))
    });
    report.check("`stop` does not reach a stranger", || {
        with_reused_pids(sandbox, || sandbox.exits(0, &["stop", "web"]).map(drop))
    });
    report.check("`up` does not adopt a stranger, even with the keeper's record corrupt", || {
        with_reused_pids(sandbox, || {
            fs::write(sandbox.home.join("runs/app/nodes/web/keeper.json"), "corrupt")?;
            sandbox.upkeep.run(&["up"])?;
            let web = sandbox.upkeep.node("web")?;
            ensure!(web.state == State::Running && !web.best_effort, "{web:?}");
            Ok(())
        })
    });
    Ok(())
}

/// Runs `test` while unrelated processes have the recorded PIDs, and then checks that they survive
/// even `down`.
fn with_reused_pids(sandbox: &Sandbox, test: impl FnOnce() -> Result<()>) -> Result<()> {
    sandbox.upkeep.run(&["up"])?;
    let keeper = sandbox.upkeep.node("web")?.keeper_pid.context("web has no keeper")?;
    let pids = [sandbox.daemon_pid()?, keeper, sandbox.pid("web")?];
    sandbox.upkeep.kill_daemon_permanently(pids[0])?;
    pids[1..].iter().copied().try_for_each(kill)?;
    let others = pids.into_iter().map(|pid| eventually(|| unrelated(pid)));
    let mut others = others.collect::<Result<Vec<_>>>()?;

    test()?;
    sandbox.upkeep.run(&["down"])?;
    for unrelated in &mut others {
        let end = unrelated.try_wait()?;
        ensure!(end.is_none(), "stranger {} ended with {end:?}", unrelated.id());
        unrelated.kill()?;
        unrelated.wait()?;
    }
    Ok(())
}

/// Spawns a process with exactly this PID. Like the service, it runs `sleep` and leads a session.
fn unrelated(pid: u32) -> Result<Child> {
    fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string())?;
    let mut child = Command::new("setsid").args(["sleep", "100000"]).spawn()?;
    if child.id() != pid {
        child.kill()?;
        child.wait()?;
    }
    ensure!(child.id() == pid, "the stranger got PID {}, and not {pid}", child.id());
    Ok(child)
}
