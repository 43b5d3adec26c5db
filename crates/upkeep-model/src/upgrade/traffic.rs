//! Judges a new version by the answers that it gives behind `expose`, while it settles.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use upkeep_core::upgrade::{Method, Reason, UpgradeError};
use upkeep_core::{NodeName, Protocol, Traffic};

use super::context::UpgradeContext;
use super::next_move::NextMove;
use super::outcome::fail;
use crate::{Moment, ReleaseOpKind};

const INTERVAL: Duration = Duration::from_secs(1);

/// Fewer errors than this say nothing about a version.
const MIN_ERRORS: u64 = 10;

/// By how many percentage points the share of errors must exceed the old version's.
const MARGIN: f64 = 5.0;

/// Reads the proxies' counts once a second, and once more at the end of the `settle` time.
#[derive(Debug, Default)]
pub(super) struct TrafficCheck {
    asked_at: Option<Moment>,
    is_answered: bool,
}

impl TrafficCheck {
    /// Returns `None` once the version has passed, or if there is nothing to check.
    pub fn next_move(
        &mut self,
        cx: &UpgradeContext<'_>,
        answer: Option<BTreeMap<NodeName, Traffic>>,
        end: Moment,
    ) -> Option<NextMove> {
        let endpoints = cx.services().filter_map(|id| cx.state.definition(id)?.endpoint.as_deref());
        let endpoints = endpoints.filter(|endpoint| endpoint.protocol == Protocol::Http);
        let addresses = BTreeSet::from_iter(endpoints.map(|endpoint| endpoint.listen));
        // Whatever made the new version fail may make the old version fail too.
        if addresses.is_empty() || cx.is_rolling_back() || cx.record.method == Method::Rollback {
            return None;
        }
        self.is_answered |= answer.is_some();
        if let Some(error) =
            answer.iter().flatten().find_map(|(node, traffic)| judge(cx, node, traffic))
        {
            return Some(fail(cx, error));
        }
        match self.asked_at.map(|at| (at, (at + INTERVAL).min(end))) {
            Some(_) if !self.is_answered => Some(NextMove::Wait),
            Some((asked_at, _)) if asked_at >= end => None,
            Some((_, next)) if next > cx.now.moment => Some(NextMove::WaitUntil(next)),
            _ => {
                *self = Self { asked_at: Some(cx.now.moment), is_answered: false };
                Some(NextMove::RunOp(ReleaseOpKind::ReadTraffic(Vec::from_iter(addresses))))
            }
        }
    }
}

fn judge(cx: &UpgradeContext<'_>, node: &NodeName, traffic: &Traffic) -> Option<UpgradeError> {
    let processes =
        cx.services().filter(|id| id.node() == node).filter_map(|id| cx.state.current(id));
    let counts = processes.filter_map(|current| traffic.backends.get(&current.number));
    let (requests, errors) = counts.fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));

    let old = traffic.versions.iter().find(|old| old.version == cx.upgrade.previous);
    let (mut old_requests, mut old_errors) = old.map_or((0, 0), |old| old.recent);
    if cx.is_reinstall() {
        (old_requests, old_errors) =
            (old_requests.saturating_sub(requests), old_errors.saturating_sub(errors));
    }
    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole.max(1) as f64;
    let (share, old_share) = (percent(errors, requests), percent(old_errors, old_requests));
    (errors >= MIN_ERRORS && share >= old_share + MARGIN).then(|| {
        let before = match old_requests {
            0 => String::new(),
            _ => format!(", against {old_share:.0}% before the upgrade"),
        };
        let detail = format!(
            "{node} answered {errors} of {requests} requests with 5xx ({share:.0}%{before})"
        );
        UpgradeError::new(Reason::Unhealthy, detail)
    })
}
