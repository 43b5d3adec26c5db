//! Checks each event about an instance against what really happened, before the event is written.

use std::time::Duration;

use upkeep_core::{
    EarlyExit, EventData, Exit, ExitDetails, HealthSource, InstanceId, Kind, OnSilent, Outcome,
    Readiness, StopReason,
};
use upkeep_model::{ProbeKind, ProcessStage};

use crate::restarts::is_success;
use crate::services::{Pid, Process};
use crate::world::World;

impl World {
    pub fn audit(&mut self, id: &InstanceId, data: &EventData) {
        if let EventData::NodeAdopted { incarnation } = data {
            let pid = self.latest(id).expect("something holds its socket");
            let process = &mut self.processes[pid];
            assert!(process.is_external && !process.recorded.ended, "{id}: nothing to adopt");
            process.incarnation = Some(*incarnation);
            process.definition = self.journal.state.definition(id).expect("it is defined").clone();
        }
        let pid = self.current(id);
        if let Some((outcome, end)) = data.exit_details() {
            return self.audit_end(id, pid, data, outcome, end);
        }
        match *data {
            EventData::NodeSpawning { .. } => self.audit_spawning(id),
            EventData::NodeStopping { reason, .. } => {
                pid.into_iter().for_each(|pid| self.audit_stopping(pid, reason))
            }
            EventData::StopFailed { .. } => self.audit_stop_failure(id, pid),
            EventData::ServiceGaveUp { restarts } => {
                let state = &self.journal.state;
                let kept = state.instance(id).and_then(|instance| instance.kept.as_ref());
                let definition = kept.map(|kept| &kept.definition).or(state.definition(id));
                let most = definition.and_then(|node| node.policy.max_restarts);
                // A decision with a series was checked when it was made.
                let is_checked = state.instance(id).is_some_and(|it| it.restart_series.is_some());
                assert!(
                    is_checked || most.is_some_and(|most| restarts >= most),
                    "{id}: gave up too soon"
                );
            }
            EventData::SecretsReused { .. } => {
                assert!(pid.is_none(), "{id}: it was launched already")
            }
            EventData::OutputDropped { .. } | EventData::NodeAdopted { .. } => {}
            EventData::ReplacementProgress { .. } | EventData::StandbyReleased {} => {}
            EventData::SurfaceQueued(_)
            | EventData::DecisionPending(_)
            | EventData::DecisionCleared { .. } => {}
            _ => self.audit_process(pid.expect("the event is about a real process"), data),
        }
    }

    /// The process of the journal's current incarnation, if that was ever launched.
    pub fn current(&self, id: &InstanceId) -> Option<Pid> {
        let number = self.journal.state.current(id)?.number;
        self.latest(id).filter(|pid| self.processes[*pid].incarnation == Some(number))
    }

    /// Whether the process is alive, or was alive in the last report to this daemon.
    pub fn seems_alive(&self, process: &Process) -> bool {
        let last_report =
            self.connection(&process.id).and_then(|connection| connection.last_report.as_ref());
        process.is_alive()
            || process.is_external
            || last_report.is_some_and(|last_report| match last_report.stage {
                ProcessStage::Running => true,
                ProcessStage::Lingering(_) => process.has_daemonized,
                _ => false,
            })
    }

    fn audit_process(&mut self, pid: Pid, data: &EventData) {
        let process = &self.processes[pid];
        let (id, policy) = (&process.id, &process.definition.policy);
        match data {
            EventData::ServiceSpawned(spawned) | EventData::NodeStarted(spawned) => {
                assert_eq!(Some(spawned.incarnation), process.incarnation);
            }
            EventData::ServiceStarted { .. } => {
                let has_passed = match policy.ready {
                    Readiness::After(wait) => {
                        let has_waited = self.time >= process.born + wait;
                        process.has_daemonized || has_waited && self.seems_alive(process)
                    }
                    _ => process.has_passed,
                };
                assert!(has_passed && !process.recorded.ready, "{id}: started without passing");
                self.processes[pid].recorded.ready = true;
            }
            EventData::ServiceDaemonized { has_processes, .. } => {
                assert!(process.has_daemonized, "{id}: has not daemonized");
                assert_eq!(*has_processes, self.seems_alive(process), "{id}: its processes");
            }
            EventData::ServiceUnresponsive { .. } => self.audit_silence(pid),
            EventData::ServiceRecovered { .. } => {
                let has_answered = process.unanswered == 0 && !process.watchdog.is_triggered;
                assert!(process.recorded.silent && has_answered, "{id}: has not recovered");
                let recorded = &mut self.processes[pid].recorded;
                (recorded.ready, recorded.silent) = (true, false);
            }
            EventData::LeftoversEnded { count, .. } => {
                assert!(!process.has_tree() && !process.recorded.swept, "{id}: not swept just now");
                assert_eq!(*count, process.left_behind());
                self.processes[pid].recorded.swept = true;
            }
            _ => {}
        }
    }

    fn audit_silence(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        let id = &process.id;
        assert!(!process.recorded.silent, "{id}: two alarms for one silence");
        if process.watchdog.is_triggered {
            assert!(process.recorded.ready, "{id}: silent before it was ready");
            self.processes[pid].recorded.silent = true;
            return self.cover("watchdog-triggered");
        }
        let health = process.health().expect("only what is checked goes silent");
        assert!(self.has_excuse(process), "{id}: silent for no reason");
        let has_missed = match health.source {
            _ if !process.recorded.ready => process.is_external,
            HealthSource::Polled => process.unanswered >= health.misses,
            HealthSource::Watchdog => self.time >= process.last_ping + health.every * health.misses,
        };
        assert!(has_missed, "{id}: silent after too few misses");
        if health.source == HealthSource::Watchdog {
            let is_requested = process.watchdog.interval.is_some();
            self.cover(if is_requested { "requested-watchdog-alarm" } else { "watchdog-alarm" });
        }
        self.processes[pid].recorded.silent = true;
    }

    /// Whether a process has a reason of its own not to answer. A failure of upkeep's does not
    /// count.
    fn has_excuse(&self, process: &Process) -> bool {
        process.was_slow || !process.is_alive()
    }

    /// A silent service must have been reported before the next probe is sent.
    pub fn check_probe(&self, pid: Pid, kind: ProbeKind) {
        let process = &self.processes[pid];
        if let (ProbeKind::Health, Some(health)) = (kind, process.definition.policy.health) {
            let is_known = process.unanswered < health.misses || process.recorded.silent;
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
            _ if process.recorded.stopping_since.is_some() => {}
            StopReason::Requested => self.check_stop_order(process),
            StopReason::Silent => assert!(process.recorded.silent, "{id}: is not silent"),
            StopReason::StartTimeout => {
                let is_late = self.time >= process.born + process.definition.policy.start_timeout;
                assert!(is_late && !process.recorded.ready, "{id}: timed out early");
                assert!(self.has_excuse(process), "{id}: timed out for no reason");
            }
        }
        let (stop, is_implied) =
            (process.definition.policy.stop, process.definition.policy.has_implied_health());
        let recorded = &mut self.processes[pid].recorded;
        let grace = if recorded.silent && !is_implied {
            stop.silent_grace.min(stop.grace)
        } else {
            stop.grace
        };
        // A new daemon uses the current policy, which may have been changed without a restart.
        recorded.grace =
            if recorded.stopping_since.is_some() { recorded.grace.min(grace) } else { grace };
        recorded.stopping_since.get_or_insert(self.time);
        recorded.stuck = false;
    }

    /// The least grace period that any daemon has had to give a process that is being stopped.
    pub fn least_grace(process: &Process) -> Duration {
        let stop = process.definition.policy.stop;
        let is_cut = process.recorded.silent && !process.definition.policy.has_implied_health();
        let grace = if is_cut { stop.silent_grace.min(stop.grace) } else { stop.grace };
        grace.min(process.recorded.grace)
    }

    /// A live main process is killed only after its grace period.
    pub fn check_kill(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        let grace = Self::least_grace(process);
        let waited = process.recorded.stopping_since.map(|since| self.time - since);
        if process.is_alive() {
            assert!(waited >= Some(grace), "{}: killed after {waited:?}", process.id);
            self.cover("killed-after-grace");
        }
    }

    fn audit_stop_failure(&mut self, id: &InstanceId, pid: Option<Pid>) {
        let just_now = self.time.saturating_sub(Duration::from_millis(200));
        let resists =
            |process: &Process| process.is_external || process.unkillable_until > Some(just_now);
        let has_cause = self.had_outage(id) || pid.is_some_and(|pid| resists(&self.processes[pid]));
        assert!(has_cause, "{id}: could have been ended");
        if let Some(pid) = pid {
            let recorded = &mut self.processes[pid].recorded;
            assert!(!std::mem::replace(&mut recorded.stuck, true), "{id}: two alarms for one stop");
        }
    }

    fn audit_end(
        &mut self,
        id: &InstanceId,
        pid: Option<Pid>,
        data: &EventData,
        outcome: Outcome,
        end: &ExitDetails,
    ) {
        let current = self.journal.state.current(id).expect("an end is reported only once");
        assert_eq!(current.number, end.incarnation);
        let was_requested = current.stopping == Some(StopReason::Requested);
        let was_cut = self.journal.state.epoch != Some(self.epoch.to_string());
        let reason = match data {
            EventData::ServiceStartFailed { failure, .. } => Some(failure.reason.as_str()),
            _ => None,
        };
        if let EventData::ServiceStartFailed { failure, .. } = data {
            self.audit_failed_launch(id, failure, end);
        }
        reason.inspect(|reason| self.cover(&format!("failed:{reason}")));
        if was_cut {
            assert_eq!((outcome, end.exit), (Outcome::Failed, Exit::default()));
            return self.cover("interrupted-task");
        }
        assert!(!was_requested || !data.is_alarm(), "{id}: a requested end is an alarm");
        match pid {
            Some(pid) => self.audit_real_end(pid, outcome, end),
            None => {
                let launch_failures =
                    self.journal.launch_failures.get(id).map_or(&[][..], Vec::as_slice);
                let is_true = launch_failures
                    .iter()
                    .any(|cause| reason.is_none_or(|reason| reason == *cause));
                assert!(was_requested || is_true && outcome == Outcome::Failed, "{id}: never ran");
            }
        }
    }

    fn audit_real_end(&mut self, pid: Pid, outcome: Outcome, end: &ExitDetails) {
        let process = &self.processes[pid];
        let (id, recorded, policy) = (&process.id, &process.recorded, &process.definition.policy);
        assert!(!process.has_tree(), "{id}: reported as ended while it runs");
        assert_eq!(Some(end.exit), process.exit, "{id}: that is not how it ended");
        let must_sweep = process.left_behind() > 0 && !process.may_leave_processes();
        assert_eq!(recorded.swept, must_sweep, "{id}: its leftovers");

        let stopping = self.journal.state.current(id).and_then(|current| current.stopping);
        let fails_when_silent =
            policy.health.is_some_and(|health| health.on_silent == OnSilent::Fail);
        let may_end_early =
            policy.early_exit == EarlyExit::Normal && matches!(policy.ready, Readiness::After(_));
        let truth = match (process.definition.kind, stopping, is_success(policy, end.exit)) {
            (Kind::Task, Some(_), _) => Outcome::Cancelled,
            (Kind::Task, None, true) => Outcome::Done,
            (Kind::Task, None, false) | (_, Some(StopReason::StartTimeout), _) => Outcome::Failed,
            (_, Some(StopReason::Silent), _) if fails_when_silent => Outcome::Crashed,
            (_, Some(_), _) => Outcome::Stopped,
            (_, None, true) if may_end_early => Outcome::Exited,
            _ if !recorded.ready && !recorded.silent => Outcome::Failed,
            (_, None, true) => Outcome::Exited,
            (_, None, false) => Outcome::Crashed,
        };
        assert_eq!(outcome, truth, "{id}");

        if process.is_external {
            self.cover("external-ended");
        } else if end.exit == Exit::default() {
            self.cover("unknown-exit");
        }
        self.audit_restart(pid, outcome, end);
        self.processes[pid].recorded.ended = true;
    }
}
