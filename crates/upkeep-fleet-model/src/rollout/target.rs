//! One host's part in a rollout, and how the host's reports move it on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use upkeep_core::error_text::{sanitize_lines, truncate_middle};
use upkeep_core::{RunId, Timestamp};

use crate::order::Generation;
use crate::report::{MAX_DETAIL_BYTES, Outcome, Report};

/// Where one host is in a rollout.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "RolloutHostState")]
pub enum HostState {
    /// The host has not been sent its order.
    Waiting,
    /// The host has its order, and has not said how that ended.
    Working,
    /// The host did as ordered.
    Succeeded,
    /// The order failed, or the host refused it.
    Failed,
    /// The host was left out before it was sent its order.
    Skipped,
    /// The host was left out after it was sent its order, so it may have carried that out.
    Abandoned,
    /// The host has been told to undo the order.
    TakingBack,
    /// Nothing of the rollout is in effect on the host any more.
    TakenBack,
    /// The host could not undo the order.
    TakeBackFailed,
    /// The host has been told to undo the order, and the rollout did not wait for the answer.
    TakeBackPending,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Target {
    pub state: HostState,
    /// The outcome of the order, or of the take-back, if that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Outcome>,
    /// Why the host failed or was left out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// Since when the rollout has waited for this host while it was unreachable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_since: Option<Timestamp>,
}

/// What a report says of one order.
enum Answer<'a> {
    Working,
    /// With the cause, if the host left alone something that a person on the host had changed.
    Succeeded(&'a str),
    Failed(Outcome, &'a str),
}

/// `None` if the report does not mention the order of `generation`.
fn answer<'a>(report: &'a Report, project: &RunId, generation: Generation) -> Option<Answer<'a>> {
    let status = report.orders.get(project);
    if status.is_some_and(|status| status.generation > generation) {
        // The host refuses a late copy of the order as old, whatever became of the first copy.
        return None;
    }
    if let Some(status) = status.filter(|status| status.generation == generation) {
        return Some(match status.outcome {
            None => Answer::Working,
            Some(Outcome::Success) => Answer::Succeeded(""),
            Some(Outcome::Held) => Answer::Succeeded(&status.detail),
            Some(outcome) => Answer::Failed(outcome, &status.detail),
        });
    }
    let refused = report.refused.as_ref()?;
    let is_this_order =
        refused.project.as_ref() == Some(project) && refused.generation == Some(generation);
    is_this_order.then_some(Answer::Failed(Outcome::Failed, &refused.cause))
}

impl Target {
    pub fn new(state: HostState) -> Self {
        Self { state, failure: None, detail: String::new(), lost_since: None }
    }

    /// `detail` may come from a host, so it is not trusted.
    fn explained(state: HostState, detail: &str) -> Self {
        let detail = truncate_middle(&sanitize_lines(detail), MAX_DETAIL_BYTES).into_owned();
        Self { detail, ..Self::new(state) }
    }

    fn failed(state: HostState, outcome: Outcome, detail: &str) -> Self {
        Self { failure: Some(outcome), ..Self::explained(state, detail) }
    }

    /// Takes in what a host has reported of the orders of the rollout at `generation`.
    ///
    /// A host may answer an order that the record does not know was sent, if NATS lost the record
    /// and an operator put back an older copy.
    pub fn observe(&mut self, report: &Report, project: &RunId, generation: Generation) {
        use HostState::*;

        let take_back = answer(report, project, generation.of_take_back());
        let order = answer(report, project, generation);
        *self = match (self.state, take_back, order) {
            (Failed | TakenBack | TakeBackFailed, ..) => return,
            (_, Some(Answer::Succeeded(detail)), _) => Self::explained(TakenBack, detail),
            (_, Some(Answer::Failed(outcome, detail)), _) => {
                Self::failed(TakeBackFailed, outcome, detail)
            }
            (TakingBack | TakeBackPending, ..) => return,
            (_, Some(Answer::Working), _) => Self::new(TakingBack),
            (_, None, Some(Answer::Succeeded(detail))) => Self::explained(Succeeded, detail),
            (_, None, Some(Answer::Failed(outcome, detail))) => {
                Self::failed(Failed, outcome, detail)
            }
            (Waiting, None, Some(Answer::Working)) => Self::new(Working),
            (Skipped, None, Some(Answer::Working)) => Self { state: Abandoned, ..self.clone() },
            (_, None, Some(Answer::Working) | None) => return,
        };
    }

    /// Stops waiting for the host. Returns false if the rollout was not waiting for it.
    pub fn leave_out(&mut self, why: &str) -> bool {
        let state = match self.state {
            HostState::Waiting => HostState::Skipped,
            HostState::Working => HostState::Abandoned,
            HostState::TakingBack => HostState::TakeBackPending,
            _ => return false,
        };
        *self = Self::explained(state, why);
        true
    }

    pub fn is_left_out(&self) -> bool {
        matches!(self.state, HostState::Skipped | HostState::Abandoned | HostState::TakeBackPending)
    }

    pub fn needs_person(&self) -> bool {
        self.state == HostState::TakeBackFailed || self.failure >= Some(Outcome::RollbackNeeded)
    }

    /// The outcome that this host contributes to the exit code, if it is worse than success.
    pub fn setback(&self) -> Option<Outcome> {
        match self.state {
            HostState::TakenBack => Some(Outcome::RolledBack),
            // The change is still in place, so a person must undo it.
            HostState::TakeBackFailed => self.failure.max(Some(Outcome::RollbackNeeded)),
            _ => self.failure,
        }
    }
}
