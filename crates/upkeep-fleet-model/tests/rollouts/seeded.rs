//! Random commands and faults, and then a calm phase in which the fleet must converge.

use std::collections::BTreeSet;
use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use upkeep_core::upgrade::{Method, Status};
use upkeep_fleet_model::order::Action;
use upkeep_fleet_model::report::Outcome;
use upkeep_fleet_model::rollout::{Pace, Rollout, RolloutState};
use upkeep_fleet_model::selector::Selector;

use crate::machine::app;
use crate::nats::{Health, Records};
use crate::stored;
use crate::world::{LONG_WAIT, World, config, deploy, pace, version};

const DEFAULT_SEEDS: u64 = 60;
const FAULT_STEPS: usize = 8_000;

/// What the default number of seeds must reach, so that passing means something.
const REQUIRED: &str = "Skipped Abandoned TakenBack TakeBackFailed TakeBackPending exit-0 exit-1 \
    exit-4 exit-5 exit-8 exit-9 rollout-Paused rollout-AwaitingApproval rollout-Cancelled \
    rollout-Superseded forked converged converged-after-wipe";

struct Simulation {
    world: World,
    rng: Rng,
    selectors: [Selector; 4],
    last_version: u32,
    /// Whether this seed wipes NATS, and whether its second operator is mostly away.
    has_wipes: bool,
    is_second_operator_rare: bool,
}

#[test]
fn a_fleet_survives_any_faults_and_then_converges() {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..setting("UPKEEP_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let seeds = setting("UPKEEP_SEED").map_or(all, |seed| seed..seed + 1);
    let mut covered = BTreeSet::new();
    for seed in seeds.clone() {
        let mut simulation = Simulation::new(seed);
        let result = catch_unwind(AssertUnwindSafe(|| simulation.run()));
        let audit = simulation.world.audit;
        let tail = audit.trace[audit.trace.len().saturating_sub(120)..].join("\n");
        let replay = format!("UPKEEP_SEED={seed} cargo test --test rollouts");
        assert!(
            result.is_ok(),
            "the trace ends:\n{tail}\nseed {seed} failed; replay it with `{replay}`"
        );
        covered.extend(audit.covered);
    }
    if seeds.count() as u64 >= DEFAULT_SEEDS {
        let missing = Vec::from_iter(REQUIRED.split(' ').filter(|word| !covered.contains(*word)));
        assert!(missing.is_empty(), "no seed reached {missing:?}");
    }
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let world = World::new(rng.usize(2..=6));
        let [even, most] = ["side=even", "name!=h0"].map(|text| text.parse().unwrap());
        Self {
            world,
            selectors: [Selector::default(), Selector::default(), even, most],
            last_version: 0,
            has_wipes: rng.bool(),
            is_second_operator_rare: rng.bool(),
            rng,
        }
    }

    fn run(&mut self) {
        for _ in 0..FAULT_STEPS {
            self.world.elapsed += Duration::from_millis(self.rng.u64(1..40));
            match self.rng.u32(..1000) {
                0..10 => self.fault(),
                10..15 => self.repair(),
                15..30 => self.command(),
                30..300 => self.operator_step(),
                _ => self.host_step(),
            }
        }
        self.calm();
        self.check_convergence();
        self.check_that_records_can_be_stored();
        self.check_that_a_good_deploy_succeeds();
    }

    fn pick_host(&mut self) -> usize {
        self.rng.usize(..self.world.hosts.len())
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> T {
        self.rng.choice(choices).unwrap()
    }

    fn host_step(&mut self) {
        let (index, now) = (self.pick_host(), self.world.now());
        let host = &mut self.world.hosts[index];
        match self.rng.u32(..12) {
            0 => host.machine.end_upgrade(),
            1..3 => host.read_order(&self.world.nats, now),
            3..6 => host.report(&mut self.world.nats, now),
            _ => host.work(now),
        }
    }

    fn operator_step(&mut self) {
        let operator = usize::from(!self.is_second_operator_rare && self.rng.bool());
        // A driver and the monitor try again after an error.
        match self.rng.u32(..40) {
            0 => self.world.send_catch_ups(operator).ok(),
            _ => self.world.drive(operator).ok(),
        };
    }

    fn fault(&mut self) {
        let (index, now) = (self.pick_host(), self.world.now());
        let health = self.pick([Health::LosingReplies, Health::NoQuorum, Health::Down]);
        let world = &mut self.world;
        let host = &mut world.hosts[index];
        let what = match self.rng.u32(..100) {
            0..10 => {
                world.nats.health = health;
                format!("NATS is {health:?}")
            }
            10..14 if self.has_wipes => {
                world.wipe();
                if self.is_second_operator_rare && self.rng.bool() {
                    // The operator with the older copies takes over.
                    world.operators.swap(0, 1);
                }
                "NATS is wiped".into()
            }
            14..28 => {
                host.is_connected = false;
                format!("h{index} is cut off")
            }
            28..34 => {
                host.machine.is_stuck = true;
                format!("the daemon of h{index} is killed")
            }
            34 => {
                host.was_changed_locally = true;
                match host.machine.release.kept.first().cloned().filter(|_| self.rng.bool()) {
                    Some(old) => drop(host.machine.begin(Method::Rollback, old, now)),
                    None => host.machine.is_wanted = host.machine.is_wanted.map(|_| false),
                }
                format!("h{index} is stopped or rolled back locally")
            }
            35 => {
                world.invite();
                "a host joins".into()
            }
            36..55 => return world.operators[self.rng.usize(..2)].restart_driver(),
            _ => return host.restart_agent(),
        };
        world.note(what);
    }

    fn repair(&mut self) {
        let index = self.pick_host();
        let host = &mut self.world.hosts[index];
        if !host.is_connected || host.machine.is_stuck || self.world.nats.health != Health::Up {
            (host.is_connected, host.machine.is_stuck) = (true, false);
            self.world.nats.health = Health::Up;
            self.world.note(format_args!("NATS and h{index} are well"));
        }
    }

    fn command(&mut self) {
        let operator = usize::from(self.rng.u32(..4) == 0);
        let index = self.pick_host();
        let host = self.world.hosts[index].member.name.clone();
        let (what, result) = match self.rng.u32(..20) {
            0 => ("cancels".into(), self.world.change(operator, Rollout::cancelled)),
            1..3 => {
                (format!("skips {host}"), self.world.change(operator, |it| it.skipping(&[host])))
            }
            3..10 => ("approves".into(), self.world.change(operator, Rollout::approved)),
            _ => return self.start(operator),
        };
        if matches!(result, Ok(Ok(()))) {
            self.world.note(format_args!("operator {operator} {what}"));
        }
    }

    fn start(&mut self, operator: usize) {
        let selector = self.selectors[self.rng.usize(..self.selectors.len())].clone();
        let on = selector.to_string();
        let Some(action) = self.pick_action(operator, &selector) else { return };
        let pace = pace(self.pick(["0", "1", "1", "50%"]), self.pick(["1", "2", "10%", "100%"]));
        let pace = Pace { needs_approval: self.rng.u32(..5) == 0, ..pace };
        if matches!(self.world.start(operator, action, selector, pace), Ok(Ok(()))) {
            let progress = self.world.rollout().unwrap().progress();
            let (kind, version) = (progress.kind, progress.version);
            self.world
                .note(format_args!("operator {operator} starts a {kind} of {version:?} on `{on}`"));
            self.spoil_versions();
        }
    }

    fn pick_action(&mut self, operator: usize, selector: &Selector) -> Option<Action> {
        self.last_version += 1;
        Some(match self.rng.u32(..10) {
            0 => Action::Restart { names: Vec::new() },
            1 => Action::Deploy { config: config(&self.last_version.to_string()), release: None },
            2 => {
                let seen = self.world.read(operator).ok()?;
                let members = seen.roster.select(selector).map(|host| host.member);
                seen.history.rollback(&app(), None, members).ok()?
            }
            _ => deploy(self.last_version),
        })
    }

    /// May make the newest version fail on a host, and another host fail to go back.
    fn spoil_versions(&mut self) {
        use Status::*;

        if self.rng.u32(..3) > 0 {
            return;
        }
        let status =
            self.pick([Failed, RolledBack, RolledBack, RollbackNeeded, RollbackCriticalFailed]);
        let (first, second) = (self.pick_host(), self.pick_host());
        self.world.spoil(first, self.last_version, status);
        let is_critical = self.rng.u32(..4) == 0;
        let machine = &mut self.world.hosts[second].machine;
        machine.faults.extend(machine.running().filter(|_| is_critical).cloned().zip(Some(status)));
    }

    fn calm(&mut self) {
        let world = &mut self.world;
        world.note("the calm phase begins");
        world.nats.health = Health::Up;
        for host in &mut world.hosts {
            (host.is_connected, host.machine.is_stuck) = (true, false);
        }
        world.read(1).unwrap();
        world.read(0).unwrap();
        let awaits_approval = |rollout: &Rollout| rollout.state() == RolloutState::AwaitingApproval;
        world.until(|world| {
            world.rollout().is_none_or(|it| it.is_finished() || awaits_approval(it))
        });
        world.change(0, Rollout::approved).unwrap().ok();
        world.until(|world| world.rollout().is_none_or(Rollout::is_finished));
        world.wait(LONG_WAIT);
        world.send_catch_ups(0).unwrap();
        world.wait(LONG_WAIT);
    }

    /// Each host runs the version of its last rollout that succeeded, unless the host has a reason.
    fn check_convergence(&mut self) {
        let world = &self.world;
        for host in &world.hosts {
            let name = &host.member.name;
            assert!(!host.is_working(), "{name} is still at work");
            let intended = world.intended_version(host);
            let could_not_go_back =
                host.accepted.values().any(|it| it.1 >= Some(Outcome::RollbackNeeded));
            let has_reason = host.was_changed_locally
                || could_not_go_back
                || intended.is_some_and(|version| host.machine.faults.contains_key(version));
            if !has_reason && !world.audit.has_forked {
                assert_eq!(host.machine.running(), intended, "{}", host.describe());
            }
        }
        let was_wiped = world.nats.created_at > world.audit.started_at;
        let word = match (world.audit.has_forked, was_wiped) {
            (true, _) => "forked",
            (false, true) => "converged-after-wipe",
            (false, false) => "converged",
        };
        self.world.audit.covered.insert(word.into());
    }

    fn check_that_records_can_be_stored(&self) {
        let Records { rollout, history } = &self.world.nats.records;
        assert_eq!(rollout.value.as_deref().map(stored).as_ref(), rollout.value.as_deref());
        assert_eq!(history.value.as_deref().map(stored).as_ref(), history.value.as_deref());
    }

    fn check_that_a_good_deploy_succeeds(&mut self) {
        let number = self.last_version + 1;
        self.world.begin(deploy(number), pace("1", "100%"));
        assert_eq!(self.world.finish().exit_code, Some(0));
        for host in &self.world.hosts {
            assert_eq!(host.machine.running(), Some(&version(number)));
        }
    }
}
