//! Chooses and sends the chaos lane's kills, in rounds that each start from a fully recovered
//! system.
//!
//! A kill at a random time would almost always find upkeep idle. So a round first gives upkeep some
//! work, waits for that work to begin, and kills during it. A few untargeted kills follow.

use std::collections::{BTreeMap, HashSet};
use std::process::{Child, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use upkeep_os::process::{Identity, Process, Snapshot};
use upkeep_os::signal::Signal;

use super::service;
use super::table::{Role, Row, Table};
use crate::support::{self, Upkeep, guard, procfs};

const MAX_STRAY_KILLS: usize = 6;
/// Pauses are log-uniform, from 1 µs to about 16 ms.
const MAX_PAUSE_DOUBLINGS: u32 = 14;
/// The polling interval. The windows that a kill aims at last about a millisecond.
const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// The work that a kill is meant to interrupt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// A new daemon is still reconnecting to the keepers.
    Adoption,
    /// The replacement for a killed service has not printed yet.
    Respawn,
    /// The replacement for a killed keeper is still opening its files.
    Replacement,
    /// A service is printing as fast as it can.
    Logging,
}

/// A record of every kill so far.
#[derive(Default)]
pub struct KillLog {
    /// The number of `kill -9`s. One kill may have many victims.
    pub kills: u32,
    pub killed: HashSet<Identity>,
    /// How many kills interrupted each kind of work.
    pub interruptions: BTreeMap<Work, u32>,
    /// Services whose keeper was killed while they ran.
    pub lost_keeper: HashSet<Identity>,
    /// Services that were killed together with their keeper and the daemon. No process holds their
    /// pipes open, so the kernel discards the unread output.
    pub lost_pipes: HashSet<Identity>,
}

/// One round of kills. It focuses on one service, so that the kills interact.
pub struct Round<'a> {
    upkeep: &'a Upkeep,
    kill_log: &'a mut KillLog,
    random: fastrand::Rng,
    name: String,
    recovered: &'a Table,
    victims: Vec<Row>,
    /// Commands that race the watchdog to start a daemon. They may fail, because that daemon may be
    /// killed.
    starters: Vec<Child>,
}

impl<'a> Round<'a> {
    pub fn new(
        upkeep: &'a Upkeep,
        kill_log: &'a mut KillLog,
        random: fastrand::Rng,
        name: &str,
        recovered: &'a Table,
    ) -> Self {
        let (name, victims, starters) = (name.into(), Vec::new(), Vec::new());
        Self { upkeep, kill_log, random, name, recovered, victims, starters }
    }

    pub fn run(&mut self) -> Result<()> {
        match self.random.u8(..4) {
            0 => self.interrupt_adoption()?,
            1 => self.interrupt_respawn()?,
            2 => self.interrupt_replacement()?,
            _ => self.interrupt_logging()?,
        }
        for _ in 0..self.random.usize(..=MAX_STRAY_KILLS) {
            if self.has_killed(&Role::Daemon) && self.random.bool() {
                self.start_daemon()?;
            }
            self.pause();
            let victims = self.choose(&Table::read(), None);
            self.kill(victims)?;
        }
        Ok(())
    }

    /// Waits for the round's commands and kills to take effect, and returns the victims.
    pub fn finish(mut self) -> Result<Vec<Row>> {
        self.starters.iter_mut().try_for_each(|starter| starter.wait().map(drop))?;
        for row in &self.victims {
            watch_for(|| (!row.identity.is_alive()).then_some(()), "a killed process to end")?;
        }
        for row in self.recovered.0.iter().chain(&self.victims) {
            let Role::Service(name) = &row.role else { continue };
            if self.has_killed(&Role::Keeper(name.clone())) {
                self.kill_log.lost_keeper.insert(row.identity);
                if self.has_killed(&Role::Daemon) && self.kill_log.killed.contains(&row.identity) {
                    self.kill_log.lost_pipes.insert(row.identity);
                }
            }
        }
        Ok(self.victims)
    }

    fn interrupt_adoption(&mut self) -> Result<()> {
        let old = self.recovered.one(&Role::Daemon)?;
        // Allow 10% for the descriptors of probes, which come and go.
        let descriptors = procfs::descriptors(old.pid()).count() * 9 / 10;
        let mut children = NewChildren::of(guard::pid());
        let victims = match self.random.u8(..3) {
            0 => self.recovered.all(Role::is_upkeep),
            1 => vec![old, self.recovered.one(&self.service())?],
            _ => vec![old],
        };
        self.kill(victims)?;
        self.start_daemon()?;
        let daemon = watch_for(|| children.next(|row| row.role == Role::Daemon), "a new daemon")?;
        if self.random.bool() {
            let linked = self.random.usize(..descriptors);
            // The daemon exits at once if the watchdog has already started another.
            let has_linked = || {
                let is_over = !daemon.identity.is_alive();
                (is_over || procfs::descriptors(daemon.pid()).count() >= linked).then_some(())
            };
            watch_for(has_linked, "the new daemon to reach its keepers")?;
        }
        self.kill_into(Work::Adoption, Some(daemon.clone()), || {
            procfs::descriptors(daemon.pid()).count() < descriptors
        })
    }

    fn interrupt_respawn(&mut self) -> Result<()> {
        let mut children = NewChildren::of(self.recovered.one(&self.keeper())?.pid());
        self.kill(vec![self.recovered.one(&self.service())?])?;
        // Until it execs, the new process looks like its keeper. With no successor, the kill aims
        // at the exit report instead.
        let is_successor = |row: &Row| !matches!(row.role, Role::Child(_));
        let successor = match self.random.u8(..3) {
            0 => None,
            _ => Some(watch_for(|| children.next(is_successor), "a respawn")?.identity),
        };
        let (name, records) = (self.name.clone(), service::records(&self.name)?.len());
        let row = successor.map(|identity| Row { role: self.service(), identity });
        self.kill_into(Work::Respawn, row, || match successor {
            Some(identity) => service::printed(&name, identity) == 0,
            None => service::records(&name).is_ok_and(|now| now.len() == records),
        })
    }

    fn interrupt_replacement(&mut self) -> Result<()> {
        let old = self.recovered.one(&self.keeper())?;
        let descriptors = procfs::descriptors(old.pid()).count();
        let mut children = NewChildren::of(self.recovered.one(&Role::Template)?.pid());
        self.kill(vec![old])?;
        let identity =
            watch_for(|| children.next(|row| row.role != Role::JobRunner), "a keeper")?.identity;
        self.kill_into(Work::Replacement, Some(Row { role: self.keeper(), identity }), || {
            procfs::descriptors(identity.pid()).count() < descriptors
        })
    }

    fn interrupt_logging(&mut self) -> Result<()> {
        let (name, main) = (self.name.clone(), self.recovered.one(&self.service())?.identity);
        let printed = || service::printed(&name, main);
        let (before, head_start) = (printed(), self.random.u64(10..service::BURST / 2));
        send(main, Signal::from_number(service::BURST_SIGNAL).context("no such signal")?)?;
        watch_for(|| (printed() >= before + head_start).then_some(()), "a burst of output")?;
        let keeper = self.recovered.one(&self.keeper())?;
        self.kill_into(Work::Logging, Some(keeper), || printed() < before + service::BURST)
    }

    /// `worker` is the process that does the work, and the likeliest victim.
    fn kill_into(
        &mut self,
        work: Work,
        worker: Option<Row>,
        is_unfinished: impl Fn() -> bool,
    ) -> Result<()> {
        let victims = self.choose(self.recovered, worker);
        if self.random.bool() {
            self.pause();
        }
        let is_unfinished = is_unfinished();
        if self.kill(victims)? && is_unfinished {
            *self.kill_log.interruptions.entry(work).or_default() += 1;
        }
        Ok(())
    }

    fn choose(&mut self, table: &Table, worker: Option<Row>) -> Vec<Row> {
        let (keeper, service) = (self.keeper(), self.service());
        let table = Table(table.0.iter().cloned().chain(worker.clone()).collect());
        if self.random.u8(..3) == 0 && worker.is_some() {
            return worker.into_iter().collect();
        }
        match self.random.u8(..16) {
            0..3 => table.all(|role| *role == Role::Daemon),
            3..5 => table.all(|role| *role == Role::Template),
            5..9 => table.all(|role| *role == keeper),
            9..12 => table.all(|role| *role == service),
            12 => table.all(|role| *role == Role::Daemon || *role == keeper),
            13 => table.all(|role| matches!(role, Role::Keeper(_))),
            _ => table.all(Role::is_upkeep),
        }
    }

    /// Returns whether any of the victims was still alive.
    fn kill(&mut self, mut victims: Vec<Row>) -> Result<bool> {
        let before = self.victims.len();
        // Fork the generator, so that the number of victims does not change the seed's later
        // choices.
        self.random.fork().shuffle(&mut victims);
        for row in victims {
            if !self.kill_log.killed.contains(&row.identity) && send(row.identity, Signal::KILL)? {
                self.kill_log.killed.insert(row.identity);
                self.victims.push(row);
            }
        }
        let has_hit = self.victims.len() > before;
        self.kill_log.kills += u32::from(has_hit);
        Ok(has_hit)
    }

    fn start_daemon(&mut self) -> Result<()> {
        let mut command = self.upkeep.command(&["daemon", "start"]);
        self.starters.push(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        Ok(())
    }

    fn pause(&mut self) {
        let longest = 1 << self.random.u32(..=MAX_PAUSE_DOUBLINGS);
        thread::sleep(Duration::from_micros(self.random.u64(longest / 2..=longest)));
    }

    fn has_killed(&self, role: &Role) -> bool {
        self.victims.iter().any(|row| row.role == *role)
    }

    fn keeper(&self) -> Role {
        Role::Keeper(self.name.clone())
    }

    fn service(&self) -> Role {
        Role::Service(self.name.clone())
    }
}

/// Returns whether the process still existed.
fn send(to: Identity, signal: Signal) -> Result<bool> {
    Ok(Process::open(&to)?.map(|process| process.signal(signal)).transpose()?.is_some())
}

/// Yields the children that a process spawns from now on.
struct NewChildren {
    parent: u32,
    known: HashSet<u32>,
}

impl NewChildren {
    fn of(parent: u32) -> Self {
        Self { parent, known: procfs::children(parent).into_iter().collect() }
    }

    fn next(&mut self, wanted: impl Fn(&Row) -> bool) -> Option<Row> {
        let mut children = procfs::children(self.parent);
        children.retain(|pid| !self.known.contains(pid));
        let rows = children.into_iter().filter_map(|pid| Row::of(&Snapshot::of(pid)?));
        rows.inspect(|row| _ = self.known.insert(row.pid())).find(wanted)
    }
}

fn watch_for<T>(mut check: impl FnMut() -> Option<T>, what: &str) -> Result<T> {
    let started = Instant::now();
    loop {
        match check() {
            None if started.elapsed() < support::TIMEOUT => thread::sleep(POLL_INTERVAL),
            seen => return seen.with_context(|| format!("waited in vain for {what}")),
        }
    }
}
