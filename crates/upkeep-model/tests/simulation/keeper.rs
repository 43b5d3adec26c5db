//! Keepers, and the daemon's links to them.

use std::time::Duration;

use upkeep_core::{
    InstanceId, Leftovers, LogOffsets, Readiness, SpawnInfo, StartFailure, StopTarget,
};
use upkeep_model::{Action, Input, Notification, ProcessReport, ProcessStage};

use crate::{
    services::Pid,
    shortages::Shortage,
    world::{Happening, World},
};

#[derive(Default)]
pub struct Keeper {
    /// `None` once it has been killed. Its record is on disk, and outlives it.
    pub pid: Option<u32>,
    record: Option<Record>,
}

#[derive(Clone, Copy)]
enum Record {
    Launched(Pid),
    Unlaunchable(u64, &'static str),
}

#[derive(Default)]
pub struct Link {
    pub is_up: bool,
    /// The last sighting that came over it.
    pub told: Option<ProcessReport>,
}

fn failure(reason: &str) -> StartFailure {
    StartFailure { reason: reason.into(), message: "as simulated".into() }
}

impl World {
    /// The instances whose keeper or recorded process is alive.
    pub fn kept(&self) -> Vec<InstanceId> {
        let has_tree = |id| self.recorded(id).is_some_and(|pid| self.processes[pid].has_tree());
        let kept = self.keepers.iter().filter(|(id, keeper)| keeper.pid.is_some() || has_tree(id));
        kept.map(|(id, _)| id.clone()).collect()
    }

    pub fn has_keeper(&self, id: &InstanceId) -> bool {
        self.keepers.get(id).is_some_and(|keeper| keeper.pid.is_some())
    }

    pub fn link(&self, id: &InstanceId) -> Option<&Link> {
        self.daemon.as_ref()?.links.get(id)
    }

    fn recorded(&self, id: &InstanceId) -> Option<Pid> {
        match self.keepers.get(id)?.record? {
            Record::Launched(pid) => Some(pid),
            Record::Unlaunchable(..) => None,
        }
    }

    fn sighting(&self, id: &InstanceId) -> Option<ProcessReport> {
        let keeper = self.keepers.get(id)?;
        let (incarnation, process, stage, leftovers) = match keeper.record? {
            Record::Unlaunchable(number, reason) => {
                (number, None, ProcessStage::SpawnFailed(failure(reason)), 0)
            }
            Record::Launched(pid) => {
                let process = &self.processes[pid];
                let spawned = SpawnInfo {
                    incarnation: process.incarnation?,
                    pid: u32::try_from(pid).ok()?,
                    identity: String::new(),
                    keeper_pid: keeper.pid?,
                    best_effort: false,
                    log_start: LogOffsets::default(),
                };
                (spawned.incarnation, Some(spawned), process.stage(), process.left_behind())
            }
        };
        let (others, log_end) = Default::default();
        Some(ProcessReport {
            incarnation,
            process,
            stage,
            awaits_pidfile: false,
            leftovers,
            others,
            log_end,
        })
    }

    pub fn attach(&mut self, id: &InstanceId) {
        let Some(daemon) = &mut self.daemon else { return };
        match daemon.links.get(id) {
            Some(Link { is_up: true, told }) => {
                daemon.answers.push((id.clone(), Input::KeeperConnected(told.clone())));
            }
            Some(_) => {}
            None => {
                daemon.links.insert(id.clone(), Link::default());
                if self.mishap(2) {
                    self.start_outage(id);
                }
                self.within(0..=50, Happening::Connect(id.clone()));
            }
        }
    }

    pub fn connect(&mut self, id: &InstanceId) {
        if self.link(id).is_none_or(|link| link.is_up) {
            return;
        }
        if !self.has_keeper(id) && self.outages.get(id).is_some_and(|until| *until > self.time) {
            self.cover("no-keeper");
            self.journal.obstacles.entry(id.clone()).or_default().push("resources");
            self.after(Duration::from_secs(1), Happening::Connect(id.clone()));
            return self.tell(id, Input::KeeperUnavailable("as simulated".into()));
        }
        self.keepers.entry(id.clone()).or_default().pid.get_or_insert(self.rng.u32(..));
        let told = self.sighting(id);
        self.set_link(id, Link { is_up: true, told: told.clone() });
        self.tell(id, Input::KeeperConnected(told));
        self.report(id);
    }

    fn set_link(&mut self, id: &InstanceId, link: Link) {
        self.daemon.as_mut().and_then(|daemon| daemon.links.insert(id.clone(), link));
    }

    /// Changes that come close together are reported as one.
    pub fn report_soon(&mut self, id: &InstanceId) {
        self.within(0..=30, Happening::Report(id.clone()));
    }

    pub fn report(&mut self, id: &InstanceId) {
        let Some(Link { is_up: true, told }) = self.link(id) else { return };
        let Some(sighting) = self.sighting(id) else { return };
        if told.as_ref() != Some(&sighting) {
            self.set_link(id, Link { is_up: true, told: Some(sighting.clone()) });
            self.tell(id, Input::Report(sighting));
        }
        let Some(pid) = self.recorded(id) else { return };
        let process = &mut self.processes[pid];
        let notice = match process.definition.policy.ready {
            _ if !process.is_ready || !process.is_alive() => return,
            Readiness::Notify => Notification::Ready,
            Readiness::Output if process.is_watched => Notification::OutputMatched,
            _ => return,
        };
        process.has_passed = true;
        self.pass_on(pid, notice);
    }

    /// Says whether the daemon heard it.
    pub fn pass_on(&mut self, pid: Pid, notice: Notification) -> bool {
        let (id, incarnation) = (self.processes[pid].id.clone(), self.processes[pid].incarnation);
        let is_up = self.link(&id).is_some_and(|link| link.is_up);
        let Some(incarnation) = incarnation.filter(|_| is_up) else { return false };
        self.tell(&id, Input::Notified { incarnation, notification: notice });
        true
    }

    pub fn send_to_keeper(&mut self, id: &InstanceId, action: Action) {
        if !self.link(id).is_some_and(|link| link.is_up) {
            return self.cover("dropped-action");
        }
        let recorded = self.recorded(id);
        let (incarnation, spares) = match action {
            Action::RetireKeeper => return self.retire(id),
            Action::Launch { incarnation, durably } => {
                return self.launch(id, incarnation, durably);
            }
            Action::SignalStop { incarnation, main_only }
            | Action::Kill { incarnation, main_only } => (incarnation, Some(main_only)),
            Action::SpareLeftovers(incarnation) => (incarnation, Some(true)),
            Action::WatchOutput(incarnation) => (incarnation, None),
            _ => unreachable!("{action:?} is not for a keeper"),
        };
        let is_meant = |pid: &Pid| self.processes[*pid].incarnation == Some(incarnation);
        let Some(pid) = recorded.filter(is_meant) else { return };
        let keeps = self.processes[pid].definition.policy.leftovers == Leftovers::Keep;
        let to_main = self.processes[pid].definition.policy.stop.to == StopTarget::Main;
        let main_only = keeps || to_main && matches!(action, Action::SignalStop { .. });
        assert!(
            spares.is_none_or(|it| it == main_only),
            "{id}: `leftovers` or `stop.to` was ignored"
        );
        match action {
            Action::SignalStop { .. } => self.signal(pid, main_only),
            Action::Kill { .. } => self.kill(pid, keeps),
            Action::SpareLeftovers(_) => self.release(pid),
            _ => self.processes[pid].is_watched = true,
        }
        self.report_soon(id);
    }

    fn retire(&mut self, id: &InstanceId) {
        let is_alive = self.recorded(id).is_some_and(|pid| self.processes[pid].has_tree());
        assert!(!is_alive, "{id}: its keeper was let go while it ran");
        self.keepers.remove(id);
        self.daemon.as_mut().and_then(|daemon| daemon.links.remove(id));
    }

    fn launch(&mut self, id: &InstanceId, incarnation: u64, durably: bool) {
        if self.sighting(id).is_some_and(|last| last.incarnation == incarnation) {
            return;
        }
        if durably && !self.try_sync() {
            self.journal.obstacles.entry(id.clone()).or_default().push("resources");
            let refusal = Input::LaunchFailed { incarnation, failure: failure("resources") };
            return self
                .daemon
                .iter_mut()
                .for_each(|it| it.answers.push((id.clone(), refusal.clone())));
        }
        let definition = self.journal.state.definition(id).expect("it is defined").clone();
        let is_held = |port| self.processes.iter().any(|it| it.holds(port));
        let obstacles = self.journal.obstacles.get(id).cloned().unwrap_or_default();
        let is_taken = !self.is_calm && definition.port_of(id).is_some_and(is_held);
        // A refusal that is on its way is not overtaken by a repeat of the launch.
        if is_taken || obstacles.contains(&"port-taken") {
            self.journal.obstacles.entry(id.clone()).or_default().push("port-taken");
            let refusal = Input::LaunchFailed { incarnation, failure: failure("port-taken") };
            return self.within(0..=10, Happening::Reply(id.clone(), refusal));
        }
        let record = if self.fails(Shortage::Spawns) {
            self.cover("failed-spawn");
            self.journal.obstacles.entry(id.clone()).or_default().push("resources");
            Record::Unlaunchable(incarnation, "resources")
        } else if self.mishap(3) {
            self.journal.obstacles.entry(id.clone()).or_default().push("launch");
            Record::Unlaunchable(incarnation, "launch")
        } else {
            self.check_launch(id, &definition, durably);
            Record::Launched(self.spawn(id, Some(incarnation), definition))
        };
        self.keepers.entry(id.clone()).or_default().record = Some(record);
        self.report_soon(id);
    }

    pub fn kill_a_keeper(&mut self) {
        let Some(id) = self.rng.choice(self.keepers.keys().cloned().collect::<Vec<_>>()) else {
            return;
        };
        self.cover("keeper-killed");
        self.note(format_args!("the keeper of {id} is killed"));
        self.keepers.entry(id.clone()).or_default().pid = None;
        if let Some(pid) = self.recorded(&id) {
            (self.processes[pid].is_watched, self.processes[pid].has_lost_keeper) = (false, true);
        }
        if self.mishap(15) {
            self.start_outage(&id);
        }
        if let Some(link) = self.daemon.as_mut().and_then(|daemon| daemon.links.get_mut(&id)) {
            link.is_up = false;
            self.tell(&id, Input::KeeperLost);
            self.within(0..=50, Happening::Connect(id));
        }
    }

    fn start_outage(&mut self, id: &InstanceId) {
        let until = self.time + self.delay(100..=12_000);
        self.outages.entry(id.clone()).and_modify(|it| *it = until.max(*it)).or_insert(until);
    }

    /// Whether the instance's incarnation may have gone without a keeper for more than a moment.
    pub fn had_outage(&self, id: &InstanceId) -> bool {
        let noticed = self.outages.get(id).map(|until| *until + Duration::from_secs(1));
        noticed >= self.journal.decided.get(id).copied()
    }
}
