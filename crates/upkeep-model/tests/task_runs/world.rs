//! The simulated daemon's loop over several runs, with their journals, keepers and processes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use upkeep_core::{Event, Exit, InstanceId, Progress, RunId, RunState};
use upkeep_model::{
    Action, Adoption, Effect, Input, Moment, Now, ProcessReport, ProcessStage, Run,
    StopRequestResult,
};

use crate::audit::Truth;

/// The number of runs: the standing run, and then the task runs.
pub const RUNS: usize = 3;
pub const STANDING: usize = 0;

/// An instance of one of the runs.
pub type InstanceKey = (usize, InstanceId);

#[derive(Default)]
pub struct Journal {
    events: Vec<Event>,
    synced: usize,
    pub state: RunState,
}

#[derive(Default)]
pub struct Daemon {
    pub runs: Vec<Run>,
    connected: BTreeSet<InstanceKey>,
    /// The keepers that have a report to send: their first, or one about a change.
    unreported: BTreeSet<InstanceKey>,
    /// The processes that have exited under this daemon, which may not know that yet.
    pub unreported_exits: BTreeSet<InstanceKey>,
    /// The answers about the cache that are on their way, including those to cancelled questions.
    cache_answers: Vec<(InstanceKey, Input)>,
    /// How many more effects the daemon carries out before it dies.
    effects_until_death: Option<u32>,
}

pub struct World {
    /// Holds the standing run's side files.
    pub context: upkeep_model::plan::PlanContext,
    pub rng: fastrand::Rng,
    pub time: Duration,
    epoch: u32,
    pub journals: [Journal; RUNS],
    pub daemon: Option<Daemon>,
    pub keepers: BTreeMap<InstanceKey, Option<ProcessReport>>,
    pub truth: Truth,
    pub covered: BTreeSet<String>,
    pub trace: Vec<String>,
}

pub fn run_id(run: usize) -> RunId {
    format!("run{run}").parse().expect("a valid name")
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (time, epoch, journals, daemon, keepers, truth, covered, trace) = Default::default();
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            context: Default::default(),
            rng,
            time,
            epoch,
            journals,
            daemon,
            keepers,
            truth,
            covered,
            trace,
        }
    }

    pub fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.time;
        Now { moment: Moment::default() + self.time, wall: wall.into() }
    }

    pub fn storm(&mut self) {
        for _ in 0..self.rng.u32(30..120) {
            match self.rng.u32(0..100) {
                0..35 => self.give_a_command(),
                35..55 => self.end_a_process(),
                55..80 => self.deliver_reports(70),
                80..88 => self.time += Duration::from_millis(self.rng.u64(0..3000)),
                88..90 => self.die(),
                90..96 => {
                    let effects_until_death = self.rng.u32(0..10);
                    self.wake().effects_until_death = Some(effects_until_death);
                }
                96..97 => self.cut_power(),
                _ => drop(self.wake()),
            }
            self.advance();
        }
    }

    /// Everything works from here on, and a person answers whatever is asked.
    pub fn calm(&mut self) {
        let now = self.now();
        self.wake().effects_until_death = None;
        self.wake().runs.iter_mut().for_each(|run| run.resume(now));
        for _ in 0..200 {
            self.advance();
            self.deliver_reports(100);
            self.advance();
            self.answer_everything();
            for key in Vec::from_iter(self.alive().into_iter().filter(|key| self.is_job(key))) {
                self.end(&key, Exit { code: Some(0), signal: None });
            }
            let deadline = self.wake().runs.iter().filter_map(Run::deadline).min();
            let is_going = |run: &Run| run.state().progress() == Some(Progress::Running);
            if deadline.is_none()
                && self.wake().unreported.is_empty()
                && !self.wake().runs.iter().any(is_going)
            {
                self.advance();
                if self.wake().unreported.is_empty()
                    && self.wake().runs.iter().all(|run| run.deadline().is_none())
                {
                    return self.audit_rest();
                }
            }
            // Keepers answer in no time, so the clock waits for them.
            if self.wake().unreported.is_empty() {
                self.time = self.time.max(deadline.unwrap_or_default().since(Moment::default()));
            }
        }
        panic!("it never comes to rest");
    }

    /// The daemon, which is started if there is none.
    pub fn wake(&mut self) -> &mut Daemon {
        if self.daemon.is_none() {
            self.trace.push("WAKE".into());
            let runs = (0..RUNS).map(|run| self.adopt(run)).collect();
            self.daemon = Some(Daemon { runs, ..Daemon::default() });
        }
        self.daemon.as_mut().expect("it was just started")
    }

    fn adopt(&mut self, index: usize) -> Run {
        let snapshot =
            serde_json::to_string(&self.journals[index].state).expect("it can be written");
        let state: RunState = serde_json::from_str(&snapshot).expect("and read back");
        assert_eq!(state, self.journals[index].state, "a snapshot lost something");
        let kept = self.keepers.keys().filter(|(run, _)| *run == index).map(|(_, id)| id.clone());
        let (kept, epoch, boots) = (kept.collect(), self.epoch.to_string(), self.rng.bool());
        let mut run = Run::new(run_id(index), state, self.rng.u64(..));
        run.adopt(self.now(), Adoption { pid: 1, epoch, is_boot: boots, alive: kept });
        run
    }

    fn die(&mut self) {
        self.trace.push("DIE".into());
        self.daemon = None;
    }

    fn cut_power(&mut self) {
        self.die();
        self.epoch += 1;
        self.keepers.clear();
        for journal in &mut self.journals {
            let length = self.rng.usize(journal.synced..=journal.events.len());
            self.covered.extend((length < journal.events.len()).then(|| "lost-tail".into()));
            journal.events.truncate(length);
            (journal.synced, journal.state) = (length, RunState::default());
            journal.events.iter().for_each(|event| journal.state.apply(event));
            self.trace.push(format!("POWER CUT, back to {length}"));
        }
        self.truth.lose_tail(&self.journals);
    }

    /// A command is acknowledged, or a task launched, only once the journal is on disk.
    pub fn sync(&mut self, run: usize) {
        self.journals[run].synced = self.journals[run].events.len();
    }

    /// One turn of the daemon's loop, or as much of it as the daemon lives through.
    pub fn advance(&mut self) {
        while self.turn() == Some(true) {}
        for (run, journal) in self.daemon.iter().flat_map(|daemon| &daemon.runs).zip(&self.journals)
        {
            assert_eq!(*run.state(), journal.state, "the state is not the fold");
        }
    }

    /// Returns whether a lease was requested or ended, or `None` if the daemon died.
    fn turn(&mut self) -> Option<bool> {
        let (now, mut is_unsettled) = (self.now(), false);
        self.carry_out(STANDING)?;
        for index in 1..RUNS {
            let [standing_run, task_run] =
                self.daemon.as_mut()?.runs.get_disjoint_mut([STANDING, index]).ok()?;
            task_run.sync_leases(now, Some(standing_run));
            self.carry_out(index)?;
            let [standing_run, task_run] =
                self.daemon.as_mut()?.runs.get_disjoint_mut([STANDING, index]).ok()?;
            let names = task_run.leases_to_request();
            if !names.is_empty() {
                let standing = (standing_run, &mut self.context);
                let lent = crate::commands::start(standing, now, names, None, Some(run_id(index)));
                task_run.record_lease_result(now, lent.map(drop));
                is_unsettled = true;
            } else if task_run.state().progress() != Some(Progress::Running) {
                is_unsettled |= standing_run.state().granted_leases.contains_key(&run_id(index));
                standing_run.end_leases(now, &run_id(index));
            }
        }
        Some(is_unsettled)
    }

    /// Carries out a run's effects. Returns `None` if the daemon is dead.
    pub fn carry_out(&mut self, run: usize) -> Option<()> {
        let now = self.now();
        loop {
            let effects = self.daemon.as_mut()?.runs[run].advance(now);
            if effects.is_empty() {
                return Some(());
            }
            let mut answers = Vec::new();
            for effect in effects {
                match &mut self.daemon.as_mut()?.effects_until_death {
                    Some(0) => {
                        self.covered.insert("killed-between-effects".into());
                        self.die();
                        return None;
                    }
                    effects_until_death => {
                        *effects_until_death = effects_until_death.map(|left| left - 1)
                    }
                }
                match effect {
                    Effect::Record(event) => self.append(run, &event),
                    Effect::ReleaseOp(op) => panic!("there is no release, and yet {op:?}"),
                    Effect::Act { instance, action } => {
                        answers.extend(
                            self.act(&(run, instance.clone()), action)
                                .map(|input| (instance, input)),
                        );
                    }
                }
            }
            for (id, input) in answers {
                self.daemon.as_mut()?.runs[run].handle(now, &id, input);
            }
        }
    }

    fn append(&mut self, run: usize, event: &Event) {
        let line = serde_json::to_string(event).expect("an event can be written");
        let event: Event = serde_json::from_str(&line).expect("and read back");
        let node = event.node.as_ref().map_or(String::new(), ToString::to_string);
        self.trace.push(format!(
            "{run}.{} {} {node} {:.300}",
            event.seq,
            event.kind,
            event.data.to_string()
        ));
        self.covered.insert(event.kind.clone());
        self.audit(run, &event);
        self.journals[run].state.apply(&event);
        self.journals[run].events.push(event);
    }

    /// Returns the answer, if the action has an immediate one.
    fn act(&mut self, key: &InstanceKey, action: Action) -> Option<Input> {
        let daemon = self.daemon.as_mut()?;
        match action {
            Action::ConnectKeeper => {
                let report = self.keepers.entry(key.clone()).or_default().clone();
                if daemon.connected.contains(key) {
                    return Some(Input::KeeperConnected(report));
                }
                daemon.unreported.insert(key.clone());
            }
            Action::RequestStop(incarnation) => {
                return Some(Input::StopRequestFinished {
                    incarnation,
                    result: StopRequestResult::NotConfigured,
                });
            }
            Action::RetireKeeper => {
                daemon.connected.remove(key);
                daemon.unreported.remove(key);
                assert!(!self.alive().contains(key), "{key:?}: let go while it runs");
                self.keepers.remove(key);
            }
            Action::CheckCache { incarnation, may_reuse } => {
                let is_hit = may_reuse && self.rng.bool();
                self.truth.cache_checks.insert(key.clone(), (incarnation, is_hit));
                daemon
                    .cache_answers
                    .push((key.clone(), Input::CacheChecked { incarnation, is_hit }));
            }
            Action::StoreResult(incarnation) => {
                let exit = self.truth.exits.get(key);
                assert!(exit.is_some_and(|exit| exit.is_success()), "{key:?} has no result");
                self.covered.insert("result-stored".into());
                let result = if self.rng.bool() { Ok(()) } else { Err("a file changed".into()) };
                daemon
                    .cache_answers
                    .push((key.clone(), Input::ResultStored { incarnation, result }));
            }
            _ if !daemon.connected.contains(key) => {}
            Action::Launch { incarnation, durably } => self.launch(key, incarnation, durably),
            Action::SignalStop { .. } if self.rng.bool() => {}
            Action::SignalStop { .. } | Action::Kill { .. } => {
                self.end(key, Exit { code: None, signal: Some(15) });
            }
            _ => {}
        }
        None
    }

    fn launch(&mut self, key: &InstanceKey, incarnation: u64, durably: bool) {
        if self.keepers[key].as_ref().is_some_and(|last| last.incarnation >= incarnation) {
            return;
        }
        if durably {
            self.sync(key.0);
        }
        self.audit_launch(key, incarnation);
        self.keepers.insert(key.clone(), Some(crate::support::running(incarnation)));
        self.wake().unreported.insert(key.clone());
    }

    pub fn alive(&self) -> Vec<InstanceKey> {
        let runs = |latest: &Option<ProcessReport>| {
            latest.as_ref().is_some_and(|report| report.stage == ProcessStage::Running)
        };
        self.keepers.iter().filter(|(_, seen)| runs(seen)).map(|(key, _)| key.clone()).collect()
    }

    /// Whether this is a task of a task run, and not a service of any run.
    pub fn is_job(&self, (run, id): &InstanceKey) -> bool {
        *run != STANDING && !self.journals[*run].state.is_service_copy(id.node())
    }

    fn end_a_process(&mut self) {
        let mut alive = self.alive();
        let spares_services = self.rng.u32(0..5) > 0;
        alive.retain(|key| self.is_job(key) || !spares_services);
        let code =
            self.rng.choice([Some(0), Some(0), Some(0), Some(0), Some(1), Some(1), None]).flatten();
        if let Some(key) = self.rng.choice(alive) {
            self.end(&key, Exit { code, signal: None });
        }
    }

    fn end(&mut self, key: &InstanceKey, exit: Exit) {
        let seen = self.keepers.get_mut(key).and_then(Option::as_mut);
        let Some(seen) = seen.filter(|seen| seen.stage == ProcessStage::Running) else { return };
        seen.stage = ProcessStage::Ended(exit);
        self.trace.push(format!("{}/{} {exit}", key.0, key.1));
        self.truth.exits.insert(key.clone(), exit);
        if let Some(daemon) = self.daemon.as_mut().filter(|daemon| daemon.connected.contains(key)) {
            daemon.unreported.insert(key.clone());
            daemon.unreported_exits.insert(key.clone());
        }
    }

    fn deliver_reports(&mut self, percent: u32) {
        let now = self.now();
        let Some(daemon) = &mut self.daemon else { return };
        for (key, input) in daemon.cache_answers.extract_if(.., |_| self.rng.u32(0..100) < percent)
        {
            daemon.runs[key.0].handle(now, &key.1, input);
        }
        for key in daemon.unreported.clone().into_iter().filter(|_| self.rng.u32(0..100) < percent)
        {
            daemon.unreported.remove(&key);
            daemon.unreported_exits.remove(&key);
            let report = self.keepers[&key].clone();
            let is_new = daemon.connected.insert(key.clone());
            let input = if is_new {
                Some(Input::KeeperConnected(report))
            } else {
                report.map(Input::Report)
            };
            input.into_iter().for_each(|input| daemon.runs[key.0].handle(now, &key.1, input));
        }
    }
}
