//! The `soak` lane: runs crashes, watches and MCP calls continuously, and checks that upkeep's
//! memory and descriptors do not grow.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::support::measure::{at_most, median_of};
use crate::support::{Binary, Profile, Report, Upkeep, guard, procfs};

const CALLS_PER_CLIENT: u64 = 50;

/// The allowed growth, which is a few pages for each heap.
const FLAT: f64 = 1.02;

/// The time to wait for the last crash, and then the time over which descriptors are counted.
const REST: Duration = Duration::from_secs(3);
const SAMPLES: u32 = 200;

/// The MCP server answers every request with the result of `initialize`.
const CONFIG: &str = r#"
[service.flaky]
run = "seq 100; sleep 0.3; while [ -e rest ]; do sleep 0.1; done; exit 1"
replicas = 5
ready.output = "100"
health = { exec = "true", every = "100ms" }
restart = "always"
backoff = { min = "50ms", max = "50ms" }
log.max_size = "64KiB"

[mcp.echo]
run = ["sed", "-un", 's/.*"id":\([0-9]*\).*/{"jsonrpc":"2.0","id":\1,"result":{"protocolVersion":"2025-06-18","capabilities":{}}}/p']
"#;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let folder = guard::scratch()?;
    fs::write(folder.join("upkeep.toml"), CONFIG)?;
    let upkeep = Upkeep::new(options.binary.get(Profile::Release)?, &folder)?;
    upkeep.run(&["up"])?;
    // An open listener keeps the same gateway process alive throughout.
    upkeep.run(&["serve", "--listen", "127.0.0.1:0"])?;
    let lasting = lasting_processes(&upkeep)?;

    // The first quarter lets buffers reach their full size, and is not compared.
    let quarter = Duration::from_secs(15) * options.minutes;
    let mut quarters = vec![work(&upkeep, &lasting, quarter)?];
    let held_before = descriptors_at_rest(&folder, &lasting)?;
    for _ in 1..4 {
        quarters.push(work(&upkeep, &lasting, quarter)?);
    }
    let held_after = descriptors_at_rest(&folder, &lasting)?;

    let crashes: u64 = upkeep.status()?.nodes.iter().map(|node| u64::from(node.restarts)).sum();
    let clients = quarters.iter().flatten().count() as u64;
    println!(
        "{crashes} crashes, {clients} watches and MCP clients, {} calls",
        clients * CALLS_PER_CLIENT
    );

    let [before, after] = [1, 3].map(|quarter| median_of(quarters[quarter].clone()));
    println!("own memory in KiB: {before} in the second quarter, {after} in the last");
    report.check("memory stays flat", || at_most(after / before, FLAT));
    println!("descriptors: {held_before:?} after the first quarter, {held_after:?} after the last");
    report.check("no process holds more descriptors", || {
        ensure!(held_before.iter().zip(&held_after).all(|(before, after)| after <= before));
        Ok(())
    });
    upkeep.run(&["down", "--all"])?;
    upkeep.run(&["daemon", "stop"])?;
    guard::wait_until_alone()
}

/// The PIDs of the daemon, the fork server, the gateway and the keepers.
fn lasting_processes(upkeep: &Upkeep) -> Result<Vec<u32>> {
    let names = ["upkeep", "upkeep-template", "upkeep-gateway", "upkeep-keeper"];
    let own = guard::processes().into_iter().filter(|process| names.contains(&&*process.name));
    let own: Vec<u32> = own.map(|process| process.pid).collect();
    ensure!(own.len() > upkeep.status()?.nodes.len(), "only {} processes were found", own.len());
    Ok(own)
}

/// Makes MCP calls and watches for `time`. Returns the processes' memory in KiB after each round.
fn work(upkeep: &Upkeep, processes: &[u32], time: Duration) -> Result<Vec<f64>> {
    let (started, mut samples) = (Instant::now(), Vec::new());
    while started.elapsed() < time {
        call(upkeep)?;
        let ending = upkeep.command(&["watch", "--until", "alarm", "--cursor", "now"]).output()?;
        ensure!(String::from_utf8_lossy(&ending.stdout).contains("service-crashed"), "{ending:?}");
        let memory = processes.iter().map(|pid| procfs::figure(*pid, "status", "RssAnon"));
        samples.push(memory.sum::<Result<u64>>()? as f64);
    }
    Ok(samples)
}

/// Counts each process's descriptors while nothing crashes. Probes keep running, so take the
/// minimum of many samples.
fn descriptors_at_rest(folder: &Path, processes: &[u32]) -> Result<Vec<usize>> {
    fs::write(folder.join("rest"), "")?;
    sleep(REST);
    let mut fewest = vec![usize::MAX; processes.len()];
    for _ in 0..SAMPLES {
        for (pid, fewest) in processes.iter().zip(&mut fewest) {
            *fewest = procfs::descriptors(*pid).count().min(*fewest);
        }
        sleep(REST / SAMPLES);
    }
    fs::remove_file(folder.join("rest"))?;
    Ok(fewest)
}

/// Runs one MCP client, from its handshake to its exit.
fn call(upkeep: &Upkeep) -> Result<()> {
    let mut connect = upkeep.command(&["mcp", "connect", "echo"]);
    let mut client = connect.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut requests = client.stdin.take().context("no stdin")?;
    let mut answers = BufReader::new(client.stdout.take().context("no stdout")?).lines();
    let greeting = json!({"protocolVersion": "2025-06-18", "capabilities": {}});
    for id in 0..=CALLS_PER_CLIENT {
        let method = if id == 0 { "initialize" } else { "tools/list" };
        writeln!(
            requests,
            "{}",
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": greeting})
        )?;
        let answer: Value = serde_json::from_str(&answers.next().context("no answer")??)?;
        ensure!(answer["id"] == id && answer["result"].is_object(), "{answer}");
    }
    drop(requests);
    ensure!(client.wait()?.success());
    Ok(())
}
