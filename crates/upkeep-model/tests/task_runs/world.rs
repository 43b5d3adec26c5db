//! The daemon's loop over several runs, their journals, and keepers with plain processes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use upkeep_core::{Event, Exit, InstanceId, Progress, RunId, RunState};
use upkeep_model::{
    Action, Adoption, Effect, Input, Moment, Now, ProcessReport, ProcessStage, Run,
};

use crate::audit::Truth;

/// The standing run, and then the task runs.
pub const RUNS: usize = 3;
pub const STANDING: usize = 0;

/// An instance of one of the runs.
pub type Place = (usize, InstanceId);

#[derive(Default)]
pub struct Journal {
    events: Vec<Event>,
    synced: usize,
    pub state: RunState,
}

#[derive(Default)]
pub struct Daemon {
    pub runs: Vec<Run>,
    linked: BTreeSet<Place>,
    /// The keepers that have yet to be heard: for the first time, or about a change.
    unheard: BTreeSet<Place>,
    /// The processes that ended under this daemon, which may not know it yet.
    pub bereaved: BTreeSet<Place>,
    /// How many more effects it carries out before it dies.
    fuse: Option<u32>,
}

pub struct World {
    /// It holds the standing run's side files.
    pub context: upkeep_model::plan::PlanContext,
    pub rng: fastrand::Rng,
    pub time: Duration,
    epoch: u32,
    pub journals: [Journal; RUNS],
    pub daemon: Option<Daemon>,
    pub keepers: BTreeMap<Place, Option<ProcessReport>>,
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
                0..35 => self.order(),
                35..55 => self.end_a_process(),
                55..80 => self.hear_keepers(70),
                80..88 => self.time += Duration::from_millis(self.rng.u64(0..3000)),
                88..90 => self.die(),
                90..96 => {
                    let fuse = self.rng.u32(0..10);
                    self.wake().fuse = Some(fuse);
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
        self.wake().fuse = None;
        self.wake().runs.iter_mut().for_each(|run| run.resume(now));
        for _ in 0..200 {
            self.advance();
            self.hear_keepers(100);
            self.advance();
            self.answer_everything();
            for place in self.alive().into_iter().filter(|(run, _)| *run != STANDING) {
                self.end(&place, Exit { code: Some(0), signal: None });
            }
            let deadline = self.wake().runs.iter().filter_map(Run::deadline).min();
            let is_going = |it: &Run| it.state().progress() == Some(Progress::Running);
            if deadline.is_none()
                && self.wake().unheard.is_empty()
                && !self.wake().runs.iter().any(is_going)
            {
                self.advance();
                if self.wake().unheard.is_empty()
                    && self.wake().runs.iter().all(|it| it.deadline().is_none())
                {
                    return self.audit_rest();
                }
            }
            // Keepers answer in no time, so the clock waits for them.
            if self.wake().unheard.is_empty() {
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
        for (run, journal) in self.daemon.iter().flat_map(|it| &it.runs).zip(&self.journals) {
            assert_eq!(*run.state(), journal.state, "the state is not the fold");
        }
    }

    /// Says whether one run has asked something of another.
    fn turn(&mut self) -> Option<bool> {
        let (now, mut is_unsettled) = (self.now(), false);
        self.carry_out(STANDING)?;
        for index in 1..RUNS {
            let [lender, borrower] =
                self.daemon.as_mut()?.runs.get_disjoint_mut([STANDING, index]).ok()?;
            borrower.sync_leases(now, Some(lender));
            self.carry_out(index)?;
            let [lender, borrower] =
                self.daemon.as_mut()?.runs.get_disjoint_mut([STANDING, index]).ok()?;
            let names = borrower.leases_to_request();
            if !names.is_empty() {
                let standing = (lender, &mut self.context);
                let lent = crate::orders::start(standing, now, names, None, Some(run_id(index)));
                borrower.record_lease_result(now, lent.map(drop));
                is_unsettled = true;
            } else if borrower.state().progress() != Some(Progress::Running) {
                is_unsettled |= lender.state().borrowers.contains_key(&run_id(index));
                lender.end_leases(now, &run_id(index));
            }
        }
        Some(is_unsettled)
    }

    /// `None` if the daemon is dead.
    pub fn carry_out(&mut self, run: usize) -> Option<()> {
        let now = self.now();
        loop {
            let effects = self.daemon.as_mut()?.runs[run].advance(now);
            if effects.is_empty() {
                return Some(());
            }
            let mut answers = Vec::new();
            for effect in effects {
                match &mut self.daemon.as_mut()?.fuse {
                    Some(0) => {
                        self.covered.insert("killed-between-effects".into());
                        self.die();
                        return None;
                    }
                    fuse => *fuse = fuse.map(|left| left - 1),
                }
                match effect {
                    Effect::Record(event) => self.append(run, &event),
                    Effect::ReleaseOp(deed) => panic!("there is no release, and yet {deed:?}"),
                    Effect::Act { instance, action } => {
                        answers.extend(
                            self.act(&(run, instance.clone()), action).map(|it| (instance, it)),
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

    /// Gives the answer, if there is one at once.
    fn act(&mut self, place: &Place, action: Action) -> Option<Input> {
        let daemon = self.daemon.as_mut()?;
        match action {
            Action::ConnectKeeper => {
                let sighting = self.keepers.entry(place.clone()).or_default().clone();
                if daemon.linked.contains(place) {
                    return Some(Input::KeeperConnected(sighting));
                }
                daemon.unheard.insert(place.clone());
            }
            Action::RequestStop(incarnation) => {
                return Some(Input::StopRequestFinished { incarnation, delivered: false });
            }
            Action::RetireKeeper => {
                daemon.linked.remove(place);
                daemon.unheard.remove(place);
                assert!(!self.alive().contains(place), "{place:?}: let go while it runs");
                self.keepers.remove(place);
            }
            _ if !daemon.linked.contains(place) => {}
            Action::Launch { incarnation, durably } => self.launch(place, incarnation, durably),
            Action::SignalStop { .. } if self.rng.bool() => {}
            Action::SignalStop { .. } | Action::Kill { .. } => {
                self.end(place, Exit { code: None, signal: Some(15) });
            }
            _ => {}
        }
        None
    }

    fn launch(&mut self, place: &Place, incarnation: u64, durably: bool) {
        if self.keepers[place].as_ref().is_some_and(|last| last.incarnation >= incarnation) {
            return;
        }
        if durably {
            self.sync(place.0);
        }
        self.audit_launch(place);
        self.keepers.insert(place.clone(), Some(crate::support::running(incarnation)));
        self.wake().unheard.insert(place.clone());
    }

    pub fn alive(&self) -> Vec<Place> {
        let runs = |it: &Option<ProcessReport>| {
            it.as_ref().is_some_and(|it| it.stage == ProcessStage::Running)
        };
        self.keepers.iter().filter(|(_, seen)| runs(seen)).map(|(place, _)| place.clone()).collect()
    }

    fn end_a_process(&mut self) {
        let mut alive = self.alive();
        let spares_services = self.rng.u32(0..5) > 0;
        alive.retain(|(run, _)| *run != STANDING || !spares_services);
        let code =
            self.rng.choice([Some(0), Some(0), Some(0), Some(0), Some(1), Some(1), None]).flatten();
        if let Some(place) = self.rng.choice(alive) {
            self.end(&place, Exit { code, signal: None });
        }
    }

    fn end(&mut self, place: &Place, exit: Exit) {
        let seen = self.keepers.get_mut(place).and_then(Option::as_mut);
        let Some(seen) = seen.filter(|seen| seen.stage == ProcessStage::Running) else { return };
        seen.stage = ProcessStage::Ended(exit);
        self.trace.push(format!("{}/{} {exit}", place.0, place.1));
        self.truth.exits.insert(place.clone(), exit);
        if let Some(daemon) = self.daemon.as_mut().filter(|it| it.linked.contains(place)) {
            daemon.unheard.insert(place.clone());
            daemon.bereaved.insert(place.clone());
        }
    }

    fn hear_keepers(&mut self, percent: u32) {
        let now = self.now();
        let Some(daemon) = &mut self.daemon else { return };
        for place in daemon.unheard.clone().into_iter().filter(|_| self.rng.u32(0..100) < percent) {
            daemon.unheard.remove(&place);
            daemon.bereaved.remove(&place);
            let sighting = self.keepers[&place].clone();
            let is_new = daemon.linked.insert(place.clone());
            let input = if is_new {
                Some(Input::KeeperConnected(sighting))
            } else {
                sighting.map(Input::Report)
            };
            input.into_iter().for_each(|input| daemon.runs[place.0].handle(now, &place.1, input));
        }
    }
}
