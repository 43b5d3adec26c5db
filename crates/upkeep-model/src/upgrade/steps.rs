//! Works out the next move of an upgrade from its current step and the run's state.

use std::path::PathBuf;

use upkeep_core::upgrade::{
    Fetched, Method, Reason, Status, UpgradeError, UpgradeStep as Step, UpgradeTask,
};
use upkeep_core::{ExitRecord, Instance, InstanceId, LogOffsets, NodeName, UpgradeState};

use super::context::UpgradeContext;
use super::health::{InstanceHealth, TaskStatus, is_already_current};
use super::next_move::NextMove;
use super::outcome::{self, fail};
use super::traffic::TrafficCheck;
use crate::{Moment, ReleaseOpKind, ReleaseOpOutput, Retention};

/// What this daemon knows of the current step that is not in the journal.
#[derive(Debug, Default)]
pub(super) struct StepState {
    /// Whether the step's file operation, or its final probes, have been requested.
    has_requested: bool,
    answer: Option<Result<ReleaseOpOutput, UpgradeError>>,
    healthy_since: Option<Moment>,
    traffic: TrafficCheck,
}

impl StepState {
    pub fn set_answer(&mut self, answer: Result<ReleaseOpOutput, UpgradeError>) {
        self.answer = Some(answer);
    }

    /// Returns since when the services have been healthy.
    pub fn mark_healthy(&mut self, now: Moment) -> Moment {
        *self.healthy_since.get_or_insert(now)
    }

    pub fn mark_unhealthy(&mut self) {
        if self.healthy_since.take().is_some() {
            self.has_requested = false;
        }
    }

    pub fn next_move(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        match cx.upgrade.step {
            Step::Concluding => self.concluding(cx),
            _ if cx.state.halted => NextMove::Wait,
            _ if cx.upgrade.is_cancelled && !cx.is_rolling_back() => cancelled(cx),
            // A source is read even then, because its content may not be this version's.
            Step::Requested
                if cx.record.method != Method::Source
                    && is_already_current(cx.state, &cx.upgrade.plan) =>
            {
                outcome::succeed_unchanged(cx)
            }
            Step::Requested if cx.has_task(UpgradeTask::Fetch) => {
                NextMove::begin(cx, Step::Fetching)
            }
            Step::Requested => NextMove::begin(cx, Step::Installing),
            Step::Fetching | Step::Installing | Step::BeforeSwap => self.preparing(cx),
            Step::Draining => draining(cx),
            Step::Linking => self.linking(cx),
            Step::Undoing => undoing(cx),
            Step::Starting | Step::Checking | Step::Verifying | Step::Settling => self.proving(cx),
        }
    }

    fn preparing(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let Some(id) = cx.upgrade.step_task() else { return next_task_or_swap(cx) };
        let failed = |reason, why: String| fail(cx, task_error(&id, reason, &why));
        let read = |exit| ReleaseOpKind::ReadFetchResult(id.clone(), log_range(exit));
        match (cx.health.of_task(&id), cx.upgrade.step) {
            (TaskStatus::Running, _) => NextMove::Wait,
            (TaskStatus::Done(exit), Step::Fetching) => match &self.answer {
                None => self.request(read(Some(exit))),
                Some(Ok(ReleaseOpOutput::Fetched(fetched))) => after_fetch(cx, fetched),
                // The log is lost, and with it the word that the files were left alone.
                Some(_) => next_task_or_swap(cx),
            },
            (TaskStatus::Done(_), _) => next_task_or_swap(cx),
            (TaskStatus::Interrupted(why), _) => {
                fail(cx, UpgradeError::new(Reason::Interrupted, why))
            }
            (TaskStatus::Failed(_, why), Step::BeforeSwap) => failed(Reason::Task, why),
            (TaskStatus::Failed(_, why), Step::Installing) => failed(Reason::Install, why),
            (TaskStatus::Failed(exit, why), _) => match self.answer.clone() {
                None => self.request(read(exit)),
                Some(Err(error)) => fail(cx, error),
                // A fetch that gives no reason was killed, or never ran.
                Some(Ok(_)) => failed(Reason::Interrupted, why),
            },
        }
    }

    fn linking(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        match cx.destination() {
            Some(version) => self.run_op(cx, ReleaseOpKind::Link(version.clone()), |cx| {
                NextMove::begin(cx, Step::Starting)
            }),
            None => NextMove::begin(cx, Step::Starting),
        }
    }

    /// The steps after the swap, in which any unhealthy service fails the version.
    fn proving(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let (step, moved) = (cx.upgrade.step, &cx.upgrade.moved);
        // A replica that fails in the outgoing version would block its dependents, and the incoming
        // version would get the blame. So the replica moves at once, out of turn.
        let down = cx.services().filter(|id| !cx.has_moved(id) && !cx.is_serving(id));
        let down = Vec::from_iter(down.map(InstanceId::primary));
        if step == Step::Starting && !down.is_empty() {
            return NextMove::begin_with(cx, Step::Starting, down);
        } else if let Some(error) = hook_error(cx) {
            return fail(cx, error);
        }
        // An instance that the user has stopped interrupts an upgrade, but not a rollback.
        let stopped = moved.iter().filter(|id| !cx.is_rolling_back() && !cx.is_wanted(id));
        let checked = cx.services().filter(|id| step != Step::Starting || cx.has_moved(id));
        let mut are_all_healthy = true;
        for id in stopped.chain(checked) {
            match cx.health.of_service(id) {
                InstanceHealth::Healthy => {}
                InstanceHealth::Failed(error) => return fail(cx, error),
                InstanceHealth::AwaitingStart if step != Step::Starting => {
                    let detail = format!("{} was restarted", id.primary());
                    return fail(cx, UpgradeError::new(Reason::Interrupted, detail));
                }
                InstanceHealth::AwaitingStart | InstanceHealth::Pending => are_all_healthy = false,
            }
        }
        match step {
            _ if cx.is_rolling_back() && cx.services().next().is_none() => {
                outcome::fail_unverified(cx)
            }
            _ if !are_all_healthy => {
                self.mark_unhealthy();
                NextMove::Wait
            }
            Step::Starting => match cx.next_batch() {
                batch if !batch.is_empty() => NextMove::begin_with(cx, Step::Starting, batch),
                _ if cx.has_task(UpgradeTask::Version) && cx.destination().is_some() => {
                    NextMove::begin(cx, Step::Checking)
                }
                _ => next_verify_or_settle(cx),
            },
            Step::Checking => self.checking(cx),
            Step::Verifying => verifying(cx),
            _ => self.settling(cx),
        }
    }

    /// Checks that the release's `version` command prints the expected version.
    fn checking(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let Some((id, version)) = cx.upgrade.step_task().zip(cx.destination().cloned()) else {
            return next_verify_or_settle(cx);
        };
        match cx.health.of_task(&id) {
            TaskStatus::Running => NextMove::Wait,
            TaskStatus::Interrupted(why) => fail(cx, UpgradeError::new(Reason::Interrupted, why)),
            TaskStatus::Failed(_, why) => {
                fail(cx, UpgradeError::new(Reason::Unhealthy, format!("{id} failed: {why}")))
            }
            TaskStatus::Done(exit) => {
                let op = ReleaseOpKind::FindVersion(id.clone(), log_range(Some(exit)), version);
                self.run_op(cx, op, next_verify_or_settle)
            }
        }
    }

    /// However short the `settle` window is, it ends with a health probe that passes.
    fn settling(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let end = self.mark_healthy(cx.now.moment) + cx.upgrade.plan.settle;
        let traffic = match self.answer.take() {
            Some(Ok(ReleaseOpOutput::Traffic(traffic))) => Some(traffic),
            other => other.map(|_| Default::default()),
        };
        if let Some(next) = self.traffic.next_move(cx, traffic, end) {
            return next;
        }
        let unchecked = cx.services().filter(|id| cx.health.awaits_check(id, end));
        match Vec::from_iter(unchecked.cloned()) {
            _ if end > cx.now.moment && cx.services().next().is_some() => NextMove::WaitUntil(end),
            ids if ids.is_empty() => outcome::succeed(cx),
            _ if std::mem::replace(&mut self.has_requested, true) => NextMove::Wait,
            ids => NextMove::Probe(ids),
        }
    }

    /// The outcome stands even if the release's folder cannot be written. The daemon logs that.
    fn concluding(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let record = cx.upgrade.final_record.as_ref().unwrap_or(cx.record).clone();
        let mut services = cx.state.services_of(cx.name);
        if !cx.upgrade.has_previous
            && services.any(|(_, service)| cx.state.should_stop(service) && !service.is_stuck())
        {
            return NextMove::Wait;
        } else if self.answer.is_some() {
            return NextMove::Finish(record);
        }
        let retention = (!cx.release.is_packaged).then(|| retention(cx, record.status));
        self.request(ReleaseOpKind::Finish { record, retention })
    }

    /// Runs a file operation once, and makes the `next` move if it succeeds.
    fn run_op(
        &mut self,
        cx: &UpgradeContext<'_>,
        op: ReleaseOpKind,
        next: fn(&UpgradeContext<'_>) -> NextMove,
    ) -> NextMove {
        match self.answer.clone() {
            None => self.request(op),
            Some(Ok(_)) => next(cx),
            Some(Err(error)) => fail(cx, error),
        }
    }

    fn request(&mut self, op: ReleaseOpKind) -> NextMove {
        let is_repeat = std::mem::replace(&mut self.has_requested, true);
        if is_repeat { NextMove::Wait } else { NextMove::RunOp(op) }
    }
}

/// Fails the upgrade once the task of its step, which the cancellation stops, is gone.
fn cancelled(cx: &UpgradeContext<'_>) -> NextMove {
    let task = cx.upgrade.step_task().and_then(|id| cx.state.instance(&id));
    match task.is_some_and(|task| task.current.is_some() && !task.is_stuck()) {
        true => NextMove::Wait,
        false => fail(cx, UpgradeError::new(Reason::Interrupted, "the upgrade was cancelled")),
    }
}

fn after_fetch(cx: &UpgradeContext<'_>, fetched: &Fetched) -> NextMove {
    let is_unchanged = !fetched.is_replaced && is_already_current(cx.state, &cx.upgrade.plan);
    let mut next =
        if is_unchanged { outcome::succeed_unchanged(cx) } else { next_task_or_swap(cx) };
    if let NextMove::BeginStep(start) = &mut next {
        start.content.clone_from(&fetched.content);
    }
    next
}

fn next_task_or_swap(cx: &UpgradeContext<'_>) -> NextMove {
    next_task(cx, Step::BeforeSwap, &cx.upgrade.plan.before_swap)
        .unwrap_or_else(|| NextMove::begin_with(cx, Step::Draining, cx.first_batch()))
}

fn next_verify_or_settle(cx: &UpgradeContext<'_>) -> NextMove {
    let next = next_task(cx, Step::Verifying, &cx.upgrade.plan.verify);
    next.filter(|_| !cx.is_rolling_back()).unwrap_or_else(|| NextMove::begin(cx, Step::Settling))
}

/// Begins `step` with the first of its `tasks` that has yet to run, if there is one.
fn next_task(cx: &UpgradeContext<'_>, step: Step, tasks: &[NodeName]) -> Option<NextMove> {
    let mut tasks = tasks.iter();
    if cx.upgrade.step == step {
        // Skip past the task that has just run.
        tasks.find(|task| cx.upgrade.nodes.iter().any(|id| id.node() == *task));
    }
    let task = InstanceId::from(tasks.next()?.clone());
    Some(match cx.state.current(&task) {
        // An earlier command is running the task in the old version.
        Some(_) => NextMove::Wait,
        None => NextMove::begin_with(cx, step, vec![task]),
    })
}

fn verifying(cx: &UpgradeContext<'_>) -> NextMove {
    let Some(id) = cx.upgrade.step_task() else { return next_verify_or_settle(cx) };
    match cx.health.of_task(&id) {
        TaskStatus::Running => NextMove::Wait,
        TaskStatus::Done(_) => next_verify_or_settle(cx),
        TaskStatus::Interrupted(why) => fail(cx, UpgradeError::new(Reason::Interrupted, why)),
        TaskStatus::Failed(_, why) => fail(cx, task_error(&id, Reason::Task, &why)),
    }
}

fn task_error(id: &InstanceId, reason: Reason, why: &str) -> UpgradeError {
    UpgradeError::new(reason, format!("{id} failed: {why} (`upkeep logs {id}`)"))
}

/// The failure of a `rollout` command for a replica that the upgrade is moving.
fn hook_error(cx: &UpgradeContext<'_>) -> Option<UpgradeError> {
    let error = cx.upgrade.moved.iter().find_map(|id| cx.instance(id)?.rollout_error.as_ref())?;
    Some(UpgradeError::new(Reason::Task, error))
}

/// Waits for the processes that must be gone before the swap. Those that start first stay.
fn draining(cx: &UpgradeContext<'_>) -> NextMove {
    let is_leaving = |instance: &Instance| cx.state.should_stop(instance) || instance.awaits_turn();
    let ids = || cx.upgrade.nodes.iter().chain(&cx.upgrade.stopped);
    let running = || ids().filter(|id| cx.instance(id).is_some_and(is_leaving));
    if let Some(id) = running().find(|id| cx.instance(id).is_some_and(Instance::is_stuck)) {
        return fail(
            cx,
            UpgradeError::new(Reason::Unhealthy, format!("{id} could not be stopped")),
        );
    } else if let Some(error) = hook_error(cx) {
        return fail(cx, error);
    }
    match (cx.release.is_packaged, cx.is_rolling_back()) {
        _ if running().next().is_some() => NextMove::Wait,
        (false, _) => NextMove::begin(cx, Step::Linking),
        (true, true) => NextMove::begin(cx, Step::Undoing),
        (true, false) => NextMove::begin(cx, Step::Starting),
    }
}

fn undoing(cx: &UpgradeContext<'_>) -> NextMove {
    let Some(id) = cx.upgrade.step_task() else { return NextMove::begin(cx, Step::Starting) };
    match cx.health.of_task(&id) {
        TaskStatus::Running => NextMove::Wait,
        TaskStatus::Done(_) if cx.upgrade.is_swapping() => NextMove::begin(cx, Step::Starting),
        TaskStatus::Done(_) => outcome::fail_after_undo(cx),
        TaskStatus::Interrupted(_) if cx.is_wanted(&id) => NextMove::begin(cx, Step::Undoing),
        TaskStatus::Interrupted(why) => outcome::require_manual_rollback(cx, None, &why),
        TaskStatus::Failed(_, why) => {
            outcome::fail_critical(cx, None, &format!("{id} failed: {why}"))
        }
    }
}

/// A version that was swapped in and failed is kept until the next upgrade, for inspection.
fn retention(cx: &UpgradeContext<'_>, status: Status) -> Retention {
    let (UpgradeState { plan, previous, .. }, release) = (cx.upgrade, cx.release);
    let is_in_release = |root: &PathBuf| root.starts_with(&release.dir);
    let in_use = (cx.state.instances())
        .filter_map(|(_, instance)| instance.current.as_ref()?.location.as_ref())
        .filter(|location| location.root.as_ref().is_some_and(is_in_release))
        .filter_map(|location| location.version.as_ref());
    let spared = (release.current.iter().chain(previous))
        .chain(release.fallback())
        .chain(Some(&plan.target).filter(|_| status != Status::Failed))
        .chain(in_use);
    let keeps_failed_version = status != Status::Success && status != Status::Failed;
    let mut preferred = Vec::from_iter(release.proved.iter().rev().map(|(kept, _)| kept.clone()));
    preferred.sort_by_key(|version| release.bad.contains(version));
    Retention {
        current: release.current.clone(),
        spared: spared.cloned().collect(),
        preferred,
        keep: plan.keep.saturating_add(keeps_failed_version.into()),
    }
}

fn log_range(exit: Option<&ExitRecord>) -> (LogOffsets, LogOffsets) {
    exit.and_then(|exit| exit.details.log).unwrap_or_default()
}
