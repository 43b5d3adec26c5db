//! The two phases of a task that has `inputs`. Before the launch, the daemon looks for an earlier
//! success that still holds. After a success, it stores the result. Neither has a deadline, since
//! reading the files may take any time, but a stop ends either at once.

use upkeep_core::{EventData, ExitDetails, Outcome};

use super::context::Context;
use super::exit::ExitInfo;
use super::launch;
use super::transition::Transition;
use crate::Action;

pub(super) fn check(cx: &mut Context<'_>) {
    let (incarnation, may_reuse) = (cx.incarnation, cx.may_reuse_result());
    cx.act(Action::CheckCache { incarnation, may_reuse });
}

pub(super) fn on_checked(cx: &mut Context<'_>, is_hit: bool) -> Transition {
    if !is_hit || cx.should_stop() {
        return launch::launch_or_end(cx);
    }
    // The journal then has no current incarnation, so the caller drops the lifecycle.
    let end = ExitDetails { incarnation: cx.incarnation, cached: true, ..ExitDetails::default() };
    cx.act(Action::CancelPending);
    cx.record(EventData::NodeSettled { outcome: Outcome::Done, message: None, end });
    Transition::None
}

/// Whether the task has a success to store. Its end is recorded only after that, so that neither a
/// dependent nor the user's next command can change its outputs first.
pub(super) fn has_result(cx: &Context<'_>, info: &ExitInfo) -> bool {
    cx.has_cache() && cx.outcome_of(info.exit) == Outcome::Done && !cx.should_stop()
}

pub(super) fn on_stored(mut info: ExitInfo, result: Result<(), String>) -> Transition {
    info.note = result.err().map(|cause| format!("not cached: {cause}"));
    Transition::Exit(info)
}
