//! The tasks that the steps of an upgrade run: which is next, and how a failure is reported.

use upkeep_core::upgrade::{Reason, UpgradeError, UpgradeStep as Step};
use upkeep_core::{ExitRecord, InstanceId, LogOffsets, NodeName};

use super::context::UpgradeContext;
use super::decision::Decision;

/// Begins `step` with the first of its `tasks` that has yet to run, if there is one.
pub(super) fn next_task(
    cx: &UpgradeContext<'_>,
    step: Step,
    tasks: &[NodeName],
) -> Option<Decision> {
    let mut tasks = tasks.iter();
    if cx.upgrade.step == step {
        // Skip past the task that has just run.
        tasks.find(|task| cx.upgrade.nodes.iter().any(|id| id.node() == *task));
    }
    let task = InstanceId::from(tasks.next()?.clone());
    Some(match cx.state.current(&task) {
        // An earlier command is running the task in the old version.
        Some(_) => Decision::Wait,
        None => Decision::begin_with(cx, step, vec![task]),
    })
}

pub(super) fn task_error(id: &InstanceId, reason: Reason, why: &str) -> UpgradeError {
    UpgradeError::new(reason, format!("{id} failed: {why} (`upkeep logs {id}`)"))
}

pub(super) fn log_range(exit: Option<&ExitRecord>) -> (LogOffsets, LogOffsets) {
    exit.and_then(|exit| exit.details.log).unwrap_or_default()
}
