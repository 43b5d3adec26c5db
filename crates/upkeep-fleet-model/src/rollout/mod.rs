//! A rollout: one action, carried out on many hosts, a few at a time.
//!
//! A [`Rollout`] is a record that operators change by compare-and-swap. A *driver* is a process that
//! repeats [`Rollout::turn`], and does what each [`Turn`] says. An order is in the record before it
//! is sent, and sending it twice is harmless, so there may be any number of drivers.
//!
//! ```text
//! running ◀──▶ paused, awaiting approval
//!    │ └── a failure or a cancel ──▶ taking back
//!    ▼                                    │
//! finishing ◀─────────────────────────────┘
//!    ▼
//! finished
//! ```
//!
//! A rollout uses three generations in a row: the first for its orders, the second for the orders
//! that take those back, and the third for the catch-up orders that follow its end.

mod advance;
mod control;
mod driver;
mod failure;
mod pace;
mod progress;
mod target;
mod turn;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use upkeep_core::{RunId, Timestamp};

pub use self::control::RolloutError;
pub use self::failure::Failure;
pub use self::pace::{HostCount, HostCountError, Pace};
pub use self::progress::{HostProgress, RolloutKind, RolloutProgress, RolloutState};
pub use self::target::HostState;
use self::target::Target;
pub use self::turn::{Facts, Next, Turn};
use crate::order::{Action, Artifact, Generation, Order};
use crate::selector::Selector;
use crate::{HostName, Signable};

/// What an operator asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutRequest {
    /// Random, so that a command that lost the reply to its write recognises its own rollout.
    pub token: String,
    pub project: RunId,
    /// A deploy, a rollback, a restart or an upgrade of the daemon.
    pub action: Action,
    pub selector: Selector,
    pub pace: Pace,
}

/// A project's latest rollout. The record is named by the project.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    request: RolloutRequest,
    generation: Generation,
    started_at: Timestamp,
    /// When a driver, or a command that starts one, last wrote the record.
    #[serde(default)]
    driven_at: Timestamp,
    finished_at: Option<Timestamp>,
    stage: Stage,
    is_approved: bool,
    /// `None` while all is well.
    halt: Option<Halt>,
    /// The hosts that the selector chose at the start.
    targets: BTreeMap<HostName, Target>,
    /// The last earlier rollout of the project that failed, which a monitor may not have seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    earlier_failure: Option<Failure>,
}

impl Signable for Rollout {
    const KIND: &'static str = "rollout";
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Stage {
    Running,
    AwaitingApproval,
    Paused,
    TakingBack,
    /// The result is settled, and is being written to the history, which is another record.
    Finishing,
    Finished,
}

/// Why a rollout did not run to its end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Halt {
    /// Names the first host that was seen to fail.
    Failed(HostName),
    Cancelled,
    /// Every host was skipped, so nothing shows that the change is good.
    NoHostLeft,
    /// Hosts have take-back orders, from a revision of the record that NATS has lost.
    Elsewhere,
    /// Hosts have orders from after this rollout's end.
    Superseded,
}

impl Rollout {
    pub fn request(&self) -> &RolloutRequest {
        &self.request
    }

    pub fn project(&self) -> &RunId {
        &self.request.project
    }

    /// The generation of the rollout's orders, which also identifies the rollout.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn is_finished(&self) -> bool {
        self.stage == Stage::Finished
    }

    /// The file that hosts may yet download for this rollout.
    pub fn needed_artifact(&self) -> Option<&Artifact> {
        self.request.action.artifact().filter(|_| !self.is_finished())
    }

    /// The rollout's order for `host`.
    pub fn order_for(&self, host: &HostName) -> Order {
        Order {
            host: host.clone(),
            project: self.project().clone(),
            generation: self.generation,
            action: self.request.action.clone(),
        }
    }

    /// Whether the rollout may yet send `host` an order, or is waiting for the host's answer.
    pub(crate) fn is_in_charge_of(&self, host: &HostName) -> bool {
        let is_target = self.targets.get(host).is_some_and(|it| it.state != HostState::Skipped);
        is_target && !self.is_settled()
    }

    /// Whether the result can no longer change.
    fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Finishing | Stage::Finished)
    }

    /// A restart leaves nothing to undo.
    fn can_be_undone(&self) -> bool {
        !matches!(self.request.action, Action::Restart { .. })
    }

    fn hosts_in(&self, state: HostState) -> impl Iterator<Item = &HostName> {
        self.targets.iter().filter(move |(_, it)| it.state == state).map(|(name, _)| name)
    }

    fn count(&self, state: HostState) -> usize {
        self.hosts_in(state).count()
    }

    fn take_back_for(&self, host: &HostName) -> Order {
        Order::take_back(host, self.project(), self.generation)
    }

    /// Keeps the first cause, if there are several.
    fn halt_for(&mut self, cause: Halt) {
        self.halt.get_or_insert(cause);
        self.stage = Stage::TakingBack;
    }
}
