//! Uses up the inodes of the home's disk, while leaving free space.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, ensure};

use super::{Sandbox, is_gone, kill};
use crate::support::{Report, command, eventually};

const CONFIG: &str = r#"
    [service.web]
    run = "echo started; exec sleep 100000"
    replicas = 2
    ready = { output = "started" }
    backoff = { min = "200ms", max = "200ms" }
"#;

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    command::run(Command::new("mount").args(["-o", "remount,nr_inodes=200"]).arg(&sandbox.home))?;
    sandbox.write("upkeep.toml", CONFIG)?;
    sandbox.upkeep.run(&["up"])?;
    fs::create_dir(sandbox.home.join("filler"))?;
    let is_over = AtomicBool::new(false);
    fill(sandbox)?;
    thread::scope(|threads| {
        // Keep taking each inode that is freed, as a runaway program would.
        threads.spawn(|| {
            while !is_over.load(Ordering::Relaxed) && fill(sandbox).is_ok() {
                thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        check(sandbox, report);
        is_over.store(true, Ordering::Relaxed);
    });
    Ok(())
}

fn check(sandbox: &Sandbox, report: &mut Report) {
    let upkeep = &sandbox.upkeep;
    report.check("with no inodes, a service that crashes is started again, and logged", || {
        (0..3).try_for_each(|_| sandbox.crash("web#1"))?;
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
        sandbox.crash("web#1")
    });
    report.check("a command that cannot be stored is refused with the cause", || {
        let said = sandbox.exits(2, &["start", "extra", "--", "sleep", "100000"])?;
        ensure!(said.contains("No space left on device"), "{said}");
        Ok(())
    });
    report.check("a killed daemon is replaced with no command", || {
        kill(sandbox.daemon_pid()?)?;
        eventually(|| sandbox.daemon_pid()).map(drop)
    });
    report.check("after `daemon stop`, `down` starts a daemon and ends everything", || {
        let pids = [sandbox.pid("web#1")?, sandbox.pid("web#2")?];
        upkeep.run(&["daemon", "stop"])?;
        fill(sandbox)?;
        upkeep.run(&["down"])?;
        pids.into_iter().try_for_each(is_gone)
    });
}

fn fill(sandbox: &Sandbox) -> Result<()> {
    for number in 0.. {
        match File::create(sandbox.home.join(format!("filler/{number}"))) {
            Err(error) if error.kind() == ErrorKind::StorageFull => break,
            created => drop(created?),
        }
    }
    Ok(())
}
