//! The random commands, valid or not, that users and nodes give to the simulated task runs.

use std::collections::BTreeSet;
use std::time::Duration;

use upkeep_core::{
    CacheUse, CommandLine, Definition, Dependents, Edit, FileId, InstanceId, Kind, ManualOutcome,
    Node, NodeName, OnceCommand, Plan, Policy, Project, Readiness, RunId, Spec, StartMode,
    SurfaceDraft, TaskRunConfig,
};
use upkeep_model::plan::{PlanContext, Request};
use upkeep_model::{CommandError, Now, Run, Targets};

use crate::support;
use crate::world::{RUNS, STANDING, World, run_id};

const SERVICES: [&str; 2] = ["db", "web"];
pub const GATE: &str = "approve";
const TASKS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

fn name(text: &str) -> NodeName {
    text.parse().expect("a valid name")
}

fn project() -> Project {
    Project::new(run_id(STANDING), "id:shop")
}

fn define(name: NodeName, kind: Kind, needs: Vec<NodeName>, policy: Policy) -> Definition {
    let spec = Spec::new(CommandLine::Argv(Vec::new()));
    let node = Node { needs, ..Node::new(name, kind, policy, spec) };
    Definition::from_node(&node, FileId(1))
}

/// `web` needs `db` and a gate, and each service is ready once it has been up for a moment.
fn config() -> Plan {
    let propose = |(node, kind, needs): (_, _, &[&str])| {
        let policy =
            Policy { ready: Readiness::After(Duration::from_millis(100)), ..Policy::default() };
        let definition =
            define(name(node), kind, needs.iter().copied().map(name).collect(), policy);
        support::node(&definition)
    };
    let [db, web] = SERVICES;
    let nodes =
        [(db, Kind::Service, &[][..]), (GATE, Kind::Gate, &[]), (web, Kind::Service, &[db, GATE])];
    support::config(&project(), nodes.into_iter().map(propose).collect())
}

/// An isolated run's own services, with a migration between them. `db` may use up its restarts.
fn copies() -> [Definition; 3] {
    let ([db, web], migrate) = (SERVICES.map(name), name("migrate"));
    let policy = |max_restarts| Policy {
        ready: Readiness::After(Duration::from_millis(100)),
        max_restarts,
        ..Policy::default()
    };
    [
        define(db.clone(), Kind::Service, Vec::new(), policy(Some(1))),
        define(migrate.clone(), Kind::Task, vec![db], Policy::default()),
        define(web, Kind::Service, vec![migrate], policy(None)),
    ]
}

/// Starts nodes of the standing run, for their own sake or for a task run.
pub fn start(
    (standing, context): (&mut Run, &mut PlanContext),
    now: Now,
    names: Vec<InstanceId>,
    plan: Option<Plan>,
    task_run: Option<RunId>,
) -> Result<Targets, CommandError> {
    let start = support::start(StartMode::Start, names, plan);
    let request =
        task_run.as_ref().map_or(Request::Start(&start), |run| Request::Lease(&start, run));
    support::command(standing, context, now, request)
}

impl World {
    pub fn give_a_command(&mut self) {
        let (now, index) = (self.now(), self.rng.usize(1..RUNS));
        if self.wake().runs[index].state().task_run.is_none() {
            return self.create(index);
        }
        let (choice, node, service) = (self.rng.u32(0..100), self.any(&TASKS), self.any(&SERVICES));
        let batch: Vec<_> =
            (0..self.rng.choice([1, 1, 1, 2, 3]).unwrap_or(1)).map(|_| self.edit()).collect();
        let draft = SurfaceDraft { kind: "k".into(), text: "t".into(), blocking: self.rng.bool() };
        self.wake();
        let runs = &mut self.daemon.as_mut().expect("it was just woken").runs;
        let run = &mut runs[index];
        match choice {
            0..55 => drop(run.edit(now, Ok(batch), None, &BTreeSet::from(SERVICES.map(name)))),
            55..61 => drop(run.attest(now, &node, None)),
            61..65 => {
                let order = OnceCommand::Attest { gate: name(GATE), note: None };
                if run.forward_answer(&order).is_some() {
                    let _ = run.attest(now, &name(GATE), None);
                    let _ = runs[STANDING].attest(now, &name(GATE), None);
                }
            }
            65..80 => drop(run.raise_surface(now, &node.into(), draft)),
            80..83 => run.read_next_surface(now),
            83..87 => return self.answer_everything(),
            87..88 => drop(run.cancel(now)),
            88..89 => runs.iter_mut().for_each(|run| drop(run.halt(now))),
            89..94 => runs.iter_mut().for_each(|run| run.resume(now)),
            94..97 => {
                let standing = (&mut runs[STANDING], &mut self.context);
                drop(start(standing, now, vec![service.into()], Some(config()), None))
            }
            _ => drop(runs[STANDING].stop(now, &[service.into()])),
        }
        if self.carry_out(index).is_some() {
            self.sync(index);
        }
    }

    pub fn answer_everything(&mut self) {
        let now = self.now();
        for run in &mut self.wake().runs {
            for decision in run.state().inbox.decisions() {
                let answered = match (decision.gate, decision.surface) {
                    (Some(gate), _) => run.attest(now, &gate, None),
                    (_, surface) => {
                        run.reply(now, surface.expect("it is one of the two"), Some("yes".into()))
                    }
                };
                answered.expect("what waits can be answered");
            }
        }
    }

    fn create(&mut self, index: usize) {
        let count = self.rng.usize(1..=6);
        let mut nodes: Vec<_> =
            (0..count).map(|at| self.node(name(TASKS[at]), &TASKS[..at])).collect();
        let is_needed = |need: &NodeName| nodes.iter().any(|node| node.needs.contains(need));
        let leases: Vec<InstanceId> =
            SERVICES.map(name).into_iter().filter(is_needed).map(Into::into).collect();
        let isolated = self.rng.u32(0..3) == 0;
        let (now, jobs, environment, spec_file) =
            (self.now(), self.rng.u32(1..5), FileId(2), FileId(1));
        let fail_fast = self.rng.u32(0..4) == 0;
        self.wake();
        let runs = &mut self.daemon.as_mut().expect("it was just woken").runs;
        if isolated {
            nodes.extend(copies());
        } else if !leases.is_empty() {
            let standing = (&mut runs[STANDING], &mut self.context);
            start(standing, now, leases, Some(config()), Some(run_id(index)))
                .expect("the services are declared");
        }
        let task_run = TaskRunConfig {
            project: project(),
            nodes,
            jobs,
            fail_fast,
            environment,
            spec_file,
            ports: [].into(),
            urls: [].into(),
            origin: None,
            isolated,
            original_ports: Vec::new(),
        };
        runs[index].create_task_run(now, task_run);
        if self.carry_out(index).is_some() {
            self.sync(index);
        }
    }

    fn any(&mut self, names: &[&str]) -> NodeName {
        name(names[self.rng.usize(..names.len())])
    }

    fn needs(&mut self, among: &[&str]) -> Vec<NodeName> {
        let mut needs: Vec<NodeName> = among
            .iter()
            .filter(|_| self.rng.usize(..among.len()) == 0)
            .map(|need| name(need))
            .collect();
        if self.rng.u32(0..4) == 0 {
            needs.push(self.any(&SERVICES));
        }
        needs
    }

    fn node(&mut self, name: NodeName, may_need: &[&str]) -> Definition {
        let kind = if self.rng.u32(0..6) == 0 { Kind::Gate } else { Kind::Task };
        let timeout = (self.rng.u32(0..4) == 0).then_some(Duration::from_secs(2));
        let cache = self.rng.choice([CacheUse::Never, CacheUse::Reuse, CacheUse::Refresh]);
        let policy = Policy {
            cache: cache.filter(|_| kind == Kind::Task).unwrap_or_default(),
            timeout,
            has_only_needs: kind == Kind::Task && self.rng.u32(0..8) == 0,
            retries: self.rng.choice([0, 0, 1, 2, upkeep_core::UNLIMITED_RETRIES]).unwrap_or(0),
            ..Policy::default()
        };
        define(name, kind, self.needs(may_need), policy)
    }

    fn edit(&mut self) -> Edit<Definition> {
        let (id, some) = (self.any(&TASKS[..5]), &TASKS[..self.rng.usize(..6)]);
        match self.rng.u32(0..60) {
            0..10 => {
                let name = self.any(&TASKS);
                Edit::Add { node: self.node(name, some) }
            }
            10..17 => Edit::Reparent { id, needs: self.needs(some) },
            17..22 => {
                let dependents =
                    self.rng.choice([None, Some(Dependents::Drop), Some(Dependents::Detach)]);
                Edit::Drop { id, dependents: dependents.flatten() }
            }
            22..32 => Edit::Retry { id, node: None },
            32..36 => Edit::Retry { node: Some(self.node(id.clone(), some)), id },
            36..44 => Edit::Cancel { id },
            44..53 => Edit::Requeue { id },
            53..59 => {
                let outcome =
                    if self.rng.bool() { ManualOutcome::Done } else { ManualOutcome::Failed };
                Edit::Settle { id, outcome, evidence: "seen".into() }
            }
            _ => Edit::Complete { reason: "enough".into() },
        }
    }
}
