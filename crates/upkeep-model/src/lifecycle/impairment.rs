//! What keeps upkeep from supervising an incarnation. None of it counts against the process.

use upkeep_core::StartFailure;

use super::{Context, Lifecycle, Phase, end::ExitInfo};
use crate::Notification;

/// The time between the end of one keeper and the first report of the next.
#[derive(Debug)]
pub(super) struct KeeperLoss {
    /// Why there is no new keeper, once that has taken too long.
    reason: Option<String>,
}

impl Lifecycle {
    /// Why upkeep cannot tell how the process is doing, if it cannot.
    pub fn impairment(&self) -> Option<&str> {
        let of_keeper = self.keeper_loss.as_ref().and_then(|loss| loss.reason.as_deref());
        of_keeper.or(match &self.phase {
            Phase::Starting(starting) => starting.impairment(),
            Phase::Serving(Some(checks)) => checks.impairment(),
            _ => None,
        })
    }

    /// Whether this daemon has heard from its keeper, and has had a result of its probe if it has one.
    pub fn has_been_checked(&self) -> bool {
        match &self.phase {
            Phase::Locating { .. } => false,
            Phase::Serving(Some(checks)) => checks.has_had_result(),
            _ => true,
        }
    }

    pub(super) fn no_keeper(&mut self, cx: &mut Context<'_>, reason: String) {
        if self.is_new() {
            self.end(cx, ExitInfo::never_ran(StartFailure::resource_shortage(reason)));
        } else {
            // Without a keeper nobody can say that a process has ended, so nobody does.
            self.lose_keeper(cx, Some(reason));
        }
    }

    pub(super) fn lose_keeper(&mut self, cx: &Context<'_>, reason: Option<String>) {
        if cx.is_adopted() {
            return;
        }
        self.keeper_loss = Some(KeeperLoss { reason });
        if let Phase::Serving(Some(checks)) = &mut self.phase {
            checks.set_has_keeper(cx, false);
        }
    }

    /// The waits that a lost keeper held up start again.
    pub(super) fn regain_keeper(&mut self, cx: &Context<'_>) {
        match (self.keeper_loss.take(), &mut self.phase) {
            (Some(_), Phase::Starting(starting)) => {
                starting.noticed(cx, Notification::ExtendTimeout(cx.policy.start_timeout));
            }
            (Some(_), Phase::Serving(Some(checks))) => checks.set_has_keeper(cx, true),
            _ => {}
        }
    }
}
