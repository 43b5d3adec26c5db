//! The processes: what they really do, and how they answer.

use std::time::Duration;

use upkeep_core::{Definition, Exit, InstanceId, Kind};
use upkeep_model::{
    ControlStatus, Input, Notification, ProbeId, ProbeKind, ProbeResult, ProcessStage,
};

use crate::{
    shortages::Shortage,
    world::{Happening, World},
};

pub type Pid = usize;

const SUCCESS: Exit = Exit { code: Some(0), signal: None };
const FAILURE: Exit = Exit { code: Some(1), signal: None };
const TERMINATED: Exit = Exit { code: None, signal: Some(15) };
const KILLED: Exit = Exit { code: None, signal: Some(9) };
const PULSE: Duration = Duration::from_millis(400);

pub struct Process {
    pub id: InstanceId,
    /// A stranger has none until it is adopted.
    pub incarnation: Option<u64>,
    pub definition: Definition,
    pub born: Duration,
    /// Whether someone other than upkeep started it.
    pub is_stranger: bool,
    pub is_ready: bool,
    pub is_hung: bool,
    is_draining: bool,
    pub is_watched: bool,
    pub has_lost_keeper: bool,
    /// How its main process ended, as far as anyone can find out.
    pub exit: Option<Exit>,
    /// How many processes outlive the main one, and whether they are still the keeper's concern.
    leftovers: u32,
    lingers: bool,
    pub unkillable_until: Option<Duration>,
    /// Whether the daemon has been told that it passed its ready probe.
    pub has_passed: bool,
    /// Whether it was ever slow or hung, or an answer of its went astray.
    pub was_troubled: bool,
    /// Health probes since the last that passed in time.
    pub unanswered: u32,
    pub last_ping: Duration,
    pub said: Said,
}

/// What the journal has said of a process.
#[derive(Default)]
pub struct Said {
    pub ready: bool,
    pub silent: bool,
    pub stopping_since: Option<Duration>,
    /// How long it had to end from then on.
    pub grace: Duration,
    pub stuck: bool,
    pub swept: bool,
    pub ended: bool,
}

pub struct OpenProbe {
    probe: ProbeId,
    pid: Pid,
    until: Duration,
}

impl Process {
    pub fn is_alive(&self) -> bool {
        self.exit.is_none()
    }

    pub fn has_tree(&self) -> bool {
        self.is_alive() || self.lingers
    }

    pub fn holds(&self, port: u16) -> bool {
        self.has_tree() && !self.is_stranger && self.definition.port_of(&self.id) == Some(port)
    }

    pub fn stage(&self) -> ProcessStage {
        match self.exit {
            None => ProcessStage::Running,
            Some(exit) if self.lingers => ProcessStage::Lingering(exit),
            Some(exit) => ProcessStage::Ended(exit),
        }
    }

    pub fn left_behind(&self) -> u32 {
        if self.is_alive() { 0 } else { self.leftovers }
    }
}

impl World {
    /// The instance's newest process.
    pub fn latest(&self, id: &InstanceId) -> Option<Pid> {
        self.processes.iter().rposition(|process| process.id == *id)
    }

    pub fn spawn(&mut self, id: &InstanceId, number: Option<u64>, definition: Definition) -> Pid {
        let (pid, is_stranger) = (self.processes.len(), number.is_none());
        self.note(format_args!("{id} is pid {pid}, incarnation {number:?}"));
        let is_slow = !is_stranger && self.mishap(6);
        let leftovers = u32::from(!is_stranger && self.mishap(20));
        if definition.kind == Kind::Task {
            let exit = if self.mishap(15) { FAILURE } else { SUCCESS };
            self.within(0..=if is_slow { 8_000 } else { 600 }, Happening::Exit(pid, exit));
        } else if !is_stranger {
            self.within(0..=if is_slow { 10_000 } else { 300 }, Happening::Ready(pid));
            self.after(PULSE, Happening::Pulse(pid));
            if self.mishap(12) {
                self.within(0..=1_500, Happening::Exit(pid, FAILURE));
            }
        }
        self.processes.push(Process {
            id: id.clone(),
            incarnation: number,
            definition,
            born: self.time,
            is_stranger,
            is_ready: is_stranger,
            is_hung: false,
            is_draining: false,
            is_watched: false,
            has_lost_keeper: false,
            exit: None,
            leftovers,
            lingers: false,
            unkillable_until: None,
            has_passed: false,
            was_troubled: is_slow,
            unanswered: 0,
            last_ping: self.time,
            said: Said::default(),
        });
        pid
    }

    /// A node's processes are supervised by another policy from now on.
    pub fn reconfigure(&mut self, definition: &Definition) {
        let state = &self.journal.state;
        let is_current = |process: &Process| {
            let current = state.current(&process.id).filter(|it| it.outdated.is_none());
            current.is_some_and(|current| Some(current.number) == process.incarnation)
        };
        let of_node = self.processes.iter_mut().filter(|it| *it.id.node() == definition.name);
        for process in of_node.filter(|it| is_current(it)) {
            process.definition = definition.clone();
            process.said.silent &= definition.policy.health.is_some();
            (process.unanswered, process.was_troubled) = (0, true);
        }
    }

    /// Someone starts a service by hand, while upkeep has nothing to do with it.
    pub fn start_a_stranger(&mut self) {
        let state = &self.journal.state;
        let free = state.instances().filter(|(id, instance)| {
            instance.current.is_none()
                && self.latest(id).is_none_or(|pid| !self.processes[pid].has_tree())
        });
        let found = free
            .filter_map(|(id, _)| Some((id, state.definition(id)?)))
            .find(|(_, it)| it.policy.control);
        if let Some((id, definition)) = found {
            self.spawn(&id.clone(), None, definition.clone());
        }
    }

    pub fn upset_a_process(&mut self) {
        let alive = (0..self.processes.len()).filter(|pid| self.processes[*pid].is_alive());
        let Some(pid) = self.rng.choice(alive.collect::<Vec<_>>()) else { return };
        let (upset, lasts) = (self.rng.u32(0..10), self.delay(0..=12_000));
        self.note(format_args!("pid {pid} has upset {upset}, for {lasts:?}"));
        let process = &mut self.processes[pid];
        match upset {
            0..3 => {
                (process.is_hung, process.was_troubled) = (true, true);
                self.after(lasts, Happening::Recover(pid));
            }
            3 | 4 => {
                process.unkillable_until = process.unkillable_until.max(Some(self.time + lasts))
            }
            5 => drop(self.pass_on(pid, Notification::OutputDropped(1))),
            _ => {
                let exit = self.pick(&[SUCCESS, FAILURE, KILLED]);
                self.exit(pid, exit);
            }
        }
    }

    pub fn become_ready(&mut self, pid: Pid) {
        self.processes[pid].is_ready = true;
        self.report_soon(&self.processes[pid].id.clone());
    }

    pub fn recover(&mut self, pid: Pid) {
        self.processes[pid].is_hung = false;
    }

    pub fn pulse(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        if !process.is_alive() || !process.definition.policy.uses_notify() {
            return;
        }
        let notice = if process.is_draining {
            Notification::ExtendTimeout(PULSE * 2)
        } else {
            Notification::Watchdog
        };
        if !process.is_hung && self.pass_on(pid, notice) {
            self.processes[pid].last_ping = self.time;
        }
        self.after(PULSE, Happening::Pulse(pid));
    }

    pub fn exit(&mut self, pid: Pid, exit: Exit) {
        let id = self.processes[pid].id.clone();
        let is_seen = self.has_keeper(&id) && !self.processes[pid].is_stranger;
        let process = &mut self.processes[pid];
        if process.is_alive() {
            process.exit = Some(if is_seen { exit } else { Exit::default() });
            process.lingers = process.leftovers > 0;
            self.report_soon(&id);
        }
    }

    pub fn signal(&mut self, pid: Pid, main_only: bool) {
        if !main_only && !self.mishap(50) {
            self.processes[pid].lingers = false;
        }
        self.ask_to_end(pid);
    }

    fn ask_to_end(&mut self, pid: Pid) {
        let (ignores, drains) = (self.mishap(15), self.mishap(20));
        let process = &mut self.processes[pid];
        assert!(process.said.stopping_since.is_some(), "{}: ended off the record", process.id);
        if ignores || process.is_hung || process.unkillable_until > Some(self.time) {
            return;
        }
        process.is_draining |= drains;
        let exit = self.pick(&[SUCCESS, FAILURE, TERMINATED]);
        self.within(0..=if drains { 8_000 } else { 200 }, Happening::Exit(pid, exit));
    }

    pub fn kill(&mut self, pid: Pid, main_only: bool) {
        self.check_kill(pid);
        let resists = self.processes[pid].unkillable_until.unwrap_or_default();
        self.after(resists.saturating_sub(self.time), Happening::Killed { pid, main_only });
    }

    pub fn killed(&mut self, pid: Pid, main_only: bool) {
        self.exit(pid, KILLED);
        self.processes[pid].lingers &= main_only;
        self.report_soon(&self.processes[pid].id.clone());
    }

    pub fn release(&mut self, pid: Pid) {
        self.cover("spared-leftovers");
        self.processes[pid].lingers = false;
    }

    pub fn request_stop(&mut self, id: &InstanceId, incarnation: u64) {
        let pid = self.latest(id).filter(|it| self.processes[*it].incarnation == Some(incarnation));
        let can_be_asked = |pid: &Pid| self.processes[*pid].definition.policy.control;
        let reached = pid.filter(can_be_asked).filter(|_| !self.mishap(10));
        reached.inspect(|pid| self.ask_to_end(*pid));
        let delivered = reached.is_some();
        self.reply(
            id,
            Duration::from_secs(1),
            Input::StopRequestFinished { incarnation, delivered },
        );
    }

    pub fn probe(&mut self, id: &InstanceId, probe: ProbeId, asks: ProbeKind, timeout: Duration) {
        if self.fails(Shortage::Probes) {
            return self.fail_to_probe(id, probe, asks);
        }
        if asks == ProbeKind::PortConflict && self.mishap(3) {
            self.journal.obstacles.entry(id.clone()).or_default().push("port-taken");
            let verdict = ProbeResult::PortTaken("as simulated".into());
            self.cover("occupied");
            return self.within(
                0..=30,
                Happening::Reply(id.clone(), Input::ProbeFinished { probe, result: verdict }),
            );
        }
        let Some(pid) = self.latest(id).filter(|pid| self.processes[*pid].is_alive()) else {
            self.latest(id).inspect(|pid| self.processes[*pid].unanswered += 1);
            let verdict = ProbeResult::Refused("nobody is there".into());
            self.reply(id, timeout, Input::ProbeFinished { probe, result: verdict });
            return;
        };
        self.check_probe(pid, asks);
        let process = &mut self.processes[pid];
        process.unanswered += 1;
        let status = ControlStatus { draining: process.is_draining, ..ControlStatus::default() };
        let verdict = match (process.is_hung, process.is_ready) {
            (true, _) => {
                let verdict = ProbeResult::TimedOut("it hangs".into());
                return self.after(
                    timeout,
                    Happening::Reply(id.clone(), Input::ProbeFinished { probe, result: verdict }),
                );
            }
            (_, true) => ProbeResult::Passed(process.definition.policy.control.then_some(status)),
            (_, false) => ProbeResult::Refused("not yet".into()),
        };
        if let Some(daemon) = &mut self.daemon {
            daemon.probes.insert(id.clone(), OpenProbe { probe, pid, until: self.time + timeout });
        }
        if !self.reply(id, timeout, Input::ProbeFinished { probe, result: verdict }) {
            self.processes[pid].was_troubled = true;
        }
    }

    /// Says whether the reply will be in time.
    fn reply(&mut self, id: &InstanceId, timeout: Duration, input: Input) -> bool {
        let (is_lost, is_late) = (self.mishap(3), self.mishap(3));
        let reply = Happening::Reply(id.clone(), input);
        if is_lost {
            self.cover("lost-reply");
        } else if is_late {
            self.cover("late-reply");
            let delay = timeout + self.delay(200..=3_000);
            self.after(delay, reply);
        } else {
            self.within(0..=30, reply);
        }
        !is_lost && !is_late
    }

    pub fn deliver_reply(&mut self, id: &InstanceId, input: Input) {
        if let Input::ProbeFinished { probe, result: ProbeResult::Passed(_) } = &input
            && let Some(open) = self.daemon.as_ref().and_then(|daemon| daemon.probes.get(id))
            && open.probe == *probe
            && self.time <= open.until
        {
            let process = &mut self.processes[open.pid];
            (process.has_passed, process.unanswered) = (true, 0);
        }
        self.tell(id, input);
    }
}
