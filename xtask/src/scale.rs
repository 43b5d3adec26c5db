//! The `scale` lane: checks that ten times the services, events and logs cost at most about ten
//! times as much.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::chown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use upkeep_core::{OnceCommand, Timestamp};
use upkeep_ipc::daemon::{Envelope, Reply, Request};
use upkeep_store::Home;

use crate::support::cost::Cost;
use crate::support::measure::{at_most, compare, median_of};
use crate::support::{self, Binary, Profile, Report, Upkeep, command, guard, procfs};

/// The allowed ratios for linear and for constant cost, each with 20% for noise.
const LINEAR: f64 = 12.0;
const FLAT: f64 = 1.2;

/// The number of clients that emit events concurrently, and so share each `fsync`.
const CLIENTS: u32 = 100;

const NOBODY: u32 = 65_534;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (folder, binary) = (guard::scratch()?, guard::scratch()?.join("upkeep"));
    fs::copy(options.binary.get(Profile::Release)?, &binary)?;
    services(&binary, report)?;
    let upkeep = Upkeep::new(binary, &folder)?;
    events(&upkeep, &folder, report)?;
    logs(&upkeep, &folder, report)
}

fn services(binary: &Path, report: &mut Report) -> Result<()> {
    let rounds = (0..3).map(|_| Ok([stack(binary, 100)?, stack(binary, 1000)?]));
    let rounds: Vec<_> = rounds.collect::<Result<_>>()?;
    for (place, what) in ["up (s)", "status (s)", "down (s)", "memory (MiB)"].iter().enumerate() {
        let [few, many] =
            [0, 1].map(|size| median_of(rounds.iter().map(|round| round[size][place]).collect()));
        println!(
            "{what}, 100 services and 1,000: {few:.3} and {many:.3}, a ratio of {:.2}",
            many / few
        );
        report.check(&format!("{what} grows no faster than the services"), || {
            at_most(many / few, LINEAR)
        });
    }
    Ok(())
}

/// Measures `up`, `status`, `down` and memory for `count` services, as an ordinary user with a soft
/// limit of 1,024 descriptors.
fn stack(binary: &Path, count: usize) -> Result<[f64; 4]> {
    let folder = guard::scratch()?.join("stack");
    fs::create_dir(&folder)?;
    let service =
        |number| format!("[service.s{number}]\nrun = ['sleep', '1d']\nready.after = '0s'\n");
    fs::write(folder.join("upkeep.toml"), (0..count).map(service).collect::<String>())?;
    let is_root = upkeep_os::account::is_root();
    if is_root {
        chown(&folder, Some(NOBODY), Some(NOBODY))?;
    }
    let upkeep = |words: &str| {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("ulimit -Sn 1024 && exec \"$0\" {words}")).arg(binary);
        if is_root {
            shell.uid(NOBODY).gid(NOBODY);
        }
        shell.env_clear().env("PATH", "/usr/bin:/bin").env("UPKEEP_HOME", folder.join("home"));
        time(shell.current_dir(&folder))
    };
    let (up, status) = (upkeep("up")?, upkeep("status")?);
    let (workloads, own): (Vec<_>, Vec<_>) =
        guard::processes().into_iter().partition(|process| process.name == "sleep");
    ensure!(workloads.len() == count, "{} of {count} services run", workloads.len());
    let memory = Cost::of(&own, Duration::ZERO)?.memory_kib as f64 / 1024.0;
    let down = upkeep("down")?;
    upkeep("daemon stop")?;
    guard::wait_until_alone()?;
    fs::remove_dir_all(&folder)?;
    Ok([up, status, down, memory])
}

fn events(upkeep: &Upkeep, folder: &Path, report: &mut Report) -> Result<()> {
    let name = |is_long| if is_long { "long" } else { "short" };
    for name in [name(false), name(true)] {
        let file = folder.join(format!("{name}.toml"));
        let service = "[service.web]\nrun = ['sleep', '1d']\nready.after = '0s'";
        fs::write(&file, format!("name = '{name}'\n{service}"))?;
        upkeep.run(&["up", "--file", &file.to_string_lossy()])?;
    }
    let daemon: Value = serde_json::from_str(&upkeep.run(&["daemon", "status", "--json"])?)?;
    let (daemon, mut memory) = (daemon["pid"].as_u64().context("no daemon")? as u32, Vec::new());
    let written = compare("recording 100,000 events and 1,000,000", 1, |is_long| {
        let (started, count) = (Instant::now(), if is_long { 1_000_000 } else { 100_000 });
        thread::scope(|scope| {
            let spawn_client = |_| scope.spawn(|| emit(upkeep, name(is_long), count / CLIENTS));
            let clients: Vec<_> = (0..CLIENTS).map(spawn_client).collect();
            clients.into_iter().try_for_each(|client| client.join().ok().context("it panicked")?)
        })?;
        memory.push(anonymous_memory(daemon)?);
        Ok(started.elapsed().as_secs_f64())
    })?;
    report.check("recording grows no faster than the events", || at_most(written, LINEAR));
    check_memory("the daemon", &memory, report);
    let read = compare("status after each", 21, |is_long| {
        time(&mut upkeep.command(&["status", "--run", name(is_long)]))
    })?;
    report.check("status grows no faster than the events", || at_most(read, LINEAR));
    upkeep.run(&["down", "--all"]).map(drop)
}

/// Sends the requests that `upkeep emit` sends, without starting a process for each.
fn emit(upkeep: &Upkeep, run: &str, count: u32) -> Result<()> {
    let mut daemon = BufReader::new(UnixStream::connect(Home::at(upkeep.home()).socket())?);
    for number in 0..count {
        let order =
            OnceCommand::Emit { node: "web".parse()?, kind: "tick".into(), data: json!({}) };
        let token = format!("{:?}-{number}", thread::current().id());
        let request = Envelope::new(Request::Once { run: run.parse()?, token, command: order });
        daemon.get_ref().write_all((serde_json::to_string(&request)? + "\n").as_bytes())?;
        let mut line = String::new();
        daemon.read_line(&mut line)?;
        let Envelope { body, .. } = serde_json::from_str(&line)?;
        ensure!(matches!(body, Reply::Accepted(_)), "{line}");
    }
    Ok(())
}

fn anonymous_memory(pid: u32) -> Result<u64> {
    procfs::figure(pid, "status", "RssAnon")
}

fn check_memory(whose: &str, kib: &[u64], report: &mut Report) {
    println!("the own memory of {whose} after each, in KiB: {kib:?}");
    report.check(&format!("the memory of {whose} grows no faster"), || {
        at_most(kib[1] as f64 / kib[0] as f64, LINEAR)
    });
}

fn logs(upkeep: &Upkeep, folder: &Path, report: &mut Report) -> Result<()> {
    let name = |is_large| if is_large { "large" } else { "small" };
    let flood = |is_large| {
        format!("yes {} | head -c {}MB", "x".repeat(99), if is_large { 5000 } else { 500 })
    };
    let service = |is_large| {
        let (name, flood) = (name(is_large), flood(is_large));
        format!(
            "[service.{name}]\nready.after = '0s'\nlog.keep = 1000\n\
             run = '{flood}; touch {name}.done; exec cat'\n"
        )
    };
    // 500 MB fits in the page cache, but 5 GB may have to wait for the disk, so compare with `cat`.
    let floor = compare("500 MB and 5 GB through `cat`", 3, |is_large| {
        command::run(&mut Command::new("sync"))?;
        let script = format!("{} | cat > floor", flood(is_large));
        let took = time(Command::new("sh").args(["-c", &script]).current_dir(folder))?;
        fs::remove_file(folder.join("floor"))?;
        Ok(took)
    })?;
    fs::write(folder.join("upkeep.toml"), service(false) + &service(true))?;
    let written = compare("logging 500 MB and 5 GB", 1, |is_large| {
        command::run(&mut Command::new("sync"))?;
        let (started, done) = (Instant::now(), folder.join(format!("{}.done", name(is_large))));
        upkeep.run(&["start", name(is_large)])?;
        support::eventually(|| Ok(done.metadata()?))?;
        Ok(started.elapsed().as_secs_f64())
    })?;
    report.check("logging grows no faster than the logs, or than `cat` does", || {
        at_most(written, LINEAR.max(floor * FLAT))
    });

    let keeper = |is_large| upkeep.node(name(is_large))?.keeper_pid.context("it has no keeper");
    check_memory(
        "a keeper",
        &[anonymous_memory(keeper(false)?)?, anonymous_memory(keeper(true)?)?],
        report,
    );

    command::run(&mut Command::new("sync"))?;
    let since = Timestamp::from(SystemTime::now()).to_string();
    for name in [name(false), name(true)] {
        let mut attach = upkeep.command(&["attach", name]);
        let mut attach = attach.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        attach.stdin.take().context("no stdin")?.write_all("late\n".repeat(100).as_bytes())?;
        ensure!(attach.wait()?.success());
        support::eventually(|| {
            let late = upkeep.run(&["logs", name, "--since", &since])?;
            ensure!(late == "late\n".repeat(100), "{late}");
            ensure!(upkeep.run(&["logs", name, "-n", "100"])? == late);
            Ok(())
        })?;
    }
    for [flag, value] in [["-n", "100"], ["--since", &since]] {
        let ratio = compare(&format!("logs {flag} in each"), 101, |is_large| {
            time(&mut upkeep.command(&["logs", name(is_large), flag, value]))
        })?;
        report.check(&format!("logs {flag} does not grow"), || at_most(ratio, FLAT));
    }
    upkeep.run(&["down"])?;
    upkeep.run(&["daemon", "stop"]).map(drop)
}

fn time(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    command::output(command)?;
    Ok(started.elapsed().as_secs_f64())
}
