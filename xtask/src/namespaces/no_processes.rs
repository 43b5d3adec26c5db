//! Puts the user at the process limit, so that upkeep can neither fork nor start a thread.

use anyhow::{Context, Result, ensure};
use upkeep_os::process;

use super::{Sandbox, is_gone, kill};
use crate::support::{Report, command, eventually};

const CONFIG: &str = r#"
    [service.web]
    run = "exec sleep 100000"
    replicas = 3
    ready = { after = "50ms" }
    health = { exec = "true", every = "50ms", timeout = "30s", misses = 1, on_silent = "restart" }
    max_restarts = 1
    backoff = { min = "10ms", max = "100ms" }

    [service.watcher]
    run = "exec sleep 100000"
    ready = { after = "50ms" }
    backoff = { min = "10ms", max = "100ms" }
    restart_on_change = ["watched"]
"#;

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let upkeep = &sandbox.upkeep;
    sandbox.write("upkeep.toml", CONFIG)?;
    upkeep.run(&["up"])?;
    upkeep.run(&["stop", "watcher"])?;
    let (daemon, first) = (sandbox.daemon_pid()?, sandbox.pid("web#1")?);
    set_limit(sandbox, "1")?;

    report.check("probes that cannot be launched are one alarm", || {
        eventually(|| upkeep.status()?.impaired.context("there is no alarm"))?;
        let alarms = upkeep.alarms()?;
        ensure!(alarms == ["supervision-impaired -"], "{alarms:?}");
        Ok(())
    });
    report.check("`stop` works, though the command has no thread either", || {
        let pid = sandbox.pid("web#2")?;
        command::output(upkeep.command(&["stop", "web#2"]).env("LIMIT", "--nproc=1"))?;
        is_gone(pid)
    });
    report.check("launches that fail use up no restarts, and go on until one works", || {
        sandbox.exits(1, &["start", "watcher"])?;
        kill(sandbox.pid("web#3")?)?;
        eventually(|| {
            let events = upkeep.events()?;
            let of_web = events.iter().filter(|event| event["node"] == "web#3");
            let failed = of_web.filter(|event| event["data"]["reason"] == "resources").count();
            ensure!(failed >= 3, "{failed} launches have failed");
            Ok(())
        })?;
        set_limit(sandbox, "1000")?;
        eventually(|| sandbox.pid("web#3")).map(drop)
    });
    report.check("a watch of files that got no thread is started later", || {
        let before = eventually(|| sandbox.pid("watcher"))?;
        eventually(|| upkeep.run(&["wait", "watcher"]))?;
        sandbox.write("watched", "")?;
        eventually(|| (sandbox.pid("watcher")? != before).then_some(()).context("no restart"))
    });
    report.check("the end of the trouble is recorded, and nothing healthy was replaced", || {
        eventually(|| upkeep.status()?.impaired.is_none().then_some(()).context("it goes on"))?;
        ensure!((sandbox.daemon_pid()?, sandbox.pid("web#1")?) == (daemon, first));
        Ok(())
    });
    Ok(())
}

/// Sets the soft process limit of each upkeep process. `exec` runs `prlimit` as their user.
fn set_limit(sandbox: &Sandbox, limit: &str) -> Result<()> {
    for process in process::all().filter(|process| process.name.starts_with("upkeep")) {
        let (pid, limit) = (format!("--pid={}", process.pid), format!("--nproc={limit}:"));
        let set = sandbox.upkeep.run(&["exec", "web#1", "--", "prlimit", &pid, &limit]);
        ensure!(set.is_ok() || process.refresh().is_none(), "{set:?}");
    }
    Ok(())
}
