//! Gives unrelated processes the recorded PIDs of the daemon, a keeper and a service, and checks
//! that upkeep leaves them alone.

use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use upkeep_core::{Exit, State};

use super::{Stage, kill};
use crate::support::{Report, eventually};

const CONFIG: &str = r#"
    [service.web]
    run = "exec sleep 100000"
    restart = "never"
    ready = { after = "100ms" }
"#;

pub(super) fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    stage.write("upkeep.toml", CONFIG)?;
    report.check("status and `daemon stop` take no stranger for upkeep's own", || {
        among_strangers(stage, || {
            let web = stage.upkeep.node("web")?;
            ensure!(
                (web.state, web.pid, web.keeper_pid) == (State::Crashed, None, None),
                "{web:?}"
            );
            stage.exits(3, &["daemon", "status"])?;
            stage.exits(0, &["daemon", "stop"]).map(drop)
        })
    });
    report.check("an exit status that the system no longer has is null", || {
        among_strangers(stage, || {
            stage.upkeep.run(&["daemon", "start"])?;
            let exit = stage.upkeep.node("web")?.last_exit;
            ensure!(exit == Some(Exit { code: None, signal: None }), "{exit:?}");
            Ok(())
        })
    });
    report.check("`signal` does not reach a stranger", || {
        among_strangers(stage, || stage.exits(1, &["signal", "KILL", "web"]).map(drop))
    });
    report.check("`stop` does not reach a stranger", || {
        among_strangers(stage, || stage.exits(0, &["stop", "web"]).map(drop))
    });
    report.check("`up` does not adopt a stranger, even with the keeper's record corrupt", || {
        among_strangers(stage, || {
            fs::write(stage.home.join("runs/app/nodes/web/keeper.json"), "corrupt")?;
            stage.upkeep.run(&["up"])?;
            let web = stage.upkeep.node("web")?;
            ensure!(web.state == State::Running && !web.best_effort, "{web:?}");
            Ok(())
        })
    });
    Ok(())
}

/// Runs `test` while unrelated processes have the recorded PIDs, and then checks that they survive
/// even `down`.
fn among_strangers(stage: &Stage, test: impl FnOnce() -> Result<()>) -> Result<()> {
    stage.upkeep.run(&["up"])?;
    let keeper = stage.upkeep.node("web")?.keeper_pid.context("web has no keeper")?;
    let pids = [stage.daemon_pid()?, keeper, stage.pid("web")?];
    stage.upkeep.kill_daemon_for_good(pids[0])?;
    pids[1..].iter().copied().try_for_each(kill)?;
    let strangers = pids.into_iter().map(|pid| eventually(|| stranger(pid)));
    let mut strangers = strangers.collect::<Result<Vec<_>>>()?;

    test()?;
    stage.upkeep.run(&["down"])?;
    for stranger in &mut strangers {
        let end = stranger.try_wait()?;
        ensure!(end.is_none(), "stranger {} ended with {end:?}", stranger.id());
        stranger.kill()?;
        stranger.wait()?;
    }
    Ok(())
}

/// Spawns a process with exactly this PID. Like the service, it runs `sleep` and leads a session.
fn stranger(pid: u32) -> Result<Child> {
    fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string())?;
    let mut child = Command::new("setsid").args(["sleep", "100000"]).spawn()?;
    if child.id() != pid {
        child.kill()?;
        child.wait()?;
    }
    ensure!(child.id() == pid, "the stranger got PID {}, and not {pid}", child.id());
    Ok(child)
}
