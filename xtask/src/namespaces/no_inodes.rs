//! Uses up the inodes of the home's disk, while leaving free space.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, ensure};

use super::{Stage, is_gone, kill};
use crate::support::{Report, command, eventually};

const CONFIG: &str = r#"
    [service.web]
    run = "echo started; exec sleep 100000"
    replicas = 2
    ready = { output = "started" }
    backoff = { min = "200ms", max = "200ms" }
"#;

pub(super) fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    command::run(Command::new("mount").args(["-o", "remount,nr_inodes=200"]).arg(&stage.home))?;
    stage.write("upkeep.toml", CONFIG)?;
    stage.upkeep.run(&["up"])?;
    fs::create_dir(stage.home.join("filler"))?;
    let is_over = AtomicBool::new(false);
    fill(stage)?;
    thread::scope(|threads| {
        // Keep taking each inode that is freed, as a runaway program would.
        threads.spawn(|| {
            while !is_over.load(Ordering::Relaxed) && fill(stage).is_ok() {
                thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        check(stage, report);
        is_over.store(true, Ordering::Relaxed);
    });
    Ok(())
}

fn check(stage: &Stage, report: &mut Report) {
    let upkeep = &stage.upkeep;
    report.check("with no inodes, a service that crashes is started again, and logged", || {
        (0..3).try_for_each(|_| stage.crash("web#1"))?;
        let log = upkeep.run(&["logs", "--raw", "web#1"])?;
        ensure!(log.matches("started").count() == 4, "{log}");
        Ok(())
    });
    report.check("and so it is after its keeper was killed", || {
        let keeper = upkeep.node("web#1")?.keeper_pid;
        keeper.into_iter().try_for_each(kill)?;
        eventually(|| {
            ensure!(upkeep.node("web#1")?.keeper_pid.is_some_and(|new| Some(new) != keeper));
            Ok(())
        })?;
        stage.crash("web#1")
    });
    report.check("a command that cannot be stored is refused with the cause", || {
        let said = stage.exits(2, &["start", "extra", "--", "sleep", "100000"])?;
        ensure!(said.contains("No space left on device"), "{said}");
        Ok(())
    });
    report.check("a killed daemon is replaced with no command", || {
        kill(stage.daemon_pid()?)?;
        eventually(|| stage.daemon_pid()).map(drop)
    });
    report.check("after `daemon stop`, `down` starts a daemon and ends everything", || {
        let pids = [stage.pid("web#1")?, stage.pid("web#2")?];
        upkeep.run(&["daemon", "stop"])?;
        fill(stage)?;
        upkeep.run(&["down"])?;
        pids.into_iter().try_for_each(is_gone)
    });
}

fn fill(stage: &Stage) -> Result<()> {
    for number in 0.. {
        match File::create(stage.home.join(format!("filler/{number}"))) {
            Err(error) if error.kind() == ErrorKind::StorageFull => break,
            created => drop(created?),
        }
    }
    Ok(())
}
