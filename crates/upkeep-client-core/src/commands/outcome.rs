//! Whether an instance has reached the goal of a command and, if it cannot, why not. A command in
//! progress (a `Pending`) has a [`Target`] for each replica, and asks it after each journal event.
//!
//! An incarnation is one numbered process of an instance. A wanted instance is one that should be
//! running. During a rollout a replica may have two instances, each the other's counterpart: the
//! active one is new, and the standby keeps the old process in case the new process fails.

use std::collections::BTreeMap;
use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use upkeep_core::{
    ChangeAction, ChangeSet, ExitDetails, Instance, InstanceId, Kind, NextAction, NodeStatus,
    Outcome, ReplacementStep, RunState, ServiceCondition, State,
};
use upkeep_store::RunDir;

use super::rollout;
use crate::liveness::{self, RECORD_TIMEOUT};
use crate::logs;

const LAST_LINES: usize = 10;

/// The state that a command asks an instance to reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Goal {
    /// Ready for a service, or done for a task.
    Up,
    /// Stopped, with no process left.
    Down,
}

/// The result of a command for one instance.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeReport {
    /// The instance's status when the result became known.
    #[serde(flatten)]
    pub status: NodeStatus,
    /// What the command asked of the instance.
    pub goal: Goal,
    /// Whether the instance reached the goal.
    pub ok: bool,
    /// False if the instance had reached the goal before the command.
    pub changed: bool,
    /// Whether the process had to be killed.
    pub killed: bool,
    /// How long the process took to be ready or done, in milliseconds.
    pub took_ms: Option<u64>,
    /// Why the instance did not reach the goal, as a sentence.
    pub error: Option<String>,
    /// The last lines of output of the process that failed.
    pub output: Vec<String>,
    #[serde(skip)]
    is_retrying: bool,
}

/// Whether the instance has failed to start, and only waits out a delay before its next attempt.
/// It is no method, because `upkeep-client` would then export it with [`NodeReport`].
pub fn is_retrying(report: &NodeReport) -> bool {
    report.is_retrying
}

/// `None` while the goal may still be reached, so `?` keeps waiting. The error is a sentence.
type GoalResult = Option<Result<(), String>>;

/// A replica that a command is waiting for.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub goal: Goal,
    /// The status when the command was accepted, in case the instance is removed as it stops.
    before: NodeStatus,
    /// The instances to stop, each with its incarnation when the command was accepted, if known.
    /// An instance that now has a different incarnation has been stopped and started again.
    to_stop: BTreeMap<InstanceId, Option<u64>>,
    /// Whether there has been an event about the replica since the command.
    pub has_changed: bool,
    /// Whether the command changed the instance's settings, which may have fixed its probe.
    is_updated: bool,
    /// Whether the replica must get a new process: the command was to replace its process, or is
    /// an `up` that has found it in another command's rollout.
    needs_new_process: bool,
    /// Whether the command promises the config's settings, which a rollout may yet fail to bring.
    follows_rollouts: bool,
    /// The incarnation that was last seen waiting for its turn in a rollout.
    queued: Option<u64>,
    /// The instance whose new process a rollout has got ready, if any.
    replaced: Option<InstanceId>,
    since: Instant,
}

impl Target {
    pub fn new(
        state: &RunState,
        id: &InstanceId,
        goal: Goal,
        planned: &ChangeSet,
        follows_rollouts: bool,
    ) -> Self {
        let (name, other) = (id.primary(), id.counterpart());
        let before = state.node_status(&state.active_id(id), crate::now());
        let other = state.instance(&other).is_some_and(|other| !other.wanted).then_some(other);
        let to_stop = [id.clone()].into_iter().chain(other).filter(|_| goal == Goal::Down);
        let incarnation = |id: &InstanceId| state.current(id).map(|current| current.number);
        let is_planned = |action| {
            planned.changes.iter().any(|change| change.node == name && change.action == action)
        };
        // A task with no command may be done before the daemon answers, and has no event after that.
        let has_only_needs = state.definition(id).is_some_and(|task| task.policy.has_only_needs);
        Self {
            goal,
            to_stop: to_stop.map(|id| (id.clone(), incarnation(&id))).collect(),
            has_changed: has_only_needs && is_planned(ChangeAction::Run),
            is_updated: planned.updated.iter().any(|update| update.node == *id.node()),
            needs_new_process: is_planned(ChangeAction::Restart),
            follows_rollouts,
            queued: None,
            replaced: None,
            before: before
                .unwrap_or_else(|| upkeep_core::initial_status(name, Kind::Service, None)),
            since: Instant::now(),
        }
    }

    /// Notes that events were missed, so a different incarnation may be older than the command.
    pub fn note_missed_events(&mut self) {
        for incarnation in self.to_stop.values_mut() {
            self.has_changed |= incarnation.take().is_some();
        }
    }

    /// The replica's result, or `None` while it may still reach its goal.
    pub fn outcome(&mut self, state: &RunState, dir: &RunDir) -> Option<NodeReport> {
        let id = &state.active_id(&self.before.name);
        let Some(instance) = state.instance(id) else {
            let error = (self.goal == Goal::Up).then(|| format!("{id} was removed"));
            return Some(self.report(state, error));
        };
        if instance.replacement == Some(ReplacementStep::AfterReady) {
            self.replaced = Some(id.clone());
        }
        let incarnation = instance.current.as_ref().map(|current| current.number);
        if instance.awaits_turn() {
            self.queued = incarnation;
        }
        self.needs_new_process |=
            self.follows_rollouts && self.goal == Goal::Up && instance.replacement.is_some();
        let is_not_started = incarnation.is_none() && instance.next == NextAction::Start;
        let halt =
            instance.rollout_error.as_deref().filter(|_| self.needs_new_process || is_not_started);
        // The replica left the rollout's queue with the process that it had while it was queued.
        let has_kept_old_process = self.needs_new_process
            && instance.replacement.is_none()
            && instance.is_ready()
            && incarnation == self.queued;
        if let Some(cause) =
            halt.or(has_kept_old_process.then_some("another command ended its rollout"))
        {
            let error = rollout::halt_error(state, id, cause, self.replaced.as_ref() == Some(id));
            return Some(self.report(state, Some(error)));
        }
        let has_standby = rollout::has_standby(state, id) && !state.halted_for_shutdown;
        let awaits_retry = instance.current.is_none() && instance.next == NextAction::Retry;
        let is_replaced_by_other = instance.replacement.is_some() && !self.needs_new_process;
        let result = match self.goal {
            Goal::Down => self.stop_result(state)?,
            Goal::Up if rollout::is_in_progress(state, instance) => return None,
            // If another command's new process fails, the old process is put back and will do.
            Goal::Up if has_standby && is_replaced_by_other => return None,
            // A new process that has a standby is not retried.
            Goal::Up if has_standby && awaits_retry => Err(why_not_up(state, id, instance)),
            Goal::Up => self.start_result(state, id, instance, dir)?,
        };
        let old_process_serves = has_standby && self.goal == Goal::Up;
        let suffix = if old_process_serves { "; its old process still serves" } else { "" };
        let mut report = self.report(state, result.err().map(|error| error + suffix));
        let will_start = instance.is_start_pending() && !state.halted_for_shutdown;
        let waits_only_for_delay = !has_standby && report.status.waiting_for.is_empty();
        report.is_retrying = awaits_retry && will_start && waits_only_for_delay;
        add_evidence(&mut report, id, instance, dir);
        Some(report)
    }

    fn start_result(
        &self,
        state: &RunState,
        id: &InstanceId,
        instance: &Instance,
        dir: &RunDir,
    ) -> GoalResult {
        let waited = self.since.elapsed();
        let not_up = || Err(why_not_up(state, id, instance));
        let was_already_ready = instance.is_ready() && !self.has_changed;
        let has_crashed_again = self.has_changed && instance.next == NextAction::Retry;
        if was_already_ready && liveness::has_ended(state, id, dir) {
            let error = format!("{} has exited, and its keeper is not responding", id.primary());
            (waited >= RECORD_TIMEOUT).then_some(Err(error))
        } else if instance.is_silent() && !instance.is_start_pending() {
            // The process is not responding, but new settings may make its next probe pass.
            let health = state.definition(id).and_then(|node| node.policy.health);
            let next_probe = health.unwrap_or_default().timeout + RECORD_TIMEOUT;
            (!self.is_updated || waited >= next_probe).then(not_up)
        } else if instance.is_crash_looping() && instance.is_ready() {
            // A service in a crash loop is ready between crashes, so it must first stay up.
            None
        } else if instance.is_crash_looping() && has_crashed_again {
            Some(not_up())
        } else if instance.awaits_turn() {
            // A replica that is still queued in a rollout gets here only if the run was halted.
            Some(not_up())
        } else if instance.is_available() || instance.is_done() || instance.has_completed() {
            Some(Ok(()))
        } else if instance.blocks_dependents() || state.halted_for_shutdown {
            Some(not_up())
        } else {
            why_unchecked(state, id, instance).map(Err)
        }
    }

    fn stop_result(&self, state: &RunState) -> GoalResult {
        let results = self.to_stop.iter().map(|(id, old)| self.stop_result_of(state, id, *old));
        Some(results.collect::<Option<Vec<_>>>()?.into_iter().collect())
    }

    fn stop_result_of(&self, state: &RunState, id: &InstanceId, old: Option<u64>) -> GoalResult {
        let Some(instance) = state.instance(id) else { return Some(Ok(())) };
        let failed = |why| Some(Err(format!("{} did not stop: {why}", self.before.name)));
        match &instance.current {
            None => Some(Ok(())),
            Some(current) if old.is_some_and(|old| old != current.number) => Some(Ok(())),
            Some(current) if instance.is_stuck() => {
                failed(current.status_reason().unwrap_or_default())
            }
            Some(current) if current.stopping.is_some() || state.should_stop(instance) => None,
            Some(_) if instance.standby.is_some() => {
                // A standby stops once its replacements are ready, so wait unless one has failed.
                state.nodes.get(id.node()).filter(|node| node.has_failed_replica())?;
                let waits =
                    || "it keeps running until the replicas that replace it are ready".into();
                failed(instance.standby_error().cloned().unwrap_or_else(waits))
            }
            Some(_) => failed("another command started it meanwhile".into()),
        }
    }

    /// The result for a replica that waits for `blocker`, a dependency that will not come up.
    pub fn blocked(&self, state: &RunState, blocker: &InstanceId) -> NodeReport {
        let id = &self.before.name;
        let blocker_state = match state.node_status(blocker, crate::now()) {
            // A node that has been told to stop still reads as `running` for a while.
            Some(node) if !node.wanted && state.current(blocker).is_some() => {
                "asked to stop".into()
            }
            node => node.map_or(State::Stopped, |node| node.state).to_string(),
        };
        let blocker = blocker.primary();
        let mut report =
            self.report(state, Some(format!("{id} is blocked by {blocker} ({blocker_state})")));
        report.status.blocked_by = Some(blocker);
        report
    }

    fn report(&self, state: &RunState, error: Option<String>) -> NodeReport {
        let NodeStatus { name, kind, port, .. } = &self.before;
        let status = state.node_status(&state.active_id(name), crate::now());
        NodeReport {
            status: status
                .unwrap_or_else(|| upkeep_core::initial_status(name.clone(), *kind, *port)),
            goal: self.goal,
            ok: error.is_none(),
            changed: self.has_changed || self.to_stop.values().any(Option::is_some),
            killed: false,
            took_ms: None,
            error,
            output: Vec::new(),
            is_retrying: false,
        }
    }
}

/// Adds how long a start took, the last output of a failed start, or whether a stop had to kill.
fn add_evidence(report: &mut NodeReport, id: &InstanceId, instance: &Instance, dir: &RunDir) {
    let ended = instance.last.as_ref().filter(|_| instance.current.is_none() && report.changed);
    match (report.goal, ended.map(|last| &last.details)) {
        (Goal::Down, end) => report.killed = end.is_some_and(|end| end.killed),
        (Goal::Up, Some(end)) if report.ok => {
            report.took_ms = (end.incarnation > 0).then_some(end.uptime_ms);
        }
        (Goal::Up, Some(end)) if instance.wanted => report.output = last_lines(dir, id, end),
        (Goal::Up, _) => {
            let current = instance.current.as_ref().filter(|_| report.changed);
            let took = current.and_then(|current| Some(current.ready_at?.since(current.since)));
            report.took_ms = took.map(upkeep_core::duration::to_millis);
        }
    }
}

/// The error for a start that is past its timeout, but goes on because upkeep cannot probe it.
fn why_unchecked(state: &RunState, id: &InstanceId, instance: &Instance) -> Option<String> {
    let (reason, definition) = (state.impaired.as_ref()?, state.definition(id)?);
    let current = instance.current.as_ref().filter(|current| current.stopping.is_none())?;
    let is_starting = current.process.is_none() || definition.kind == Kind::Service;
    let is_late =
        crate::now().since(current.since) > definition.policy.start_timeout + RECORD_TIMEOUT;
    (is_starting && is_late && !instance.is_start_pending())
        .then(|| format!("{} is not known to be ready: {reason}", id.primary()))
}

pub(crate) fn last_lines(dir: &RunDir, id: &InstanceId, end: &ExitDetails) -> Vec<String> {
    let (from, to) = end.log.unwrap_or_default();
    logs::tail(&dir.log(id), from, Some(to), LAST_LINES)
}

pub(crate) fn why_not_up(state: &RunState, id: &InstanceId, instance: &Instance) -> String {
    let is_task = state.definition(id).is_some_and(|definition| definition.kind.is_task_or_gate());
    let id = id.primary();
    let failed_node = state.stopped_by.as_ref().map(InstanceId::primary);
    match (&instance.current, &instance.last) {
        _ if state.halted_for_shutdown => {
            format!("{id} was halted for a shutdown; if there is none, run `upkeep daemon resume`")
        }
        (Some(current), _) if instance.is_stuck() => {
            format!("{id} cannot be restarted: {}", current.status_reason().unwrap_or_default())
        }
        _ if !instance.wanted => match failed_node.filter(|failed_node| *failed_node != id) {
            Some(failed_node) => format!(
                "{id} was stopped, because {failed_node} failed and the project cannot do without it"
            ),
            None => format!("{id} was stopped"),
        },
        (Some(current), _) if current.condition == ServiceCondition::Silent => {
            let probe =
                current.failed_probe.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
            format!("{id} is running, but not responding{probe}")
        }
        (None, Some(last)) => {
            let how = last.message.clone().unwrap_or_else(|| format!("it {}", last.details.exit));
            let crashes = instance.crashes;
            match last.outcome {
                Outcome::Crashed | Outcome::Stopped if instance.is_crash_looping() => {
                    format!("{id} keeps crashing, {crashes} times in a row so far: {how}")
                }
                Outcome::Failed | Outcome::Crashed if is_task => format!("{id} failed: {how}"),
                Outcome::Failed => format!("{id} did not start: {how}"),
                _ => format!("{id} is not running: {how}"),
            }
        }
        _ => format!("{id} is not running"),
    }
}
