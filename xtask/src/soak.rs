//! Crashes, watches and MCP calls without a pause, and whether upkeep's processes grow meanwhile.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::support::measure::{at_most, middle};
use crate::support::{Binary, Profile, Report, Upkeep, guard, procfs};

const CALLS_A_CLIENT: u64 = 50;

/// No growth, but for a few pages of each heap.
const FLAT: f64 = 1.02;

/// The server gives each request the answer to `initialize`.
const CONFIG: &str = r#"
[service.flaky]
run = "seq 100; sleep 0.3; exit 1"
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
    // The listener keeps one gateway alive from first to last.
    upkeep.run(&["serve", "--listen", "127.0.0.1:0"])?;
    let lasting = lasting_processes(&upkeep)?;

    let end = Instant::now() + Duration::from_secs(60) * options.minutes;
    let mut samples = Vec::new();
    while Instant::now() < end {
        call(&upkeep)?;
        let mut watch = upkeep.command(&["watch", "--until", "alarm", "--cursor", "now"]);
        let ending = watch.output()?;
        ensure!(String::from_utf8_lossy(&ending.stdout).contains("service-crashed"), "{ending:?}");
        samples.push(sample(&lasting)?);
    }
    let crashes: u64 = upkeep.status()?.nodes.iter().map(|node| u64::from(node.restarts)).sum();
    let clients = samples.len() as u64;
    println!(
        "{crashes} crashes, {clients} watches and MCP clients, {} calls",
        clients * CALLS_A_CLIENT
    );

    // The first quarter is for buffers to reach their size.
    let quarter = samples.len() / 4;
    let (early, late) = (&samples[quarter..2 * quarter], &samples[3 * quarter..]);
    let memory =
        |samples: &[Sample]| middle(samples.iter().map(|it| it.memory_kib as f64).collect());
    let (before, after) = (memory(early), memory(late));
    println!("own memory in KiB: {before} in the second quarter, {after} in the last");
    report.check("memory stays flat", || at_most(after / before, FLAT));

    // Descriptors come and go with the work, so a leak shows in the fewest that a process ever has.
    let fewest = |samples: &[Sample]| -> Vec<usize> {
        let of = |place: usize| samples.iter().map(|it| it.descriptors[place]).min();
        (0..lasting.len()).filter_map(of).collect()
    };
    let (before, after) = (fewest(early), fewest(late));
    println!("fewest descriptors of each: {before:?} in the second quarter, {after:?} in the last");
    report.check("no process keeps more descriptors", || {
        ensure!(before.iter().zip(&after).all(|(before, after)| after <= before));
        Ok(())
    });
    upkeep.run(&["down", "--all"])?;
    upkeep.run(&["daemon", "stop"])?;
    guard::wait_until_alone()
}

/// The daemon, the template, the gateway and the services' keepers.
fn lasting_processes(upkeep: &Upkeep) -> Result<Vec<u32>> {
    let names = ["upkeep", "upkeep-template", "upkeep-gateway", "upkeep-keeper"];
    let own = guard::processes().into_iter().filter(|process| names.contains(&&*process.name));
    let own: Vec<u32> = own.map(|process| process.pid).collect();
    ensure!(own.len() > upkeep.status()?.nodes.len(), "only {} processes were found", own.len());
    Ok(own)
}

struct Sample {
    memory_kib: u64,
    /// How many each process has open.
    descriptors: Vec<usize>,
}

fn sample(processes: &[u32]) -> Result<Sample> {
    let memory = processes.iter().map(|pid| procfs::figure(*pid, "status", "RssAnon"));
    let descriptors = processes.iter().map(|pid| procfs::descriptors(*pid).count()).collect();
    Ok(Sample { memory_kib: memory.sum::<Result<_>>()?, descriptors })
}

/// One client, from its handshake to its end.
fn call(upkeep: &Upkeep) -> Result<()> {
    let mut connect = upkeep.command(&["mcp", "connect", "echo"]);
    let mut client = connect.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut requests = client.stdin.take().context("no stdin")?;
    let mut answers = BufReader::new(client.stdout.take().context("no stdout")?).lines();
    let greeting = json!({"protocolVersion": "2025-06-18", "capabilities": {}});
    for id in 0..=CALLS_A_CLIENT {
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
