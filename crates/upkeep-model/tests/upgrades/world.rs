//! The simulated daemon with its journal: it drives the model, and suffers the faults.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use upkeep_core::upgrade::{ReleaseFolder, UpgradeRecord};
use upkeep_core::{Event, InstanceId, Project, RunState};
use upkeep_model::plan::{PlanContext, Request};
use upkeep_model::{Adoption, Effect, Input, Moment, Now, ReleaseOp, Run};

use crate::case::{Case, name};
use crate::keepers::Process;
use crate::release_ops::Disk;
use crate::support;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    /// Whether the next daemon is started at boot, or by a command.
    PowerCut {
        boots: bool,
    },
    StopApi,
    Down,
    HaltAndResume,
    Cancel,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::Kill,
        Self::PowerCut { boots: true },
        Self::PowerCut { boots: true },
        Self::PowerCut { boots: false },
        Self::StopApi,
        Self::Down,
        Self::HaltAndResume,
        Self::Cancel,
    ];
}

/// When the daemon is killed over and over, so that one play has a kill at each event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kills {
    Never,
    /// The event is lost, and the actions before it have been taken.
    BeforeEachEvent,
    AfterEachEvent,
}

#[derive(Clone)]
pub enum Pending {
    Input(InstanceId, Input),
    ReleaseOp(ReleaseOp),
}

pub struct World {
    pub case: Case,
    pub disk: Disk,
    pub keepers: BTreeMap<InstanceId, Option<Process>>,
    pub state: RunState,
    /// The state that is on disk, and the events since.
    synced: (RunState, Vec<Event>),
    pub run: Run,
    pub context: PlanContext,
    /// The instances that the plan of the upgrade names.
    pub planned: BTreeSet<InstanceId>,
    pub pending: VecDeque<Pending>,
    pub time: Duration,
    epoch: u32,
    /// Whether the upgrade under test has begun. Until then no version has a defect.
    pub has_begun: bool,
    faults: Vec<(u32, Fault)>,
    kills: Kills,
    /// Whether an event, other than a daemon's first, has been written since the last of `kills`.
    has_progressed: bool,
    pub past_faults: Vec<Fault>,
    pub launches: BTreeMap<InstanceId, u32>,
    /// Whether a service has been launched in the old version since the upgrade began.
    pub has_restarted_old: bool,
    /// Whether the new version has passed every check that comes before `settle`.
    pub is_verified: bool,
    /// The state before the upgrade.
    pub before: RunState,
    pub effects: u32,
    /// The number of the effect that follows the start of each step.
    pub step_starts: Vec<u32>,
    pub covered: BTreeSet<String>,
    pub trace: Vec<String>,
}

impl World {
    fn new(case: Case, disk: Disk, state: RunState, time: Duration) -> Self {
        let (keepers, pending, faults, past_faults, launches, covered, trace) = Default::default();
        let (run, synced) = (new_run(&state), (state.clone(), Vec::new()));
        let (epoch, effects, has_begun) = (0, 0, false);
        Self {
            case,
            disk,
            keepers,
            before: state.clone(),
            state,
            synced,
            run,
            context: PlanContext::default(),
            planned: BTreeSet::new(),
            pending,
            time,
            epoch,
            has_begun,
            faults,
            kills: Kills::Never,
            has_progressed: false,
            past_faults,
            launches,
            has_restarted_old: false,
            is_verified: false,
            effects,
            step_starts: Vec::new(),
            covered,
            trace,
        }
    }

    /// Unless it is a first install, the nodes run version 1.
    pub fn prepare(case: Case) -> Self {
        let mut world = Self::new(case, Disk::default(), RunState::default(), Duration::ZERO);
        world.wake(false);
        world.carry_out();
        if !world.case.is_first {
            if world.case.has_history {
                world.move_to("0");
            }
            world.move_to("1");
            world.finish_pending();
        }
        world
    }

    /// A copy under a new daemon. Each fault strikes at the effect with its number.
    pub fn fork(&self, faults: Vec<(u32, Fault)>, kills: Kills) -> Self {
        let mut world =
            Self::new(self.case.clone(), self.disk.clone(), self.state.clone(), self.time);
        (world.keepers, world.context) = (self.keepers.clone(), self.context.clone());
        world.wake(false);
        world.finish_pending();
        Self { faults, kills, effects: 0, has_begun: true, ..world }
    }

    /// Does all that can be done without time passing.
    fn finish_pending(&mut self) {
        while self.carry_out() || !self.pending.is_empty() && self.step() {}
    }

    pub fn upgrade(&mut self) {
        self.move_to("2");
        (self.faults, self.kills) = (Vec::new(), Kills::Never);
        self.finish_pending();
        self.audit_rest();
    }

    fn move_to(&mut self, target: &str) {
        fn release(state: &RunState) -> (Option<&UpgradeRecord>, bool) {
            let release = state.releases.values().next();
            (release.and_then(|app| app.record.as_ref()), state.upgrades().next().is_some())
        }
        let before = release(&self.state).0.cloned();
        for _ in 0..10_000 {
            let (record, is_upgrading) = release(&self.state);
            let is_new = record != before.as_ref();
            if is_new && !is_upgrading {
                return;
            }
            // The client asks again if the daemon has died before its request was on disk.
            if !is_new && self.run.state().upgrades().next().is_none() {
                self.request(target);
            }
            assert!(self.step(), "it waits for something that is not coming");
        }
        panic!("it never ends");
    }

    fn request(&mut self, target: &str) {
        let project = Project::new(run_id(), "id:shop");
        let (now, request) = (self.now(), self.case.request(&project, target));
        let (current, versions) =
            (self.disk.current.clone(), self.disk.versions.iter().cloned().collect());
        self.context.releases.insert(name("app"), ReleaseFolder { current, versions });
        let taken =
            support::command(&mut self.run, &mut self.context, now, Request::Upgrade(&request));
        let changes = taken.expect("the upgrade is taken").planned.changes;
        self.planned.extend(changes.into_iter().map(|change| change.node));
    }

    fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.time;
        Now { moment: Moment::default() + self.time, wall: wall.into() }
    }

    fn wake(&mut self, boots: bool) {
        self.pending.clear();
        self.run = new_run(&self.state);
        let (epoch, kept) = (self.epoch.to_string(), self.keepers.keys().cloned().collect());
        self.run.adopt(self.now(), Adoption { pid: 1, epoch, is_boot: boots, alive: kept });
    }

    /// Makes one thing happen, and returns whether there was anything to do.
    fn step(&mut self) -> bool {
        if self.carry_out() {
            return true;
        }
        let now = self.now();
        match self.pending.pop_front() {
            Some(Pending::Input(id, input)) => self.run.handle(now, &id, input),
            Some(Pending::ReleaseOp(op)) => self.perform(op),
            None if self.run.state().halted_for_shutdown && !self.state.is_active() => {
                self.run.resume(now)
            }
            None => {
                let ends = self
                    .keepers
                    .iter()
                    .filter_map(|(id, process)| Some((process.as_ref()?.ends?, id)));
                let ends = ends.min().map(|(at, id)| (at, Some(id.clone())));
                let deadline = self.run.deadline().map(|at| (at.since(Moment::default()), None));
                let Some((at, id)) = ends.into_iter().chain(deadline).min() else { return false };
                self.time = self.time.max(at);
                id.iter().for_each(|id| self.exit_by_itself(id));
            }
        }
        true
    }

    /// Carries out the effects, and returns whether there were any.
    fn carry_out(&mut self) -> bool {
        let effects = self.run.advance(self.now());
        let (has_any, mut commands) = (!effects.is_empty(), Vec::new());
        for effect in effects {
            let due = self.faults.iter().find(|(at, _)| *at == self.effects).map(|due| due.1);
            let is_event =
                matches!(&effect, Effect::Record(event) if event.kind != "driver-adopted");
            let is_kill_due = self.has_progressed
                && (self.kills == Kills::AfterEachEvent
                    || self.kills == Kills::BeforeEachEvent && is_event);
            let due = due.or(is_kill_due.then_some(Fault::Kill));
            self.has_progressed = !is_kill_due && (self.has_progressed || is_event);
            self.effects += 1;
            match due.inspect(|fault| self.note(*fault)) {
                Some(Fault::Kill) => {
                    self.wake(false);
                    return true;
                }
                Some(Fault::PowerCut { boots }) => {
                    self.cut_power(boots);
                    return true;
                }
                command => commands.extend(command),
            }
            match effect {
                Effect::Record(event) => self.append(*event),
                Effect::Act { instance, action } => self.act(&instance, action),
                Effect::ReleaseOp(op) => self.pending.push_back(Pending::ReleaseOp(*op)),
            }
        }
        if has_any {
            self.audit_routes();
        }
        let now = self.now();
        for command in commands {
            match command {
                Fault::StopApi => drop(self.run.stop(now, &[name("api").into()])),
                Fault::Down => drop(self.run.down(now)),
                Fault::Cancel => drop(self.run.cancel(now)),
                _ => drop(self.run.halt(now)),
            }
        }
        has_any
    }

    fn note(&mut self, fault: Fault) {
        self.trace.push(format!("== {fault:?}"));
        self.past_faults.push(fault);
        if let Some(upgrade) = self.state.upgrades().next() {
            let step = serde_json::json!(upgrade.step);
            let step = step.as_str().expect("a word");
            self.covered.insert(step.into());
            self.covered.extend((fault == Fault::Cancel).then(|| format!("cancel-{step}")));
            self.covered.extend(upgrade.cause.as_ref().map(|_| format!("back-{step}")));
        }
    }

    fn cut_power(&mut self, boots: bool) {
        let (mut state, tail) = std::mem::take(&mut self.synced);
        let kept = self.effects as usize % (tail.len() + 1);
        self.covered.extend((kept < tail.len()).then(|| "lost-tail".into()));
        tail[..kept].iter().for_each(|event| state.apply(event));
        (self.state, self.synced.0) = (state.clone(), state);
        self.trace.push(format!("== back to {}", self.state.seq));
        self.keepers.clear();
        self.epoch += 1;
        self.wake(boots);
    }

    pub fn sync(&mut self) {
        self.synced = (self.state.clone(), Vec::new());
    }

    fn append(&mut self, event: Event) {
        let node = event.node.as_ref().map_or(String::new(), ToString::to_string);
        let detail = ["detail", "step", "reason"].iter().find_map(|key| event.data.get(*key));
        let detail = detail.map_or(String::new(), ToString::to_string);
        self.trace.push(format!("{} {} {node} {detail}", event.seq, event.kind));
        self.state.apply(&event);
        self.audit(&event);
        self.covered.insert(event.kind.clone());
        self.step_starts.extend(event.kind.starts_with("upgrade-").then_some(self.effects));
        self.synced.1.push(event);
    }
}

pub fn run_id() -> upkeep_core::RunId {
    "shop".parse().expect("a valid name")
}

fn new_run(state: &RunState) -> Run {
    Run::new(run_id(), state.clone(), 0)
}
