//! Each event about an instance, held against what really happened, before it is written.

use std::time::Duration;

use upkeep_core::{
    EventData, Exit, ExitDetails, HealthSource, InstanceId, Kind, Leftovers, NextAction, Outcome,
    Readiness, Restart, StopReason,
};
use upkeep_model::{ProbeKind, ProcessStage};

use crate::{
    services::{Pid, Process},
    world::World,
};

impl World {
    pub fn audit(&mut self, id: &InstanceId, fact: &EventData) {
        if let EventData::NodeAdopted { incarnation } = fact {
            let pid = self.latest(id).expect("something holds its socket");
            let process = &mut self.processes[pid];
            assert!(process.is_stranger && !process.said.ended, "{id}: nothing to adopt");
            process.incarnation = Some(*incarnation);
            process.definition = self.journal.state.definition(id).expect("it is defined").clone();
        }
        let pid = self.current(id);
        if let Some((outcome, end)) = fact.exit_details() {
            return self.audit_end(id, pid, fact, outcome, end);
        }
        match *fact {
            EventData::NodeSpawning { .. } => self.audit_spawning(id),
            EventData::NodeStopping { reason, .. } => {
                pid.into_iter().for_each(|it| self.audit_stopping(it, reason))
            }
            EventData::StopFailed { .. } => self.audit_stop_failure(id, pid),
            EventData::ServiceGaveUp { restarts } => {
                let most = self.journal.state.definition(id).and_then(|it| it.policy.max_restarts);
                assert!(most.is_some_and(|most| restarts >= most), "{id}: gave up too soon");
            }
            EventData::OutputDropped { .. } | EventData::NodeAdopted { .. } => {}
            EventData::SurfaceQueued(_)
            | EventData::DecisionPending(_)
            | EventData::DecisionCleared { .. } => {}
            _ => self.audit_process(pid.expect("the event is about a real process"), fact),
        }
    }

    /// The process of the incarnation that the journal has open, if there ever was one.
    pub fn current(&self, id: &InstanceId) -> Option<Pid> {
        let number = self.journal.state.current(id)?.number;
        self.latest(id).filter(|pid| self.processes[*pid].incarnation == Some(number))
    }

    /// Whether the process is alive, or was when this daemon last heard of it.
    pub fn seems_alive(&self, process: &Process) -> bool {
        let told = self.link(&process.id).and_then(|link| link.told.as_ref());
        process.is_alive()
            || process.is_stranger
            || told.is_some_and(|told| told.stage == ProcessStage::Running)
    }

    fn audit_process(&mut self, pid: Pid, fact: &EventData) {
        let process = &self.processes[pid];
        let (id, policy) = (&process.id, &process.definition.policy);
        match fact {
            EventData::ServiceSpawned(spawned) | EventData::NodeStarted(spawned) => {
                assert_eq!(Some(spawned.incarnation), process.incarnation);
            }
            EventData::ServiceStarted { .. } => {
                let has_passed = match policy.ready {
                    Readiness::After(wait) => {
                        self.time >= process.born + wait && self.seems_alive(process)
                    }
                    _ => process.has_passed,
                };
                assert!(has_passed && !process.said.ready, "{id}: started without passing");
                self.processes[pid].said.ready = true;
            }
            EventData::ServiceUnresponsive { .. } => self.audit_silence(pid),
            EventData::ServiceRecovered { .. } => {
                let has_answered = process.unanswered == 0;
                assert!(process.said.silent && has_answered, "{id}: has not recovered");
                let said = &mut self.processes[pid].said;
                (said.ready, said.silent) = (true, false);
            }
            EventData::LeftoversEnded { count, .. } => {
                assert!(!process.has_tree() && !process.said.swept, "{id}: not swept just now");
                assert_eq!(*count, process.left_behind());
                self.processes[pid].said.swept = true;
            }
            _ => {}
        }
    }

    fn audit_silence(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        let id = &process.id;
        let health = process.definition.policy.health.expect("only what is checked goes silent");
        assert!(!process.said.silent, "{id}: two alarms for one silence");
        assert!(self.has_excuse(process), "{id}: silent for no reason");
        let has_missed = match health.source {
            _ if !process.said.ready => process.is_stranger,
            HealthSource::Polled => process.unanswered >= health.misses,
            HealthSource::Watchdog => self.time >= process.last_ping + health.every * health.misses,
        };
        assert!(has_missed, "{id}: silent after too few misses");
        if health.source == HealthSource::Watchdog {
            self.cover("watchdog-alarm");
        }
        self.processes[pid].said.silent = true;
    }

    /// Whether a process has a reason of its own not to answer. Nothing that befalls upkeep is one.
    fn has_excuse(&self, process: &Process) -> bool {
        process.was_troubled || !process.is_alive()
    }

    /// A silence must have been reported before the next probe goes out.
    pub fn check_probe(&self, pid: Pid, question: ProbeKind) {
        let process = &self.processes[pid];
        if let (ProbeKind::Health, Some(health)) = (question, process.definition.policy.health) {
            let is_known = process.unanswered < health.misses || process.said.silent;
            // Misses do not count while there is no keeper.
            assert!(
                is_known || process.has_lost_keeper,
                "{}: its silence went unreported",
                process.id
            );
        }
    }

    fn audit_stopping(&mut self, pid: Pid, reason: StopReason) {
        let process = &self.processes[pid];
        let id = &process.id;
        match reason {
            StopReason::Timeout => {}
            StopReason::Idle | StopReason::Memory => panic!("{id}: has no such limit"),
            _ if process.said.stopping_since.is_some() => {}
            StopReason::Requested => self.check_stop_order(process),
            StopReason::Silent => assert!(process.said.silent, "{id}: is not silent"),
            StopReason::StartTimeout => {
                let is_late = self.time >= process.born + process.definition.policy.start_timeout;
                assert!(is_late && !process.said.ready, "{id}: timed out early");
                assert!(self.has_excuse(process), "{id}: timed out for no reason");
            }
        }
        let (stop, is_implied) =
            (process.definition.policy.stop, process.definition.policy.has_implied_health());
        let said = &mut self.processes[pid].said;
        let grace =
            if said.silent && !is_implied { stop.silent_grace.min(stop.grace) } else { stop.grace };
        // A new daemon goes by the policy as it is then, which may have been changed in place.
        said.grace = if said.stopping_since.is_some() { said.grace.min(grace) } else { grace };
        said.stopping_since.get_or_insert(self.time);
        said.stuck = false;
    }

    /// A live main process is killed only once it has had its grace.
    pub fn check_kill(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        let stop = process.definition.policy.stop;
        let is_cut = process.said.silent && !process.definition.policy.has_implied_health();
        let grace = if is_cut { stop.silent_grace.min(stop.grace) } else { stop.grace };
        let grace = grace.min(process.said.grace);
        let waited = process.said.stopping_since.map(|since| self.time - since);
        if process.is_alive() {
            assert!(waited >= Some(grace), "{}: killed after {waited:?}", process.id);
            self.cover("killed-after-grace");
        }
    }

    fn audit_stop_failure(&mut self, id: &InstanceId, pid: Option<Pid>) {
        let just_now = self.time.saturating_sub(Duration::from_millis(200));
        let resists = |it: &Process| it.is_stranger || it.unkillable_until > Some(just_now);
        let has_cause = self.had_outage(id) || pid.is_some_and(|pid| resists(&self.processes[pid]));
        assert!(has_cause, "{id}: could have been ended");
        if let Some(pid) = pid {
            let said = &mut self.processes[pid].said;
            assert!(!std::mem::replace(&mut said.stuck, true), "{id}: two alarms for one stop");
        }
    }

    fn audit_end(
        &mut self,
        id: &InstanceId,
        pid: Option<Pid>,
        fact: &EventData,
        outcome: Outcome,
        end: &ExitDetails,
    ) {
        let current = self.journal.state.current(id).expect("an end is reported only once");
        assert_eq!(current.number, end.incarnation);
        let was_requested = current.stopping == Some(StopReason::Requested);
        let was_cut = self.journal.state.epoch != Some(self.epoch.to_string());
        let reason = match fact {
            EventData::ServiceStartFailed { failure, .. } => Some(failure.reason.as_str()),
            _ => None,
        };
        if let EventData::ServiceStartFailed { failure, .. } = fact {
            self.audit_failed_launch(id, failure, end);
        }
        reason.inspect(|reason| self.cover(&format!("failed:{reason}")));
        if was_cut {
            assert_eq!((outcome, end.exit), (Outcome::Failed, Exit::default()));
            return self.cover("interrupted-task");
        }
        assert!(!was_requested || !fact.is_alarm(), "{id}: a requested end is an alarm");
        match pid {
            Some(pid) => self.audit_real_end(pid, outcome, end),
            None => {
                let obstacles = self.journal.obstacles.get(id).map_or(&[][..], Vec::as_slice);
                let is_true = obstacles.iter().any(|it| reason.is_none_or(|reason| reason == *it));
                assert!(was_requested || is_true && outcome == Outcome::Failed, "{id}: never ran");
            }
        }
    }

    fn audit_real_end(&mut self, pid: Pid, outcome: Outcome, end: &ExitDetails) {
        let process = &self.processes[pid];
        let (id, said, policy) = (&process.id, &process.said, &process.definition.policy);
        assert!(!process.has_tree(), "{id}: reported as ended while it runs");
        assert_eq!(Some(end.exit), process.exit, "{id}: that is not how it ended");
        let must_sweep = process.left_behind() > 0 && policy.leftovers == Leftovers::Kill;
        assert_eq!(said.swept, must_sweep, "{id}: its leftovers");

        let stopping = self.journal.state.current(id).and_then(|it| it.stopping);
        let truth = match (process.definition.kind, stopping, end.exit.is_success()) {
            (Kind::Task, Some(_), _) => Outcome::Cancelled,
            (Kind::Task, None, true) => Outcome::Done,
            (Kind::Task, None, false) | (_, Some(StopReason::StartTimeout), _) => Outcome::Failed,
            (_, Some(_), _) => Outcome::Stopped,
            _ if !said.ready && !said.silent => Outcome::Failed,
            (_, None, true) => Outcome::Exited,
            (_, None, false) => Outcome::Crashed,
        };
        assert_eq!(outcome, truth, "{id}");

        let instance = self.journal.state.instance(id).expect("it has an incarnation");
        let is_up_to_policy = instance.wanted && instance.next == NextAction::Nothing;
        let restarts = match (policy.restart, outcome) {
            (_, Outcome::Crashed | Outcome::Exited) if !is_up_to_policy => Some(false),
            (Restart::Always, Outcome::Crashed | Outcome::Exited) => Some(true),
            (Restart::OnFailure, Outcome::Crashed) => said.ready.then_some(true),
            (Restart::Never, Outcome::Failed) if policy.start_retries > 0 => None,
            (Restart::Never, Outcome::Crashed | Outcome::Failed) | (_, Outcome::Exited) => {
                Some(false)
            }
            _ => None,
        };
        assert!(restarts.is_none_or(|it| it == end.restart.is_some()), "{id}: against its policy");

        if process.is_stranger {
            self.cover("stranger-ended");
        } else if end.exit == Exit::default() {
            self.cover("unknown-exit");
        }
        self.processes[pid].said.ended = true;
    }
}
