//! The clock, the agenda, and the faults of the storm.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use upkeep_core::{Exit, InstanceId};
use upkeep_model::{Input, Moment, Now, plan::PlanContext};

use crate::{
    commands::{Config, Wishes},
    daemon::{Daemon, Death, Journal},
    keeper::Keeper,
    plans::Announced,
    services::{Pid, Process},
    shortages::Shortages,
};

/// Every delay is a multiple of this, so that things often happen at the same instant.
pub const TICK: Duration = Duration::from_millis(10);

pub struct World {
    pub rng: fastrand::Rng,
    pub time: Duration,
    /// What the wall clock read when `time` was zero, going by what it reads now.
    wall_start: Duration,
    pub is_calm: bool,
    pub agenda: BTreeMap<(Duration, u64), Happening>,
    scheduled: u64,
    pub config: Config,
    pub wishes: Wishes,
    pub announced: Announced,
    /// It holds the side files.
    pub context: PlanContext,
    pub daemon: Option<Daemon>,
    pub journal: Journal,
    pub epoch: u32,
    pub keepers: BTreeMap<InstanceId, Keeper>,
    /// Until when no new keeper can be had for an instance.
    pub outages: BTreeMap<InstanceId, Duration>,
    pub shortages: Shortages,
    /// Every process since the last power cut, by PID.
    pub processes: Vec<Process>,
    pub covered: BTreeSet<String>,
    pub trace: Option<Vec<String>>,
}

#[derive(Debug)]
pub enum Happening {
    /// A probe or a stop request is over.
    Reply(InstanceId, Input),
    /// The daemon gets through to a keeper, or fails to.
    Connect(InstanceId),
    /// A keeper sends its state.
    Report(InstanceId),
    Ready(Pid),
    /// The process does what it does now and then: ping its watchdog, or ask for more time.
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
            agenda: BTreeMap::new(),
            scheduled: 0,
            wishes: Wishes::default(),
            announced: Announced::default(),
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
            38..68 => self.upset_a_process(),
            68..73 => self.start_a_stranger(),
            73..81 => self.kill_a_keeper(),
            81..84 => self.die(Death::Killed),
            84..90 => self.light_fuse(),
            90..92 => self.die(Death::PowerCut),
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

    /// Goes through each happening and deadline up to `end`.
    pub fn run_until(&mut self, end: Duration) {
        loop {
            let planned = self.agenda.first_key_value().map(|((at, _), _)| *at);
            let next = planned.into_iter().chain(self.deadline()).min();
            let Some(next) = next.filter(|next| *next <= end) else { break };
            self.time = next;
            while let Some(due) = self.agenda.first_entry().filter(|it| it.key().0 == next) {
                let happening = due.remove();
                self.happen(happening);
                if self.rng.bool() {
                    self.advance();
                }
            }
            self.advance();
        }
        self.time = end;
    }

    fn happen(&mut self, happening: Happening) {
        if !matches!(happening, Happening::Reply(..) | Happening::Pulse(_)) {
            self.note(format_args!("{happening:?}"));
        }
        match happening {
            Happening::Reply(id, input) => self.deliver_reply(&id, input),
            Happening::Connect(id) => self.connect(&id),
            Happening::Report(id) => self.report(&id),
            Happening::Ready(pid) => self.become_ready(pid),
            Happening::Pulse(pid) => self.pulse(pid),
            Happening::Recover(pid) => self.recover(pid),
            Happening::Exit(pid, exit) => self.exit(pid, exit),
            Happening::Killed { pid, main_only } => self.killed(pid, main_only),
        }
    }

    pub fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH + self.wall_start + self.time;
        Now { moment: Moment::default() + self.time, wall: wall.into() }
    }

    pub fn after(&mut self, delay: Duration, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.time + delay, self.scheduled), happening);
    }

    pub fn within(&mut self, millis: RangeInclusive<u32>, happening: Happening) {
        let delay = self.delay(millis);
        self.after(delay, happening);
    }

    pub fn delay(&mut self, millis: RangeInclusive<u32>) -> Duration {
        TICK * (self.rng.u32(millis) / 10)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }

    /// Whether something goes wrong that does so this many times in a hundred, in the storm.
    pub fn mishap(&mut self, percent: u32) -> bool {
        !self.is_calm && self.rng.u32(0..100) < percent
    }

    pub fn cover(&mut self, what: &str) {
        self.note(format_args!("({what})"));
        if !self.covered.contains(what) {
            self.covered.insert(what.into());
        }
    }

    pub fn note(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:7.2} {line}", self.time.as_secs_f64()));
        }
    }
}

pub fn pick<T: Clone>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
