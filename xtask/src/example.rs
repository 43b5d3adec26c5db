//! The `example` lane: brings `examples/shop` up and down.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use upkeep_core::State;

use crate::support::{self, Binary, Profile, Report, Upkeep, command, guard};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let folder = support::workspace().join("examples/shop");
    let upkeep = Upkeep::new(options.binary.get(Profile::Debug)?, &folder)?;
    check(report, &upkeep, &folder)
}

/// `folder` is the example, or a copy of it.
pub fn check(report: &mut Report, upkeep: &Upkeep, folder: &Path) -> Result<()> {
    let files = || command::output(Command::new("find").arg(folder));
    let before = files()?;

    report.check("up leaves each service running and each task done", || {
        upkeep.run(&["up"])?;
        for node in upkeep.status()?.nodes {
            let (name, state) = (node.name, node.state);
            ensure!(matches!(state, State::Running | State::Done), "{name} is {state}");
        }
        Ok(())
    });
    report.check("an order goes from the storefront to a worker", || {
        support::eventually(|| {
            let log = upkeep.run(&["logs", "worker"])?;
            ensure!(log.contains("shipped a kettle"), "the workers have printed:\n{log}");
            Ok(())
        })
    });
    report.check("down leaves no process and no file, and there was no alarm", || {
        upkeep.run(&["down"])?;
        let alarms = upkeep.alarms()?;
        ensure!(alarms.is_empty(), "{alarms:?}");
        upkeep.run(&["daemon", "stop"])?;
        ensure!(files()? == before, "{} has changed", folder.display());
        guard::wait_until_alone()
    });
    Ok(())
}
