//! Checks that a jump of the wall clock, forward or back, disturbs nothing. libfaketime changes the
//! clock for the daemon only.

use std::env::consts::ARCH;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::{Sandbox, kill};
use crate::support::{Report, command, debian, eventually};

const CONFIG: &str = r#"
    [service.checked]
    run = "exec sleep 100000"
    ready = { after = "50ms" }
    health = { exec = "echo >> probes", every = "50ms", timeout = "60s", misses = 1 }

    [service.resting]
    run = "exec sleep 100000"
    ready = { after = "50ms" }
    backoff = { min = "1h", max = "1h" }
"#;

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let upkeep = &sandbox.upkeep;
    let library = format!("../lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
    let library = debian::folder_of("faketime", "faketime")?.join(library);
    sandbox.write("upkeep.toml", CONFIG)?;
    sandbox.write("offset", "+0d")?;
    command::output(
        upkeep
            .command(&["daemon", "start"])
            .env("LD_PRELOAD", library)
            .env("FAKETIME_TIMESTAMP_FILE", sandbox.project.join("offset"))
            .envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]),
    )?;
    upkeep.run(&["up"])?;
    kill(sandbox.pid("resting")?)?;
    let checked = sandbox.pid("checked")?;

    for offset in ["+400d", "-400d"] {
        report.check(&format!("a jump to {offset} raises no alarm and starts nothing"), || {
            sandbox.write("offset", offset)?;
            let probes = || fs::read(sandbox.project.join("probes")).map_or(0, |bytes| bytes.len());
            let before = probes();
            eventually(|| (probes() > before + 5).then_some(()).context("probes have stopped"))?;
            let alarms = upkeep.alarms()?;
            ensure!(alarms == ["service-crashed resting"], "{alarms:?}");
            ensure!(sandbox.pid("checked")? == checked && upkeep.node("resting")?.pid.is_none());

            upkeep.run(&["start", "witness", "--", "sleep", "100000"])?;
            upkeep.run(&["stop", "witness"])?;
            let events = upkeep.events()?;
            let year = |event: Option<&serde_json::Value>| {
                Some(event?["ts"].as_str()?.split_once('-')?.0.to_owned())
            };
            ensure!(year(events.first()) != year(events.last()), "the clock did not jump");
            Ok(())
        });
    }
    upkeep.run(&["down"])?;
    upkeep.run(&["daemon", "stop"]).map(drop)
}
