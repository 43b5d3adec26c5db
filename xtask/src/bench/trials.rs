//! The benchmark's measurements. Each trial starts one supervisor from scratch, and kills
//! everything afterwards.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::time::{ClockId, clock_gettime};
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;

use super::peers::{Peer, Supervisor, Tools, Work};
use super::table::Row;
use crate::support::cost::Cost;
use crate::support::measure::{median, median_of};
use crate::support::{self, guard};

/// Longer than any supervisor takes to consider a service stable, or to end its idle threads.
const SETTLE: Duration = Duration::from_secs(12);
const WINDOW: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(300);
const SAMPLES: usize = 21;
/// A log trial that takes fewer seconds than this is repeated.
const QUICK: f64 = 2.0;
const REPEATS: usize = 5;
const START_RECORD_SIZE: u64 = 31;
const LINE: usize = 100;
const LINES: u64 = 512_000_000 / LINE as u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Trial {
    Hundred,
    Thousand,
    PlainLogs,
    TimedLogs,
}

struct Running<'a> {
    supervisor: Supervisor<'a>,
    leader: Child,
    since: Duration,
}

impl Trial {
    /// Whether the trial applies. supervisord cannot timestamp lines, pm2 puts some timestamps in
    /// mid-line, and upkeep always timestamps.
    pub fn applies_to(self, peer: Peer) -> bool {
        !matches!(
            (self, peer),
            (Self::Thousand | Self::TimedLogs, Peer::Floor)
                | (Self::TimedLogs, Peer::Supervisord | Peer::Pm2)
                | (Self::PlainLogs, Peer::Upkeep)
        )
    }

    /// Short log trials are repeated, because their time depends on whether the page cache memory
    /// has been used recently.
    pub fn run(self, peer: Peer, tools: &Tools) -> Result<Vec<(Row, f64)>> {
        let first = self.run_once(peer, tools)?;
        let [(row @ (Row::PlainLogs | Row::TimedLogs), ..QUICK)] = first[..] else {
            return Ok(first);
        };
        Ok(vec![(row, median(REPEATS, || Ok(self.run_once(peer, tools)?[0].1))?)])
    }

    fn run_once(self, peer: Peer, tools: &Tools) -> Result<Vec<(Row, f64)>> {
        let work = match self {
            Self::Hundred => Work { services: 100, ..Work::default() },
            Self::Thousand => Work { services: 1000, ..Work::default() },
            _ => Work { services: 1, lines: LINES, has_times: self == Self::TimedLogs },
        };
        let supervisor = Supervisor::new(peer, tools, work)?;
        // Flush now, so that an earlier trial's writes do not slow this one.
        support::command::run(&mut std::process::Command::new("sync"))?;
        let mut running = Running { since: clock(), leader: supervisor.start()?, supervisor };
        let figures = match self {
            Self::Hundred => running.hundred(peer)?,
            Self::Thousand => running.thousand()?,
            Self::PlainLogs => vec![(Row::PlainLogs, running.log()?)],
            Self::TimedLogs => vec![(Row::TimedLogs, running.log()?)],
        };
        support::eventually(|| {
            let left = guard::processes();
            left.iter().try_for_each(|process| process.signal(Signal::KILL))?;
            ensure!(left.is_empty(), "{} processes are left", left.len());
            Ok(())
        })?;
        running.leader.wait()?;
        Ok(figures)
    }
}

impl Running<'_> {
    fn hundred(&self, peer: Peer) -> Result<Vec<(Row, f64)>> {
        let workloads = self.start_records(100)?;
        sleep(SETTLE);
        let mut figures = Vec::new();
        if peer != Peer::Floor {
            let cost = cost(&workloads, WINDOW)?;
            figures.extend(memory(&cost, 100));
            figures.extend([(Row::WakeUps, cost.wake_ups as f64), (Row::Status, self.status()?)]);
        }
        let mut times = Vec::new();
        for (pid, _) in &workloads[..SAMPLES] {
            let (victim, killed) = (Snapshot::of(*pid).context("it has ended")?, clock());
            victim.signal(Signal::KILL)?;
            // Sleep instead of polling, so that the benchmark does not compete for a core.
            sleep(Duration::from_millis(100));
            let (_, back) = self.start_records(101 + times.len())?[100 + times.len()];
            times.push((back - killed).as_secs_f64() * 1e3);
        }
        figures.push((Row::Replace, median_of(times)));
        Ok(figures)
    }

    fn thousand(&self) -> Result<Vec<(Row, f64)>> {
        let workloads = self.start_records(1000)?;
        let last = workloads.iter().map(|(_, at)| *at).max().unwrap_or(self.since);
        sleep(SETTLE);
        let mut figures = memory(&cost(&workloads, Duration::ZERO)?, 1000).to_vec();
        let (asked, stopper) = (Instant::now(), self.supervisor.stop(self.leader.id())?);
        for (pid, _) in &workloads {
            wait_until(|| Ok(!Snapshot::of(*pid).is_some_and(|process| process.alive)))?;
        }
        figures.push((Row::Stop, asked.elapsed().as_secs_f64()));
        figures.push((Row::Start, (last - self.since).as_secs_f64()));
        stopper.map(|mut stopper| stopper.wait()).transpose()?;
        Ok(figures)
    }

    fn status(&self) -> Result<f64> {
        let mut times = Vec::new();
        for _ in 0..SAMPLES {
            let (mut status, asked) = (self.supervisor.status(), Instant::now());
            ensure!(status.stdout(Stdio::null()).status()?.success(), "{status:?} failed");
            times.push(asked.elapsed().as_secs_f64() * 1e3);
        }
        Ok(median_of(times))
    }

    /// The seconds from the workload's start until its last line is in the log. Also verifies every
    /// line.
    fn log(&self) -> Result<f64> {
        let (_, started) = self.start_records(1)?[0];
        wait_until(|| {
            let Some(Ok(file)) = self.supervisor.log_files().last().map(File::open) else {
                return Ok(false);
            };
            let (mut tail, length) = ([0; LINE], file.metadata()?.len());
            let is_read = file.read_exact_at(&mut tail, length.saturating_sub(LINE as u64)).is_ok();
            Ok(is_read && is_line(&tail, LINES - 1))
        })?;
        let took = (clock() - started).as_secs_f64();

        let mut whole: Box<dyn Read> = Box::new(std::io::empty());
        for file in self.supervisor.log_files() {
            whole = Box::new(whole.chain(File::open(file)?));
        }
        let (mut whole, mut line) = (BufReader::new(whole), Vec::new());
        for number in 0..LINES {
            line.clear();
            whole.read_until(b'\n', &mut line)?;
            ensure!(
                is_line(&line, number),
                "line {number} is {:?}",
                String::from_utf8_lossy(&line)
            );
        }
        Ok(took)
    }

    /// Waits until `count` workloads have started, and returns each one's PID and start time.
    fn start_records(&self, count: usize) -> Result<Vec<(u32, Duration)>> {
        let file = self.supervisor.folder.join("beacons");
        wait_until(|| Ok(fs::metadata(&file)?.len() >= count as u64 * START_RECORD_SIZE))?;
        let parse = |line: &str| {
            let (pid, nanos) = line.trim_start().split_once(' ').context("a torn beacon")?;
            Ok((pid.parse()?, Duration::from_nanos(nanos.parse()?)))
        };
        fs::read_to_string(&file)?.lines().map(parse).collect()
    }
}

/// The monotonic clock, which workloads also record. `Instant` does not expose its value.
fn clock() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// Whether `line` is the workload's line with that number, after any timestamp.
fn is_line(line: &[u8], number: u64) -> bool {
    let Some((digits, rest)) = line.last_chunk::<LINE>().map(|line| line.split_at(10)) else {
        return false;
    };
    str::from_utf8(digits).is_ok_and(|digits| digits.parse() == Ok(number))
        && rest.strip_suffix(b"\n") == Some(&[b'x'; LINE - 11])
}

fn cost(workloads: &[(u32, Duration)], window: Duration) -> Result<Cost> {
    let mut own = guard::processes();
    own.retain(|process| workloads.iter().all(|(pid, _)| *pid != process.pid));
    Cost::of(&own, window)
}

fn memory(cost: &Cost, services: usize) -> [(Row, f64); 2] {
    let mib = |kib: u64| kib as f64 / 1024.0;
    [(Row::Memory(services), mib(cost.memory_kib)), (Row::FullPss(services), mib(cost.pss_kib))]
}

fn wait_until(mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds()? {
        if started.elapsed() > TIMEOUT {
            bail!("it took more than {TIMEOUT:?}");
        }
        sleep(Duration::from_millis(2));
    }
    Ok(())
}
