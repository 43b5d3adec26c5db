//! The `idle` lane: measures the memory and wake-ups of 100 idle services, under upkeep and under
//! runit.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::support::cost::{self, Cost};
use crate::support::{self, Binary, Profile, Report, Upkeep, debian, guard};

const SERVICES: usize = 100;
const WORKLOAD: &str = "sleep";

/// A supervisor counts as idle once it has not woken for this long.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Longer than the ten seconds after which a service counts as stable.
const WINDOW: Duration = Duration::from_secs(12);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

/// Only one supervisor runs at a time, because PSS would split libc's pages between them.
pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let binary = options.binary.get(Profile::Release)?;
    let runit = debian::folder_of("runsvdir", "runit")?;
    let folder = guard::scratch()?;
    // Use a copy, so that it shares no memory pages with another upkeep on this machine.
    fs::copy(binary, folder.join("upkeep"))?;
    let service = |number| format!("[service.idle-{number}]\nrun = [\"{WORKLOAD}\", \"1d\"]\n");
    fs::write(folder.join("upkeep.toml"), (0..SERVICES).map(service).collect::<String>())?;
    let upkeep = Upkeep::new(folder.join("upkeep"), &folder)?;

    upkeep.run(&["up"])?;
    let fresh = measure()?;
    let names: Vec<_> = upkeep.status()?.nodes.iter().map(|node| node.name.to_string()).collect();
    let restart: Vec<_> = ["restart"].into_iter().chain(names.iter().map(String::as_str)).collect();
    upkeep.run(&restart)?;
    let restarted = measure()?;
    upkeep.run(&["down"])?;
    upkeep.run(&["daemon", "stop"])?;
    guard::wait_until_alone()?;

    start_runit(&runit, &folder.join("runit"))?;
    let peer = measure()?;

    let ours = [("after up", fresh), ("after restarting all", restarted)];
    println!("{SERVICES} idle services, wake-ups over {WINDOW:?}");
    println!("{:28} processes  memory MiB  of runit's  full PSS MiB  wake-ups", "");
    ours.iter().for_each(|(when, cost)| print(cost, &format!("upkeep, {when}"), &peer));
    print(&peer, "runit, with svlogd", &peer);
    for (when, cost) in ours {
        report.check(&format!("{when}, upkeep never wakes"), || {
            ensure!(cost.wake_ups == 0, "it woke {} times", cost.wake_ups);
            Ok(())
        });
    }
    Ok(())
}

/// Each service gets a logger, because upkeep's figure includes logging. The lane's guard kills
/// runit afterwards.
fn start_runit(programs: &Path, folder: &Path) -> Result<()> {
    for n in 0..SERVICES {
        let service = folder.join(format!("idle-{n}"));
        fs::create_dir_all(service.join("log"))?;
        for (script, command) in [("run", format!("{WORKLOAD} 1d")), ("log/run", "svlogd .".into())]
        {
            fs::write(service.join(script), format!("#!/bin/sh\nexec {command}\n"))?;
            fs::set_permissions(service.join(script), fs::Permissions::from_mode(0o755))?;
        }
    }
    let mut runsvdir = Command::new(programs.join("runsvdir"));
    runsvdir.arg(folder).env_clear().env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
    runsvdir.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?;
    Ok(())
}

/// Measures every process of the lane except the services themselves.
fn measure() -> Result<Cost> {
    let processes = support::eventually(|| {
        let (workloads, own): (Vec<_>, Vec<_>) =
            guard::processes().into_iter().partition(|process| process.name == WORKLOAD);
        ensure!(workloads.len() == SERVICES, "{} services run", workloads.len());
        let wake_ups = cost::wake_ups(&own, IDLE_AFTER)?;
        ensure!(wake_ups == 0, "the supervisor does not rest for {IDLE_AFTER:?}");
        Ok(own)
    })?;
    Cost::of(&processes, WINDOW)
}

fn print(cost: &Cost, name: &str, peer: &Cost) {
    let mib = |kib: u64| kib as f64 / 1024.0;
    println!(
        "{name:28} {:9}  {:10.1}  {:10.2}  {:12.1}  {:8}",
        cost.processes,
        mib(cost.memory_kib),
        mib(cost.memory_kib) / mib(peer.memory_kib),
        mib(cost.pss_kib),
        cost.wake_ups,
    );
}
