//! The simulated user, who keeps editing the config and giving commands.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use upkeep_core::{
    Assignment, Backoff, CriticalEnd, DEFAULT_PRIORITY, Definition, EnvironmentUpdate, FileId,
    Health, HealthSource, InstanceId, Kind, Leftovers, NeedCondition, Node, NodeName, OnSilent,
    Order, Plan, Policy, Project, Readiness, Restart, RolloutPolicy, StartMode, StopPolicy,
    StopTarget,
};
use upkeep_model::plan::Request;
use upkeep_model::{Run, Targets};

use crate::support;
use crate::world::{World, pick};

const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];
/// A process that was started by hand can be found only by its control socket, so these nodes
/// always have one.
const WITH_CONTROL: [&str; 2] = ["a", "b"];
/// The config may also use the first of these names.
const AD_HOC: [&str; 2] = ["g", "x"];

pub struct Config {
    pub project: Project,
    /// Each node needs only earlier nodes.
    pub nodes: Vec<Proposed>,
    /// The value of a variable in the config, and the value of `TOKEN` in the user's shell.
    declared: u32,
    exported: Option<u32>,
}

/// A node of the config. The number of its `spec` stands for its command.
#[derive(Clone)]
pub struct Proposed {
    pub definition: Definition,
    pub autostart: bool,
}

/// What the user's acknowledged commands have promised.
#[derive(Default)]
pub struct Expectations {
    /// By primary name.
    pub stopped: BTreeSet<InstanceId>,
    pub halted_for_shutdown: bool,
    /// The tasks that have run since anyone last asked for anything.
    pub tasks_run: BTreeSet<InstanceId>,
}

impl Expectations {
    pub fn ask_for_tasks(&mut self) {
        self.tasks_run.clear();
    }
}

fn name(text: &str) -> NodeName {
    text.parse().expect("a valid name")
}

fn seconds(rng: &mut Rng, choices: &[f64]) -> Duration {
    Duration::from_secs_f64(pick(rng, choices))
}

fn policy(rng: &mut Rng, control: bool) -> Policy {
    let after = Readiness::After(seconds(rng, &[0.25, 1.0]));
    let ready = pick(rng, &[after, Readiness::Polled, Readiness::Output, Readiness::Notify]);
    let source = pick(rng, &[HealthSource::Polled, HealthSource::Watchdog]);
    let health = Health {
        source: if control { HealthSource::Polled } else { source },
        every: seconds(rng, &[1.0, 2.0]),
        timeout: seconds(rng, &[0.5, 2.0]),
        misses: rng.u32(1..=3),
        delay: seconds(rng, &[0.0, 0.0, 3.0]),
        on_silent: pick(rng, &[OnSilent::Report, OnSilent::Restart, OnSilent::Fail]),
        implied: false,
    };
    let is_implied = ready == Readiness::Polled && !control && rng.bool();
    let implied = Health {
        source: HealthSource::Polled,
        on_silent: OnSilent::Report,
        implied: true,
        ..health
    };
    let health = if is_implied { implied } else { health };
    Policy {
        ready: if control { Readiness::Polled } else { ready },
        start_timeout: Duration::from_secs(4),
        ready_delay: seconds(rng, &[0.0, 0.0, 0.5]),
        health: (control || rng.bool()).then_some(health),
        control,
        restart: pick(
            rng,
            &[Restart::OnFailure, Restart::Always, Restart::OnFailure, Restart::Never],
        ),
        backoff: Backoff {
            min: seconds(rng, &[0.125, 1.0]),
            max: Duration::from_secs(4),
            ..Backoff::default()
        },
        start_retries: pick(rng, &[0, 0, 2]),
        max_restarts: pick(rng, &[None, None, Some(0), Some(2)]),
        stop: StopPolicy {
            to: if rng.u8(..4) == 0 { StopTarget::Main } else { StopTarget::Group },
            grace: seconds(rng, &[0.0, 1.0, 3.0]),
            silent_grace: Duration::from_millis(500),
            max_drain: Duration::from_secs(6),
        },
        leftovers: pick(
            rng,
            &[Leftovers::Kill, Leftovers::Kill, Leftovers::Keep, Leftovers::KeepOnSuccess],
        ),
        critical: rng.u32(0..16) == 0,
        critical_on: [CriticalEnd::Failure, CriticalEnd::Blocked, CriticalEnd::Success]
            .into_iter()
            .filter(|_| rng.u8(..16) == 0)
            .collect(),
        priority: pick(rng, &[1, 2, DEFAULT_PRIORITY, DEFAULT_PRIORITY]),
        rollout: RolloutPolicy {
            pause: pick(rng, &[None, None, Some(Duration::ZERO), Some(Duration::from_secs(2))]),
            before_stop: rng.u8(..4) == 0,
            after_ready: rng.u8(..4) == 0,
        },
        ..Policy::default()
    }
}

fn node(rng: &mut Rng, text: &str) -> Proposed {
    let control = WITH_CONTROL.contains(&text);
    let is_task = !control && rng.u32(0..5) < 2;
    let base = policy(rng, control);
    let mut policy = crate::restarts::vary(rng, base);
    if is_task {
        policy = Policy { stop: policy.stop, leftovers: policy.leftovers, ..Policy::default() };
    } else if !control && rng.u8(..3) > 0 {
        policy.expose = Some(Arc::default());
        policy.order = pick(rng, &[Order::StopFirst, Order::StartFirst, Order::StartFirst]);
    } else if !control && rng.bool() {
        (policy.daemonizes, policy.success_codes) = (true, None);
        (policy.leftovers, policy.stop.to) = (Leftovers::Kill, StopTarget::Group);
    }
    let definition = Definition {
        order: 0,
        prompt: None,
        schedule: None,
        timezone: None,
        prunable: false,
        release: None,
        name: name(text),
        kind: if is_task { Kind::Task } else { Kind::Service },
        needs: Vec::new(),
        port: None,
        peers: Default::default(),
        peer_urls: Default::default(),
        has_fixed_port: false,
        endpoint: None,
        replicas: if is_task { 1 } else { pick(rng, &[1, 1, 1, 2, 3]) },
        ad_hoc: false,
        policy,
        spec: FileId(rng.u64(..1_000_000)),
    };
    Proposed { definition, autostart: rng.u32(0..6) > 0 }
}

impl Config {
    pub fn new(rng: &mut Rng) -> Self {
        let (name, boot) = ("shop".parse().expect("a valid name"), rng.u32(0..5) > 0);
        let project = Project { boot, ..Project::new(name, "id:shop") };
        let mut config = Self { project, nodes: Vec::new(), declared: 0, exported: None };
        (0..rng.u32(2..7)).for_each(|_| config.add(rng));
        config.rewire(rng);
        config.move_ports(rng);
        config
    }

    /// Makes one change, and returns its name.
    fn edit(&mut self, rng: &mut Rng) -> &'static str {
        let edit = pick(
            rng,
            &[
                "add",
                "change",
                "rescale",
                "rewire",
                "move-port",
                "remove",
                "tune",
                "edit-env",
                "export",
                "new-command",
                "reorder",
                "shift-port",
            ],
        );
        let at = rng.usize(..self.nodes.len());
        let old = &mut self.nodes[at].definition;
        match edit {
            "add" => self.add(rng),
            "change" => {
                let new = node(rng, old.name.as_str()).definition;
                let port = old.port.filter(|_| new.kind == Kind::Service);
                *old = Definition { needs: old.needs.clone(), port, ..new };
                // The node may have become a service, which would never end.
                let changed = old.name.clone();
                for node in &mut self.nodes {
                    node.definition.policy.need_conditions.remove(&changed);
                }
            }
            "tune" if old.kind == Kind::Service && !old.policy.daemonizes => {
                let Policy { leftovers, expose, order, control, .. } = old.policy.clone();
                old.policy = Policy { leftovers, expose, order, ..policy(rng, control) };
            }
            "new-command" => old.spec = FileId(rng.u64(..1_000_000)),
            "reorder" if old.policy.expose.is_some() => {
                old.policy.order = pick(rng, &[Order::StopFirst, Order::StartFirst]);
            }
            "shift-port" => old.port = old.port.map(|port| port / 10 * 10 + rng.u16(0..3)),
            "edit-env" => self.declared += 1,
            "export" => self.exported = pick(rng, &[None, Some(1), Some(2)]),
            "rescale" if old.kind == Kind::Service => old.replicas = rng.u32(1..=3),
            "rewire" => self.rewire(rng),
            "move-port" => self.move_ports(rng),
            "remove" if at > 0 => {
                let gone = self.nodes.remove(at).definition.name;
                self.nodes
                    .iter_mut()
                    .for_each(|node| node.definition.needs.retain(|need| *need != gone));
            }
            _ => return "nothing",
        }
        edit
    }

    fn add(&mut self, rng: &mut Rng) {
        let text = pick(rng, &NAMES);
        if self.nodes.iter().all(|node| node.definition.name.as_str() != text) {
            self.nodes.push(node(rng, text));
            self.wire(rng, self.nodes.len() - 1);
        }
    }

    fn rewire(&mut self, rng: &mut Rng) {
        rng.shuffle(&mut self.nodes);
        (0..self.nodes.len()).for_each(|at| self.wire(rng, at));
    }

    fn wire(&mut self, rng: &mut Rng, at: usize) {
        let earlier = self.nodes[..at].iter().map(|node| node.definition.name.clone());
        let needs: Vec<_> = earlier.filter(|_| rng.bool()).collect();
        let condition = |need: &NodeName| {
            let mut nodes = self.nodes.iter().map(|node| &node.definition);
            let is_task = nodes.any(|node| node.name == *need && node.kind == Kind::Task);
            match rng.u8(..6) {
                0 => Some((need.clone(), NeedCondition::Started)),
                1 | 2 if is_task => Some((need.clone(), NeedCondition::Ended)),
                _ => None,
            }
        };
        let conditions = needs.iter().filter_map(condition).collect();
        let definition = &mut self.nodes[at].definition;
        (definition.needs, definition.policy.need_conditions) = (needs, conditions);
    }

    /// Assigns from only a few ports, so that a port often passes from one node to another.
    fn move_ports(&mut self, rng: &mut Rng) {
        let mut ports = vec![Some(8000), Some(8010), Some(8020), None];
        rng.shuffle(&mut ports);
        for Proposed { definition, .. } in &mut self.nodes {
            definition.port = ports.pop().flatten().filter(|_| definition.kind == Kind::Service);
        }
    }

    fn plan(&self, nodes: &[Proposed]) -> Plan {
        let node = |proposed: &Proposed| Node {
            autostart: proposed.autostart,
            ..support::node(&proposed.definition)
        };
        let assign = |name, text: String| Assignment::new(name, text.parse().expect("a template"));
        let env =
            vec![assign("A", self.declared.to_string()), assign("B", "${TOKEN:-none}".into())];
        Plan { env, ..support::config(&self.project, nodes.iter().map(node).collect()) }
    }
}

impl World {
    pub fn command(&mut self) {
        if self.wake_daemon() && !self.alive_instances().is_empty() {
            self.cover("command-before-keepers");
        }
        if self.has_fault(10) {
            self.schedule_crash();
        }
        while self.has_fault(35) {
            let edit = self.config.edit(&mut self.rng);
            self.cover(edit);
        }
        let names = self.some_names();
        let plan = Some(self.config.plan(&self.config.nodes));
        match self.rng.u32(0..24) {
            0..6 => drop(self.up()),
            6..8 => drop(self.start(StartMode::Up, names, plan)),
            8 | 9 => drop(self.start(StartMode::Start, names, plan)),
            10 => drop(self.start(StartMode::Start, names, None)),
            11..14 => drop(self.start(StartMode::Restart, names, plan)),
            14 => self.start_ad_hoc(),
            15 | 16 => self.stop(&names),
            17 => self.down(),
            18 => self.halt(),
            19 => self.resume(),
            _ => self.deploy(),
        }
    }

    /// Gives every service a new command, perhaps with another edit, and lets the rollouts go on for
    /// a while. Sometimes the user then goes back to the earlier config.
    fn deploy(&mut self) {
        let earlier = self.config.nodes.clone();
        for Proposed { definition, .. } in &mut self.config.nodes {
            definition.spec.0 += u64::from(definition.kind == Kind::Service);
        }
        if self.rng.bool() {
            let edit = self.config.edit(&mut self.rng);
            self.cover(edit);
        }
        self.up();
        let pause = self.delay(0..=5_000);
        self.run_until(self.time + pause);
        if self.has_fault(35) {
            self.config.nodes = earlier;
            self.up();
        }
    }

    fn some_names(&mut self) -> Vec<InstanceId> {
        let declared = self.config.nodes.iter().map(|node| node.definition.name.clone().into());
        let known = self.journal.state.instances().map(|(id, _)| id.primary());
        let all: Vec<InstanceId> = declared.chain(known).collect();
        (0..self.rng.u32(1..=2)).map(|_| self.pick(&all)).collect()
    }

    pub fn up(&mut self) -> Targets {
        self.start(StartMode::Up, Vec::new(), Some(self.config.plan(&self.config.nodes)))
    }

    fn start_ad_hoc(&mut self) {
        self.cover("ad-hoc");
        let text = self.pick(&AD_HOC);
        let mut proposed = node(&mut self.rng, text);
        let Definition { kind, replicas, ad_hoc, policy, .. } = &mut proposed.definition;
        (*kind, *replicas, *ad_hoc) = (Kind::Service, 1, true);
        (policy.expose, policy.order, policy.rollout) = Default::default();
        let plan = self.config.plan(&[proposed]);
        self.start(StartMode::AdHoc, vec![name(text).into()], Some(plan));
    }

    fn start(&mut self, mode: StartMode, names: Vec<InstanceId>, plan: Option<Plan>) -> Targets {
        self.log(format_args!("COMMAND {mode:?} {names:?}"));
        let mut request = support::start(mode, names, plan);
        request.environment =
            self.config.exported.iter().map(|value| ("TOKEN", value.to_string())).collect();
        if self.has_fault(5) {
            request.update = EnvironmentUpdate::All;
        }
        let Some(targets) = self.submit(Request::Start(&request)) else {
            self.cover("refusal");
            return Targets::default();
        };
        self.expected.stopped.retain(|id| targets.starting.iter().all(|new| new.primary() != *id));
        self.expected.halted_for_shutdown = false;
        self.expected.ask_for_tasks();
        self.acknowledge();
        targets
    }

    fn stop(&mut self, names: &[InstanceId]) {
        self.log(format_args!("COMMAND stop {names:?}"));
        let stopping = self.submit(Request::Stop(names)).unwrap_or_default().stopping;
        if self.acknowledge() {
            self.expected.stopped.extend(stopping.iter().map(InstanceId::primary));
        }
    }

    pub fn down(&mut self) {
        self.log(format_args!("COMMAND down"));
        self.submit(Request::Down);
        if self.acknowledge() {
            self.expected
                .stopped
                .extend(self.journal.state.instances().map(|(id, _)| id.primary()));
        }
    }

    fn halt(&mut self) {
        self.log(format_args!("COMMAND halt"));
        let now = self.now();
        self.run().halt(now);
        self.expected.halted_for_shutdown |= self.acknowledge();
    }

    pub fn resume(&mut self) {
        self.log(format_args!("COMMAND resume"));
        let now = self.now();
        self.run().resume(now);
        self.permit_wanted();
        self.expected.halted_for_shutdown = false;
        self.expected.ask_for_tasks();
        self.acknowledge();
    }

    /// `None` if the command is refused.
    fn submit(&mut self, request: Request<'_>) -> Option<Targets> {
        let (now, before) = (self.now(), self.run().state().clone());
        self.context.seed = self.rng.u64(..);
        let are_ports_taken = self.has_fault(10);
        self.context.other_listener = match are_ports_taken {
            true => |_, _| Some("as simulated".into()),
            false => |_, _| None,
        };
        let run = &mut self.daemon.as_mut().expect("it was just woken").run;
        let targets = support::command(run, &mut self.context, now, request).ok();
        let after = run.state().clone();
        if let Some(targets) = targets.as_ref().filter(|_| are_ports_taken) {
            crate::rollouts::check_no_move_to_taken_port(&targets.planned, &before, &after);
        }
        match &targets {
            Some(targets) => self.accept_plan(request, &targets.planned, &before, &after),
            None => assert_eq!(after, before, "a refused command changed something"),
        }
        targets
    }

    fn run(&mut self) -> &mut Run {
        self.wake_daemon();
        &mut self.daemon.as_mut().expect("it was just woken").run
    }

    /// Returns whether the daemon lived to answer the command, and could sync it.
    fn acknowledge(&mut self) -> bool {
        self.advance();
        self.daemon.is_some() && self.try_sync()
    }
}
