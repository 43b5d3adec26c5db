//! Checks that supervision continues while `fsync` hangs or fails, and while the user database
//! hangs.

use std::fs;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use upkeep_core::Driver;
use upkeep_os::pipe;

use super::Sandbox;
use crate::support::{Report, command, debian, eventually, procfs};

const CONFIG: &str = r#"
    [service.web]
    run = "exec sleep 100000"
    group = "root"
    ready = { after = "50ms" }
    backoff = { min = "10ms", max = "10ms" }

    [task.job]
    run = "true"
"#;

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let upkeep = &sandbox.upkeep;
    sandbox.write("upkeep.toml", CONFIG)?;
    upkeep.run(&["up"])?;
    let daemon = sandbox.daemon_pid()?;
    let is_supervised = || {
        sandbox.crash("web")?;
        ensure!(upkeep.status()?.driver == Some(Driver::Active) && sandbox.daemon_pid()? == daemon);
        Ok(())
    };

    for words in [&["start", "extra", "--", "sleep", "100000"][..], &["run", "job"]] {
        report.check(
            &format!("`{}` waits for a slow disk, and a restart does not", words[0]),
            || {
                let tracer = inject(sandbox, daemon, "delay_enter=600s")?;
                let mut waiting = upkeep.command(words).stdout(Stdio::null()).spawn()?;
                eventually(|| {
                    fs::read_to_string(sandbox.project.join("trace"))?
                        .find("fsync")
                        .context("no sync")
                })?;
                is_supervised()?;
                ensure!(waiting.try_wait()?.is_none(), "it did not wait");
                end(tracer)?;
                ensure!(waiting.wait()?.success());
                Ok(())
            },
        );
    }
    report.check("a failed sync is told, and tried again until it works", || {
        let tracer = inject(sandbox, daemon, "error=EIO")?;
        let said = sandbox.exits(0, &["stop", "extra"])?;
        ensure!(said.contains("Input/output error"), "{said}");
        let syncs = || {
            Ok::<_, anyhow::Error>(
                fs::read_to_string(sandbox.project.join("trace"))?.matches("fsync(").count(),
            )
        };
        let before = syncs()?;
        eventually(|| (syncs()? > before + 1).then_some(()).context("it is not tried again"))?;
        ensure!(upkeep.status()?.unrecorded.is_some(), "`status` does not show it");
        end(tracer)?;
        eventually(|| upkeep.status()?.unrecorded.is_none().then_some(()).context("it goes on"))?;
        is_supervised()
    });
    report.check("a look-up of a group that hangs holds up no restart", || {
        // Opening a named pipe that has no writer blocks forever.
        let fifo = sandbox.project.join("group");
        pipe::create(&fifo)?;
        command::run(Command::new("mount").arg("--bind").arg(&fifo).arg("/etc/group"))?;
        is_supervised()?;
        is_supervised()
    });
    Ok(())
}

/// Attaches strace to inject `fault` into each of the daemon's `fsync` calls.
fn inject(sandbox: &Sandbox, daemon: u32, fault: &str) -> Result<Child> {
    let mut strace = Command::new(debian::folder_of("strace", "strace")?.join("strace"));
    strace.env("LD_LIBRARY_PATH", debian::libraries()?).args([
        "-qq",
        "-f",
        "-e",
        "trace=fsync",
        "-e",
    ]);
    strace.arg(format!("inject=fsync:{fault}")).arg("-o").arg(sandbox.project.join("trace"));
    let tracer = strace.arg("-p").arg(daemon.to_string()).spawn()?;
    eventually(|| {
        (procfs::figure(daemon, "status", "TracerPid")? > 0).then_some(()).context("not traced")
    })?;
    Ok(tracer)
}

fn end(mut tracer: Child) -> Result<()> {
    tracer.kill()?;
    Ok(tracer.wait().map(drop)?)
}
