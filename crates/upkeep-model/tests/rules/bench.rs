//! The harness of these tests: a run on a virtual clock, with keepers that answer at once and
//! processes that do what the test says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use upkeep_core::{
    ChangeSet, Definition, Event, Exit, FileId, Health, InstanceId, Kind, Order, Policy, Project,
    Readiness, StartFailure, StartMode, StartRequest, State,
};
use upkeep_model::plan::{PlanContext, Request};
use upkeep_model::{
    Action, Adoption, Effect, Input, Moment, Now, ProbeResult, ProcessReport, ProcessStage, Run,
    StopRequestResult, routes,
};

use crate::release_folder::Folder;
use crate::support;

pub const SUCCESS: Exit = Exit { code: Some(0), signal: None };
pub const CRASH: Exit = Exit { code: None, signal: Some(11) };
pub const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The most inputs that the run gets between two calls of `advance`.
const BATCH: usize = 64;

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn id(name: &str) -> InstanceId {
    name.parse().expect("a valid name")
}

/// A service that is ready as soon as it has been spawned.
pub fn service(name: &str, needs: &[&str]) -> Definition {
    Definition {
        name: id(name).node().clone(),
        kind: Kind::Service,
        needs: needs.iter().map(|need| id(need).node().clone()).collect(),
        port: None,
        peers: BTreeMap::new(),
        peer_urls: BTreeMap::new(),
        has_fixed_port: false,
        endpoint: None,
        replicas: 1,
        ad_hoc: false,
        order: 0,
        prompt: None,
        schedule: None,
        timezone: None,
        prunable: false,
        release: None,
        policy: Policy { ready: Readiness::After(Duration::ZERO), ..Policy::default() },
        spec: FileId(1),
    }
}

pub fn task(name: &str, needs: &[&str]) -> Definition {
    Definition { kind: Kind::Task, ..service(name, needs) }
}

/// `web`, with a policy that `change` has changed.
pub fn web(change: impl FnOnce(&mut Policy)) -> Definition {
    let mut web = service("web", &[]);
    change(&mut web.policy);
    web
}

/// `web`, probed every 5s with a timeout of 2s, and silent after 3 misses.
pub fn checked_web() -> Definition {
    web(|policy| policy.health = Some(Health::default()))
}

/// `web` on the shared port, with a process that takes a second to be ready.
pub fn exposed_web(order: Order, replicas: u32) -> Definition {
    let web = web(|policy| {
        (policy.expose, policy.order) = (Some(Arc::default()), order);
        policy.ready = Readiness::After(secs(1.0));
    });
    Definition { replicas, ..web }
}

pub fn stack() -> [Definition; 3] {
    [service("db", &[]), task("migrate", &["db"]), service("web", &["migrate"])]
}

pub struct Bench {
    pub run: Run,
    pub project: Project,
    pub context: PlanContext,
    pub time: Duration,
    pub wall_start: SystemTime,
    /// The result of every probe. With `None`, probes hang.
    pub probe_result: Option<ProbeResult>,
    pub tasks_finish: bool,
    pub signals_work: bool,
    pub kills_work: bool,
    pub hooks_finish: bool,
    /// Whether a launch can read its secrets. If not, the values of the last launch are at hand.
    pub secrets_are_readable: bool,
    /// The result of every request to stop. With `None`, the request hangs.
    pub stop_result: Option<StopRequestResult>,
    pub folder: Folder,
    /// The instances whose keeper does not answer.
    pub unreachable: BTreeSet<InstanceId>,
    pub keepers: BTreeMap<InstanceId, Option<ProcessReport>>,
    pub events: Vec<(Duration, Event)>,
    inputs: VecDeque<(InstanceId, Input)>,
}

impl Bench {
    pub fn new() -> Self {
        let name = "shop".parse().expect("a valid name");
        let project = Project::new(name, "id:shop");
        let mut bench = Self {
            run: Run::new(project.name.clone(), Default::default(), 0),
            context: PlanContext { run: project.name.clone(), ..PlanContext::default() },
            project,
            time: Duration::ZERO,
            wall_start: SystemTime::UNIX_EPOCH + 50 * YEAR,
            probe_result: Some(ProbeResult::Passed(None)),
            tasks_finish: true,
            signals_work: true,
            kills_work: true,
            hooks_finish: true,
            secrets_are_readable: true,
            stop_result: Some(StopRequestResult::NotConfigured),
            folder: Folder::default(),
            unreachable: BTreeSet::new(),
            keepers: BTreeMap::new(),
            events: Vec::new(),
            inputs: VecDeque::new(),
        };
        bench.replace_daemon("first", false);
        bench
    }

    /// A bench on which these nodes are running, with their events so far cleared.
    pub fn with(nodes: &[Definition]) -> Self {
        let mut bench = Self::new();
        bench.up(nodes);
        if nodes.iter().any(|node| node.policy.expose.is_some()) {
            bench.wait(1.0);
        }
        bench.events.clear();
        bench
    }

    pub fn now(&self) -> Now {
        Now { moment: Moment::default() + self.time, wall: (self.wall_start + self.time).into() }
    }

    pub fn up(&mut self, nodes: &[Definition]) -> ChangeSet {
        self.start(StartMode::Up, &[], nodes)
    }

    pub fn start(&mut self, mode: StartMode, names: &[&str], nodes: &[Definition]) -> ChangeSet {
        let plan = support::config(&self.project, nodes.iter().map(support::node).collect());
        self.submit(&support::start(mode, names.iter().copied().map(id).collect(), Some(plan)))
    }

    pub fn submit(&mut self, request: &StartRequest) -> ChangeSet {
        let (now, request) = (self.now(), Request::Start(request));
        let targets = support::command(&mut self.run, &mut self.context, now, request);
        self.settle();
        targets.expect("the start is accepted").planned
    }

    pub fn stop(&mut self, name: &str) {
        self.run.stop(self.now(), &[id(name)]).expect("the stop is accepted");
        self.settle();
    }

    pub fn down(&mut self) {
        self.run.down(self.now());
        self.settle();
    }

    pub fn replace_daemon(&mut self, epoch: &str, boots: bool) {
        self.run = Run::new(self.project.name.clone(), self.run.state().clone(), 0);
        let kept = self.keepers.keys().cloned().collect();
        self.run.adopt(
            self.now(),
            Adoption { pid: 1, epoch: epoch.into(), is_boot: boots, alive: kept },
        );
        self.settle();
    }

    pub fn reboot(&mut self, boots: bool) {
        self.keepers.clear();
        self.replace_daemon("second", boots);
    }

    pub fn send(&mut self, name: &str, input: Input) {
        self.inputs.push_back((id(name), input));
        self.settle();
    }

    /// Lets an unreachable keeper answer.
    pub fn reconnect(&mut self, name: &str) {
        self.unreachable.remove(&id(name));
        self.act(&id(name), Action::ConnectKeeper);
        self.settle();
    }

    pub fn report_stage(&mut self, name: &str, stage: ProcessStage) {
        self.change(&id(name), stage);
        self.settle();
    }

    pub fn end(&mut self, name: &str, exit: Exit) {
        self.report_stage(name, ProcessStage::Ended(exit));
    }

    pub fn wait(&mut self, seconds: f64) {
        let end = self.time + secs(seconds);
        let next = |run: &Run| run.deadline().map(|at| at.since(Moment::default()));
        while let Some(deadline) = next(&self.run).filter(|deadline| *deadline <= end) {
            self.time = deadline.max(self.time);
            self.settle();
        }
        self.time = end;
    }

    pub fn state(&self, name: &str) -> State {
        let (state, id) = (self.run.state(), id(name));
        let instance = state.instance(&id).zip(state.definition(&id));
        instance
            .map(|(instance, definition)| instance.state(definition.kind))
            .expect("a known name")
    }

    /// When each event of this kind came.
    pub fn times(&self, kind: &str) -> Vec<Duration> {
        self.events.iter().filter(|(_, event)| event.kind == kind).map(|(time, _)| *time).collect()
    }

    /// The instance that each event of this kind was about.
    pub fn instances_of(&self, kind: &str) -> Vec<String> {
        let events = self.events.iter().filter(|(_, event)| event.kind == kind);
        events.filter_map(|(_, event)| Some(event.node.as_ref()?.to_string())).collect()
    }

    /// The instances whose processes get requests.
    pub fn routed(&self) -> Vec<String> {
        let state = self.run.state();
        let routes = routes::of_run(&self.project.name, state);
        let backends = Vec::from_iter(routes.iter().flat_map(|route| &route.backends));
        let routed = state.ids_where(|instance| {
            let number = instance.current.as_ref().map(|current| current.number);
            backends.iter().any(|backend| Some(backend.incarnation) == number)
        });
        routed.iter().map(ToString::to_string).collect()
    }

    pub fn alarms(&self) -> Vec<&str> {
        self.events
            .iter()
            .filter(|(_, event)| event.alarm)
            .map(|(_, event)| event.kind.as_str())
            .collect()
    }

    pub fn settle(&mut self) {
        let now = self.now();
        loop {
            let mut has_answered = false;
            for effect in self.run.advance(now) {
                match effect {
                    Effect::Record(event) => self.events.push((self.time, *event)),
                    Effect::Act { instance, action } => self.act(&instance, action),
                    Effect::ReleaseOp(op) => {
                        if let Some(answer) = self.folder.perform(op.kind, self.run.state()) {
                            self.run.finish_release_op(&op.release, op.step_seq, Ok(answer));
                            has_answered = true;
                        }
                    }
                }
            }
            if self.inputs.is_empty() && !has_answered {
                return;
            }
            for (id, input) in self.inputs.drain(..self.inputs.len().min(BATCH)) {
                self.run.handle(now, &id, input);
            }
        }
    }

    fn act(&mut self, id: &InstanceId, action: Action) {
        let input = match action {
            Action::Probe { probe, .. } => self
                .probe_result
                .clone()
                .map(|probe_result| Input::ProbeFinished { probe, result: probe_result }),
            Action::RequestStop(incarnation) => self
                .stop_result
                .clone()
                .map(|result| Input::StopRequestFinished { incarnation, result }),
            Action::Drain { incarnation, .. } => Some(Input::Drained { incarnation }),
            Action::RunHook { incarnation, hook, .. } if self.hooks_finish => {
                Some(Input::HookFinished { incarnation, hook, result: Ok(()) })
            }
            _ if self.unreachable.contains(id) => None,
            Action::ConnectKeeper => {
                Some(Input::KeeperConnected(self.keepers.entry(id.clone()).or_default().clone()))
            }
            Action::Launch { incarnation, .. } if !self.secrets_are_readable => {
                let failure = StartFailure { reason: "secret".into(), message: String::new() };
                Some(Input::SecretUnread { incarnation, failure, has_last_values: true })
            }
            Action::ReuseSecrets(incarnation) => return self.launch(id, incarnation, false),
            Action::Launch { incarnation, durably } => {
                return self.launch(id, incarnation, durably);
            }
            Action::SignalStop { .. } if self.signals_work => {
                return self.change(id, ProcessStage::Ended(SUCCESS));
            }
            Action::Kill { .. } if self.kills_work => {
                return self.change(id, ProcessStage::Ended(CRASH));
            }
            Action::RetireKeeper => return drop(self.keepers.remove(id)),
            _ => None,
        };
        self.inputs.extend(input.map(|input| (id.clone(), input)));
    }

    fn launch(&mut self, id: &InstanceId, incarnation: u64, is_task: bool) {
        if self.keepers[id].as_ref().is_some_and(|last| last.incarnation >= incarnation) {
            return;
        }
        self.keepers.insert(id.clone(), Some(support::running(incarnation)));
        let finishes = is_task && self.tasks_finish;
        self.change(
            id,
            if finishes { ProcessStage::Ended(SUCCESS) } else { ProcessStage::Running },
        );
    }

    fn change(&mut self, id: &InstanceId, stage: ProcessStage) {
        let report = self.keepers.get_mut(id).and_then(Option::as_mut).expect("it was launched");
        report.stage = stage;
        if !self.unreachable.contains(id) {
            self.inputs.push_back((id.clone(), Input::Report(report.clone())));
        }
    }
}
