//! Fills the home's disk, first with the journal's reserved space intact and then with that used up
//! too.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use upkeep_core::State;

use super::{Sandbox, is_gone, kill};
use crate::support::{Report, eventually};

const CONFIG: &str = r#"
    [service.talker]
    run = """
        echo before
        until [ -e talk ]; do sleep 0.05; done
        head -c 100000 /dev/zero
        until [ -e again ]; do sleep 0.05; done
        echo after
        exec sleep 100000"""
    ready = { output = "before" }

    [service.web]
    run = "exec sleep 100000"
    replicas = 3
    ready = { after = "50ms" }
    backoff = { min = "10ms", max = "10ms" }
"#;

const CAUSE: &str = "No space left on device";

/// The number of bytes that `talker` writes while the disk is full.
const TALK: u64 = 100_000;

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let upkeep = &sandbox.upkeep;
    sandbox.write("upkeep.toml", CONFIG)?;
    upkeep.run(&["up"])?;
    let (talker, earlier) = (sandbox.pid("talker")?, upkeep.events()?);
    fill(sandbox)?;

    report.check("output that does not fit is dropped, counted and said", || {
        sandbox.write("talk", "")?;
        eventually(|| {
            let kept = upkeep.run(&["logs", "--raw", "talker"])?.matches('\0').count() as u64;
            let dropped = upkeep.node("talker")?.dropped_bytes;
            ensure!(dropped > 0 && kept + dropped == TALK, "{kept} kept and {dropped} dropped");
            has_event(sandbox, "talker", "output-dropped")
        })?;
        mentions(&upkeep.run(&["status"])?, "of output dropped")
    });
    report.check("a service that crashes is started again, and that is recorded", || {
        sandbox.crash("web#1")?;
        has_event(sandbox, "web#1", "service-crashed")
    });
    report.check("a command that cannot be stored is refused with the cause", || {
        mentions(&sandbox.exits(2, &["start", "extra", "--", "sleep", "100000"])?, CAUSE)
    });
    report.check("`stop` works, and is recorded", || {
        stop(sandbox, "web#2")?;
        has_event(sandbox, "web#2", "service-stopped")
    });
    report.check("a killed daemon is replaced with no command", || {
        kill(sandbox.daemon_pid()?)?;
        eventually(|| sandbox.daemon_pid()).map(drop)
    });
    report.check("a new daemon starts and takes over, even with no reserve", || {
        let web = sandbox.pid("web#1")?;
        upkeep.kill_daemon_permanently(sandbox.daemon_pid()?)?;
        use_up_reserve(sandbox)?;
        upkeep.run(&["daemon", "start"])?;
        ensure!(sandbox.pid("web#1")? == web, "web#1 was replaced");
        Ok(())
    });
    report.check("with no reserve, a service is still started again and status is true", || {
        eventually(|| {
            sandbox.crash("web#1")?;
            mentions(&upkeep.status()?.unrecorded.unwrap_or_default(), CAUSE)
        })?;
        sandbox.crash("web#1")?;
        mentions(&upkeep.run(&["status"])?, CAUSE)
    });
    report.check("with no reserve, `restart` is refused, and `stop` works with a warning", || {
        mentions(&sandbox.exits(2, &["restart", "talker"])?, CAUSE)?;
        mentions(&stop(sandbox, "web#3")?, CAUSE)
    });
    report.check("when space returns, all is recorded and nothing earlier is lost", || {
        fs::remove_file(sandbox.home.join("filler"))?;
        upkeep.run(&["up"])?;
        has_event(sandbox, "web#3", "service-stopped")?;
        let events = upkeep.events()?;
        ensure!(events.starts_with(&earlier), "the earlier events have changed");
        ensure!(
            events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq),
            "events are missing"
        );
        sandbox.write("again", "")?;
        eventually(|| mentions(&upkeep.run(&["logs", "--raw", "talker"])?, "after"))?;
        mentions(&upkeep.run(&["logs", "--raw", "talker"])?, "before")?;
        ensure!(sandbox.pid("talker")? == talker, "talker was replaced");
        Ok(())
    });
    report.check("`down` works, even if the last room goes on its own request", || {
        let pids = ["talker", "web#1", "web#2", "web#3"].map(|name| sandbox.pid(name));
        upkeep.kill_daemon_permanently(sandbox.daemon_pid()?)?;
        leave_room(sandbox, 700)?;
        mentions(&sandbox.exits(0, &["down"])?, CAUSE)?;
        pids.into_iter().try_for_each(|pid| is_gone(pid?))
    });
    Ok(())
}

fn fill(sandbox: &Sandbox) -> Result<()> {
    let mut filler = File::options().append(true).create(true).open(sandbox.home.join("filler"))?;
    match io::copy(&mut io::repeat(0), &mut filler) {
        Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

fn last_segment(sandbox: &Sandbox) -> Result<File> {
    let entries = fs::read_dir(sandbox.home.join("runs/app/journal"))?.flatten();
    let segments =
        entries.map(|entry| entry.path()).filter(|path| path.extension() == Some("jsonl".as_ref()));
    Ok(File::options().append(true).open(segments.max().context("there is no journal")?)?)
}

/// Frees the space reserved past the journal's end and fills it, as a long crash loop would.
fn use_up_reserve(sandbox: &Sandbox) -> Result<()> {
    let segment = last_segment(sandbox)?;
    segment.set_len(segment.metadata()?.len())?;
    fill(sandbox)
}

/// Leaves only `bytes` of room for the journal, by padding its last page with a line that readers
/// skip.
fn leave_room(sandbox: &Sandbox, bytes: u64) -> Result<()> {
    let mut segment = last_segment(sandbox)?;
    let (length, page) = segment.metadata().map(|metadata| (metadata.len(), metadata.blksize()))?;
    let padding = 2 * page - length % page - bytes;
    writeln!(segment, "{}", "#".repeat(padding as usize))?;
    use_up_reserve(sandbox)
}

/// Stops a service, and returns the command's stderr.
fn stop(sandbox: &Sandbox, name: &str) -> Result<String> {
    let pid = sandbox.pid(name)?;
    let said = sandbox.exits(0, &["stop", name])?;
    is_gone(pid)?;
    let state = sandbox.upkeep.node(name)?.state;
    ensure!(state == State::Stopped, "{name} is {state}");
    Ok(said)
}

fn has_event(sandbox: &Sandbox, name: &str, kind: &str) -> Result<()> {
    let events = sandbox.upkeep.events()?;
    ensure!(
        events.iter().any(|event| event["node"] == name && event["kind"] == kind),
        "no {kind} of {name}"
    );
    Ok(())
}

fn mentions(text: &str, part: &str) -> Result<()> {
    ensure!(text.contains(part), "expected {part:?} in {text:.500}");
    Ok(())
}
