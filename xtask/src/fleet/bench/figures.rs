//! What the benchmark measures of one fleet, and how.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::runtime;
use upkeep_fleet::settings::DEFAULT_HEARTBEAT;
use upkeep_testkit::fleet::{Host, Operator};
use upkeep_testkit::signal;

use crate::fleet::testbed::find;
use crate::support::measure::median;
use crate::support::{command, eventually, procfs};

/// For how many heartbeats the fleet is measured while nothing happens.
const IDLE_HEARTBEATS: u32 = 4;

pub struct Figures {
    pub status_ms: f64,
    /// From the signal that kills a service, until a running `fleet watch` prints its event.
    pub crash_ms: f64,
    /// A deploy to every host, with the default canary and batches.
    pub deploy_s: f64,
    pub agent_mib: f64,
    nats: IdleCost,
    monitor: IdleCost,
}

struct IdleCost {
    percent_of_core: f64,
    memory_mib: f64,
}

impl Figures {
    /// `real` is the one host that is not simulated, and `hosts` counts all.
    pub fn measure(operator: &Operator, real: &Host, hosts: usize) -> Result<Self> {
        wait_until_settled(operator, hosts)?;
        let [nats, monitor] =
            idle_costs([pid_of(operator, "nats")?, pid_of(operator, "monitor")?])?;
        let status_ms = median(11, || seconds_of(operator, "fleet status"))? * 1000.0;
        let crash_ms = crash_seconds(operator, real)? * 1000.0;
        let deploy_s = seconds_of(operator, &operator.publish("2"))?;
        // By now the agent has done all that it does: reports, events, a download and an upgrade.
        let agent_mib = anonymous_mib(real.agent_pid())?;
        Ok(Self { status_ms, crash_ms, deploy_s, agent_mib, nats, monitor })
    }

    pub fn costs(&self) -> [(&'static str, f64); 8] {
        [
            ("`fleet status` (ms)", self.status_ms),
            ("a crash to `fleet watch` (ms)", self.crash_ms),
            ("a deploy to all (s)", self.deploy_s),
            ("an agent's memory (MiB)", self.agent_mib),
            ("idle NATS (% of a core)", self.nats.percent_of_core),
            ("the memory of NATS (MiB)", self.nats.memory_mib),
            ("the idle monitor (% of a core)", self.monitor.percent_of_core),
            ("the monitor's memory (MiB)", self.monitor.memory_mib),
        ]
    }
}

/// Waits until every host is online, and the monitor has written each one's home into its record.
fn wait_until_settled(operator: &Operator, hosts: usize) -> Result<()> {
    let folder = Folder::at(&operator.path("ops"))?;
    let mut settled = 0;
    // There is no limit on the whole wait, as long as the number keeps rising.
    while settled < hosts {
        settled = eventually(|| {
            let roster =
                runtime::run(async { Fleet::connect(folder.clone()).await?.roster().await })?;
            let count =
                roster.hosts().filter(|it| it.is_online && it.member.home.is_some()).count();
            ensure!(count > settled, "only {count} of {hosts} hosts are online and recorded");
            Ok(count)
        })?;
    }
    Ok(())
}

fn pid_of(operator: &Operator, service: &str) -> Result<u32> {
    let status = operator.json("--file ops status");
    let node = find(&status["nodes"], "name", service)?;
    Ok(serde_json::from_value(node["pid"].clone())?)
}

fn idle_costs([first, second]: [u32; 2]) -> Result<[IdleCost; 2]> {
    let before = [procfs::cpu_time(first)?, procfs::cpu_time(second)?];
    let started = Instant::now();
    thread::sleep(DEFAULT_HEARTBEAT * IDLE_HEARTBEATS);
    let cost = |pid, before: Duration| -> Result<IdleCost> {
        let share =
            procfs::cpu_time(pid)?.saturating_sub(before).div_duration_f64(started.elapsed());
        Ok(IdleCost { percent_of_core: share * 100.0, memory_mib: anonymous_mib(pid)? })
    };
    Ok([cost(first, before[0])?, cost(second, before[1])?])
}

fn anonymous_mib(pid: u32) -> Result<f64> {
    Ok(procfs::figure(pid, "status", "RssAnon")? as f64 / 1024.0)
}

/// Not through the testkit's own `run`, which polls for the command's end.
fn seconds_of(operator: &Operator, words: &str) -> Result<f64> {
    let started = Instant::now();
    command::output(&mut operator.upkeep(words).into_command())?;
    Ok(started.elapsed().as_secs_f64())
}

/// The median of 21 crashes.
fn crash_seconds(operator: &Operator, real: &Host) -> Result<f64> {
    let words = "fleet watch --cursor now --timeout 10m --tick-interval 1s";
    let mut watch = operator.upkeep(words).into_command();
    let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut frames = BufReader::new(watch.stdout.take().context("no stdout")?).lines();
    let mut wait_for = |matches: fn(&Value) -> bool| -> Result<()> {
        while !matches(&serde_json::from_str(&frames.next().context("the watch has ended")??)?) {}
        Ok(())
    };
    let seconds = median(21, || {
        // This resets the delay before the next restart, which grows with each crash.
        real.ok("restart api");
        let service = real.pid("api");
        // The heartbeat shows that the watch has nothing earlier to read.
        wait_for(|frame| frame["watch"] == "heartbeat")?;
        let killed_at = Instant::now();
        signal(service, "KILL");
        wait_for(|frame| frame["event"]["kind"] == "service-crashed")?;
        Ok(killed_at.elapsed().as_secs_f64())
    });
    watch.kill().and_then(|()| watch.wait())?;
    real.ok("restart api");
    seconds
}
