//! Works out the next move of an upgrade from its current step and the run's state.

use std::path::PathBuf;

use upkeep_core::upgrade::{Reason, Status, UpgradeError, UpgradeStep as Step, UpgradeTask};
use upkeep_core::{ExitRecord, Instance, InstanceId, LogOffsets, UpgradeState};

use super::context::UpgradeContext;
use super::health::{InstanceHealth, TaskStatus, is_already_current};
use super::next_move::NextMove;
use super::outcome::{self, fail};
use crate::{Moment, ReleaseOpKind, Retention};

/// What this daemon knows of the current step that is not in the journal.
#[derive(Debug, Default)]
pub(super) struct StepState {
    /// Whether the step's file operation, or its final probes, have been requested.
    has_requested: bool,
    answer: Option<Result<(), UpgradeError>>,
    healthy_since: Option<Moment>,
}

impl StepState {
    pub fn set_answer(&mut self, answer: Result<(), UpgradeError>) {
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
            Step::Requested if is_already_current(cx.state, &cx.upgrade.plan) => {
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
            Step::Starting | Step::Checking | Step::Settling => self.verifying(cx),
        }
    }

    fn preparing(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let Some(id) = cx.upgrade.step_task() else { return next_task_or_swap(cx) };
        let failed = |reason, why: String| {
            UpgradeError::new(reason, format!("{id} failed: {why} (`upkeep logs {id}`)"))
        };
        match (cx.health.of_task(&id), cx.upgrade.step) {
            (TaskStatus::Running, _) => NextMove::Wait,
            (TaskStatus::Done(_), _) => next_task_or_swap(cx),
            (TaskStatus::Interrupted(why), _) => {
                fail(cx, UpgradeError::new(Reason::Interrupted, why))
            }
            // A reinstall recovers an old version, whose migration may reject a newer database. Its
            // files have been replaced by now, so only a restart can show whether it works.
            (TaskStatus::Failed(..), Step::BeforeSwap) if cx.is_reinstall() => {
                next_task_or_swap(cx)
            }
            (TaskStatus::Failed(_, why), Step::BeforeSwap) => fail(cx, failed(Reason::Task, why)),
            (TaskStatus::Failed(_, why), Step::Installing) => {
                fail(cx, failed(Reason::Install, why))
            }
            (TaskStatus::Failed(exit, why), _) => match self.answer.clone() {
                None => self.request(ReleaseOpKind::ReadFetchError(id.clone(), log_range(exit))),
                Some(Err(error)) => fail(cx, error),
                // A fetch that gives no reason was killed, or never ran.
                Some(Ok(())) => fail(cx, failed(Reason::Interrupted, why)),
            },
        }
    }

    fn linking(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        match cx.destination() {
            Some(version) => self.run_op(cx, ReleaseOpKind::Link(version.clone()), Step::Starting),
            None => NextMove::begin(cx, Step::Starting),
        }
    }

    /// The steps after the swap, in which any unhealthy service fails the version.
    fn verifying(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let (step, moved) = (cx.upgrade.step, &cx.upgrade.moved);
        // A replica that fails in the outgoing version would block its dependents, and the incoming
        // version would get the blame. So the replica moves at once, out of turn.
        let down = cx.services().filter(|id| !moved.contains(id) && !cx.is_serving(id));
        let down = Vec::from_iter(down.cloned());
        if step == Step::Starting && !down.is_empty() {
            return NextMove::begin_with(cx, Step::Starting, down);
        }
        // An instance that the user has stopped interrupts an upgrade, but not a rollback.
        let stopped = moved.iter().filter(|id| !cx.is_rolling_back() && !cx.is_wanted(id));
        let checked = cx.services().filter(|id| step != Step::Starting || moved.contains(id));
        let mut are_all_healthy = true;
        for id in stopped.chain(checked) {
            match cx.health.of_service(id) {
                InstanceHealth::Healthy => {}
                InstanceHealth::Failed(error) => return fail(cx, error),
                InstanceHealth::AwaitingStart if step != Step::Starting => {
                    let detail = format!("{id} was restarted");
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
                _ => NextMove::begin(cx, Step::Settling),
            },
            Step::Checking => self.checking(cx),
            _ => self.settling(cx),
        }
    }

    /// Checks that the release's `version` command prints the expected version.
    fn checking(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let Some((id, version)) = cx.upgrade.step_task().zip(cx.destination().cloned()) else {
            return NextMove::begin(cx, Step::Settling);
        };
        match cx.health.of_task(&id) {
            TaskStatus::Running => NextMove::Wait,
            TaskStatus::Interrupted(why) => fail(cx, UpgradeError::new(Reason::Interrupted, why)),
            TaskStatus::Failed(_, why) => {
                fail(cx, UpgradeError::new(Reason::Unhealthy, format!("{id} failed: {why}")))
            }
            TaskStatus::Done(exit) => {
                let op = ReleaseOpKind::FindVersion(id.clone(), log_range(Some(exit)), version);
                self.run_op(cx, op, Step::Settling)
            }
        }
    }

    /// However short the `settle` window is, it ends with a health probe that passes.
    fn settling(&mut self, cx: &UpgradeContext<'_>) -> NextMove {
        let end = self.mark_healthy(cx.now.moment) + cx.upgrade.plan.settle;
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

    /// Runs a file operation once, and begins the step `next` if it succeeds.
    fn run_op(&mut self, cx: &UpgradeContext<'_>, op: ReleaseOpKind, next: Step) -> NextMove {
        match self.answer.clone() {
            None => self.request(op),
            Some(Ok(())) => NextMove::begin(cx, next),
            Some(Err(error)) => fail(cx, error),
        }
    }

    fn request(&mut self, op: ReleaseOpKind) -> NextMove {
        let is_repeat = std::mem::replace(&mut self.has_requested, true);
        if is_repeat { NextMove::Wait } else { NextMove::RunOp(op) }
    }
}

/// Begins the next task of `before_swap`, or the swap after the last task.
fn next_task_or_swap(cx: &UpgradeContext<'_>) -> NextMove {
    let mut tasks = cx.upgrade.plan.before_swap.iter();
    if cx.upgrade.step == Step::BeforeSwap {
        // Skip past the task that has just run.
        tasks.find(|task| cx.upgrade.nodes.iter().any(|id| id.node() == *task));
    }
    match tasks.next().map(|task| InstanceId::from(task.clone())) {
        // An earlier command is running the task in the old version.
        Some(task) if cx.state.current(&task).is_some() => NextMove::Wait,
        Some(task) => NextMove::begin_with(cx, Step::BeforeSwap, vec![task]),
        None => NextMove::begin_with(cx, Step::Draining, cx.first_batch()),
    }
}

fn draining(cx: &UpgradeContext<'_>) -> NextMove {
    let running = || cx.upgrade.nodes.iter().filter(|id| cx.state.current(id).is_some());
    if let Some(id) = running().find(|id| cx.state.instance(id).is_some_and(Instance::is_stuck)) {
        return fail(
            cx,
            UpgradeError::new(Reason::Unhealthy, format!("{id} could not be stopped")),
        );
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
    Retention {
        current: release.current.clone(),
        spared: spared.cloned().collect(),
        preferred: release.proved.iter().rev().map(|(version, _)| version.clone()).collect(),
        keep: plan.keep.saturating_add(keeps_failed_version.into()),
    }
}

fn log_range(exit: Option<&ExitRecord>) -> (LogOffsets, LogOffsets) {
    exit.and_then(|exit| exit.details.log).unwrap_or_default()
}
