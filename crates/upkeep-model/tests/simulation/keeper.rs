//! The simulated keepers, and the daemon's connections to them.

use std::time::Duration;

use upkeep_core::{
    InstanceId, Leftovers, LogOffsets, Readiness, SpawnInfo, StartFailure, StopTarget,
};
use upkeep_model::{Action, Input, Notification, ProcessReport, ProcessStage};

use crate::services::Pid;
use crate::shortages::Shortage;
use crate::world::{Timer, World};

#[derive(Default)]
pub struct Keeper {
    /// `None` once the keeper has been killed. Its record is on disk, and outlives it.
    pub pid: Option<u32>,
    record: Option<Record>,
}

#[derive(Clone, Copy)]
enum Record {
    Launched(Pid),
    SpawnFailed(u64, &'static str),
}

#[derive(Default)]
pub struct Connection {
    pub is_up: bool,
    /// The latest report on this connection.
    pub last_report: Option<ProcessReport>,
}

fn failure(reason: &str) -> StartFailure {
    StartFailure { reason: reason.into(), message: "as simulated".into() }
}

impl World {
    /// The instances whose keeper or recorded process is alive.
    pub fn alive_instances(&self) -> Vec<InstanceId> {
        let has_tree = |id| self.recorded_pid(id).is_some_and(|pid| self.processes[pid].has_tree());
        let alive_instances =
            self.keepers.iter().filter(|(id, keeper)| keeper.pid.is_some() || has_tree(id));
        alive_instances.map(|(id, _)| id.clone()).collect()
    }

    pub fn has_keeper(&self, id: &InstanceId) -> bool {
        self.keepers.get(id).is_some_and(|keeper| keeper.pid.is_some())
    }

    pub fn connection(&self, id: &InstanceId) -> Option<&Connection> {
        self.daemon.as_ref()?.connections.get(id)
    }

    fn recorded_pid(&self, id: &InstanceId) -> Option<Pid> {
        match self.keepers.get(id)?.record? {
            Record::Launched(pid) => Some(pid),
            Record::SpawnFailed(..) => None,
        }
    }

    fn keeper_state(&self, id: &InstanceId) -> Option<ProcessReport> {
        let keeper = self.keepers.get(id)?;
        let (incarnation, process, stage, leftovers) = match keeper.record? {
            Record::SpawnFailed(number, reason) => {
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
                    pending_settings: Vec::new(),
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

    pub fn request_keeper(&mut self, id: &InstanceId) {
        let Some(daemon) = &mut self.daemon else { return };
        match daemon.connections.get(id) {
            Some(Connection { is_up: true, last_report }) => {
                daemon.answers.push((id.clone(), Input::KeeperConnected(last_report.clone())));
            }
            Some(_) => {}
            None => {
                daemon.connections.insert(id.clone(), Connection::default());
                if self.has_fault(2) {
                    self.start_outage(id);
                }
                self.within(0..=50, Timer::Connect(id.clone()));
            }
        }
    }

    pub fn connect(&mut self, id: &InstanceId) {
        if self.connection(id).is_none_or(|connection| connection.is_up) {
            return;
        }
        if !self.has_keeper(id) && self.outages.get(id).is_some_and(|until| *until > self.time) {
            self.cover("no-keeper");
            self.journal.launch_failures.entry(id.clone()).or_default().push("resources");
            self.after(Duration::from_secs(1), Timer::Connect(id.clone()));
            return self.send(id, Input::KeeperUnavailable("as simulated".into()));
        }
        self.keepers.entry(id.clone()).or_default().pid.get_or_insert(self.rng.u32(..));
        let last_report = self.keeper_state(id);
        self.set_connection(id, Connection { is_up: true, last_report: last_report.clone() });
        self.send(id, Input::KeeperConnected(last_report));
        self.report(id);
    }

    fn set_connection(&mut self, id: &InstanceId, connection: Connection) {
        self.daemon.as_mut().and_then(|daemon| daemon.connections.insert(id.clone(), connection));
    }

    /// Changes that come close together are reported as one.
    pub fn report_soon(&mut self, id: &InstanceId) {
        self.within(0..=30, Timer::Report(id.clone()));
    }

    pub fn report(&mut self, id: &InstanceId) {
        let Some(Connection { is_up: true, last_report }) = self.connection(id) else { return };
        let Some(report) = self.keeper_state(id) else { return };
        if last_report.as_ref() != Some(&report) {
            self.set_connection(id, Connection { is_up: true, last_report: Some(report.clone()) });
            self.send(id, Input::Report(report));
        }
        let Some(pid) = self.recorded_pid(id) else { return };
        self.report_watchdog(pid);
        let process = &mut self.processes[pid];
        let notification = match process.definition.policy.ready {
            _ if !process.is_ready || !process.is_alive() => return,
            Readiness::Notify => Notification::Ready,
            Readiness::Output if process.is_watched => Notification::OutputMatched,
            _ => return,
        };
        process.has_passed = true;
        self.notify(pid, notification);
    }

    /// Sends a notification, and returns whether it reached the daemon.
    pub fn notify(&mut self, pid: Pid, notification: Notification) -> bool {
        let (id, incarnation) = (self.processes[pid].id.clone(), self.processes[pid].incarnation);
        let is_up = self.connection(&id).is_some_and(|connection| connection.is_up);
        let Some(incarnation) = incarnation.filter(|_| is_up) else { return false };
        self.send(&id, Input::Notified { incarnation, notification });
        true
    }

    pub fn send_to_keeper(&mut self, id: &InstanceId, action: Action) {
        if !self.connection(id).is_some_and(|connection| connection.is_up) {
            return self.cover("dropped-action");
        }
        let recorded_pid = self.recorded_pid(id);
        let (incarnation, spares) = match action {
            Action::RetireKeeper => return self.retire(id),
            Action::Launch { incarnation, durably } => {
                if self.has_fault(4) && !self.has_launched(id, incarnation) {
                    return self.fail_to_read_secret(id, incarnation);
                }
                return self.launch(id, incarnation, durably);
            }
            Action::ReuseSecrets(incarnation) => {
                let instance = self.journal.state.instance(id).expect("it is launching");
                assert!(instance.has_been_ready(), "{id}: its first start reused secrets");
                return self.launch(id, incarnation, false);
            }
            Action::SignalStop { incarnation, main_only }
            | Action::Kill { incarnation, main_only } => (incarnation, Some(main_only)),
            Action::KeepLeftovers(incarnation) | Action::WatchOutput(incarnation) => {
                (incarnation, None)
            }
            _ => unreachable!("{action:?} is not for a keeper"),
        };
        let is_meant = |pid: &Pid| self.processes[*pid].incarnation == Some(incarnation);
        let Some(pid) = recorded_pid.filter(is_meant) else { return };
        let keeps = self.processes[pid].definition.policy.leftovers == Leftovers::Keep;
        let to_main = self.processes[pid].definition.policy.stop.to == StopTarget::Main;
        let main_only = keeps || to_main && matches!(action, Action::SignalStop { .. });
        assert!(
            spares.is_none_or(|spares| spares == main_only),
            "{id}: `leftovers` or `stop.to` was ignored"
        );
        match action {
            Action::SignalStop { .. } => self.signal(pid, main_only),
            Action::Kill { .. } => self.kill(pid, keeps),
            Action::KeepLeftovers(_) => {
                assert!(self.processes[pid].may_leave_processes(), "{id}: `leftovers` was ignored");
                self.release(pid)
            }
            _ => self.processes[pid].is_watched = true,
        }
        self.report_soon(id);
    }

    fn retire(&mut self, id: &InstanceId) {
        let is_alive = self.recorded_pid(id).is_some_and(|pid| self.processes[pid].has_tree());
        assert!(!is_alive, "{id}: its keeper was let go while it ran");
        self.keepers.remove(id);
        self.daemon.as_mut().and_then(|daemon| daemon.connections.remove(id));
    }

    fn has_launched(&self, id: &InstanceId, incarnation: u64) -> bool {
        self.keeper_state(id).is_some_and(|last| last.incarnation == incarnation)
    }

    fn fail_to_read_secret(&mut self, id: &InstanceId, incarnation: u64) {
        self.journal.launch_failures.entry(id.clone()).or_default().push("secret");
        let (failure, has_last_values) = (failure("secret"), self.rng.bool());
        if let Some(daemon) = &mut self.daemon {
            let unread = Input::SecretUnread { incarnation, failure, has_last_values };
            daemon.answers.push((id.clone(), unread));
        }
    }

    fn launch(&mut self, id: &InstanceId, incarnation: u64, durably: bool) {
        if self.has_launched(id, incarnation) {
            return;
        }
        if durably && !self.try_sync() {
            self.journal.launch_failures.entry(id.clone()).or_default().push("resources");
            let failed = Input::LaunchFailed { incarnation, failure: failure("resources") };
            return self
                .daemon
                .iter_mut()
                .for_each(|daemon| daemon.answers.push((id.clone(), failed.clone())));
        }
        let definition = self.journal.state.definition(id).expect("it is defined").clone();
        let is_held = |port| self.processes.iter().any(|process| process.holds(port));
        let launch_failures = self.journal.launch_failures.get(id).cloned().unwrap_or_default();
        let is_taken = !self.is_calm && definition.port_of(id).is_some_and(is_held);
        // A repeated launch must not overtake a failure that is still on its way.
        if is_taken || launch_failures.contains(&"port-taken") {
            self.journal.launch_failures.entry(id.clone()).or_default().push("port-taken");
            let failed = Input::LaunchFailed { incarnation, failure: failure("port-taken") };
            return self.within(0..=10, Timer::Reply(id.clone(), failed));
        }
        let record = if self.fails(Shortage::Spawns) {
            self.cover("failed-spawn");
            self.journal.launch_failures.entry(id.clone()).or_default().push("resources");
            Record::SpawnFailed(incarnation, "resources")
        } else if self.has_fault(3) {
            self.journal.launch_failures.entry(id.clone()).or_default().push("launch");
            Record::SpawnFailed(incarnation, "launch")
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
        self.log(format_args!("the keeper of {id} is killed"));
        self.keepers.entry(id.clone()).or_default().pid = None;
        if let Some(pid) = self.recorded_pid(&id) {
            (self.processes[pid].is_watched, self.processes[pid].has_lost_keeper) = (false, true);
        }
        if self.has_fault(15) {
            self.start_outage(&id);
        }
        if let Some(connection) =
            self.daemon.as_mut().and_then(|daemon| daemon.connections.get_mut(&id))
        {
            connection.is_up = false;
            self.send(&id, Input::KeeperLost);
            self.within(0..=50, Timer::Connect(id));
        }
    }

    fn start_outage(&mut self, id: &InstanceId) {
        let until = self.time + self.delay(100..=12_000);
        self.outages.entry(id.clone()).and_modify(|end| *end = until.max(*end)).or_insert(until);
    }

    /// Whether the instance's incarnation may have gone without a keeper for more than a moment.
    pub fn had_outage(&self, id: &InstanceId) -> bool {
        let noticed = self.outages.get(id).map(|until| *until + Duration::from_secs(1));
        noticed >= self.journal.spawned_at.get(id).copied()
    }
}
