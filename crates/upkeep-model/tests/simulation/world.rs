//! The state of the simulation: its clock, its queue of timers, and the random faults of the storm.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use upkeep_core::{Exit, InstanceId};
use upkeep_model::plan::PlanContext;
use upkeep_model::{Input, Moment, Now};

use crate::commands::{Config, Expectations};
use crate::daemon::{Crash, Daemon, Journal};
use crate::keeper::Keeper;
use crate::plans::Announced;
use crate::rollouts::RolloutHistory;
use crate::services::{Pid, Process};
use crate::shortages::Shortages;

/// Every delay is a multiple of this, so that things often happen at the same instant.
pub const TICK: Duration = Duration::from_millis(10);

pub struct World {
    pub rng: fastrand::Rng,
    pub time: Duration,
    /// The wall clock's reading minus `time`. A clock jump changes it.
    wall_start: Duration,
    pub is_calm: bool,
    pub timers: BTreeMap<(Duration, u64), Timer>,
    scheduled: u64,
    pub config: Config,
    pub expected: Expectations,
    pub announced: Announced,
    pub rollouts: RolloutHistory,
    /// Holds the side files.
    pub context: PlanContext,
    pub daemon: Option<Daemon>,
    pub journal: Journal,
    pub epoch: u32,
    pub keepers: BTreeMap<InstanceId, Keeper>,
    /// For each instance, the time until which no keeper can be started.
    pub outages: BTreeMap<InstanceId, Duration>,
    pub shortages: Shortages,
    /// Every process since the last power cut, by PID.
    pub processes: Vec<Process>,
    pub covered: BTreeSet<String>,
    pub trace: Option<Vec<String>>,
}

#[derive(Debug)]
pub enum Timer {
    /// A probe, a drain, a hook or a stop request has finished.
    Reply(InstanceId, Input),
    /// The daemon connects to a keeper, or fails to.
    Connect(InstanceId),
    /// A keeper sends its state.
    Report(InstanceId),
    Ready(Pid),
    /// The process pings its watchdog, or asks for more time.
    Pulse(Pid),
    Recover(Pid),
    Exit(Pid, Exit),
    Killed {
        pid: Pid,
        main_only: bool,
    },
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            config: Config::new(&mut rng),
            rng,
            time: Duration::ZERO,
            wall_start: Duration::from_secs(1_800_000_000),
            is_calm: false,
            timers: BTreeMap::new(),
            scheduled: 0,
            expected: Expectations::default(),
            announced: Announced::default(),
            rollouts: RolloutHistory::default(),
            context: PlanContext::default(),
            daemon: None,
            journal: Journal::default(),
            epoch: 0,
            keepers: BTreeMap::new(),
            outages: BTreeMap::new(),
            shortages: Shortages::new(),
            processes: Vec::new(),
            covered: BTreeSet::new(),
            trace: None,
        }
    }

    pub fn storm(&mut self) {
        self.up();
        for _ in 0..self.rng.u32(10..50) {
            let longest = self.pick(&[0, 30, 30, 300, 300, 2_000, 2_000, 12_000]);
            let pause = self.delay(0..=longest);
            self.run_until(self.time + pause);
            self.disturb();
        }
    }

    fn disturb(&mut self) {
        match self.rng.u32(0..108) {
            0..38 => self.command(),
            38..68 => self.disturb_a_process(),
            68..73 => self.start_external_process(),
            73..81 => self.kill_a_keeper(),
            81..84 => self.die(Crash::Killed),
            84..90 => self.schedule_crash(),
            90..92 => self.die(Crash::PowerCut),
            92..95 => self.jump_the_clock(),
            100.. => self.start_a_shortage(),
            _ => drop(self.wake_daemon()),
        }
        self.advance();
    }

    fn jump_the_clock(&mut self) {
        self.cover("clock-jump");
        let day = Duration::from_secs(86_400);
        self.wall_start = self.wall_start + self.delay(0..=2 * 86_400_000) - day;
    }

    /// Runs each timer and deadline up to `end`.
    pub fn run_until(&mut self, end: Duration) {
        loop {
            let planned = self.timers.first_key_value().map(|((at, _), _)| *at);
            let next = planned.into_iter().chain(self.deadline()).min();
            let Some(next) = next.filter(|next| *next <= end) else { break };
            self.time = next;
            while let Some(due) = self.timers.first_entry().filter(|entry| entry.key().0 == next) {
                let timer = due.remove();
                self.fire(timer);
                if self.rng.bool() {
                    self.advance();
                }
            }
            self.advance();
        }
        self.time = end;
    }

    fn fire(&mut self, timer: Timer) {
        if !matches!(timer, Timer::Reply(..) | Timer::Pulse(_)) {
            self.log(format_args!("{timer:?}"));
        }
        match timer {
            Timer::Reply(id, input) => self.deliver_reply(&id, input),
            Timer::Connect(id) => self.connect(&id),
            Timer::Report(id) => self.report(&id),
            Timer::Ready(pid) => self.become_ready(pid),
            Timer::Pulse(pid) => self.pulse(pid),
            Timer::Recover(pid) => self.recover(pid),
            Timer::Exit(pid, exit) => self.exit(pid, exit),
            Timer::Killed { pid, main_only } => self.killed(pid, main_only),
        }
    }

    pub fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH + self.wall_start + self.time;
        Now { moment: Moment::default() + self.time, wall: wall.into() }
    }

    pub fn after(&mut self, delay: Duration, timer: Timer) {
        self.scheduled += 1;
        self.timers.insert((self.time + delay, self.scheduled), timer);
    }

    pub fn within(&mut self, millis: RangeInclusive<u32>, timer: Timer) {
        let delay = self.delay(millis);
        self.after(delay, timer);
    }

    pub fn delay(&mut self, millis: RangeInclusive<u32>) -> Duration {
        TICK * (self.rng.u32(millis) / 10)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }

    /// True this many times in a hundred during the storm, and never in the calm.
    pub fn has_fault(&mut self, percent: u32) -> bool {
        !self.is_calm && self.rng.u32(0..100) < percent
    }

    pub fn cover(&mut self, what: &str) {
        self.log(format_args!("({what})"));
        if !self.covered.contains(what) {
            self.covered.insert(what.into());
        }
    }

    pub fn log(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:7.2} {line}", self.time.as_secs_f64()));
        }
    }
}

pub fn pick<T: Clone>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
