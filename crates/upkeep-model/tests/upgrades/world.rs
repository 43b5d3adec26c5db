//! The simulated daemon with its journal, the release's folder, and the processes of an upgrade.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use upkeep_core::upgrade::{Fetched, Reason, ReleaseFolder, UpgradeError, UpgradeRecord, Version};
use upkeep_core::{Event, Exit, InstanceId, Project, RunState, Traffic};
use upkeep_model::plan::{PlanContext, Request};
use upkeep_model::{
    Action, Adoption, Effect, Hook, Input, Moment, Now, ProbeResult, ProcessReport, ProcessStage,
    ReleaseOp, ReleaseOpKind, ReleaseOpOutput, Run,
};

use crate::case::{Case, Defect, name, version};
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

/// The release's folder, or what the package manager has installed.
#[derive(Clone, Default)]
pub struct Disk {
    pub versions: BTreeSet<Version>,
    pub current: Option<Version>,
    pub record: Option<UpgradeRecord>,
}

#[derive(Clone)]
pub struct Process {
    pub report: ProcessReport,
    pub version: Option<Version>,
    pub defect: Option<Defect>,
    /// When the process exits by itself.
    ends: Option<Duration>,
}

#[derive(Clone)]
enum Pending {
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
    run: Run,
    pub context: PlanContext,
    /// The instances that the plan of the upgrade names.
    pub planned: BTreeSet<InstanceId>,
    pending: VecDeque<Pending>,
    time: Duration,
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
        let project = Project { name: run_id(), key: "id:shop".into(), file: None, boot: true };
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
                id.iter().for_each(|id| self.finish(id));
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

    fn sync(&mut self) {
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

    fn perform(&mut self, ReleaseOp { release, step_seq, kind, .. }: ReleaseOp) {
        self.sync();
        let target = self.state.upgrades().next().map(|upgrade| upgrade.plan.target.clone());
        let answer = match kind {
            ReleaseOpKind::WriteRecord(record) => return self.disk.record = Some(record),
            ReleaseOpKind::Link(version) => {
                self.disk.current = Some(version);
                Ok(ReleaseOpOutput::Nothing)
            }
            ReleaseOpKind::ReadFetchResult(..) => match self.defect_of(&target) {
                Some(Defect::FetchFails) => Err(UpgradeError::new(Reason::Download, "404")),
                _ => {
                    let content = target.map(|version| format!("hash of {version}"));
                    Ok(ReleaseOpOutput::Fetched(Fetched { content, is_replaced: true }))
                }
            },
            ReleaseOpKind::ReadTraffic(_) => {
                Ok(ReleaseOpOutput::Traffic([(name("api"), self.traffic())].into()))
            }
            ReleaseOpKind::FindVersion(.., wanted) => match self.defect_of(&Some(wanted)) {
                Some(Defect::WrongVersion) => {
                    Err(UpgradeError::new(Reason::Unhealthy, "it is another"))
                }
                _ => Ok(ReleaseOpOutput::Nothing),
            },
            ReleaseOpKind::Finish { record, retention } => {
                if let Some(retention) = retention {
                    self.disk.current = retention.current;
                    self.disk.versions.retain(|version| retention.needed.contains(version));
                }
                self.disk.record = Some(record);
                Ok(ReleaseOpOutput::Nothing)
            }
        };
        self.audit_disk();
        self.run.finish_release_op(&release, step_seq, answer);
    }

    /// While an upgrade goes back, every process answers 5xx, which must not count against it.
    fn traffic(&self) -> Traffic {
        let is_going_back = self.state.upgrades().any(|upgrade| upgrade.cause.is_some());
        let counts = self.keepers.values().flatten().map(|process| {
            let fails = is_going_back || process.defect == Some(Defect::Answers5xx);
            (process.report.incarnation, (100, if fails { 100 } else { 1 }))
        });
        Traffic { backends: counts.collect(), ..Traffic::default() }
    }

    fn act(&mut self, id: &InstanceId, action: Action) {
        let process = self.keepers.get(id).cloned().flatten();
        let input = match action {
            Action::ConnectKeeper => {
                self.keepers.entry(id.clone()).or_default();
                // A queued report or answer is older than this answer, and so must not follow it.
                self.pending.retain(|pending| {
                    !matches!(pending, Pending::Input(of, Input::Report(_) | Input::KeeperConnected(_)) if of == id)
                });
                Input::KeeperConnected(process.map(|process| process.report))
            }
            Action::RetireKeeper => return drop(self.keepers.remove(id)),
            Action::Launch { incarnation, durably } => {
                return self.launch(id, incarnation, durably);
            }
            Action::RequestStop(incarnation) => {
                Input::StopRequestFinished { incarnation, delivered: false }
            }
            Action::Drain { incarnation, .. } => Input::Drained { incarnation },
            Action::RunHook { incarnation, hook, .. } => {
                let fails = match hook {
                    Hook::BeforeStop => {
                        self.has_begun && self.case.new == Some(Defect::BeforeStopFails)
                    }
                    Hook::AfterReady => process
                        .is_some_and(|process| process.defect == Some(Defect::AfterReadyFails)),
                };
                let result = if fails { Err("exited with code 1".into()) } else { Ok(()) };
                Input::HookFinished { incarnation, hook, result }
            }
            Action::SignalStop { .. } | Action::Kill { .. } => {
                return self.end(id, Exit { code: None, signal: Some(15) });
            }
            Action::Probe { probe, .. } => {
                let misses =
                    process.is_some_and(|process| process.defect == Some(Defect::MissesAProbe));
                let result = if misses {
                    ProbeResult::Failed("500".into())
                } else {
                    ProbeResult::Passed(None)
                };
                Input::ProbeFinished { probe, result }
            }
            _ => return,
        };
        self.pending.push_back(Pending::Input(id.clone(), input));
    }

    pub fn defect_of(&self, of: &Option<Version>) -> Option<Defect> {
        if *of == Some(version("2")) { self.case.new } else { self.case.old }
            .filter(|_| self.has_begun)
    }

    fn launch(&mut self, id: &InstanceId, incarnation: u64, is_task: bool) {
        if self.keepers[id].as_ref().is_some_and(|last| last.report.incarnation >= incarnation) {
            return;
        }
        if is_task {
            self.sync();
        }
        *self.launches.entry(id.clone()).or_default() += 1;
        let assigned =
            self.state.current(id).and_then(|current| current.location.as_ref()?.version.clone());
        let version =
            if self.case.is_packaged && !is_task { self.disk.current.clone() } else { assigned };
        if id.to_string() != "app.fetch" && !self.case.is_packaged {
            let is_there =
                version.as_ref().is_none_or(|version| self.disk.versions.contains(version));
            assert!(is_there, "{id} is launched in a version that is not there");
        }
        self.audit_launch(id, &version);
        self.has_restarted_old |= !is_task && version == Some(self::version("1"));
        let defect = self.defect_of(&version);
        let lasts = match defect {
            _ if is_task => Some(Duration::from_millis(300)),
            _ if version.is_none() => Some(Duration::ZERO),
            Some(Defect::ExitsAtStart) => Some(Duration::from_millis(100)),
            Some(Defect::CrashesOnceReady) => Some(Duration::from_millis(2900)),
            _ => None,
        };
        let report = support::running(incarnation);
        self.pending.push_back(Pending::Input(id.clone(), Input::Report(report.clone())));
        let ends = lasts.map(|lasts| self.time + lasts);
        self.keepers.insert(id.clone(), Some(Process { report, version, defect, ends }));
    }

    /// A process exits by itself.
    fn finish(&mut self, id: &InstanceId) {
        let Some(Process { version, defect, .. }) = self.keepers[id].clone() else { return };
        let works = match id.node().as_str() {
            "app.fetch" | "app.install" if defect == Some(Defect::FetchFails) => false,
            "app.fetch" => {
                self.disk.versions.extend(version);
                true
            }
            "app.install" | "app.undo" => {
                self.disk.current = version;
                true
            }
            "migrate" => defect != Some(Defect::MigrationFails),
            "smoke" => defect != Some(Defect::VerifyFails),
            other => other == "app.version",
        };
        self.end(id, Exit { code: Some((!works).into()), signal: None });
    }

    fn end(&mut self, id: &InstanceId, exit: Exit) {
        let process = self.keepers.get_mut(id).and_then(Option::as_mut);
        if let Some(process) =
            process.filter(|process| process.report.stage == ProcessStage::Running)
        {
            (process.report.stage, process.ends) = (ProcessStage::Ended(exit), None);
            self.pending
                .push_back(Pending::Input(id.clone(), Input::Report(process.report.clone())));
        }
    }
}

pub fn run_id() -> upkeep_core::RunId {
    "shop".parse().expect("a valid name")
}

fn new_run(state: &RunState) -> Run {
    Run::new(run_id(), state.clone(), 0)
}
