//! The whole simulated fleet, with its clock and the operators' commands.

use std::time::{Duration, SystemTime};

use upkeep_core::upgrade::{Status, Version};
use upkeep_core::{RunId, Timestamp};
use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::order::{Action, Artifact, ProjectConfig, ReleaseVersion};
use upkeep_fleet_model::rollout::{
    Pace, Rollout, RolloutError, RolloutProgress, RolloutRequest, RolloutState,
};
use upkeep_fleet_model::selector::Selector;

use crate::agent::Host;
use crate::audit::Audit;
use crate::machine::app;
use crate::nats::{Failed, Nats};
use crate::operator::{Operator, Seen};

pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// Long enough, in calm rounds, for a silent host to be unreachable and then to be given up.
pub const LONG_WAIT: usize = 30;

const ROUND: Duration = Duration::from_millis(500);
const MAX_ROUNDS: usize = 2000;

pub fn project() -> RunId {
    RunId::sanitized("shop")
}

pub fn version(number: u32) -> Version {
    number.to_string().parse().unwrap()
}

pub fn config(text: &str) -> ProjectConfig {
    ProjectConfig { files: [("upkeep.toml".into(), text.into())].into() }
}

/// A deploy of version `number`, whose config and artifact are named for it.
pub fn deploy(number: u32) -> Action {
    let sha256 = number.to_string();
    let artifact = Artifact { sha256, size: 1, file_name: "app".into(), minisig: None };
    let release =
        ReleaseVersion { name: app(), version: version(number), artifact: Some(artifact) };
    Action::Deploy { config: config(&number.to_string()), release: Some(release) }
}

pub fn pace(canary: &str, batch: &str) -> Pace {
    Pace { canary: canary.parse().unwrap(), batch: batch.parse().unwrap(), needs_approval: false }
}

/// A command's result. The outer error is that of NATS.
pub type Commanded = Result<Result<(), RolloutError>, Failed>;

#[derive(Default)]
pub struct World {
    pub elapsed: Duration,
    pub nats: Nats,
    pub hosts: Vec<Host>,
    pub operators: [Operator; 2],
    pub audit: Audit,
}

impl World {
    /// Hosts `h0`, `h1` and so on, which have reported. The even ones have the label `side=even`.
    pub fn new(hosts: usize) -> Self {
        let mut world = Self { elapsed: Duration::from_secs(3600), ..Self::default() };
        world.audit.started_at = world.now();
        (0..hosts).for_each(|_| world.invite());
        world.wait(1);
        world
    }

    pub fn invite(&mut self) {
        let index = self.hosts.len();
        self.hosts.push(Host::new(Member {
            name: format!("h{index}").parse().unwrap(),
            labels: [("side".into(), ["even", "odd"][index % 2].into())].into(),
            user_key: String::new(),
            invited_at: self.now(),
            home: Some(String::new()),
            revoked_at: None,
            former_keys: Vec::new(),
        }));
    }

    pub fn now(&self) -> Timestamp {
        (SystemTime::UNIX_EPOCH + self.elapsed).into()
    }

    pub fn wipe(&mut self) {
        self.nats = Nats { created_at: self.now(), ..Nats::default() };
    }

    /// Makes a move to version `number` end as `status` on a host.
    pub fn spoil(&mut self, host: usize, number: u32, status: Status) {
        self.hosts[host].machine.faults.insert(version(number), status);
    }

    pub fn start(
        &mut self,
        operator: usize,
        action: Action,
        on: Selector,
        pace: Pace,
    ) -> Commanded {
        let token = self.now().to_string();
        let request = RolloutRequest { token, project: project(), action, selector: on, pace };
        self.command(operator, |seen| Rollout::start(request, seen.rollout(), &seen.facts()))
    }

    /// Approves, skips or cancels. With no rollout there is nothing to refuse.
    pub fn change(
        &mut self,
        operator: usize,
        change: impl FnOnce(&Rollout) -> Result<Rollout, RolloutError>,
    ) -> Commanded {
        self.command(operator, |seen| change(seen.rollout().ok_or(RolloutError::Ended(project()))?))
    }

    fn command(
        &mut self,
        operator: usize,
        decide: impl FnOnce(&Seen) -> Result<Rollout, RolloutError>,
    ) -> Commanded {
        let seen = self.read(operator)?;
        match decide(&seen) {
            Ok(rollout) => self.write_rollout(operator, &seen, rollout).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    /// Gives a turn to each host, and to the first operator's driver.
    pub fn round(&mut self) {
        self.elapsed += ROUND;
        let now = self.now();
        for host in &mut self.hosts {
            host.machine.end_upgrade();
            host.read_order(&self.nats, now);
            (0..3).for_each(|_| host.work(now));
            host.report(&mut self.nats, now);
        }
        // An error ends the driver's turn, and the driver tries again in the next round.
        while self.drive(0).is_ok() && !self.operators[0].is_between_turns() {}
    }

    pub fn wait(&mut self, rounds: usize) {
        (0..rounds).for_each(|_| self.round());
    }

    #[track_caller]
    pub fn until(&mut self, condition: impl Fn(&Self) -> bool) {
        for _ in 0..MAX_ROUNDS {
            if condition(self) {
                return;
            }
            self.round();
        }
        panic!("the fleet is stuck: {:#?}", self.rollout().map(Rollout::progress));
    }

    #[track_caller]
    pub fn until_state(&mut self, state: RolloutState) -> RolloutProgress {
        self.until(|world| world.rollout().is_some_and(|rollout| rollout.state() == state));
        self.rollout().unwrap().progress()
    }

    /// Waits for the rollout to end, and for the hosts to act on any catch-ups.
    #[track_caller]
    pub fn finish(&mut self) -> RolloutProgress {
        self.until(|world| world.rollout().is_some_and(Rollout::is_finished));
        self.wait(20);
        self.rollout().unwrap().progress()
    }

    /// Starts a rollout to every host.
    #[track_caller]
    pub fn begin(&mut self, action: Action, pace: Pace) {
        self.start(0, action, Selector::default(), pace).unwrap().unwrap();
    }

    /// Carries out a rollout to every host, at the default pace.
    #[track_caller]
    pub fn roll_out(&mut self, action: Action) -> RolloutProgress {
        self.begin(action, Pace::default());
        self.finish()
    }

    /// A fleet whose hosts all run version 1.
    pub fn deployed(hosts: usize) -> Self {
        let mut world = Self::new(hosts);
        assert_eq!(world.roll_out(deploy(1)).exit_code, Some(0));
        world
    }

    /// Cuts a host off, and waits until it is unreachable.
    pub fn lose(&mut self, host: usize) {
        self.hosts[host].is_connected = false;
        self.wait(LONG_WAIT);
    }

    pub fn bring_back(&mut self, host: usize) {
        self.hosts[host].is_connected = true;
        self.wait(LONG_WAIT);
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        self.nats.records.rollout.value.as_deref()
    }

    /// The version that each host runs, such as `2 2 1 -`.
    pub fn versions(&self) -> String {
        let running = self.hosts.iter().map(|it| it.machine.running().map_or("-", Version::as_str));
        Vec::from_iter(running).join(" ")
    }
}
